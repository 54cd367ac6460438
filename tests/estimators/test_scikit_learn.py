import pickle

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal
from oracles import TWINS
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxml

X, Y = load_iris(return_X_y=True)
MODELS = [getattr(jaxml, name)() for name in TWINS]
MODELS = [m.set_params(n_estimators=5) if hasattr(m, "n_estimators") else m for m in MODELS]


def expected_failures(model):
    if not getattr(model, "bootstrap", False):
        return {}
    reason = "A bootstrap of weighted rows equals one of repeated rows in distribution only."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


CHECKS = parametrize_with_checks(MODELS, expected_failed_checks=expected_failures)


# scikit-learn 1.8 hands over a generator, which newer releases of pytest refuse.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
@pytest.mark.filterwarnings("default")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", ["DecisionTreeClassifier", "RandomForestClassifier", "LogisticRegression"]
)
def test_meta_estimators_and_inspection(name):
    model = getattr(jaxml, name)(random_state=0)
    step, grid = name.lower(), {"class_weight": [None, "balanced"]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model), {f"{step}__{k}": v for k, v in grid.items()}
    )
    assert search.fit(X, Y).best_score_ > 0.9
    assert CalibratedClassifierCV(model).fit(X, Y).score(X, Y) > 0.9
    assert (
        permutation_importance(model.fit(X, Y), X, Y, random_state=0).importances_mean.argmax() >= 2
    )
    curve = partial_dependence(model, X, [3], grid_resolution=5)["average"][2]
    assert curve[-1] > curve[0]


def test_clone_and_pickle_whatever_the_parameters_hold():
    device, gini = jax.devices("cpu")[1], jaxml.criteria.from_impurity(lambda p: 1 - p.max(), 3)
    for model in (
        jaxml.DecisionTreeClassifier(criterion=gini, device=device),
        jaxml.LogisticRegression(solver=optax.adam(0.1), tol=0, device=[device]),
    ):
        assert clone(model).device is model.device
        data = pickle.dumps(model.fit(X, Y))
        assert b"jaxlib" not in data
        assert_array_equal(pickle.loads(data).predict_proba(X), model.predict_proba(X))
        assert pickle.loads(data).get_params().keys() == model.get_params().keys()


def test_new_batch_sizes_share_few_programs(compilations):
    model = jaxml.RandomForestClassifier(5, random_state=0).fit(X, Y)
    many = np.resize(X, (20_000, 4))
    expected = model.predict_proba(many)
    compilations.clear()
    for n in *range(1, 600, 17), 8193:
        assert_array_equal(model.predict_proba(many[:n]), expected[:n])
    assert len(compilations) <= 2
