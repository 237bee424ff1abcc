"""Tell two groups apart from far more features than samples, as with gene expression.

The features are raw: each has its own level and spread, and they rise and fall together in a few
pathways. `AMPClassifier` takes them as they are, and says which ones matter.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ampcore.sklearn import AMPClassifier

TRAINING, TESTING, GENES, PATHWAYS = 100, 2000, 2000, 10
MARKERS = [150, 600, 1100, 1750]  # the genes that differ between the groups
SHIFT = 1.4  # by how much, in standard deviations of a gene's own noise
PICTURE = Path("output/classification.png")


def patients(count: int, rng: np.random.Generator) -> tuple[NDArray[np.float64], NDArray[np.str_]]:
    is_ill = rng.random(count) < 0.4
    shared = rng.normal(size=(count, PATHWAYS)) @ rng.normal(0, 0.15, (PATHWAYS, GENES))
    activity = shared + rng.normal(size=(count, GENES))
    activity[:, MARKERS] += SHIFT * is_ill[:, None]
    return rng.lognormal(5, 1.5, GENES) * (1 + 0.15 * activity), np.where(is_ill, "ill", "well")


def save(model: AMPClassifier) -> None:
    figure = Figure((7, 3), layout="constrained")
    axes, inclusion = figure.subplots(), model.inclusion_prob_[0]
    axes.vlines(np.arange(GENES), 0, inclusion, label="found")
    axes.plot(MARKERS, inclusion[MARKERS], "ko", fillstyle="none", label="true markers")
    axes.set(xlabel="gene", ylabel="inclusion probability", ylim=(0, 1.25))
    axes.legend(ncols=2, loc="upper right")
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE)


def main() -> None:
    X, y = patients(TRAINING + TESTING, np.random.default_rng(0))
    print(f"{TRAINING} patients and {GENES} genes, of which {MARKERS} matter")
    amp = AMPClassifier()
    lasso = LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0)
    search = GridSearchCV(lasso, {"C": np.logspace(-2, 2, 9)}, scoring="neg_log_loss")
    models = {"AMPClassifier": amp, "l1 logistic": make_pipeline(StandardScaler(), search)}
    for name, model in models.items():
        model.fit(X[:TRAINING], y[:TRAINING])
        wrong = np.mean(model.predict(X[TRAINING:]) != y[TRAINING:])
        loss = log_loss(y[TRAINING:], model.predict_proba(X[TRAINING:]))
        print(f"{name:>13}: {wrong:.1%} errors and log-loss {loss:.3f} on {TESTING} new patients")
    print(f"AMPClassifier picks {np.flatnonzero(amp.support_).tolist()}")
    print(f"l1 logistic picks {np.count_nonzero(search.best_estimator_.coef_)} genes")
    save(amp)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
