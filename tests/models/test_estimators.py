"""The scikit-learn estimators, in process. `tests/service/test_predictions.py` runs them on a server."""

import numpy as np
import pytest
from sklearn import datasets, linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from optserve.estimators import LinearClassifier, LinearRegressor

WINE, GRAPE = datasets.load_wine(return_X_y=True)
WINE = StandardScaler().fit_transform(WINE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegressor(),
        LinearRegressor("poisson", l1=0.01, l2=0.01),
        LinearClassifier(),
        LinearClassifier("squared_hinge", l2=0.01, method="newton", tolerance=1e-12),
    ],
    ids=repr,
)
def test_it_passes_the_checks_of_scikit_learn(estimator):
    failed = [each for each in check_estimator(estimator, on_fail=None) if each["status"] == "failed"]
    assert [(each["check_name"], str(each["exception"])[:300]) for each in failed] == []


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_agrees_with_scikit_learn(classes):
    y = np.array(["a", "b", "c"])[np.minimum(GRAPE, classes - 1)]
    theirs = linear_model.LogisticRegression(C=1, tol=1e-10, solver="newton-cg").fit(WINE, y)
    ours = LinearClassifier(l2=1 / len(y), tolerance=1e-12).fit(WINE, y)
    assert ours.predict_proba(WINE) == pytest.approx(theirs.predict_proba(WINE), abs=1e-5)
    assert ours.coef_.shape == theirs.coef_.shape
    assert list(ours.predict(WINE)) == list(theirs.predict(WINE))
    assert ours.result_["outcome"] == "optimal"


def test_an_svm_fits_each_class_against_the_rest():
    theirs = svm.LinearSVC(C=1, fit_intercept=False, tol=1e-10).fit(WINE, GRAPE)
    ours = LinearClassifier("squared_hinge", l2=1 / len(GRAPE), intercept=False).fit(WINE, GRAPE)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-3)
    assert not hasattr(ours, "predict_proba")


def test_a_poisson_model_predicts_counts_with_an_offset():
    x, offset = np.array([[0.0], [0], [1], [1]]), np.log([10, 30, 5, 15])
    fitted = LinearRegressor("poisson", tolerance=1e-12).fit(x, [1, 5, 4, 5], offset=offset)
    assert fitted.predict(x, offset=offset) == pytest.approx([1.5, 4.5, 2.25, 6.75])


def test_values_are_given_by_a_data_frame_s_names():
    X, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
    fitted = LinearRegressor(l1=100, upper={"bmi": 7}, options={"penalty_factors": {"bmi": 0}}).fit(X, y)
    assert fitted.coef_.tolist() == [0, 0, 7, *[0] * 7]


def test_it_warns_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="unbounded"):
        LinearClassifier(l2=0).fit([[1], [2], [3], [4]], [0, 0, 1, 1])


def test_it_works_in_a_grid_search():
    grid = {"linearregressor__l1": [1e-3, 1e3]}
    pipeline = make_pipeline(StandardScaler(), LinearRegressor("huber", options={"delta": 50}))
    search = GridSearchCV(pipeline, grid, cv=2).fit(*datasets.load_diabetes(return_X_y=True))
    assert search.best_params_ == {"linearregressor__l1": 1e-3}
