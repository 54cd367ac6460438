"""Tables that are unlike the one that a model was fitted on, and cells that are masked."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxml
from jaxml import DecisionTreeClassifier as Tree

DAYS, LATE = pd.date_range("2021-01-01", periods=80, unit="ns"), np.arange(80) >= 40


def test_a_warm_start_learns_new_levels_and_its_old_trees_stay_as_they_were(tmp_path):
    first = pd.DataFrame({"shop": ["m", "n", None] * 20})
    second = pd.DataFrame({"shop": [*(f"c{i}" for i in range(40)), "m"] * 20})
    both, y = pd.concat([first, second]), np.arange(41).tolist() * 20
    forest = jaxml.RandomForestRegressor(2, warm_start=True, random_state=0).fit(
        first, [0, 1, 2] * 20
    )
    before = forest.predict_trees(both)
    jaxml.save(forest.set_params(n_estimators=4).fit(second, y), tmp_path / "model")
    for model in forest, jaxml.load(tmp_path / "model"):
        assert_array_equal(model.predict_trees(both)[:2], before)
        assert_array_equal(model.predict_trees(second)[2:], [y, y])
    codes = jaxml.estimators.TreeModel(forest).encode(both)
    assert_allclose(jaxml.forest.predict(forest.model_, codes)[:, 0], forest.predict(both), 1e-6)


def test_a_logistic_warm_start_learns_new_levels():
    first, second = (pd.DataFrame({"shop": list(s) * 20, "x": 0.0}) for s in ("mn", "ab"))
    model = jaxml.LogisticRegression(warm_start=True).fit(first, [0, 1] * 20)
    assert model.fit(second, [1, 0] * 20).score(second, [1, 0] * 20) == 1
    assert model.coef_names_.tolist() == ["shop=m", "shop=n", "shop=a", "shop=b", "x"]


@pytest.mark.parametrize("kind", [Tree, jaxml.LogisticRegression])
def test_numbers_stand_for_dates_only_as_seconds(kind):
    model, nanoseconds = kind().fit(pd.DataFrame({"when": DAYS}), LATE), DAYS.astype("int64")
    assert model.score(pd.DataFrame({"when": nanoseconds // 10**9}), LATE) == 1
    for other in nanoseconds, nanoseconds // 10**6, nanoseconds // (86_400 * 10**9), DAYS.year:
        with pytest.raises(ValueError, match="'when' held dates"):
            model.predict(pd.DataFrame({"when": other}))


def test_durations_and_unnamed_columns_are_checked_too():
    spans = (DAYS - DAYS[0]).to_numpy()[:, None] // 10**4
    with pytest.raises(ValueError, match="Column 0 held dates or times"):
        Tree().fit(spans, LATE).predict(spans.astype("int64"))


def test_a_batch_whose_levels_are_all_new_is_named():
    model = Tree().fit(pd.DataFrame({"sex": ["male", "female"] * 40}), LATE)
    with pytest.warns(UserWarning, match="'sex' has none of the levels"):
        model.predict(pd.DataFrame({"sex": ["M", None, "F"]}))
    for ordinary in ["M", "male"], ["M"], [None, None]:
        assert len(model.predict(pd.DataFrame({"sex": ordinary}))) == len(ordinary)


@pytest.mark.parametrize("dtype", ["float32", "int8", "U1", "M8[D]", ">f8"])
def test_masked_cells_are_gaps(dtype):
    X = np.ma.array(np.array([[1], [2], [1], [2]]).astype(dtype), mask=[[0], [0], [1], [1]])
    assert Tree().fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]
    assert Tree().fit(X, [0, 0, 1, 1]).predict(list(X)).tolist() == [0, 0, 1, 1]


def test_masks_in_the_core_in_targets_and_in_weights():
    X, masked = np.ones((4, 1)), np.ma.array([1, 1, 0, 1], mask=[0, 0, 1, 1])
    model = jaxml.tree.fit(masked[:, None], [0, 0, 1, 1], jaxml.criteria.Gini(2))
    assert jaxml.tree.predict(model, masked[:, None]).argmax(1).tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match="y contains NaN"):
        Tree().fit(X, masked)
    with pytest.raises(ValueError, match="sample_weight must be finite"):
        Tree().fit(X, [0, 0, 1, 1], masked)


def test_a_series_of_flags_goes_by_name():
    X, flags = pd.DataFrame({"a": [1, 2], "b": [3, 4]}), {"b": True, "a": False}
    for given in flags, pd.Series(flags):
        assert Tree(categorical_features=given).fit(X, [0, 1]).is_categorical_.tolist() == [0, 1]
    numbered = X.set_axis([2, 1], axis=1).astype({2: float})
    model = Tree(categorical_features=numbered.dtypes.ne(float)).fit(numbered, [0, 1])
    assert model.is_categorical_.tolist() == [0, 1]


def test_days_are_not_taken_for_seconds_when_the_dates_span_1970():
    frame = pd.DataFrame({"born": pd.date_range("1950-01-01", periods=80, freq="250D")})
    for column in frame.born, frame.born - frame.born[0]:
        with pytest.raises(ValueError, match="'born' held dates"):
            Tree().fit(frame.assign(born=column), LATE).predict(
                frame.assign(born=frame.index * 250)
            )
