"""Mean removal, and the matrix's unit.

A = C + gamma 1^T + 1 c^H, where every row and column of C sums to zero. Two more unknowns carry
1^T x and c^H x, and two more noiseless rows tie them to x:

    [ C         b12 gamma   b13 1    ]
    [ b21 1^T   -b21 b12    0        ]
    [ b31 c^H   0           -b31 b13 ]

The factors b give the border the same mean square entry as C. Zero rows and columns of A are left
out of all this, as if they had been deleted.

With a large mean the two extra columns are nearly parallel, which can make the iteration circle.
`untangle` writes the same rank-two part by its singular vectors. Its fixed points differ slightly.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._validation import Array
from .._vectors import squared_norm
from .base import Moments, PreparedMatrix

# Below this fraction of A's energy, what the means leave over is rounding error.
_NEGLIGIBLE = 1e-14
# A mean matters when its singular value is this many times that of the bulk of a random matrix.
_OUTSTANDING = 1.0
# Centring harms a line when it adds this many times the energy that the line had.
_SWAMPED = 0.5
_PARALLEL = 0.7  # a cosine


@dataclass(frozen=True)
class Centring:
    """The solvers use C / unit, whose columns have a mean square norm of one."""

    unit: float
    row_offsets: Array  # gamma, or zeros
    column_offsets: Array  # the row c^H, or zeros
    live_rows: Array  # 0 for a zero row and 1 otherwise, the border included
    live_columns: Array
    border_columns: Array | None = None  # (2, m), in the solvers' units like the next two
    border_rows: Array | None = None  # (2, n)
    corner: tuple[float, ...] = ()
    carried: Array | None = None  # the two rows whose products with x the extra unknowns stand for
    is_tangled: bool = False  # the extra columns are nearly parallel
    is_untangled: bool = False  # `untangle` made this one


def centre(matrix: PreparedMatrix, remove_mean: bool, unless_harmful: bool = False) -> Centring:
    return matrix._derived(
        ("centring", remove_mean, unless_harmful),
        lambda: _centre(matrix._moments, remove_mean, unless_harmful, matrix._is_thin()),
    )


def _centre(moments: Moments, remove_mean: bool, unless_harmful: bool, is_thin: bool) -> Centring:
    live_rows, live_columns = 1.0 * (moments.row_energy > 0), 1.0 * (moments.column_energy > 0)
    m, n = max(live_rows.sum(), 1), max(live_columns.sum(), 1)
    energy = float(moments.column_energy.sum())
    gamma = moments.row_sums / n
    c_row = (moments.column_sums / m - gamma.sum() / m) * live_columns
    gamma_energy, c_energy = squared_norm(gamma), squared_norm(c_row)
    centred_energy = energy - n * gamma_energy - m * c_energy

    if remove_mean and unless_harmful:
        # With very uneven lines, the noise in the means outweighs the small lines, and centring
        # makes those nearly parallel. In a thin matrix it ties together rows that were apart.
        bulk = (m**-0.5 + n**-0.5) ** 2 * centred_energy
        row_energy, column_energy = (e[e > 0] for e in (moments.row_energy, moments.column_energy))
        remove_mean = max(n * gamma_energy, m * c_energy) > _OUTSTANDING * bulk or (
            not is_thin
            and gamma_energy <= _SWAMPED * column_energy.min(initial=np.inf)
            and c_energy <= _SWAMPED * row_energy.min(initial=np.inf)
        )
    if not remove_mean or centred_energy <= _NEGLIGIBLE * energy:
        zeros = np.zeros_like(gamma), np.zeros_like(c_row)
        return Centring((energy / n) ** 0.5 or 1.0, *zeros, live_rows, live_columns)

    # In the solvers' units the centred energy F is n.
    unit = (centred_energy / n) ** 0.5
    b12 = 1 / max(1.0, gamma_energy**0.5 / unit)
    b13 = m**-0.5
    b21 = (n / (m * (n + b12**2))) ** 0.5
    b31 = (n / (m * (c_energy / unit**2 + b13**2))) ** 0.5
    return Centring(
        unit,
        gamma,
        c_row,
        np.append(live_rows, (1.0, 1.0)),
        np.append(live_columns, (1.0, 1.0)),
        np.array([b12 / unit * gamma, b13 * live_rows]),
        np.array([b21 * live_columns, b31 / unit * c_row]),
        (-b21 * b12, -b31 * b13),
        np.array([live_columns / b12, c_row / (b13 * unit)]),
        abs(gamma.sum()) > _PARALLEL * (m * gamma_energy) ** 0.5,
    )


def untangle(centring: Centring) -> Centring:
    """The same C, with orthogonal extra columns and orthogonal extra rows."""
    if not centring.is_tangled:
        return centring
    live_rows, live_columns = centring.live_rows[:-2], centring.live_columns[:-2]
    left, left_factor = np.linalg.qr(np.column_stack([centring.row_offsets, live_rows]))
    right, right_factor = np.linalg.qr(np.column_stack([live_columns, centring.column_offsets]))
    turn, gains, turn_back = np.linalg.svd(left_factor @ right_factor.T / centring.unit)
    # As with b12, a gain above one goes into the unknown, and a smaller one into its column.
    excess = np.maximum(gains, 1)[:, None]
    b = (live_columns.sum() / live_rows.sum() / (1 + excess**-2)) ** 0.5
    columns = np.einsum("ik,kj->ji", left, turn, order="C") * live_rows
    rows = np.einsum("jk,ik->ji", turn_back, right, order="C") * live_columns
    return replace(
        centring,
        border_columns=gains[:, None] / excess * columns,
        border_rows=b * rows,
        corner=tuple((-b / excess).ravel().tolist()),
        carried=excess * rows,
        is_tangled=False,
        is_untangled=True,
    )
