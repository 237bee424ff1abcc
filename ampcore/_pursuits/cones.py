"""Second-order cones {(t, x): |x| <= t}, for the primal-dual weights of `irls`.

Each column of an array is one cone, with t in the first row. The scaling is Nesterov and Todd's.
"""

import numpy as np

from .._validation import Array


def inner(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


def _depth(point: Array) -> Array:
    radius = np.sqrt(inner(point[1:], point[1:]))
    return np.sqrt((point[0] - radius) * (point[0] + radius))


def _boost(axis: Array, vector: Array, sign: float) -> Array:
    """The hyperbolic rotation that takes (1, 0) to `axis`, or with sign -1 its inverse."""
    along = sign * inner(axis[1:], vector[1:])
    result = vector + axis * (sign * (vector[0] + along / (1 + axis[0])))
    result[0] = axis[0] * vector[0] + along
    return result


class Scaling:
    """W = size * boost(axis), which takes the dual point to where its inverse takes the primal."""

    def __init__(self, primal: Array, dual: Array) -> None:
        primal_depth, dual_depth = _depth(primal), _depth(dual)
        first, second = primal / primal_depth, dual / dual_depth
        self.axis = first - second
        self.axis[0] = first[0] + second[0]
        self.axis /= np.sqrt(2 + 2 * inner(first, second))
        self.size = np.sqrt(primal_depth / dual_depth)
        self.point = self(dual)
        self._depth = np.sqrt(primal_depth * dual_depth)
        self._unit_point = self.point / self._depth

    def __call__(self, vector: Array) -> Array:
        return self.size * _boost(self.axis, vector, 1.0)

    def target(self, level: float, primal_step: Array, dual_step: Array) -> Array:
        """Mehrotra's right-hand side: q with point o (q + point) = level e - step o step."""
        wanted = -primal_step[0] * dual_step - dual_step[0] * primal_step
        wanted[0] = level - inner(primal_step, dual_step)
        point = self.point
        first = (point[0] * wanted[0] - inner(point[1:], wanted[1:])) / self._depth**2
        result = (wanted - first * point) / point[0]
        result[0] = first
        return result - point

    def overshoot(self, step: Array) -> float:
        """The reciprocal of the largest multiple of a scaled step that stays in the cones."""
        seen = _boost(self._unit_point, step, -1.0)
        return float(((np.sqrt(inner(seen[1:], seen[1:])) - seen[0]) / self._depth).max())
