"""Recover a sparse x from few, noisy or quantised measurements of Ax."""

from importlib import import_module

# Each name is imported on first use, which keeps `import ampcore` cheap.
_HOMES = {
    "AdaptiveDamping": "_solvers.damping",
    "Codes": "_pursuits.codes",
    "ConvergenceWarning": "_results",
    "Evolution": "_state_evolution",
    "Fit": "_results",
    "History": "_results",
    "PreparedMatrix": "_matrix.base",
    "Status": "_results",
    "ep": "_solvers.decomposed",
    "gamp": "_solvers.parallel_gamp",
    "gibbs": "_recover.calls",
    "irls": "_pursuits.least_norm",
    "ls_omp": "_pursuits.greedy",
    "mp": "_pursuits.greedy",
    "omp": "_pursuits.greedy",
    "prepare": "_matrix.adapters",
    "recover": "_recover.calls",
    "show_config": "_config",
    "state_evolution": "_state_evolution",
    "swamp": "_solvers.swept_gamp",
    "thresholding": "_pursuits.greedy",
    "vamp": "_solvers.decomposed",
    "weak_mp": "_pursuits.greedy",
}
_SUBMODULES = ("channels", "matrices", "metrics", "priors")

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> object:
    if name in (*_SUBMODULES, "plot", "sklearn"):  # the last two need extras
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
