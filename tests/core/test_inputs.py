"""What `optserve.solve` accepts, and how it refuses the rest."""

import numpy as np
import pytest
from scipy import sparse

import optserve
from optserve import catalog
from tests.core.oracle import METHODS, Case, generated

RNG = np.random.default_rng(0)
X = RNG.integers(3, size=(60, 4)) * (RNG.random((60, 4)) < 0.5)
Y = RNG.random(60) < 0.4
PLAIN = {"loss": "logistic", "l2": 0.1, "tolerance": 1e-12}


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_matrix,
    ],
)
def test_any_form_of_the_same_matrix_gives_the_same_fit(convert):
    expected = optserve.solve(X.astype(float), Y, **PLAIN).coefficients
    assert optserve.solve(convert(X), Y, **PLAIN).coefficients == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("labels", [(0, 1), (-1.0, 1.0), (2, 10), ("no", "yes"), (False, True)])
def test_any_two_labels_with_the_last_one_positive_by_default(labels):
    y, expected = np.where(Y, labels[1], labels[0]), optserve.solve(X, Y, **PLAIN).coefficients
    for given in (y, y.astype(object), y.tolist(), y[:, None]):
        result = optserve.solve(X, given, **PLAIN)
        assert result.classes == list(labels)
        assert result.coefficients == pytest.approx(expected)
    flipped = optserve.solve(X, y, positive_label=labels[0], **PLAIN)
    assert flipped.classes == list(labels[::-1])
    assert flipped.coefficients == pytest.approx(-expected, abs=1e-6)


def test_the_users_arrays_are_not_changed():
    case = generated(0, 50, 3, "squared", weighted=True)
    for array in (case.X, case.y, case.weights, case.offset):
        array.flags.writeable = False
    assert case.solve().outcome == "optimal"


@pytest.mark.parametrize("method", [m for m in METHODS if Case(X, Y, "logistic", l2=0.1).accepts(m)])
@pytest.mark.parametrize("empty", [np.zeros((60, 0)), np.zeros((60, 2)), sparse.csr_array((60, 2))])
@pytest.mark.parametrize("intercept", [True, False])
def test_no_information_in_the_columns(method, empty, intercept):
    result = optserve.solve(empty, Y, method=method, intercept=intercept, **PLAIN)
    assert (result.outcome, result.coefficients.any()) == ("optimal", False)
    assert result.intercept == pytest.approx(np.log(Y.mean() / (1 - Y.mean())) * intercept)


def spoiled(value):
    data = X.astype(float)
    data[7, 2] = value
    return data


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"X": spoiled(np.nan)}, "X", "nan in row 7, column 2"),
        ({"X": spoiled(-np.inf), "intercept": False}, "X", "-inf in row 7, column 2"),
        ({"X": sparse.csr_array(spoiled(np.inf))}, "X", "inf in row 7, column 2"),
        ({"X": spoiled(1e200)}, "X", "1e\\+200 in row 7, column 2"),
        ({"X": X[:, 0]}, "X", "two dimensions"),
        ({"X": X[:0]}, "X", "no rows"),
        ({"X": X * 1j}, "X", "real numbers"),
        ({"X": [["a"]] * 60}, "X", "real numbers"),
        ({"X": np.ma.masked_equal(X, 0)}, "X", "masked"),
        ({"y": None}, "target", "y is required"),
        ({"y": Y[1:]}, "target", "each of X's 60 rows"),
        ({"y": np.arange(60) % 3}, "target", "3 classes"),
        ({"y": np.where(Y, 1, np.nan)}, "target", "nan in row"),
        ({"y": np.where(Y, "a", None)}, "target", "None in row"),
        ({"y": np.where(Y, 1, np.inf), "loss": "squared"}, "target", "inf in row"),
        ({"y": np.where(Y, "a", "b"), "loss": "squared"}, "target", "real numbers"),
        ({"offset": np.full(60, np.nan)}, "offset", "nan in row 0"),
        ({"positive_label": "yes"}, "positive_label", "False and True"),
        ({"loss": None}, "loss", "hinge, huber, logistic"),
        ({"loss": "logistc"}, "loss", "did you mean 'logistic'"),
        ({"l2": np.nan}, "l2", "finite"),
        ({"l2": "inf"}, "l2", "finite"),
        ({"l1": -1}, "l1", "at least 0"),
        ({"intercept": "no"}, "intercept", "true or false"),
        ({"tolerance": np.inf}, "tolerance", "finite"),
        ({"max_iterations": 1.5}, "max_iterations", "whole number"),
        ({"seed": -1}, "seed", "whole number"),
        ({"y": [[1], [1, 2]] * 30}, "target", "one value in each row"),
        ({"l2": 10**400}, "l2", "finite"),
        ({"names": ["a"]}, "names", "optserve.Names"),
        ({"names": optserve.Names(features=["a"])}, "names", "1 features"),
        ({"resume": b""}, "resume", "Checkpoint"),
        ({"positive_label": [0, 1]}, "positive_label", "one label"),
        ({"lower": 1, "upper": 0}, "lower", "above upper"),
        ({"lower": [0, 1]}, "lower", "has 2 values"),
        ({"upper": np.nan}, "upper", "finite"),
        ({"start": [1.0]}, "start", "shape"),
        ({"delta": 2}, "delta", "huber"),
        ({"loss": "tweedie", "power": 2}, "power", "below 2"),
        ({"loss": "poisson", "y": np.arange(60) - 1}, "target", "-1 in row 0"),
        ({"loss": "gamma", "y": np.arange(60)}, "target", "0 in row 0.*tweedie"),
        ({"device": "tpu"}, "device", "cpu, gpu"),
        ({"C": 1.0}, "C", r"1 / \(C \* rows\)"),
        ({"alpha": 1.0}, "alpha", "l1_ratio"),
        ({"tolerence": 1.0}, "tolerence", "did you mean 'tolerance'"),
        ({"method": "l-bfgs"}, "method", "did you mean 'lbfgs'"),
        ({"method": "lbfgs", "memory": 0}, "memory", "from 1"),
        ({"method": "fista", "memory": 3}, "memory", "a setting of .*lbfgs"),
        ({"method": "newton", "l1": 0.1}, "method", "smooth penalty.*try auto, .*fista"),
        ({"method": "sdca", "l2": 0}, "method", "needs l2 above 0"),
        ({"method": "newton", "X": sparse.csr_array((60, 10**6))}, "method", "at most 16,384 variables"),
    ],
)
def test_bad_input_is_refused_naming_the_field_and_the_cause(change, field, words):
    with pytest.raises(optserve.InputError, match=words) as refusal:
        optserve.solve(**{"X": X, "y": Y, **PLAIN, **change})
    assert refusal.value.field == field


@pytest.mark.parametrize("method", catalog.methods())
def test_the_catalog_describes_settings_that_it_accepts(method):
    entry = catalog.describe(method)
    defaults = {name: schema["default"] for name, schema in entry["settings"]["properties"].items()}
    assert catalog.configure(method, defaults) == catalog.methods()[method]()
    taken = {problem["loss"] for problem in entry["problems"] if problem["kind"] == "linear"}
    assert entry["problems"]
    assert taken == set(catalog.losses()) if method == "auto" else taken <= set(catalog.losses())


@pytest.mark.parametrize("field", ["observer", "cancelled"])
def test_a_callback_must_be_a_function(field):
    with pytest.raises(optserve.InputError, match=f"{field} must be a function"):
        optserve.solve(X, Y, **PLAIN, **{field: True})


@pytest.mark.filterwarnings("error")
def test_a_float32_setting_is_taken_without_a_warning():
    assert optserve.solve(X, Y, loss="logistic", l2=np.float32(0.5)).outcome == "optimal"
