import copy
import json
import pickle
import pickletools
import warnings
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import safetensors.numpy
import sklearn.ensemble
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import jaxml
from jaxml import _storage, criteria, estimators

KEPT = Path(__file__).parent / "version-1"
X = np.column_stack([np.arange(40) * 7 % 11, np.arange(40) * 3 % 7]) / 4
Y = (X[:, 0] + X[:, 1]).astype(int) % 3
FRAME = pd.DataFrame(
    {"x": X[:, 0], "地": np.array(["=a", "b", None])[Y], "day": pd.to_datetime(X[:, 1], unit="D")}
)
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] * name.startswith("Auto"))
    for name in (*estimators.__all__, "Tree", "Forest", "Softmax")
]


def build(name):
    if name == "Tree":
        return jaxml.tree.fit(X, Y, criteria.Gini(3))
    if name == "Forest":
        return jaxml.forest.fit(X, Y, criteria.Gini(3), key=jax.random.key(0), n_trees=2)
    if name == "Softmax":
        return jaxml.softmax.fit(X, Y, 3)[0]
    model = getattr(jaxml, name)(random_state=0)
    wishes = {
        "n_estimators": 20,
        "max_depth": 2,
        "leaf_model": "linear",
        "store_leaves": True,
        "oob_score": "Random" in name,
        "class_weight": {"二": 2.0},
    }
    model.set_params(**{k: v for k, v in wishes.items() if k in model.get_params()})
    return model.fit(
        X if "Logistic" in name else FRAME,
        X[:, 1] if "Regressor" in name else np.array(["一", "二", "三"])[Y],
        1 + Y,
    )


def arrays_of(model):
    return list(estimators.TreeModel(model).held) if hasattr(model, "forests_") else model.model_


def outputs(model):
    if not hasattr(model, "fit"):
        return np.asarray(getattr(jaxml, type(model).__name__.lower()).predict(model, X))
    return getattr(model, "predict_proba", model.predict)(
        FRAME if hasattr(model, "feature_names_in_") else X
    )


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@pytest.mark.parametrize("name", NAMES)
def test_a_model_comes_back_whole(name, tmp_path):
    model = build(name)
    jaxml.save(model, tmp_path / "model")
    loaded = jaxml.load(tmp_path / "model")
    assert type(loaded) is type(model) and [p.name for p in tmp_path.iterdir()] == ["model"]
    assert_array_equal(outputs(loaded), outputs(model))
    if hasattr(model, "fit"):
        assert (
            loaded.get_params() == model.get_params() and vars(loaded).keys() == vars(model).keys()
        )
        for attribute in (
            "classes_",
            "estimators_samples_",
            "oob_curve_",
            "feature_importances_",
            "loss_curve_",
        ):
            assert_array_equal(getattr(loaded, attribute, 0), getattr(model, attribute, 0))
        model, loaded = arrays_of(model), arrays_of(loaded)
    jax.tree.map(assert_array_equal, model, loaded)


def unpickle(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize(("ending", "load"), [("jaxml", jaxml.load), ("pickle", unpickle)])
@pytest.mark.parametrize(
    ("version", "name"),
    sorted((path.parent.name, path.stem) for path in KEPT.parent.glob("version-*/*.jaxml")),
)
def test_files_and_pickles_of_every_version_open(version, name, ending, load):
    folder = KEPT.with_name(version)
    with jax.enable_x64(ending == "pickle" and name in ("Tree", "Forest")):
        model = load(folder / f"{name}.{ending}")
    assert_allclose(
        outputs(model)[:8], json.loads((folder / "outputs.json").read_text())[name], atol=1e-7
    )
    if name == "RandomForestRegressor":
        assert (
            model.predict_quantiles(FRAME, [0.5]).shape == (40, 1)
            and len(model.estimators_samples_) == 20
        )


def test_a_logistic_model_from_the_command_of_version_1_takes_its_columns_or_its_flags():
    model = jaxml.load(KEPT / "command" / "logistic.jaxml")
    assert model.feature_names_in_.tolist() == ["x", "d=a", "d=b", "d=c", "d=d"]
    assert model.n_features_in_ == model.coef_.shape[1]
    expected = [0.008999868508026043, 0.7792321561506139, 0.6437776836619792]
    columns = pd.DataFrame({"x": [0, 1.75, np.nan], "d": ["a", "b", "b"]})
    assert_allclose(model.predict_proba(columns)[:, 1], expected)
    flags = pd.DataFrame([[0, 1, 0, 0, 0], [1.75, 0, 1, 0, 0]], columns=model.feature_names_in_)
    assert_allclose(model.predict_proba(flags)[:, 1], expected[:2])


@pytest.mark.parametrize("version", ["version-1", "version-2", "version-3"])
def test_everything_else_that_a_version_could_pickle_still_opens(version):
    kept = unpickle(KEPT.with_name(version) / "others.pickle")
    modules = [getattr(jaxml, name) for name in jaxml.__all__] + [jaxml]
    public = [getattr(m, name) for m in modules for name in getattr(m, "__all__", ())]
    assert len(kept["public"]) > 50 and all(thing in public for thing in kept["public"])
    assert kept["criteria"][:3] == [criteria.Gini(3), criteria.SquaredError(), criteria.Poisson()]
    refitted = sklearn.base.clone(kept["entropy"]).fit(X, Y)
    assert_array_equal(kept["entropy"].predict_proba(X), refitted.predict_proba(X))
    assert_array_equal(kept["view"].threshold, refitted.tree_.threshold)
    assert kept["split"].found and kept["path"].length > 1 and kept["score"].test == 0.5


@pytest.mark.parametrize("version", ["version-2", "version-3"])
def test_what_version_2_added_still_opens(version):
    folder = KEPT.with_name(version)
    kept, both = unpickle(folder / "others.pickle"), np.column_stack([Y, Y > 0])
    assert_array_equal(outputs(jaxml.tree.fit(kept["ranked"], Y, criteria.Gini(3))), np.eye(3)[Y])
    values, base = kept["attribution"]
    assert_allclose(base + values.sum(1), kept["entropy"].predict_proba(X), atol=1e-12)
    for model in kept["outputs"], jaxml.load(folder / "others" / "outputs.jaxml"):
        assert_array_equal(model.predict(X), both)


def test_what_version_3_added_still_opens():
    folder = KEPT.with_name("version-3")
    table = pd.DataFrame({"share": [f"{x:.2f}%" for x in X[:, 0]], "x": X[:, 1]})
    expected = [0.2797005772005772, 1.2517450293457215, 1.2666131024490885]
    pickled = unpickle(folder / "others.pickle")["grouped"]
    for model in pickled, jaxml.load(folder / "others" / "grouped.jaxml"):
        assert_allclose(model.predict(table)[:3], expected)
        assert np.ptp(model.in_bag_counts_.reshape(20, 10, 4), axis=2).max() == 0
        assert model.predict_interval(table).shape == (40, 2)


def test_code_is_left_out_and_the_model_still_predicts(tmp_path):
    gini = criteria.from_impurity(lambda p: 1 - p.max(), 3)
    for model in (
        jaxml.DecisionTreeClassifier(criterion=gini),
        jaxml.LogisticRegression(solver=optax.sgd(0.1), tol=0),
    ):
        jaxml.save(model.fit(X, Y), tmp_path / "model")
        assert_array_equal(outputs(jaxml.load(tmp_path / "model")), outputs(model))
        with pytest.raises(ValueError, match="'custom'"):
            jaxml.load(tmp_path / "model").fit(X, Y)


def test_a_file_is_smaller_than_scikit_learns_pickle(tmp_path):
    jaxml.save(jaxml.RandomForestClassifier(random_state=0).fit(X, Y), tmp_path / "model")
    theirs = sklearn.ensemble.RandomForestClassifier(random_state=0).fit(X, Y)
    assert (tmp_path / "model").stat().st_size < len(pickle.dumps(theirs))


def test_truncated_and_altered_files_are_refused(tmp_path):
    data, path = (KEPT / "RandomForestClassifier.jaxml").read_bytes(), tmp_path / "model"
    places = range(0, len(data), 97)
    for damaged in (
        *(data[:n] for n in places),
        *(data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in places),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated, altered"):
            jaxml.load(path)
    path.write_bytes(data.replace(b'"version":"1"', b'"version":"4"'))
    with pytest.raises(ValueError, match="Upgrade"):
        jaxml.load(path)


def test_a_tree_with_a_cycle_is_refused_despite_its_checksum(tmp_path):
    description, tensors = _storage.to_description(jaxml.load(KEPT / "Tree.jaxml"))
    tensors[description["Tree"]["left"]["tensor"]][2] = 1
    text = json.dumps(description)
    metadata = {
        "format": "jaxml",
        "version": "1",
        "model": text,
        "sha256": _storage._digest(text, tensors),
    }
    safetensors.numpy.save_file(tensors, tmp_path / "model", metadata)
    with pytest.raises(ValueError, match="breadth-first"):
        jaxml.load(tmp_path / "model")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jaxml.save(jaxml.load(KEPT / "Tree.jaxml"), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("dtype", [">i4", ">f8", ">U1"])
def test_big_endian_labels_come_back(dtype, tmp_path):
    jaxml.save(jaxml.DecisionTreeClassifier().fit(X, Y.astype(dtype)), tmp_path / "model")
    assert_array_equal(jaxml.load(tmp_path / "model").predict(X), Y.astype(dtype))


def modules_named_by(model):
    words = (argument for _, argument, _ in pickletools.genops(pickle.dumps(model)))
    return {word for word in words if isinstance(word, str) and word.startswith("jaxml")}


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_names_only_public_modules(name):
    model = build(name)
    assert modules_named_by(model) <= {"jaxml", "jaxml.tree", "jaxml.forest", "jaxml.softmax"}
    assert_array_equal(outputs(pickle.loads(pickle.dumps(model))), outputs(model))


class Mine(jaxml.DecisionTreeClassifier):
    pass


def test_a_pickle_keeps_what_a_file_cannot():
    table = pd.DataFrame({"pair": pd.Categorical([(1, frozenset([k])) for k in Y.tolist()])})
    model = Mine(random_state=np.random.RandomState(0)).fit(table, Y)
    model.note = {"by": range(2)}
    twin = copy.deepcopy(model)
    assert type(twin) is Mine and twin.note == model.note and twin.score(table, Y) == 1
    assert twin.random_state.rand() == model.random_state.rand()


LABELS = [st.integers(-(2**62), 2**62), st.text(), st.dates(), st.booleans(), st.binary()]


@pytest.mark.parametrize(
    "kinds", [("Decision", "Random", "Logistic"), pytest.param("Auto", marks=pytest.mark.slow)]
)
@settings(max_examples=40)
@given(st.data())
def test_any_fitted_model_survives_a_file_and_a_pickle(tmp_path, kinds, data):
    name = data.draw(st.sampled_from([n for n in estimators.__all__ if n.startswith(kinds)]))

    def column(values):
        distinct = data.draw(st.lists(values, min_size=1, max_size=4, unique=True))
        return pd.Series(
            data.draw(st.lists(st.sampled_from(distinct), min_size=9, max_size=9)), dtype=object
        )

    levels = column(data.draw(st.sampled_from(LABELS)) | st.none()).astype("category")
    x = column(st.floats(-1e9, 1e9) | st.none()).astype(float)
    table = pd.DataFrame({data.draw(st.text(min_size=2)): levels, "x": x})
    y = column(
        st.floats(-1e99, 1e99) if "Regressor" in name else data.draw(st.sampled_from(LABELS))
    )
    model = getattr(jaxml, name)(**{"n_estimators": 3} if "Random" in name else {})
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        jaxml.save(model.fit(table, y), tmp_path / "model")
    for twin in jaxml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.predict(table).tolist() == model.predict(table).tolist()
        assert estimators.record_of(twin).columns == estimators.record_of(model).columns
        assert twin.get_params() == model.get_params()
        jax.tree.map(assert_array_equal, arrays_of(twin), arrays_of(model))
