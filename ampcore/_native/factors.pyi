# Built once per instruction set, as factors_<set>.

from .._validation import Array
from .messages import Sites

class Factors:
    def __init__(
        self, wide: Array, is_adjoint: bool, live_rows: Array, planes: int, vague: float
    ) -> None: ...
    def forward(self, x: Array) -> Array: ...
    def exchange(self, x_sites: Sites, z_sites: Sites) -> bool: ...
