import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import TWINS
from sklearn import ensemble, linear_model, tree
from sklearn.datasets import load_iris

import jaxml
from jaxml.export import from_sklearn, to_onnx, to_sklearn

X, Y = load_iris(return_X_y=True)
# Values halfway between the training values lie on the cuts, where rounding shows.
QUERIES = np.vstack([X, X + 0.05, X - 0.1])


def fitted(kind, dtype=np.float64, **settings):
    model, name = kind(random_state=0, **settings), kind.__name__
    model.set_params(
        **{k: v for k, v in {"n_estimators": 5, "max_iter": 999}.items() if hasattr(model, k)}
    )
    holes = np.where(
        (np.arange(X.size).reshape(X.shape) % 9 == 0) & ("Logistic" not in name), np.nan, X
    )
    y = np.column_stack([Y, X[:, 0]]) if "Regressor" in name else np.array(["a", "b", "ç"])[Y]
    return model.fit(holes.astype(dtype), y), np.vstack([holes, QUERIES]).astype(dtype)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((n, {}) for n in TWINS),
        ("RandomForestClassifier", {"voting": "hard", "max_depth": 2}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exports_predict_the_same(name, settings, dtype):
    model, X = fitted(getattr(jaxml, name), dtype, **settings)
    X, twin, proto = X.round(2), to_sklearn(model), to_onnx(model)
    # scikit-learn multiplies a float32 table in float32.
    tolerance = 1e-5 if (name, dtype) == ("LogisticRegression", np.float32) else 1e-12
    assert type(twin).__module__.startswith("sklearn.")
    assert_allclose(outputs(twin, X), outputs(model, X), atol=tolerance)
    onnx.checker.check_model(proto, full_check=True)
    results = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"X": X})
    assert_allclose(results[-1], outputs(model, X), atol=1e-5)
    if hasattr(model, "classes_"):
        assert_array_equal(results[0], model.predict(X))
        assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.parametrize("name", TWINS)
def test_imports_predict_the_same(name, tmp_path):
    theirs, X = fitted(
        next(getattr(m, name) for m in (tree, ensemble, linear_model) if hasattr(m, name))
    )
    jaxml.save(from_sklearn(theirs), tmp_path / "model")
    ours = jaxml.load(tmp_path / "model")
    assert_allclose(outputs(ours, X), outputs(theirs, X), atol=1e-12)
    assert_allclose(
        getattr(ours, "feature_importances_", 0), getattr(theirs, "feature_importances_", 0)
    )


def raw_table(seed, n):
    r = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "label": r.choice([None, *(f"t{i}" for i in range(40 + seed))], n),
            "zone": pd.Categorical(r.integers(0, 5 + seed, n)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(r.integers(0, 99, n), "s"),
            "size": np.where(r.random(n) < 0.1, np.nan, r.normal(size=n)),
        }
    )
    return X, X["label"].isin(["t1", "t35", "t7"]) + (X.zone == 2) * 1 + (
        X.day.dt.second > 30
    ) + r.integers(0, 2, n)


@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "DecisionTreeRegressor", "LogisticRegression"]
)
def test_onnx_takes_raw_columns_with_gaps_and_unseen_levels(name):
    model, (X, _) = getattr(jaxml, name)(random_state=0).fit(*raw_table(0, 600)), raw_table(3, 300)
    onnx.checker.check_model(proto := to_onnx(model), full_check=True)
    columns = {
        "label": X["label"].fillna("").to_numpy(object),
        "zone": X.zone.to_numpy(float),
        "day": (X.day - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
        "size": X["size"].to_numpy(),
    }
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    results = session.run(None, {name: column[:, None] for name, column in columns.items()})
    assert_allclose(results[-1].squeeze(), outputs(model, X), atol=1e-6)
    assert_allclose(results[0].squeeze(), model.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="'label'"):
        to_sklearn(model)


def test_onnx_sums_do_not_drift_and_ties_break_alike():
    def run(model, X):
        return onnxruntime.InferenceSession(to_onnx(model).SerializeToString()).run(None, {"X": X})[
            0
        ]

    r = np.random.default_rng(0)
    X = r.integers(0, 4, (120, 3)).astype(np.float32)
    constant = jaxml.RandomForestRegressor(300).fit(X, np.full(120, 1_234_567.0))
    assert (run(constant, X) == 1_234_567).all()
    for seed in range(20):
        model = jaxml.RandomForestClassifier(8, random_state=seed).fit(X, r.integers(0, 2, 120))
        assert_array_equal(run(model, X), model.predict(X))


def test_what_cannot_be_expressed_is_named():
    for culprit, model in {
        "leaf_model": jaxml.DecisionTreeRegressor(leaf_model="linear", max_depth=1).fit(X, Y),
        "tie_break": jaxml.RandomForestClassifier(2, tie_break="first_seen").fit(X, Y),
    }.items():
        for export in to_onnx, to_sklearn:
            with pytest.raises(ValueError, match=culprit):
                export(model)


def through_onnx(model, X, dtype=None):
    session = onnxruntime.InferenceSession(to_onnx(model, dtype=dtype).SerializeToString())
    return session.run(None, {"X": X.astype(dtype or X.dtype)})[0].ravel()


@pytest.mark.parametrize(
    ("first", "power"), [(0, -2), (-300, -1), (1_234_000, -5), (7_000_000, 3), (10, -30)]
)
def test_decimals_go_the_same_way_through_float32(first, power):
    """The model knows every other decimal, so that the rest lie on its thresholds."""
    X = np.array([[float(f"{first + i}e{power}")] for i in range(600)])
    model = jaxml.DecisionTreeRegressor().fit(X[::2], np.arange(300) * 7 % 300)
    for found in (
        to_sklearn(model).predict(X),
        through_onnx(model, X),
        through_onnx(model, X, "float32"),
    ):
        assert_array_equal(found, model.predict(X))


@pytest.mark.parametrize("values", [1_700_000_000 + 10 * np.arange(20), 1 + 1e-9 * np.arange(20)])
def test_splits_too_fine_for_float32_are_refused_or_exported_as_float64(values, tmp_path):
    X, y = np.column_stack([np.zeros(20), values]), 1e9 + np.arange(20)
    jaxml.save(jaxml.DecisionTreeRegressor().fit(X, y), tmp_path / "model")
    model = jaxml.load(tmp_path / "model")
    assert_array_equal(through_onnx(model, X), y)
    for export in to_sklearn, lambda model: to_onnx(model, dtype=np.float32):
        with pytest.raises(ValueError, match=r"float32.* columns 1\."):
            export(model)


def test_large_numbers_that_lie_apart_and_smooth_ones_are_exported():
    r = np.random.default_rng(0)
    X = np.column_stack([r.integers(10**3, size=20_000) * 10**6, r.normal(size=20_000)])
    model = jaxml.RandomForestRegressor(5, random_state=0).fit(X, r.normal(size=20_000))
    assert_allclose(to_sklearn(model).predict(X), model.predict(X))


def test_numbers_as_levels():
    X, y = np.tile([0.1, 0.2, 0.3, 20_000_001], 20)[:, None], np.tile([0.0, 1, 2, 3], 20)
    model = jaxml.DecisionTreeRegressor(categorical_features=[0]).fit(X, y)
    for dtype in None, np.float32:
        assert_array_equal(through_onnx(model, X, dtype), y)
    with pytest.raises(ValueError, match="levels of column 0 are the same as float32"):
        to_onnx(model.fit(np.where(X < 0.2, 20_000_000, X), y), dtype="float32")
    with pytest.raises(ValueError, match="dtype must be"):
        to_onnx(model, dtype="int32")


def test_scikit_learns_parameters_are_taken():
    X, y = QUERIES[:150] - QUERIES.mean(0), Y
    for settings in {}, {"C": 0.01}:
        theirs = linear_model.LogisticRegression(tol=1e-8, max_iter=999, **settings)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            theirs.fit(X, y)
        for ours in jaxml.LogisticRegression(**theirs.get_params()), from_sklearn(theirs):
            assert_allclose(ours.fit(X, y).coef_, theirs.coef_, atol=1e-3)
    for kind in ensemble.RandomForestClassifier, tree.DecisionTreeClassifier:
        assert getattr(jaxml, kind.__name__)(**kind().get_params()).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("form", ["standardised", "float32 beside integers"])
def test_training_values_on_thresholds_go_the_same_way(form, tmp_path):
    """Values on a grid lie halfway between others, but are no short decimals."""
    r = np.random.default_rng(0)
    grid, y = r.integers(60, size=(800, 2)), r.normal(size=800)
    X = pd.DataFrame((grid - 29.3) / 17.1 if form == "standardised" else np.float32(grid / 100))
    X[2] = grid.sum(1)
    jaxml.save(jaxml.RandomForestRegressor(5, random_state=0).fit(X[:600], y[:600]), tmp_path / "m")
    model, X = jaxml.load(tmp_path / "m"), X.to_numpy()
    assert_allclose(to_sklearn(model).predict(X), model.predict(X), atol=1e-12)
    assert_allclose(through_onnx(model, X, "float32"), model.predict(X), atol=1e-6)
