# Built for real and for complex numbers and once per instruction set, as sampler_<kind>_<set>.

from typing import Any

import numpy as np

from .._validation import Array

class Columns:
    work: float
    def __init__(self, matrix: Any, energy: Array, with_identity: bool) -> None: ...
    def set_dense_part(
        self, axes: Array, gains: Array, rotated: Array, loadings: Array, n_spanned: int
    ) -> None: ...

class State:
    x: Array
    part: Array
    table: Array
    y: Array
    noise: float
    ratio: float
    least_noise: float
    most_noise: float
    may_be_dense: bool
    is_settling: bool
    is_dense_alone: bool
    def __init__(
        self, size: int, table: Array, y: Array, generator: np.random.BitGenerator
    ) -> None: ...

class Model:
    rate_decay: float
    most_members: float
    def __init__(
        self,
        columns: Columns,
        classes: Array,
        odds: Array,
        means: Array,
        variances: Array,
        learned: Array,
        positive: Array,
        least_ratios: Array,
    ) -> None: ...
    def discount_rows(self, count: int) -> None: ...

class Sampler:
    is_full: bool
    def __init__(self, model: Model) -> None: ...
    def set_windows(self, width: int, capacity: int) -> None: ...
    def run(
        self, state: State, sweeps: int, has_new_y: bool = False
    ) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array, Array]: ...
