import datetime

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxml
from jaxml import DecisionTreeClassifier as Tree

Y = [0, 0, 1, 1, 2, 2]
DAYS = [datetime.date(2024, 1, day) for day in (1, 1, 2, 2)] + [None] * 2
TIMES = [datetime.datetime(2024, 1, 1, 0, 0, 0, micro) for micro in (1, 1, 2, 2)] + [None] * 2
SPANS = [datetime.timedelta(hours) for hours in (1, 1, 2, 2)] + [None] * 2
FLAGS, WORDS = [0, 0, 1, 1, None, None], ["é", "é", "中", "中", None, None]
COLUMNS = [
    *(pd.array(FLAGS, dtype) for dtype in ("Int64", "Float32", "boolean", "int64[pyarrow]")),
    *(pd.Series(WORDS, dtype=dtype) for dtype in ("object", "string", "category")),
    *(pd.Series(values) for values in (DAYS, TIMES, SPANS, [True, True, "x", "x", None, np.nan])),
    pd.Series(TIMES).dt.tz_localize("Asia/Tokyo"),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))
def test_columns_work_as_they_are(column):
    frame = pd.DataFrame({"a": column})
    assert Tree().fit(frame, Y).predict(frame).tolist() == Y


def test_polars_columns_work_as_they_are():
    pl = pytest.importorskip("polars")
    for column in (
        *(pl.Series(values) for values in (FLAGS, WORDS, DAYS, TIMES, SPANS)),
        *(pl.Series(FLAGS).cast(dtype) for dtype in (pl.Boolean, pl.Decimal(5, 2))),
        pl.Series(WORDS, dtype=pl.Categorical),
    ):
        frame = pl.DataFrame({"a": column})
        assert Tree().fit(frame, Y).predict(frame).tolist() == Y, column.dtype


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_levels_match_by_value_and_columns_by_name(library):
    train = pd.DataFrame(
        {"tree": pd.Categorical(["elm", "elm", "oak", "oak", None, None]), "x": 0.0}
    )
    model = Tree().fit(train, Y)
    later = pytest.importorskip(library).DataFrame({"x": [0] * 3, "tree": ["oak", "ash", "elm"]})
    assert model.predict(later).tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match=r"lacks \['x'\]"):
        model.predict(train[["tree"]])
    with pytest.raises(ValueError, match="'x' holds text"):
        model.predict(train.assign(x="a"))


def test_one_split_separates_any_subset_of_many_levels():
    r = np.random.default_rng(0)
    X, side = r.permutation(np.repeat(np.arange(100) * 7.0, 3))[:, None], r.random(700) < 0.5
    y = side[X[:, 0].astype(int)]
    assert Tree(max_depth=1, categorical_features=[0]).fit(X, y).score(X, y) == 1


def test_free_text_is_left_out_unless_named():
    frame, y = pd.DataFrame({"name": [f"n{i}" for i in range(30)], "x": 0.0}), np.arange(30) % 2
    with pytest.warns(UserWarning, match="left out: 'name'"):
        assert Tree().fit(frame, y).get_n_leaves() == 1
    assert Tree(categorical_features=["name"]).fit(frame, y).score(frame, y) == 1


@pytest.mark.parametrize(
    ("dtype", "labels"),
    [
        ("Int64", [2**60, 2**60 + 1]),
        ("boolean", [True, False]),
        ("category", ["b", "a"]),
        ("object", [7, 3]),
    ],
)
def test_labels_come_back_unchanged(dtype, labels):
    predicted = Tree().fit([[0], [1]], pd.Series(labels, dtype=dtype)).predict([[0], [1]]).tolist()
    assert [(v, type(v)) for v in predicted] == [(v, type(v)) for v in labels]


@pytest.mark.parametrize("kind", [Tree, jaxml.LogisticRegression])
def test_class_weight_is_keyed_by_label(kind):
    model = kind(class_weight={"9": 12}).fit(np.zeros((20, 1)), ["10"] * 16 + ["9"] * 4)
    assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]], atol=1e-6)


def test_sparse_input_has_a_limit_only_where_it_is_made_dense():
    X, y = scipy.sparse.eye_array(100_000), np.arange(100_000) == 7
    assert Tree().fit(X, y).tree_.feature[0] == 7
    with pytest.raises(ValueError, match="limit"):
        Tree(pruning="reduced_error").fit(X, y)


@pytest.mark.parametrize(
    "name", ["DecisionTreeRegressor", "RandomForestClassifier", "LogisticRegression"]
)
def test_bad_input_is_named_and_the_fitted_model_survives(name):
    X = np.arange(6.0)[:, None]
    model = getattr(jaxml, name)(random_state=0).fit(X, Y)
    expected, parameters = model.predict(X), model.get_params()
    for arguments, culprit in [
        ((X[:0], []), "X"),
        ((X[:, 0], Y), "X"),
        ((X + np.inf, Y), "Column 0"),
        ((X, Y[1:]), "y"),
        ((X, [*Y[1:], np.nan]), "y"),
        ((X, Y, [-1] * 6), "sample_weight"),
        ((X, Y, [0] * 6), "sample_weight"),
    ]:
        with pytest.raises(ValueError, match=rf"\b{culprit}\b"):
            model.fit(*arguments)
    for parameter in parameters:
        with pytest.raises(ValueError, match=parameter):
            model.set_params(**{parameter: "nonsense"}).fit(X, Y)
        model.set_params(**parameters)
    assert_array_equal(model.predict(X), expected)
