import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model, tree
from sklearn.datasets import load_iris

import jaxml
from jaxml import estimators
from jaxml.export import from_sklearn, to_onnx, to_sklearn

X, Y = load_iris(return_X_y=True)
# Values halfway between the training values lie on the cuts, where rounding shows.
QUERIES = np.vstack([X, X + 0.05, X - 0.1])


def fitted(kind, **settings):
    model, name = kind(random_state=0, **settings), kind.__name__
    model.set_params(
        **{k: v for k, v in {"n_estimators": 5, "max_iter": 999}.items() if hasattr(model, k)}
    )
    holes = np.where(
        (np.arange(X.size).reshape(X.shape) % 9 == 0) & ("Logistic" not in name), np.nan, X
    )
    y = np.column_stack([Y, X[:, 0]]) if "Regressor" in name else np.array(["a", "b", "ç"])[Y]
    return model.fit(holes, y), np.vstack([holes, QUERIES])


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((n, {}) for n in estimators.__all__),
        ("RandomForestClassifier", {"voting": "hard", "max_depth": 2}),
    ],
)
def test_exports_predict_the_same(name, settings):
    model, X = fitted(getattr(jaxml, name), **settings)
    X, twin, proto = X.astype(np.float32), to_sklearn(model), to_onnx(model)
    assert type(twin).__module__.startswith("sklearn.")
    assert_allclose(outputs(twin, X), outputs(model, X), atol=1e-12)
    onnx.checker.check_model(proto, full_check=True)
    results = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"X": X})
    assert_allclose(results[-1], outputs(model, X), atol=1e-5)
    if hasattr(model, "classes_"):
        assert_array_equal(results[0], model.predict(X))
        assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.parametrize("name", estimators.__all__)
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
