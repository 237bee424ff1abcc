import subprocess
import sys
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LinearRegression, OrthogonalMatchingPursuit, RidgeCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import ampcore
from ampcore import priors
from ampcore.sklearn import AMPClassifier, AMPRegressor, OMPRegressor
from ampcore.sklearn._covariance import Covariance

REGRESSORS = [AMPRegressor, OMPRegressor]
ESTIMATORS = [*REGRESSORS, AMPClassifier]


def problem(m, n, noise=0.5):
    """Raw features, of which the first three matter; the noiseless score; and the noisy one."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(m, n))
    score = Z[:, :3] @ [2.0, -1.5, 1.0] + 1
    return (Z + 20) * rng.lognormal(0, 3, n), score, score + noise * rng.normal(size=m)


def targets(kind, y):
    return y > 0 if kind is AMPClassifier else y


def output(model, X):
    if isinstance(model, AMPClassifier):
        return model.predict_proba(X)
    return np.array(model.predict(X, return_std=True))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_scikit_learns_own_checks(kind, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    assert {result["status"] for result in check_estimator(kind())} == {"passed"}
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_units_constants_copies_and_containers_change_nothing(kind):
    X, _, y = problem(60, 20)
    y = targets(kind, y)
    plain = kind().fit(X, y)
    untidy = np.column_stack([1e9 * X[:, :10] + 5e9, 1e-9 * X[:, 10:], np.full(60, 0.1), 0 * y])
    untidy = np.column_stack([untidy, 3 - 2 * X[:, 0], X[:, 1]])
    for data in (pd.DataFrame(untidy).add_prefix("f"), sparse.coo_matrix(untidy)):
        model = kind().fit(data, y)
        np.testing.assert_allclose(output(model, data), output(plain, X), atol=1e-5)
        assert not model.coef_[..., 20:22].any()
    if kind is not OMPRegressor:
        inclusion = model.inclusion_prob_.ravel()
        np.testing.assert_array_equal(inclusion[20:], [0, 0, *inclusion[:2]])
        np.testing.assert_allclose(2 * inclusion[:2], plain.inclusion_prob_.ravel()[:2], atol=1e-5)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("m", [70, 1000])
def test_regressors_find_the_features_and_their_error_bars_cover(kind, m):
    X, score, y = problem(m + 2000, 150)
    model = kind().fit(X[:m], 1e6 * y[:m])
    mean, std = output(model, X[m:]) / 1e6
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2]
    assert np.mean((mean - score[m:]) ** 2) < 0.25 * 12 / m
    assert 0.9 < np.mean(abs(mean - y[m:]) < 1.96 * std) < 0.99


@pytest.mark.parametrize("kind", REGRESSORS)
def test_noise_is_not_mistaken_for_signal(kind):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(1050, 300)), rng.normal(size=1050)
    model = kind().fit(X[:50], y[:50])
    # The best possible prediction is the training mean.
    assert np.mean((model.predict(X[50:]) - y[:50].mean()) ** 2) < 0.1
    assert not model.support_.any()


@pytest.mark.parametrize("kind", REGRESSORS)
def test_exact_and_constant_targets(kind):
    X, score, _ = problem(80, 100)
    np.testing.assert_allclose(kind().fit(X[:50], score[:50]).predict(X), score, atol=1e-3)
    np.testing.assert_array_equal(kind().fit(X, np.full(80, 0.1)).predict(X), 0.1)
    np.testing.assert_allclose(kind().fit(np.ones((80, 2)), score).intercept_, score.mean())


def test_a_gaussian_prior_is_ridge_regression():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = AMPRegressor(priors.Gaussian(var=0.01), tol=1e-8).fit(X, y)
    Z, ridge = scale(X), model.noise_var_ / (0.01 * y.var())
    expected = np.linalg.solve(Z.T @ Z + ridge * np.eye(10), Z.T @ y)
    np.testing.assert_allclose(model.coef_ * X.std(axis=0), expected, atol=1e-3)


def test_omp_matches_scikit_learn_and_the_textbook_interval():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = OMPRegressor(4).fit(X, y)
    peer = OrthogonalMatchingPursuit(n_nonzero_coefs=4).fit(scale(X), y)
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_allclose(mean, peer.predict(scale(X)))
    chosen = np.column_stack([X[:, model.support_], np.ones(len(y))])
    leverage = np.diag(chosen @ np.linalg.pinv(chosen))
    np.testing.assert_allclose(std**2, np.sum((y - mean) ** 2) / (len(y) - 5) * (1 + leverage))
    assert OMPRegressor(max_residual=1.001 * np.linalg.norm(y - mean)).fit(X, y).n_nonzero_ == 4


def test_without_an_intercept():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    peer = LinearRegression(fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(OMPRegressor(99, fit_intercept=False).fit(X, y).coef_, peer.coef_)
    for kind in ESTIMATORS:
        assert not np.any(kind(fit_intercept=False).fit(X, targets(kind, y - 150)).intercept_)


@pytest.mark.parametrize(("m", "n"), [(150, 200), (1500, 300)])
def test_probabilities_are_close_to_the_true_ones(m, n):
    X, score, y = problem(m + 2000, n, noise=1.0)
    model = AMPClassifier().fit(X[:m], y[:m] > 0)
    best = log_loss(y[m:] > 0, special.ndtr(score[m:]))
    assert log_loss(y[m:] > 0, model.predict_proba(X[m:])) < best + 12 / m
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2]


def test_three_classes():
    X, y = load_wine(return_X_y=True)
    model = AMPClassifier().fit(X[::2], y[::2])
    assert model.coef_.shape == model.inclusion_prob_.shape == (3, 13)
    assert model.score(X[1::2], y[1::2]) > 0.92


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_large_sparse_input_stays_sparse(kind):
    rng = np.random.default_rng(0)
    m, n = 4000, 5000
    rare = sparse.random_array((m, n - 2), density=0.005, rng=rng)
    X = sparse.hstack([rng.normal(2000, 1, (m, 1)), rng.random((m, 1)) < 0.4, rare], format="csr")
    y = X[:, :2] @ [1.0, 2.0] - 2000.5 + 0.3 * rng.normal(size=m)
    tracemalloc.start()
    model = kind().fit(X[:3000], targets(kind, y[:3000]))
    assert np.isfinite(output(model, X[3000:])).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * n / 4
    assert model.score(X[3000:], targets(kind, y[3000:])) > 0.9
    assert np.flatnonzero(model.support_).tolist() == [0, 1]


def test_an_unsettled_fit_warns():
    X, _, y = problem(200, 10)
    with pytest.warns(ampcore.ConvergenceWarning, match="AMPRegressor did not settle"):
        AMPRegressor(max_iter=1).fit(X, y)


@pytest.mark.parametrize(
    ("model", "error", "words"),
    [
        (AMPRegressor("lasso"), TypeError, "prior"),
        (AMPRegressor(priors.Gaussian(var=[1.0, 2.0, 3.0])), ValueError, "share"),
        (AMPRegressor(max_iter=0), ValueError, "max_iter"),
        (OMPRegressor(0), ValueError, "n_nonzero"),
        (OMPRegressor(max_residual=-1), ValueError, "max_residual"),
        (AMPClassifier(fit_intercept="no"), TypeError, "fit_intercept"),
        (AMPClassifier(), ValueError, "two classes"),
    ],
)
def test_bad_input(model, error, words):
    with pytest.raises(error, match=words):
        model.fit(np.eye(3), [1, 1, 1])


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['sklearn'] = None; import ampcore.sklearn"
    run = subprocess.run([sys.executable, "-Pc", code], capture_output=True, text=True)
    assert "needs scikit-learn" in run.stderr


@pytest.mark.parametrize("precision", [3.0, 1e11])
@pytest.mark.parametrize("shape", [(12, 30), (30, 12)], ids=str)
def test_the_variance_of_scores_is_that_of_the_gaussian_posterior(shape, precision):
    rng = np.random.default_rng(0)
    design, new = rng.normal(size=shape), rng.normal(size=(5, shape[1]))
    reach = rng.uniform(0.1, 2, shape[1])
    with mpmath.workdps(40):
        rows = mpmath.matrix(design.tolist())
        inverse = (precision * rows.T * rows + mpmath.diag((1 / reach).tolist())) ** -1
        expected = [float((row.T * inverse * row)[0]) for row in map(mpmath.matrix, new.tolist())]
    found = Covariance(design, precision, reach, reach).of_scores(new)
    np.testing.assert_allclose(found, expected, 1e-8)


@pytest.mark.parametrize("kind", [AMPRegressor, AMPClassifier])
def test_sets_and_intervals_name_the_features_and_their_copies(kind):
    X, _, y = problem(300, 40)
    X = np.column_stack([X, 5 - 2 * X[:, 1]])
    model = kind().fit(X, targets(kind, y))
    assert sorted(sorted(each) for each in model.credible_sets()) == [[0], [1, 40], [2]]
    low, high = model.coef_interval(0.999)
    assert low.shape == high.shape == model.coef_.shape
    low, high = low.ravel(), high.ravel()
    assert low[0] > 0
    assert (high[1], low[40]) == (0, 0)  # either copy may have no effect
    assert low[1] == pytest.approx(-2 * high[40])
    if kind is AMPRegressor:
        peer = LinearRegression().fit(X[:, :3], y).coef_
        assert np.all((low[:3] < peer) & (peer < high[:3]))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_repeated_samples_do_not_shrink_the_error_bars(kind):
    X, _, y = problem(1050, 100, noise=1.0)
    rows = np.tile(np.arange(50), 3)
    mean, std = output(kind().fit(X[rows], y[rows]), X[50:])
    assert np.mean(abs(mean - y[50:]) < 1.96 * std) > 0.85


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("seed", range(3))
def test_features_that_later_ones_make_useless_are_dropped(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 20))
    y = X[:, :3].sum(axis=1)
    X[:, 3] = y + 0.5 * rng.normal(size=300)  # the best single feature
    model = kind().fit(X, y + 0.1 * rng.normal(size=300))
    assert model.support_[:4].tolist() == [True, True, True, False]


def test_many_small_effects_are_predicted_as_well_as_by_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 20)) @ rng.normal(size=(20, 400)) / 4 + rng.normal(size=(1150, 400))
    y = X @ rng.normal(size=400) / 25 + rng.normal(size=1150)
    peer = RidgeCV(np.logspace(0, 5, 20)).fit(X[:150], y[:150]).score(X[150:], y[150:])
    assert AMPRegressor().fit(X[:150], y[:150]).score(X[150:], y[150:]) > peer - 0.02
