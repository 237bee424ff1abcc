"""The state of GAMP or SwAMP, laid out as src/amp/side.pxi describes."""

from typing import NamedTuple

from .._validation import Array

RECEIVED, SENT, DAMPED, CAVITY, BLEND = range(5)  # the fields of a side


class Snapshot(NamedTuple):
    inputs: Array
    outputs: Array
    prior_values: Array
    channel_values: Array
