# The names that __init__.py imports on first use.

from . import channels, matrices, metrics, priors
from ._config import show_config
from ._matrix.adapters import prepare
from ._matrix.base import PreparedMatrix
from ._results import ConvergenceWarning, Fit, History, Status
from ._solvers.damping import AdaptiveDamping
from ._solvers.parallel_gamp import gamp
from ._solvers.swept_gamp import swamp

__all__ = [
    "AdaptiveDamping",
    "ConvergenceWarning",
    "Fit",
    "History",
    "PreparedMatrix",
    "Status",
    "channels",
    "gamp",
    "matrices",
    "metrics",
    "prepare",
    "priors",
    "show_config",
    "swamp",
]
__version__: str
