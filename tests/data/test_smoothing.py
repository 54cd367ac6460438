import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_same

import jaxml
from jaxml._data import choose_smoothing, learn_columns, smoothing


def table(n_rows, n_levels, effect, seed=0):
    r = np.random.default_rng(seed)
    X, level = (
        pd.DataFrame(r.random((n_rows, 3)), columns=list("abc")),
        r.integers(n_levels, size=n_rows),
    )
    y = X.sum(axis=1) + effect * r.normal(size=n_levels)[level] + r.normal(0, 0.2, n_rows)
    return X.assign(level=pd.Categorical(level)), y


def cars():
    """Many rare names, which say little that the power and the year do not."""
    r = np.random.default_rng(0)
    name, power = (1000 ** r.random(4000) ** 0.6).astype(int), r.lognormal(4.5, 0.4, 1001)
    year = r.integers(12, size=1001)[name] + r.integers(3, size=4000)
    X = pd.DataFrame({"year": year, "power": power[name], "level": pd.Categorical(name)})
    return X, X.power * np.exp(r.normal(0, 0.1, 1001)[name] - year / 8 + r.normal(0, 0.15, 4000))


def with_an_outlier(X, y):
    return X, y.mask(y.index == 0, 30.0)


def classes(n_classes, X, y):
    return X, pd.qcut(y, n_classes, labels=False)


CASES = {
    "noise": table(1000, 300, 0),
    "weak": table(3000, 300, 0.3),
    "strong": table(3000, 300, 1),
    "replaceable": cars(),
    "an outlier": with_an_outlier(*table(3000, 300, 1)),
    "noise, 3 classes": classes(3, *table(3000, 300, 0)),
    "strong, 12 classes": classes(12, *table(3000, 150, 1)),
}


def score(X, y, **settings):
    kind = jaxml.RandomForestClassifier if y.dtype == int else jaxml.RandomForestRegressor
    n = 2 * len(X) // 3
    return kind(30, random_state=0, **settings).fit(X[:n], y[:n]).score(X[n:], y[n:])


@pytest.mark.parametrize("case", CASES)
def test_the_default_is_near_the_best_fixed_smoothing(case):
    fixed = [score(*CASES[case], level_smoothing=size) for size in (0, 10, 100)]
    assert score(*CASES[case]) > max(fixed) - 0.03


def chosen(X, y, weight=None):
    columns, X = learn_columns(X, "from_dtype")
    return choose_smoothing(X, columns, y, np.ones(len(X)) if weight is None else weight)


def test_a_column_that_decides_one_bit_of_many_classes_is_not_taken_for_noise():
    X = table(3000, 400, 0)[0]
    y = 2 * (8 * X.a).astype(int) + X.level.astype(int) * 7 % 5 % 2
    assert chosen(X, y.to_numpy())[-1] < 1.2
    assert score(X, y) > score(X, y, level_smoothing=5) + 0.2


def test_the_ratio_is_that_of_an_analysis_of_variance():
    y = np.random.default_rng(0).normal(size=(20, 6)) + np.arange(20)[:, None] / 9
    within = y.var(1, ddof=1).mean()
    between = y.mean(1).var(ddof=1) - within / 6
    found = smoothing._variance_ratio(
        y.reshape(1, -1) - y.mean(), np.ones(120), np.arange(120) // 6
    )
    assert found == pytest.approx(within / between)


def test_each_column_gets_its_own_and_absent_rows_count_for_nothing():
    X, y = table(3000, 300, 1)
    X, y = (
        X.assign(noise=table(3000, 200, 0, 1)[0].level, few=pd.Categorical(X.index % 4)),
        y.to_numpy()[:, None],
    )
    found = chosen(X, y)
    assert found.tolist()[:3] == [0, 0, 0] and 0 == found[5] < found[3] < 1 < 3 < found[4]
    assert found == pytest.approx(chosen(X, 1e100 * y + 1e102, np.full(3000, 1e-200)))
    kept = np.arange(3000) % 3 > 0
    assert_array_equal(chosen(X, y, 1.0 * kept), chosen(X[kept], y[kept]))


@pytest.mark.parametrize("y", [np.zeros((40, 1)), np.zeros(40, int), np.arange(40), np.eye(40)])
@pytest.mark.parametrize("n_levels", [1, 20, 40])
def test_degenerate_tables_get_a_finite_smoothing(y, n_levels):
    X = pd.DataFrame({"level": pd.Categorical(np.arange(40) % n_levels), "x": np.nan})
    assert np.isfinite(chosen(X, y)).all() and np.isfinite(chosen(X[:1], y[:1])).all()


def test_one_number_for_each_column_in_the_core_and_by_name():
    X, y = table(300, 40, 0.3)
    X, sizes = X.assign(other=table(300, 30, 0, 1)[0].level), [0, 0, 0, 2, 7]
    codes = learn_columns(X, "from_dtype")[1]
    settings = {"categories": {3: 40, 4: 30}, "level_smoothing": np.array(sizes)}
    expected = jaxml.tree.fit(codes, y, jaxml.criteria.SquaredError(), **settings)
    for given in sizes, {"other": 7, "level": 2}, pd.Series({"other": 7, "level": 2}):
        assert_same(jaxml.DecisionTreeRegressor(level_smoothing=given).fit(X, y).model_, expected)
    swapped = jaxml.DecisionTreeRegressor(level_smoothing=sizes[::-1]).fit(X, y).model_
    assert not jax.numpy.array_equal(swapped.feature[:99], expected.feature[:99])
    for bad in "automatic", [1, 2], [0, 0, 0, -1, 0], {"town": 1}, [0, 0, 0, np.nan, 0]:
        with pytest.raises(ValueError, match="level_smoothing"):
            jaxml.DecisionTreeRegressor(level_smoothing=bad).fit(X, y)


def test_a_wild_target_changes_little():
    X, y = table(3000, 300, 1)
    wild = y.mask(y.index == 0, 1e6).to_numpy()[:, None]
    assert chosen(X, wild) == pytest.approx(chosen(X, y.to_numpy()[:, None]), rel=0.05)
