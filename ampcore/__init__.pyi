# The names that __init__.py imports on first use.

from . import channels, matrices, metrics, priors
from ._config import show_config
from ._matrix.adapters import prepare
from ._matrix.base import PreparedMatrix
from ._pursuits.codes import Codes
from ._pursuits.greedy import ls_omp, mp, omp, thresholding, weak_mp
from ._pursuits.least_norm import irls
from ._recover.calls import gibbs, recover
from ._results import ConvergenceWarning, Fit, History, Status
from ._solvers.damping import AdaptiveDamping
from ._solvers.decomposed import ep, vamp
from ._solvers.parallel_gamp import gamp
from ._solvers.swept_gamp import swamp
from ._state_evolution import Evolution, state_evolution

__all__ = [
    "AdaptiveDamping",
    "Codes",
    "ConvergenceWarning",
    "Evolution",
    "Fit",
    "History",
    "PreparedMatrix",
    "Status",
    "channels",
    "ep",
    "gamp",
    "gibbs",
    "irls",
    "ls_omp",
    "matrices",
    "metrics",
    "mp",
    "omp",
    "prepare",
    "priors",
    "recover",
    "show_config",
    "state_evolution",
    "swamp",
    "thresholding",
    "vamp",
    "weak_mp",
]
__version__: str
