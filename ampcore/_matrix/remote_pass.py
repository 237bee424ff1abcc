"""The fused pass over a block of rows in another process, which keeps no state between passes."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._validation import Array
from .._vectors import from_planes
from .border import connect
from .centring import Centring

if TYPE_CHECKING:
    from .._native.messages import Exchange


@dataclass
class Errand:
    """The vectors that a block needs for one trial."""

    message: Array  # what the input side sends, the border's two entries included
    state: Array  # the output side's accepted snapshot, for these rows
    y: Array
    centring: Centring  # for these rows
    channel: Any  # with its present values, for these rows
    channel_units: tuple[float, float]  # z's unit, and the floor on the noise
    map_mode: bool
    steps: tuple[float, float]


def pack_errand(exchange: Exchange, centring: Centring, rows: slice) -> Errand:
    signal, inputs, outputs = exchange.signal, exchange.inputs, exchange.outputs
    channel = signal.learned_models(signal.prior.values, signal.channel.values)[1]
    values = {name: getattr(channel, name) for name in channel._kinds}
    link = centring.border_columns
    part = replace(
        centring,
        row_offsets=centring.row_offsets[rows],
        live_rows=np.append(centring.live_rows[rows], np.ones(len(centring.corner))),
        border_columns=None if link is None else link[:, rows],
        border_rows=None,  # a block's own two extra rows are never read
        carried=None,
    )
    return Errand(
        inputs.trial[_native.messages.Field.SENT].copy(),
        outputs.now[:, :, rows].copy(),
        signal.y_planes[:, rows].copy(),
        part,
        channel._with({name: value[rows] for name, value in values.items() if np.ndim(value)}),
        (signal.z_unit, signal.noise_floor),
        signal.problem.map_mode,
        (outputs.step, outputs.variance_step),
    )


def run_errand(block: Array, errand: Errand) -> tuple[Array, Array, Array, Array]:
    """The block's forward products, and its share of the adjoint ones."""
    field, (m, n), planes = _native.messages.Field, block.shape, len(errand.y)
    # What arrives from another process may start anywhere in a buffer, so it is copied.
    centring = replace(deepcopy(errand.centring), border_rows=np.zeros((2, n)))
    channel = errand.channel._bind(errand.channel, *errand.channel_units)
    unused = _native.formulas.Flat([], [], [], 0)
    exchange = connect(unused, channel, errand.y.copy(), centring, errand.map_mode)
    inputs, outputs = exchange.inputs, exchange.outputs
    inputs.trial[field.SENT], outputs.now[:, :, :m] = errand.message, errand.state
    exchange.begin(errand.steps[0], 1.0, errand.steps[1], True)
    lines, offsets = (
        np.require(block, None, ["C", "A"]),
        (centring.column_offsets, centring.row_offsets),
    )
    fused = _native.messages.DensePass(lines, False, *offsets, centring.unit, 1, None)
    fused.open(exchange)
    fused.run(0, 0, m)
    fused.close()

    forward, adjoint = outputs.trial[field.RECEIVED, :, :m], inputs.trial[field.RECEIVED, :, :n]
    z, z_var = from_planes(forward[:planes]), forward[-1]
    if (link := centring.border_columns) is not None:  # the caller adds the border itself
        extras = errand.message[:, n : n + 2, None]
        z = z - (link * from_planes(extras[:planes])).sum(axis=0)
        z_var = z_var - (np.abs(link) ** 2 * extras[-1]).sum(axis=0)
    return z, z_var, from_planes(adjoint[:planes]), adjoint[-1]
