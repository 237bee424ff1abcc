"""scikit-learn estimators that take raw features and need no tuning."""

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "ampcore.sklearn needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from error

from ._classifier import AMPClassifier
from ._regressors import AMPRegressor, OMPRegressor

__all__ = ["AMPClassifier", "AMPRegressor", "OMPRegressor"]
