"""Groups, intervals and the weights of the training rows."""

import jax
import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same, messy_table
from sklearn.model_selection import GroupKFold, cross_validate

import jaxml
from jaxml import forest
from jaxml.estimators import _out_of_bag

RANDOM = np.random.default_rng(0)
PATIENT = RANDOM.permutation(np.arange(60).repeat(RANDOM.integers(3, 9, 60)))
NOISE = RANDOM.normal(size=(60, 4))[PATIENT]
X, Y = NOISE[:, :3] + RANDOM.normal(size=(len(PATIENT), 3)) / 100, NOISE[:, 3]


def test_whole_groups_are_drawn_so_noise_scores_as_noise(tmp_path):
    model = jaxml.RandomForestRegressor(40, oob_score=True, random_state=0)
    assert model.fit(X, Y).oob_score_ > 0.8
    assert (
        model.fit(X, Y, groups=np.char.add("p", np.char.zfill(PATIENT.astype(str), 2))).oob_score_
        < 0.1
    )
    jaxml.save(model, tmp_path / "m")
    counts = jaxml.load(tmp_path / "m").in_bag_counts_
    by_group = counts[:, np.unique(PATIENT, return_index=True)[1]]
    assert_array_equal(counts, by_group[:, PATIENT])
    assert (by_group.sum(1) == 60).all()
    assert_array_equal([tree.tree_.weighted_n_node_samples[0] for tree in model], counts.sum(1))
    draw = jax.jit(lambda key: forest.bootstrap_indices(key, len(Y), 40, groups=PATIENT))
    assert_array_equal(forest.in_bag_counts(draw(jax.random.key(0)), len(Y)), counts)


def test_groups_with_weights_and_absent_rows():
    weight = np.where(PATIENT % 5 == 0, 0, 1 + PATIENT % 3)
    model, kept = jaxml.RandomForestRegressor(4, max_samples=0.5, random_state=0), weight > 0
    expected = model.fit(X[kept], Y[kept], weight[kept], groups=PATIENT[kept]).model_.trees
    assert_same(model.fit(X, Y, weight, groups=PATIENT).model_.trees, expected)
    assert_array_equal(expected.weight[:, 0], model.in_bag_counts_ @ weight)


@pytest.mark.slow
def test_groups_in_the_gpu_form(gpu_form):
    model = jaxml.RandomForestClassifier(4, class_weight="balanced_subsample", random_state=0)
    expected = model.fit(X, Y > 0, groups=PATIENT).model_.trees
    with gpu_form():
        assert_same(model.fit(X, Y > 0, groups=PATIENT).model_.trees, expected)


@pytest.mark.parametrize("wanted", [False, True])
def test_groups_are_routed_on_request(wanted):
    model = jaxml.RandomForestRegressor(30, oob_score=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = model.set_fit_request(groups=True) if wanted else model
        found = cross_validate(
            model, X, Y, cv=GroupKFold(2), params={"groups": PATIENT}, return_estimator=True
        )
    assert (found["estimator"][0].oob_score_ < 0.4) == wanted


@pytest.mark.parametrize(
    ("rules", "groups", "cause"),
    [
        ({}, 0 * PATIENT, "single group"),
        ({}, PATIENT[1:], "one label for each"),
        ({}, np.where(PATIENT, PATIENT, np.nan), "missing labels"),
        ({}, [None, *map(str, PATIENT[1:])], "missing labels"),
        ({"bootstrap": False}, PATIENT, "needs bootstrap=True"),
    ],
)
def test_groups_that_cannot_be_drawn(rules, groups, cause):
    with pytest.raises(ValueError, match=cause):
        jaxml.RandomForestRegressor(2, **rules).fit(X, Y, groups=groups)


def fanned(seed, n):
    r = np.random.default_rng(seed)
    x = r.random((n, 3))
    return x, 1e6 + np.sin(6 * x[:, 1]) + (0.1 + x[:, 0]) * r.normal(size=n)


@pytest.mark.parametrize(
    ("model", "widening"),
    [
        (jaxml.RandomForestRegressor(oob_score=True, random_state=0), 1.7),
        (jaxml.AutoForestRegressor(random_state=0), 1.7),
        # No cut seeks the noise, so a large leaf mixes rows of much and of little.
        (jaxml.RandomForestRegressor(min_samples_leaf=40, oob_score=True, random_state=0), 1.3),
    ],
)
def test_intervals_cover_as_asked_and_follow_the_noise(model, widening, tmp_path):
    jaxml.save(model.fit(*fanned(0, 2500)), tmp_path / "m")
    x, y = fanned(1, 4000)
    for coverage in 0.5, 0.9:
        low, high = jaxml.load(tmp_path / "m").predict_interval(x, coverage).T
        assert abs(np.mean((low <= y) & (y <= high)) - coverage) < 0.03
    assert_array_equal(model.predict_interval(x), np.column_stack([low, high]))
    assert (high - low)[x[:, 0] > 0.8].mean() > widening * (high - low)[x[:, 0] < 0.2].mean()


def test_intervals_at_their_limits():
    model = jaxml.RandomForestRegressor(40, random_state=0)
    with pytest.raises(ValueError, match="oob_score=True"):
        model.fit(X, Y).predict_interval(X)
    model.set_params(oob_score=True)
    with pytest.raises(ValueError, match="needs 19 rows"):
        model.fit(X[:12], Y[:12]).predict_interval(X)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(X, 1)
    assert_allclose(model.fit(X, 0 * Y + 3).predict_interval(X[:2]), 3)
    assert model.fit(X, np.column_stack([Y, 1e9 * Y])).predict_interval(X[:5]).shape == (5, 2, 2)


@pytest.mark.parametrize(
    ("model", "extra"),
    [
        (jaxml.RandomForestRegressor(min_samples_leaf=3), {}),
        (jaxml.RandomForestRegressor(ccp_alpha=0.01), {"groups": np.arange(160) // 4}),
        (jaxml.ExtraTreesRegressor(max_depth=4), {}),
        (jaxml.RandomForestClassifier(max_depth=3, class_weight="balanced_subsample"), {}),
        (
            jaxml.RandomForestClassifier(max_depth=3),
            {"indices": [range(i, 90 + i) for i in range(5)]},
        ),
    ],
)
def test_the_weights_give_the_prediction(model, extra, tmp_path):
    has_classes = sklearn.base.is_classifier(model)
    x, y, weight = messy_table("gini" if has_classes else "squared_error", 0)
    model.set_params(n_estimators=5, store_leaves=True).fit(x, y, weight, **extra)
    jaxml.save(model, tmp_path / "m")
    new = messy_table("gini", 1, 50)[0]
    weights = jaxml.load(tmp_path / "m").forest_weights(new)
    assert scipy.sparse.issparse(weights) and weights.shape == (50, 160)
    expected = model.predict_proba(new) if has_classes else model.predict(new)
    assert_allclose(weights @ (np.eye(3)[y] if has_classes else y), expected, atol=1e-12)


def test_weights_that_would_not_give_the_prediction_are_refused():
    with pytest.raises(ValueError, match="store_leaves=True"):
        jaxml.RandomForestClassifier(2).fit(X, Y > 0).forest_weights(X)
    with pytest.raises(ValueError, match="predicts means"):
        jaxml.RandomForestClassifier(2, voting="hard", store_leaves=True).fit(
            X, Y > 0
        ).forest_weights(X)


@pytest.mark.filterwarnings("ignore:.*never out of bag")
def test_the_curve_of_many_classes_is_that_of_the_means(monkeypatch):
    monkeypatch.setattr(_out_of_bag, "_SHARES_AT_ONCE", 300)
    x, y = RANDOM.integers(3, size=(400, 4)) * 1.0, RANDOM.integers(40, size=400)
    model = jaxml.RandomForestClassifier(9, oob_score=True, random_state=0).fit(x, y)
    is_out = model.in_bag_counts_ == 0
    totals = (model.predict_trees(x) * is_out[:, :, None]).cumsum(0)
    expected = [np.mean((own.argmax(1) == y)[own.any(1)]) for own in totals]
    assert_allclose(model.oob_curve_[2:], expected[2:], atol=1e-12)
