from collections.abc import Sequence

from .._validation import Array

class Formula:
    n_parameters: int
    n_statistics: int
    learns: bool
    values: Array
    accepted: Array
    def __init__(
        self,
        parameters: list[float | Array],
        lower: Sequence[float],
        upper: Sequence[float],
        n_statistics: int,
    ) -> None: ...
    def advance(self, step: float) -> None: ...
