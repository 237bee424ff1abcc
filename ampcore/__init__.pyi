# The names that __init__.py imports on first use.

from . import channels, matrices, metrics, priors
from ._config import show_config
from ._matrix.adapters import prepare
from ._matrix.base import PreparedMatrix
from ._pursuits.codes import Codes
from ._pursuits.greedy import ls_omp, mp, omp, thresholding, weak_mp
from ._pursuits.reweighted import irls
from ._results import ConvergenceWarning, Fit, History, Status
from ._solvers.damping import AdaptiveDamping
from ._solvers.parallel_gamp import gamp
from ._solvers.swept_gamp import swamp

__all__ = [
    "AdaptiveDamping",
    "Codes",
    "ConvergenceWarning",
    "Fit",
    "History",
    "PreparedMatrix",
    "Status",
    "channels",
    "gamp",
    "irls",
    "ls_omp",
    "matrices",
    "metrics",
    "mp",
    "omp",
    "prepare",
    "priors",
    "show_config",
    "swamp",
    "thresholding",
    "weak_mp",
]
__version__: str
