# Built once per precision and instruction set, as pursuit_<precision>_<set>.

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._validation import Array

REAL: np.dtype[Any]

class Dictionary:
    m: int
    n: int
    planes: int

class DenseDictionary(Dictionary):
    in_range: bool
    def __init__(self, array: Array, planes: int) -> None: ...
    def with_gram(self) -> DenseDictionary: ...

class SparseDictionary(Dictionary):
    def __init__(
        self, columns: tuple[Array, ...], rows: tuple[Array, ...], norms: Array, planes: int
    ) -> None: ...

class CallbackDictionary(Dictionary):
    def __init__(
        self,
        m: int,
        norms: Array,
        planes: int,
        column: Callable[[int], Array],
        adjoint: Callable[[Array], Array],
        entries: int,
    ) -> None: ...

class Search:
    def __init__(
        self,
        dictionary: Dictionary,
        max_atoms: int,
        max_residual: float,
        max_iter: int,
        data_epsilon: float,
        setting: float,
        check: Callable[[], object] | None,
    ) -> None: ...
    def solve(self, y: Array) -> tuple[Array, Array, Any, Any, Any, Any] | None: ...

class Matching(Search): ...
class Orthogonal(Search): ...
class LeastSquares(Orthogonal): ...
class Thresholding(Orthogonal): ...
class NonNegative(Orthogonal): ...
class Homotopy(Orthogonal): ...
class ProvenFit(Orthogonal): ...

class Span:
    def __init__(self, dictionary: Dictionary) -> None: ...
    def correlate(self, vectors: Array) -> Array: ...
    def extend(self, column: int) -> Array | None: ...
    def solve(self, components: Array, columns: Sequence[int]) -> Array: ...
