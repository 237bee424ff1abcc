"""The fused pass over a block of rows in another process, which keeps no state between passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._validation import Array
from .._vectors import from_planes
from .centring import Centring

if TYPE_CHECKING:
    from .._native.messages import Exchange


@dataclass
class Errand:
    """The vectors that a block needs for one trial."""

    message: Array  # what the input side sends, the border's two entries included
    state: Array  # the output side's accepted snapshot, for these rows
    y: Array
    live_rows: Array
    live_columns: Array
    link: Array | None  # between these rows and the border's two entries, as (2, planes, rows)
    row_offsets: Array
    centring_corner: tuple[float, ...]
    column_offsets: Array
    unit: float
    channel: Any  # with its present values, for these rows
    channel_units: tuple[float, float]  # z's unit, and the floor on the noise
    map_mode: bool
    steps: tuple[float, float]


def pack_errand(exchange: Exchange, centring: Centring, rows: slice) -> Errand:
    signal, inputs, outputs = exchange.signal, exchange.inputs, exchange.outputs
    channel = signal.learned_models(signal.prior.values, signal.channel.values)[1]
    values = {name: getattr(channel, name) for name in channel._kinds}
    link = centring.border_columns
    if link is not None:
        link = np.stack([link.real[:, rows], link.imag[:, rows]][: signal.planes], axis=1)
    return Errand(
        inputs.trial[_native.messages.Field.SENT].copy(),
        outputs.now[:, :, rows].copy(),
        signal.y_planes[:, rows].copy(),
        centring.live_rows[rows],
        centring.live_columns,
        link,
        centring.row_offsets[rows],
        centring.corner,
        centring.column_offsets,
        centring.unit,
        channel._with({name: value[rows] for name, value in values.items() if np.ndim(value)}),
        (signal.z_unit, signal.noise_floor),
        signal.problem.map_mode,
        (outputs.step, outputs.variance_step),
    )


def run_errand(block: Array, errand: Errand) -> tuple[Array, Array, Array, Array]:
    """The block's forward products, and its share of the adjoint ones."""
    formulas, messages, field = _native.formulas, _native.messages, _native.messages.Field
    (m, n), planes, corner = block.shape, len(errand.y), errand.centring_corner
    free, exact = formulas.Flat([], [], [], 0), formulas.AWGN([0.0], [0.0], [0.0], 0)
    channel = errand.channel._bind(errand.channel, *errand.channel_units)
    no_link = None if errand.link is None else np.zeros((2, planes, n))
    live_rows = np.append(errand.live_rows, np.ones(len(corner)))
    inputs = messages.InputSide(
        free, free, planes, errand.map_mode, None, 1, np.array(errand.live_columns), no_link, corner
    )
    outputs = messages.OutputSide(
        channel,
        exact,
        planes,
        errand.map_mode,
        np.array(errand.y),
        1,
        live_rows,
        None if errand.link is None else np.array(errand.link),
        corner,
    )
    inputs.trial[field.SENT], outputs.now[:, :, :m] = errand.message, errand.state
    exchange = messages.Exchange(inputs, outputs)
    exchange.begin(errand.steps[0], 1.0, errand.steps[1], True)
    fused = messages.DensePass(
        np.require(block, requirements=["C", "A"]),
        False,
        errand.column_offsets,
        errand.row_offsets,
        errand.unit,
        1,
    )
    fused.open(exchange)
    fused.run(0, 0, m)
    fused.close()

    forward, adjoint = outputs.trial[field.RECEIVED, :, :m], inputs.trial[field.RECEIVED, :, :n]
    z, z_var = from_planes(forward[:planes]), forward[-1]
    if errand.link is not None:  # the caller adds the border itself
        link, extras = from_planes(errand.link.swapaxes(0, 1)), errand.message[:, n : n + 2, None]
        z = z - (link * from_planes(extras[:planes])).sum(axis=0)
        z_var = z_var - (np.abs(link) ** 2 * extras[-1]).sum(axis=0)
    return z, z_var, from_planes(adjoint[:planes]), adjoint[-1]
