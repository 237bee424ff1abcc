# Built once per instruction set, as messages_<set>.

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from .._validation import Array
from .seams import Formula

VAGUE_VARIANCE: float
SWEEP_PADDING: int

class Field(IntEnum):
    RECEIVED = 0
    SENT = 1
    DAMPED = 2
    CAVITY = 3
    BLEND = 4
    FIELDS = 5

class Runner:
    formula: Formula
    size: int
    planes: int
    def __init__(
        self,
        formula: Formula,
        size: int,
        planes: int,
        map_mode: bool,
        y: Array | None,
        workers: int,
    ) -> None: ...
    def leave_out(self, live: Array) -> None: ...
    def propose(self) -> None: ...
    @overload
    def evaluate(
        self, mean: ArrayLike, var: ArrayLike, scoring: Literal[True]
    ) -> tuple[Array, Array, Array, Array]: ...
    @overload
    def evaluate(
        self, mean: ArrayLike, var: ArrayLike, scoring: bool = False
    ) -> tuple[Array, Array, Array, Array | None]: ...

class Sites(Runner):
    mean: Array
    var: Array
    cavity_mean: Array
    cavity_var: Array
    answer: Array
    answer_var: Array
    support: Array
    cost: float
    pooled_var: float
    def pool(self, var: Array) -> None: ...
    def length_slope(self) -> float: ...
    def rescale(self, factor: float) -> None: ...

class PriorSites(Sites):
    norm: float
    change: float
    variance: float
    def __init__(self, formula: Formula, x: Array, live: Array, norms: Array | None) -> None: ...
    def update(self, step: float, holds_variances: bool) -> None: ...

class ChannelSites(Sites):
    def __init__(self, formula: Formula, y: Array, norms: Array | None) -> None: ...
    def update(self, step: float, learning: bool) -> None: ...

class Side(Runner):
    extras: int
    now: Array
    trial: Array
    step: float
    variance_step: float
    starting: bool
    cost: float
    norm: float
    change: float
    variance: float
    def __init__(
        self,
        formula: Formula,
        border_formula: Formula,
        planes: int,
        map_mode: bool,
        y: Array | None,
        workers: int,
        live: Array,
        link: Array | None,
        corner: Sequence[float],
    ) -> None: ...

class InputSide(Side): ...
class OutputSide(Side): ...

class Exchange:
    inputs: InputSide
    outputs: OutputSide
    signal: Any
    def __init__(self, inputs: InputSide, outputs: OutputSide) -> None: ...
    def begin(
        self, step: float, r_var_step: float, p_var_step: float, starting: bool = False
    ) -> None: ...
    def accept(self) -> None: ...

class DensePass:
    def __init__(
        self,
        lines: Array,
        by_columns: bool,
        along: Array,
        across: Array,
        unit: float,
        workers: int,
        factors: Array | None,
    ) -> None: ...
    def open(self, exchange: Exchange) -> None: ...
    def run(self, worker: int, first: int, last: int) -> None: ...
    def close(self) -> None: ...

class Sweep:
    def __init__(self, columns: Array, exchange: Exchange) -> None: ...
    def open(self, step: float) -> None: ...
    def run(self, order: Array) -> None: ...
    def close(self) -> None: ...

class SparseColumns:
    count: int
    def __init__(self, values: Array, rows: Array, starts: Array, unit: float) -> None: ...

class SparsePass:
    def __init__(
        self, matrix: SparseColumns, row_offsets: Array, column_offsets: Array, planes: int
    ) -> None: ...
    def open(self, exchange: Exchange) -> None: ...
    def run(self, first: int, last: int) -> None: ...
    def close(self) -> None: ...

class SparseSweep(Sweep):
    def __init__(self, matrix: SparseColumns, exchange: Exchange) -> None: ...

def pooled_cavities(
    x: Sites, z: Sites, values: Array, counts: Array, pull: Array, score: Array
) -> None: ...
def real_inner(left: Array, right: Array) -> float: ...
def line_moments(
    lines: Array,
    along: Array,
    across: Array,
    along_factors: Array | None,
    line_factors: Array | None,
) -> None: ...
def add_distances(lines: Array, centres: Array, sums: Array, of_each_line: bool) -> None: ...
def send_inputs(exchanges: list[Exchange], mean: Array, var: Array) -> None: ...
def relay_outputs(exchanges: list[Exchange], mean: Array, var: Array) -> None: ...
def receive_inputs(exchanges: list[Exchange], mean: Array, var: Array) -> None: ...
