"""The two sides of a GAMP iteration, with the extra entries of mean removal attached."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._validation import Array
from .._vectors import as_planes
from .centring import Centring

if TYPE_CHECKING:
    from .._native.messages import Exchange
    from .._native.seams import Formula


def connect(
    prior: Formula,
    channel: Formula,
    y_planes: Array,
    centring: Centring,
    map_mode: bool,
    threads: int = 1,
    border_in_products: bool = False,
) -> Exchange:
    formulas, messages, planes = _native.formulas, _native.messages, len(y_planes)
    to_x = to_z = None
    rows, columns = centring.border_rows, centring.border_columns
    if rows is not None and columns is not None and not border_in_products:
        to_x, to_z = (
            np.ascontiguousarray(as_planes(lines, planes).swapaxes(0, 1))
            for lines in (rows.conj(), columns)
        )
    # The extra unknowns are free, and the extra rows are noiseless measurements of zero.
    free, exact = formulas.Flat([], [], [], 0), formulas.AWGN([0.0], [0.0], [0.0], 0)
    x_live, z_live, corner = centring.live_columns, centring.live_rows, centring.corner
    return messages.Exchange(
        messages.InputSide(prior, free, planes, map_mode, None, threads, x_live, to_x, corner),
        messages.OutputSide(
            channel, exact, planes, map_mode, y_planes, threads, z_live, to_z, corner
        ),
    )
