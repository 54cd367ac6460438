import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_friedman1
from sklearn.utils.estimator_checks import check_estimator

import jaxml

KINDS = jaxml.AutoForestClassifier, jaxml.AutoForestRegressor


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.slow
def test_it_beats_the_default_forest():
    X, y = load_digits(return_X_y=True)
    train, wanted = np.arange(len(y)) % 3 > 0, np.eye(10)[y]
    auto, default = (
        (
            (kind(random_state=0).fit(X[train], y[train]).predict_proba(X) - wanted)[~train] ** 2
        ).sum()
        for kind in (jaxml.AutoForestClassifier, jaxml.RandomForestClassifier)
    )
    assert auto < 0.6 * default
    X, y = make_friedman1(2000, noise=0.5, random_state=0)
    auto, default = (
        kind(random_state=0).fit(X[:1000], y[:1000])
        for kind in (jaxml.AutoForestRegressor, jaxml.RandomForestRegressor)
    )
    assert 1 - auto.score(X[1000:], y[1000:]) < 0.75 * (1 - default.score(X[1000:], y[1000:]))
    assert auto.oob_score_ == pytest.approx(auto.score(X[1000:], y[1000:]), abs=0.03)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_raw_frame_to_a_shipped_model(kind, tmp_path):
    r = np.random.default_rng(0)
    X = pd.DataFrame({"x": r.normal(size=200), "town": r.choice(list("abc"), 200)})
    y = X.x + 2 * (X.town == "b") + r.normal(size=200) / 3
    y, weight = (
        np.where(y > 1, "high", "low") if kind is KINDS[0] else 1e4 + y,
        r.integers(3, size=200),
    )
    X.loc[::9, "x"] = np.nan
    model = kind(random_state=0).fit(X, y, weight)
    expected = outputs(model, X)
    assert model.oob_score_ > 0.7 and model.feature_importances_.sum() == pytest.approx(1)
    assert_array_equal(outputs(kind(random_state=0, n_jobs=1).fit(X, y, weight), X), expected)

    jaxml.save(model, tmp_path / "m")
    for twin in jaxml.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(outputs(twin, X), expected)
        assert (twin.forests_, twin.calibration_) == (model.forests_, model.calibration_)
    session = onnxruntime.InferenceSession(jaxml.export.to_onnx(model).SerializeToString())
    found = session.run(None, {name: X[[name]].to_numpy() for name in X})[-1]
    assert_allclose(found.reshape(expected.shape), expected, rtol=1e-12)
    with pytest.raises(ValueError, match="to_onnx"):
        jaxml.export.to_sklearn(model)

    values, base = jaxml.explain.shap_values(model, X[:20])
    total = base + values.sum(1)
    if kind is KINDS[0]:
        total = (total + model.calibration_["offset"]) ** model.calibration_["power"]
        total /= total.sum(1, keepdims=True)
    assert_allclose(total, expected[:20], rtol=1e-9)


@pytest.mark.parametrize("n_rows", [1, 2, 7, 60])
@pytest.mark.parametrize("kind", KINDS)
def test_few_rows_and_a_lone_class_give_a_sound_model(kind, n_rows):
    X, y = np.arange(n_rows)[:, None] * 1.0, np.minimum(np.arange(n_rows), 1)
    found = outputs(kind(random_state=0).fit(X, y, 10.0 ** (6 * (y == 0))), X)
    assert ((found > -0.2) & (found < 1.2)).all()
    assert_allclose(kind().fit(X, 0 * y + 5).predict(X), 5)


def test_groups_keep_it_honest():
    r, patient = np.random.default_rng(0), np.arange(300) // 5
    X, y = r.normal(size=(60, 3))[patient], r.integers(2, size=60)[patient]
    model = jaxml.AutoForestClassifier(random_state=0)
    assert model.fit(X, y).oob_score_ > 0.95 and model.calibration_["power"] > 2
    assert model.fit(X, y, groups=patient).oob_score_ < 0.7 and model.calibration_["power"] < 1.3
    with pytest.raises(ValueError, match="single group"):
        model.fit(X, y, groups=0 * patient)
    with pytest.raises(ValueError, match="several columns"):
        model.fit(X, np.column_stack([y, y]))


@pytest.mark.parametrize("verbose", [None, 0, 1])
def test_progress(verbose, capsys):
    jaxml.AutoForestRegressor(verbose=verbose).fit(np.eye(5), range(5))
    assert ("Growing trees" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("kind", KINDS)
def test_estimator_checks(kind):
    reason = "A bootstrap of weighted rows equals one of repeated rows in distribution only."
    names = (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse"))
    check_estimator(kind(), expected_failed_checks=dict.fromkeys(names, reason))


@pytest.mark.parametrize("n_rare", [1, 3, 10])
def test_a_rare_class_keeps_its_chance(n_rare):
    for seed in range(3):
        X, new = np.random.default_rng(seed).normal(size=(2, 600, 4))
        model = jaxml.AutoForestClassifier(random_state=0).fit(X, np.arange(600) < n_rare)
        assert model.predict_proba(new)[:, 1].mean() > 0.3 * n_rare / 600


@pytest.mark.parametrize("wild", [9999, 999_999])
def test_a_wild_target_leaves_the_typical_prediction_alone(wild):
    r = np.random.default_rng(0)
    X, new = r.normal(size=(2, 600, 4))
    y = np.append(wild, (50 + 10 * X[:, 0] + r.normal(size=600))[1:])
    predicted = jaxml.AutoForestRegressor(random_state=0).fit(X, y).predict(new)
    assert np.median(abs(predicted - 50 - 10 * new[:, 0])) < 2
