"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from ._results import Fit, History, Result
from ._state_evolution import state_evolution
from ._validation import Array, as_float_array, check_finite, check_integer, check_number
from .channels import AWGN, Channel
from .priors import BernoulliGaussian, Prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["convergence", "estimate", "phase_diagram"]

_FEW = 1000  # entries, beyond which markers shrink and are rasterised
_HALVINGS = 9  # of the interval that holds the transition


def estimate(
    fit: Result,
    truth: Any = None,
    *,
    level: float = 0.95,
    signal: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each entry of the estimate, with an error bar if the solver gives variances.

    Parameters
    ----------
    fit : Fit or Codes
        Of a complex estimate the modulus is drawn.
    truth : array_like or None
        The true x. Its non-zeros are circled.
    level : float in (0, 1)
        What a bar would cover if the posterior were Gaussian.
    signal : int or None
        Which signal of a batch to draw.
    ax : Axes or None

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> ampcore.plot.estimate(ampcore.recover(A, A[:, 7]), ax=Figure().subplots()).get_xlabel()
    'entry'
    """
    if not isinstance(fit, Result):
        raise TypeError(f"fit must be a solver's result, not {type(fit).__name__}")
    level = check_number("level", level, 0, 1, "()")
    pick = _selection(fit, signal)
    x, support = fit.x[pick], fit.support[pick]
    if truth is not None:
        truth = as_float_array("truth", truth)
        if truth.shape not in (x.shape, fit.x.shape):
            raise ValueError(f"truth has shape {truth.shape}, but the estimate has {fit.x.shape}")
        truth = truth[pick] if truth.ndim == 2 else truth
    is_complex = np.iscomplexobj(x) or np.iscomplexobj(truth)
    shown: Any = np.abs if is_complex else np.asarray
    ax, index, x = _axes(ax), np.arange(x.size), shown(x)
    size, style = (4.0 if x.size <= _FEW else 2.0), dict[str, Any](rasterized=x.size > _FEW)
    ax.plot(index[~support], x[~support], ".", color="0.55", markersize=size / 1.5, **style)
    style["zorder"] = 3
    (dots,) = ax.plot(index[support], x[support], "o", markersize=size, label="estimate", **style)
    if isinstance(fit, Fit):
        # The error of a complex entry lies in a disc, and its squared modulus is exponential.
        reach = np.sqrt(-np.log1p(-level)) if is_complex else special.ndtri((1 + level) / 2)
        half = reach * np.sqrt(fit.var[pick])
        low = np.maximum(x - half, 0) if is_complex else x - half
        style |= {"color": dots.get_color(), "alpha": 0.45, "linewidth": size / 3, "zorder": 1}
        ax.vlines(index, low, x + half, label=f"{100 * level:g}% interval", **style)
    if truth is not None:
        where = np.flatnonzero(truth)
        rings: dict[str, Any] = {"fillstyle": "none", "markeredgewidth": 0.7, "color": "black"}
        ax.plot(where, shown(truth[where]), "o", markersize=2 * size, label="truth", **rings)
    ax.set(xlabel="entry", ylabel="|x|" if is_complex else "x")
    ax.locator_params(axis="x", integer=True)
    ax.margins(y=0.15)
    ax.legend(loc="upper right", ncols=3, fontsize="small")
    return ax


def convergence(
    fit: Fit,
    quantity: str = "change",
    *,
    label: str | None = None,
    signal: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a solver's progress, with crosses on rejected steps. Call it again to compare solvers.

    Parameters
    ----------
    fit : Fit
    quantity : {"change", "cost", "step"}
        The field of ``fit.history`` to draw.
    label : str or None
        For the legend. None is the solver's name.
    signal, ax
        As for `estimate`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> ampcore.plot.convergence(ampcore.recover(A, A[:, 7]), ax=Figure().subplots()).get_ylabel()
    'relative change of x'
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit, which has a history, not {type(fit).__name__}")
    titles = {"change": "relative change of x", "cost": "cost", "step": "step size"}
    if quantity not in titles:
        raise ValueError(f"quantity must be one of {list(titles)}, not {quantity!r}")
    column = _selection(fit, signal)[-1]
    history = fit.history if isinstance(fit.history, History) else fit.history[column]
    values, kept = getattr(history, quantity), history.accepted
    ax, iterations = _axes(ax), np.arange(1, values.size + 1)
    (line,) = ax.plot(iterations[kept], values[kept], label=fit.solver if label is None else label)
    ax.plot(iterations[~kept], values[~kept], "x", color=line.get_color(), markersize=4)
    if quantity == "change" and np.any(np.isfinite(values) & (values > 0)):
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="iteration", ylabel=titles[quantity])
    ax.locator_params(axis="x", integer=True)
    ax.legend(fontsize="small")
    return ax


def phase_diagram(
    ratios: Any = None,
    sparsities: Any = None,
    success: Any = None,
    *,
    prior: Callable[[float], Prior] | None = None,
    channel: Channel | None = None,
    nmse: float = 1e-4,
    label: str = "state evolution",
    ax: Axes | None = None,
) -> Axes:
    """Draw the line below which state evolution predicts recovery, over any measured results.

    Parameters
    ----------
    ratios : array_like or None
        Increasing values of m / n. None is twenty up to 0.98.
    sparsities : array_like or None
        Increasing values of k / m, where k is the number of non-zeros. Given with `success`.
    success : array_like of shape (sparsities, ratios), or None
        The measured fraction of recoveries in each cell. NaN leaves a cell blank.
    prior : callable or None
        Makes the prior for a fraction k / n of non-zeros. None is spike and unit Gaussian slab.
    channel : Channel or None
        None is noiseless.
    nmse : float in (0, 1)
        The error below which x counts as recovered.
    label : str
        For the legend.
    ax : Axes or None

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import ampcore
    >>> ax = ampcore.plot.phase_diagram([0.25, 0.5], ax=Figure().subplots())
    >>> ax.lines[0].get_ydata().round(1)
    array([0.5, 0.6])
    """
    nmse = check_number("nmse", nmse, 0, 1, "()")
    if prior is not None and not callable(prior):
        raise TypeError(f"prior must be a function from a rate to a prior, not {prior!r}")
    if success is not None or sparsities is not None:
        if success is None or sparsities is None or ratios is None:
            raise ValueError("measured results need all of ratios, sparsities and success")
        sparsities, success = _grid("sparsities", sparsities), as_float_array("success", success)
    ratios = np.linspace(0.03, 0.98, 20) if ratios is None else _grid("ratios", ratios)
    if success is not None:
        if success.shape != (shape := (sparsities.size, ratios.size)):
            raise ValueError(f"success has shape {success.shape}, not (sparsities, ratios) {shape}")
        if np.any((success < 0) | (success > 1)):
            raise ValueError("success must hold fractions between 0 and 1")
    make = prior or (lambda rate: BernoulliGaussian(rate, 0.0, 1.0))
    line = [_transition(make, channel or AWGN(0.0), float(ratio), nmse) for ratio in ratios]
    ax = _axes(ax)
    if success is None:
        ax.plot(ratios, line, label=label)
        ax.set(xlim=(0, max(ratios[-1], ax.get_xlim()[1] if len(ax.lines) > 1 else 1)), ylim=(0, 1))
    else:
        cells = ax.pcolormesh(ratios, sparsities, success, cmap="Blues", vmin=0, vmax=1)
        ax.figure.colorbar(cells, ax=ax, label="fraction recovered")
        ax.plot(ratios, line, color="tab:orange", linewidth=2, label=label)
    ax.set(xlabel="measurements per entry, m / n", ylabel="non-zeros per measurement, k / m")
    ax.legend(loc="upper left", fontsize="small")
    return ax


def _transition(
    prior: Callable[[float], Prior], channel: Channel, ratio: float, nmse: float
) -> float:
    """The largest k / m that is recovered, by bisection."""
    low, high = 0.0, min(1.0, 1 / ratio)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        errors = state_evolution(prior(middle * ratio), channel, ratio, max_iter=400, tol=1e-4).nmse
        low, high = (middle, high) if errors[-1] < nmse else (low, middle)
    return (low + high) / 2


def _grid(name: str, values: Any) -> Array:
    grid = as_float_array(name, values)
    check_finite(name, grid)
    is_line = grid.ndim == 1 and grid.size and grid.dtype.kind == "f"
    if not is_line or np.any(np.diff(grid, prepend=0) <= 0):
        raise ValueError(f"{name} must be a list of positive, increasing numbers")
    return grid


def _selection(fit: Result, signal: int | None) -> tuple[Any, ...]:
    """The index of one signal in the result's arrays."""
    count = 1 if fit.x.ndim == 1 else fit.x.shape[1]
    if signal is None and count != 1:
        raise ValueError(f"fit holds {count} signals; choose one with signal=")
    column = 0 if signal is None else check_integer("signal", signal, 0)
    if column >= count:
        raise ValueError(f"signal must be below {count}, not {column}")
    return (slice(None), column)[: fit.x.ndim]


def _axes(ax: Axes | None) -> Axes:
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError("ampcore.plot needs matplotlib: pip install matplotlib") from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a matplotlib Axes or None, not {type(ax).__name__}")
    return ax
