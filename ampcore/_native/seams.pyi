from collections.abc import Sequence

from .._validation import Array

class Formula:
    n_parameters: int
    n_statistics: int
    learns: bool
    adds_gaussian_noise: bool
    per_entry_arrays: list[float | Array]
    values: Array
    accepted: Array
    def __init__(
        self,
        parameters: list[float | Array],
        lower: Sequence[float],
        upper: Sequence[float],
        n_statistics: int,
    ) -> None: ...
    def set_groups(self, groups: Array, values: Array) -> None: ...
    def hold_scale(self, powers: Sequence[int]) -> None: ...
    def advance(self, step: float) -> None: ...
