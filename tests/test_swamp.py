"""What only swamp has: an order of the sweep, and the stability that it brings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import draw

import ampcore


def test_the_seed_changes_the_path_but_not_the_answer():
    arguments = draw("awgn", n=200).arguments
    first, same, other = (
        ampcore.swamp(*arguments, rng=rng, tol=1e-9) for rng in (1, np.random.default_rng(1), 2)
    )
    assert_array_equal(same.x, first.x)
    assert other.history.cost[0] != first.history.cost[0]
    assert_allclose(other.x, first.x, atol=1e-7)


@pytest.mark.parametrize("rng", ["seed", -1, 0.5])
def test_a_bad_seed_is_refused(rng):
    with pytest.raises((TypeError, ValueError), match="rng"):
        ampcore.swamp(*draw("awgn", n=20).arguments, rng=rng)


def test_plain_sweeps_hold_where_plain_gamp_diverges():
    d, plain = draw("awgn", "mean", 0.021, n=500), {"damping": 1.0, "remove_mean": False}
    with pytest.warns(ampcore.ConvergenceWarning):
        ampcore.gamp(*d.arguments, **plain)
    assert d.nmse_db(ampcore.swamp(*d.arguments, **plain).x) < d.genie_db() + 1.5
