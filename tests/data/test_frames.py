"""A frame gives the same result as a clean one, or a message that names the column."""

import uuid

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.linear_model
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from oracles import TWINS

import jaxml
from jaxml import DecisionTreeClassifier as Tree

STEP = np.arange(60).repeat(6)
Y, SEEN = STEP >= 30, (STEP % 2 == 0) | (STEP == 29)
DAYS = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(STEP, "D"))


@pytest.mark.parametrize(
    "column",
    [
        *(DAYS.dt.strftime(form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y")),
        *(DAYS.astype(object), DAYS.dt.to_period("D"), (DAYS - DAYS[0]).astype(object)),
        *(pd.Series(STEP).astype(dtype) for dtype in (object, "Sparse[int64]")),
        *(pd.Series(STEP).map(form.format) for form in ("{:.1f}", "{}%", "0:{:02}")),
    ],
    ids=lambda column: repr(column[6]),
)
def test_dates_and_numbers_keep_their_order_in_any_dress(column):
    X = pd.DataFrame({"x": column})
    assert Tree().fit(X[SEEN], Y[SEEN]).score(X, Y) == 1


@pytest.mark.parametrize(
    "column",
    [
        ["oops", "eh", *map("{:.1f}".format, STEP[2:])],
        [f"1/{i % 12 + 1}/2020" for i in STEP],
    ],
)
def test_unclear_text_is_named_unless_it_is_declared_categorical(column):
    X = pd.DataFrame({"when": column})
    with pytest.raises(ValueError, match=r"'when'.*categorical_features"):
        Tree().fit(X, Y)
    assert Tree(categorical_features=["when"]).fit(X, Y).is_categorical_.all()


def test_a_time_zone_that_comes_or_goes_is_named():
    naive, zoned = (
        pd.DataFrame({"at": DAYS}),
        pd.DataFrame({"at": DAYS.dt.tz_localize("Asia/Tokyo")}),
    )
    for then, now in (naive, zoned), (zoned, naive):
        with pytest.warns(UserWarning, match="'at' had.*time zone"):
            Tree().fit(then, Y).predict(now)


def test_one_level_in_two_spellings():
    y = [0, 1, 2]
    for then, now in [
        ([10, 20, 30], ["10", "20.0", " 30"]),
        (["1", "2", "3"], [1.0, 2.0, 3.0]),
        (["é", "b", "c"], ["e\u0301", "b ", "c"]),
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (DAYS[::6][:3].tolist(), DAYS[::6][:3].tolist()),
    ]:
        model = Tree().fit(pd.DataFrame({"x": pd.Categorical(then)}), y)
        assert model.predict(pd.DataFrame({"x": now})).tolist() == y
    with pytest.warns(UserWarning, match="'x' has 'B'"):
        Tree().fit(pd.DataFrame({"x": list("abc")}), y).predict(pd.DataFrame({"x": ["B"]}))


def test_a_fold_keeps_the_columns_of_the_full_fit():
    shop = np.random.default_rng(0).permutation(np.arange(400) // 4)
    X = pd.DataFrame({"shop": [f"s{i}" for i in shop]})
    assert Tree().fit(X[:300], shop[:300] % 2).is_categorical_.all()


@pytest.mark.parametrize(
    "things",
    [
        pd.cut([1, 9], 2),
        pd.Categorical(pd.period_range("2020-01", periods=2, freq="M")),
        pd.Categorical(pd.to_timedelta([1, 2], "D")).astype(object),
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        np.array(["a", "b"], "T"),
    ],
    ids=lambda things: type(things[0]).__name__,
)
def test_whatever_fits_can_be_saved(things, tmp_path):
    X = pd.DataFrame({"x": pd.Categorical(list(things))})
    jaxml.save(Tree().fit(X, things), tmp_path / "model")
    assert list(jaxml.load(tmp_path / "model").predict(X)) == list(things)


def test_names_that_appear_or_vanish_get_scikit_learns_warning():
    X = pd.DataFrame({"x": STEP})
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        Tree().fit(X, Y).predict(X.to_numpy())
    with pytest.warns(UserWarning, match="was fitted without feature names"):
        Tree().fit(X.to_numpy(), Y).predict(X)
    jaxml.RandomForestClassifier(2).fit(X, Y).estimators_[0].predict(X.to_numpy())


@pytest.mark.parametrize("name", TWINS)
def test_scikit_learns_parameters_round_trip(name):
    homes = sklearn.tree, sklearn.ensemble, sklearn.linear_model
    given = next(getattr(home, name) for home in homes if hasattr(home, name))().get_params()
    model = getattr(jaxml, name)(**given).fit(STEP[:, None], Y)
    assert given.items() <= model.get_params().items()


@pytest.mark.parametrize("rule", ["balanced", "balanced_subsample"])
@pytest.mark.parametrize("kind", [jaxml.RandomForestClassifier, jaxml.ExtraTreesClassifier])
def test_balanced_classes_have_equal_total_weight(kind, rule):
    model = kind(30, class_weight=rule, random_state=0).fit(np.ones((360, 1)), Y, 1 + 8 * Y)
    assert_allclose(model.predict_proba([[1]]), 0.5, atol=0.03)


def test_a_forest_refuses_what_would_be_silently_wrong():
    X = np.random.default_rng(0).normal(size=(360, 2))
    model = jaxml.RandomForestClassifier(40, warm_start=True, oob_score=True, random_state=0).fit(
        X, Y
    )
    with pytest.raises(ValueError, match="oob_score"):
        model.set_params(n_estimators=41).fit(X[::-1], Y[::-1])
    with pytest.raises(TypeError, match="cannot be edited"):
        model.estimators_.append(model.estimators_[0])
    assert len(model.fit(X, Y)) == 41


def test_logistic_regression_takes_a_raw_frame():
    r = np.random.default_rng(0)
    town, x = r.choice(["a", "b", None], 360), np.where(r.random(360) < 0.1, np.nan, STEP)
    X, y = pd.DataFrame({"town": town, "x": x}), r.random(360) < 0.2 + 0.6 * (town == "a")
    by_hand = np.column_stack([town == "a", town == "b", np.nan_to_num(x, nan=np.nanmedian(x))])
    model, expected = (jaxml.LogisticRegression().fit(table, y) for table in (X, by_hand))
    assert_allclose(model.coef_, expected.coef_)
    assert_array_equal(model.predict_proba(X.fillna({"town": "unseen"})), model.predict_proba(X))
    assert_allclose(model.predict_proba(by_hand), model.predict_proba(X))
