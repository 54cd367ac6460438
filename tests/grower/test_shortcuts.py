"""Every way in which the CPU form saves work leaves the trees as they are."""

import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from oracles import assert_same

import jaxml
from jaxml._grower import PruneParams, rank_table, sampling
from jaxml._host import TrainingTable, cpu_grower, grow, job, ranking
from jaxml._host.column_ranks import ascending, rank_block
from jaxml._host.ranking import rank_on_host
from jaxml._nodes import expanded
from jaxml._numerics import x64
from jaxml._runtime import memory
from jaxml.estimators import TreeModel


def table(seed, n_rows, n_features=6):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n_rows, n_features))
    return X, X[:, 0] + np.sin(3 * X[:, 1]) + r.normal(size=n_rows) / 2, r


def best_gain(X, Y, w):
    """The most that a cut lowers the sum of squares, by sorting every column."""
    best = 0
    for x in X.T:
        order = np.argsort(x)
        weight, sums = np.cumsum(w[order])[:, None], np.cumsum((w[:, None] * Y)[order], 0)
        sides = sums[:-1] ** 2 / weight[:-1] + (sums[-1] - sums[:-1]) ** 2 / (
            weight[-1] - weight[:-1]
        )
        gains = (sides - sums[-1] ** 2 / weight[-1]).sum(1)
        best = max(best, gains[np.diff(x[order]) > 0].max(initial=0))
    return best


@pytest.mark.parametrize("n_classes", [None, 2, 9, 300])
def test_bounds_never_rule_out_the_best_cut(n_classes):
    for seed in range(3):
        X, z, r = table(seed, 3000)
        X[:, 2], w = X[:, 2].round(2), r.lognormal(0, seed, len(X))
        if n_classes:
            y = (np.argsort(np.argsort(z)) ** 3 * n_classes) // len(z) ** 3
            model, Y = jaxml.DecisionTreeClassifier(max_depth=6).fit(X, y, w), np.eye(n_classes)[y]
        else:
            model, Y = jaxml.DecisionTreeRegressor(max_depth=6).fit(X, z**3, w), z[:, None] ** 3
        nodes, masks = model.tree_, model.decision_path(X).toarray().T > 0
        loss = nodes.impurity * nodes.weighted_n_node_samples
        for node in np.flatnonzero(nodes.children_left > 0):
            m, left = masks[node], nodes.children_left[node]
            gain = loss[node] - loss[left] - loss[left + 1]
            assert gain == pytest.approx(best_gain(X[m], Y[m], w[m]), rel=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_ranking_on_the_host_orders_as_ranking_on_a_device_does(dtype):
    X, _, r = table(0, 300, 8)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round() * 7, (X[:, 2] * 300).round(), r.integers(-1, 7, 300)
    X[:, 4], X[:, 5] = r.choice([-0.0, 0.0, 0.5, -1e-40], 300), 2.0**24 + r.integers(0, 9, 300)
    if dtype != "int64":
        X[r.random(300) < 0.2, 6], X[:, 7] = -np.nan, np.nan

    feature, row = np.indices((8, 300))

    @x64
    @jax.jit
    def read(ranks):
        by_row, by_column = (ranks.rank(feature, row, size) for size in (0, 300))
        return by_row, by_column, ranks.value(feature, by_row), ranks.n_values[feature]

    def values(ranks):
        by_row, by_column, value, missing = map(np.asarray, read(ranks))
        assert_array_equal(by_row, by_column)
        known = np.where(feature == 3, by_row, value)
        assert all(
            len(set(a.tolist())) == len(set(b)) for a, b in zip(by_row[:6], known, strict=False)
        )
        return np.where(by_row == missing, np.nan, known)

    X = X.astype(dtype)
    expected = np.where((np.arange(8) == 3) & ((X < 0) | (X > 4)), np.nan, X).T
    assert_array_equal(values(rank_on_host(X, ((3, 5),), 2)), expected)
    assert_array_equal(
        values(x64(jax.jit(rank_table, static_argnums=(1, 2)))(X, ((3, 5),), True)), expected
    )


@pytest.mark.parametrize(
    "name",
    [
        "RandomForestClassifier",
        *(
            pytest.param(f"{kind}Regressor", marks=pytest.mark.slow)
            for kind in ("RandomForest", "ExtraTrees")
        ),
    ],
)
def test_a_sparse_table_gives_the_trees_of_the_dense_one(name, monkeypatch):
    """Only a dense table's features are searched side by side."""
    monkeypatch.setattr(job, "STAYS_SPARSE_FROM", 0)
    for seed, n_drawn in enumerate([60, 3, 20, 9, 7]):
        X, z, r = table(seed, 1500, 60)
        X[:, 2:] = np.abs(X[:, 2:]) if seed % 2 else X[:, 2:].round(1)
        X[r.random(X.shape) < 0.1] = np.nan
        X = np.where(r.random(X.shape) < [0.9, 1, 0] + [0.05] * 57, X, 0).astype("fdd"[seed // 2])
        if seed == 4:  # Whole numbers, and some empty columns.
            X = np.nan_to_num(3 * X).round() * (np.arange(60) % 7 < 6)
        y = z if "Regressor" in name else np.digitize(z, [-1, 0, 1])
        model = getattr(jaxml, name)(
            3, min_samples_leaf=max(seed, 1), max_features=n_drawn, random_state=0
        )
        expected, sparse = model.fit(X, y).model_.trees, scipy.sparse.csr_array(X)
        with monkeypatch.context() as patch:
            patch.delattr(TrainingTable, "_rank_dense")
            assert_same(model.fit(sparse, y).model_.trees, expected)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_rules_applied_while_growing_give_the_tree_that_cutting_back_gives(criterion, monkeypatch):
    X, z, r = table(0, 4000)
    X[:, 3], classes = r.integers(0, 6, len(X)), criterion in ("gini", "entropy")
    kind, y = (
        (jaxml.RandomForestClassifier, z > 0) if classes else (jaxml.RandomForestRegressor, z**2)
    )
    grown, cut_back = [], job.cut_back
    monkeypatch.setattr(job, "cut_back", lambda t, p: grown.append(t.n_nodes) or cut_back(t, p))
    common = {"criterion": criterion, "categorical_features": [3], "random_state": 0}
    full = TreeModel(kind(3, **common).fit(X, y)).trees
    for rules in {"max_leaf_nodes": 12}, {"min_impurity_decrease": 0.005}:
        grown.clear()
        found = TreeModel(kind(3, **common, **rules).fit(X, y)).held
        assert max(grown) < full[0].n_nodes / 2
        pruning = PruneParams(rules.get("min_impurity_decrease"), rules.get("max_leaf_nodes"), None)
        for tree, whole in zip(found, full, strict=True):
            assert_same(tree, expanded(cut_back(whole, pruning)))


def test_rows_that_are_never_drawn_are_never_ranked(monkeypatch):
    X, y, _ = table(0, 5000)
    rules = {"max_samples": 100, "random_state": 0}
    many = jaxml.RandomForestRegressor(60, **rules).fit(X, y)
    sizes = []
    monkeypatch.setattr(
        job, "rank_on_host", lambda X, *a, **k: sizes.append(len(X)) or rank_on_host(X, *a, **k)
    )
    few = jaxml.RandomForestRegressor(5, **rules).fit(X, y)
    assert_array_equal(few.predict_trees(X), many.predict_trees(X)[:5])
    assert 400 < sum(sizes) <= 500


def test_a_tree_larger_than_the_kernels_output_is_whole():
    X, y, _ = table(0, 40_000, 2)
    model = jaxml.DecisionTreeRegressor().fit(X, y)
    assert model.get_n_leaves() == len(X)
    assert_array_equal(model.predict(X), y)


def test_many_levels_cost_only_those_in_a_node():
    X, z, r = table(0, 6000, 2)
    X[:, 1] = r.integers(0, 3000, len(X))
    y = z + r.normal(size=3000)[X[:, 1].astype(int)]
    model = jaxml.DecisionTreeRegressor(categorical_features=[1]).fit(X, y)
    assert_array_equal(model.predict(X), y)
    unseen = np.column_stack([X[:, 0], r.integers(0, 2000, len(X))])
    codes = TreeModel(model).encode(unseen)
    assert_array_equal(model.apply(unseen), jaxml.tree.apply(model.model_, codes))
    assert len(pickle.dumps(model)) < model.model_.levels.nbytes / 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_columns_are_ranked_in_the_order_of_their_values(dtype):
    r, n = np.random.default_rng(0), 3000
    wide = r.normal(size=n) * 10.0 ** r.integers(-42, 30, n)
    columns = [
        wide,
        np.where(r.random(n) < 0.3, r.choice([np.nan, -np.nan, 0.0, -0.0], n), wide),
        1 + r.integers(0, 50, n) * np.finfo(dtype).eps,
        r.integers(-1000, n - 1000, n),
        r.integers(0, n, n) + (np.arange(n) == n - 1) / 2,
        r.integers(0, 2, n) * (n - 1),
        r.integers(0, 2, n) * n,
    ]
    block = np.array(columns, dtype)
    parts = rank_block(
        block, np.arange(len(block)), np.zeros(len(block), int), with_values=True, literal=False
    )
    assert sorted(np.concatenate([part.columns for part in parts])) == list(range(len(block)))
    for part in parts:
        values = np.split(part.values, part.n_values.cumsum()[:-1])
        for column, ranks, own in zip(block[part.columns], part.ranks, values, strict=True):
            distinct, expected = np.unique(column, return_inverse=True)
            assert_array_equal(ranks, expected)
            assert_array_equal(own, distinct[~np.isnan(distinct)])


@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
def test_a_large_table_gives_the_same_trees_from_a_third_of_the_memory(name, monkeypatch):
    for seed, dtype in enumerate(["float32", "float64", "int16"]):
        X, z, r = table(seed, 700, 6)
        X[:, 1], X[:, 2], X[:, 3] = X[:, 1] * 900, 1 + X[:, 2] * 1e-15, r.integers(0, 6, len(X))
        X[:, 4] = np.where(r.random(len(X)) < 0.3 * (seed < 2), np.nan, X[:, 4] * 1e-40)
        X, y = X.astype(dtype), z if "Regressor" in name else z > 0
        model = getattr(jaxml, name)(
            3, categorical_features=[3], max_leaf_nodes=200, random_state=0
        )
        monkeypatch.setattr(ranking, "_SHORT_ROW_WORDS", 0)
        assert x64(model._read(X, y).table.ranks)().packing.column_words > 0
        expected = model.fit(X, y).model_.trees
        with monkeypatch.context() as patch:
            patch.setattr(job, "_MOST_CELLS_WITH_VALUES", 0)
            patch.setattr(ranking, "_MOST_WORDS_TWICE", 0)
            ranks = x64(model._read(X, y).table.ranks)(with_values=False)
            assert not np.asarray(ranks.values)[: X.size].any()
            assert ranks.packing.column_words == 0
            assert_same(model.fit(X, y).model_.trees, expected)


def test_saving_memory_on_a_large_table_changes_no_tree(monkeypatch):
    r = np.random.default_rng(0)
    X, y = r.normal(size=(5000, 6)), r.normal(size=5000)
    forest = jaxml.RandomForestRegressor(3, random_state=0, device="cpu", n_jobs=1)
    expected = forest.fit(X, y).predict(X)
    monkeypatch.setattr(memory, "_WORTH_FRESH_PAGES", 0)
    monkeypatch.setattr(memory, "_WORTH_RELEASING", 2**14)
    monkeypatch.setattr(sampling, "_DRAWS_AT_ONCE", 999)
    monkeypatch.setattr(sampling.Bootstrap, "plain_draws", 0)
    assert (forest.fit(X, y).predict(X) == expected).all()


@pytest.mark.slow
def test_a_tree_deeper_than_usual_is_grown_again_with_room(monkeypatch):
    X, y = np.arange(200.0)[:, None], np.arange(200) % 2
    expected = jaxml.DecisionTreeClassifier().fit(X, y)
    monkeypatch.setattr(cpu_grower, "_USUAL_DEPTH", 64)
    assert expected.get_depth() == 199
    assert_same(jaxml.DecisionTreeClassifier().fit(X, y).model_, expected.model_)


@pytest.mark.parametrize(
    "rules", [{}, {"max_samples": 0.6}, {"max_samples": 33}, {"max_leaf_nodes": 9}]
)
def test_the_kernel_draws_the_samples_that_numpy_draws(rules, monkeypatch):
    X, z, _ = table(0, 1003)
    model = jaxml.RandomForestClassifier(20, random_state=0, **rules)
    with monkeypatch.context() as patch:
        patch.delattr(sampling.Bootstrap, "sample")
        found = model.fit(X, z > 0).model_.trees
    monkeypatch.setattr(sampling.Bootstrap, "plain_draws", 0)
    assert_same(found, model.fit(X, z > 0).model_.trees)


@pytest.mark.parametrize("odd", [31, 32, 33, 0.5, 2.0**32 + 1])
def test_one_weight_that_is_no_small_count_is_kept_whole(odd):
    X, y, r = table(0, 200)
    w = r.integers(1, 32, len(X)).astype(float)
    w[77] = odd
    for model, target in (
        (jaxml.DecisionTreeRegressor(), y),
        (jaxml.DecisionTreeClassifier(), y > 0),
    ):
        model.fit(X, target, w)
        assert_array_equal(model.tree_.weighted_n_node_samples, model.decision_path(X).T @ w)


@pytest.mark.parametrize("n_rows", [1, 2, 64, 65, 3000])
def test_keys_that_carry_their_places_sort_stably(n_rows):
    r = np.random.default_rng(0)
    low_bits = r.integers(0, 50, (3, n_rows), np.uint64)
    high_bits = r.integers(0, 4, (3, n_rows), np.uint64) << 62
    for keys in low_bits.astype(np.uint32), low_bits, high_bits, high_bits | low_bits:
        expected = keys.argsort(kind="stable") + n_rows * np.arange(3)[:, None]
        assert_array_equal(ascending(keys), expected)


def test_batches_take_each_tree_once_and_end_short():
    for n_trees, n_threads, least, most in np.random.default_rng(0).integers(1, 40, (200, 4)):
        batches = list(grow._batches(n_trees, n_threads % 5 + 1, least % 7 + 1, most))
        assert [tree for batch in batches for tree in batch] == list(range(n_trees))
        assert max(map(len, batches)) <= most
    assert [len(batch) for batch in grow._batches(20, 2, 1, 4)] == [4, 4, 3, 3, 1, 1, 1, 1, 1, 1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_leaves", [2**27, 2**31 - 1])
def test_a_huge_limit_on_leaves_is_no_limit(n_leaves):
    X, z, _ = table(0, 100)
    model = jaxml.DecisionTreeClassifier(random_state=0)
    expected = model.fit(X, z > 0).model_
    assert_same(model.set_params(max_leaf_nodes=n_leaves).fit(X, z > 0).model_, expected)
