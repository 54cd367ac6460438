"""The GPU form, run on a CPU with sizes so small that it takes every branch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_optimal, assert_same, messy_table

import jaxml
from jaxml._grower import params
from jaxml._host import batches, predict
from jaxml._numerics import arrays

TINY = params.Tiling(
    small_tile_from=64, totals_at_once=2000, few_classes=2, narrow_key_bits=12, window_bytes=3000
)


@pytest.fixture(autouse=True)
def _tiny_sizes(monkeypatch):
    monkeypatch.setattr(params, "TILING", TINY)


@pytest.mark.parametrize(
    ("name", "whole", "categories"),
    [
        ("gini", True, [3]),
        *(
            pytest.param(name, False, None, marks=pytest.mark.slow)
            for name in ("entropy", "poisson")
        ),
    ],
)
def test_trees_are_optimal_and_have_the_bits_of_the_cpu_form(name, whole, categories, gpu_form):
    for seed, min_leaf in enumerate([1, 1, 3]):
        X, y, w = messy_table(name, seed)
        w, kind = np.ceil(w) if whole else w, jaxml.DecisionTreeRegressor
        if y.dtype == int:
            # Nodes whose rows all differ in class tie at every cut.
            y, kind = np.where(y == 1, 3 + np.arange(len(y)) % 20, y), jaxml.DecisionTreeClassifier
            y[:23] = range(23)
        model = kind(criterion=name, min_samples_leaf=min_leaf, categorical_features=categories)
        expected = model.fit(X, y, w).model_
        with gpu_form():
            assert_same(model.fit(X, y, w).model_, expected)
        assert_optimal(name, model.model_, X, y, w, min_leaf)


@pytest.mark.slow
def test_very_uneven_weights_many_classes_and_constant_draws(gpu_form):
    r = np.random.default_rng(0)
    X = r.normal(size=(500, 9)) * (r.random((500, 9)) < 0.2)
    forest = jaxml.RandomForestClassifier(2, max_features=2, bootstrap=False, random_state=0)
    for y, w in [
        (np.arange(500) % 100, 10.0 ** r.uniform(-30, 0, 500)),
        (r.permutation(500) % 100, np.full(500, 0.1)),
    ]:
        expected = forest.fit(X, y, w).model_.trees
        with gpu_form():
            assert_same(forest.fit(X, y, w).model_.trees, expected)


def test_long_rows_are_sorted_one_by_one():
    keys = np.random.default_rng(0).integers(9, size=(3, 2, 40), dtype=np.uint32)
    sort = jax.vmap(arrays.sorter(long_row=32), (0, None))
    places = np.tile(np.arange(40, dtype=np.int32), (2, 1))
    assert "scan" in str(jax.make_jaxpr(sort)(keys, places))
    assert_array_equal(sort(keys, places)[1], keys.argsort(kind="stable"))


@pytest.mark.slow
def test_batches_follow_the_compiled_size_and_halve_when_memory_runs_out(gpu_form, monkeypatch):
    monkeypatch.setattr(params, "TILING", params.Tiling())
    X, y, _ = messy_table("gini", 0)
    X, forest = np.nan_to_num(X), jaxml.RandomForestClassifier(3, max_depth=4, random_state=0)
    expected, grow, sizes = forest.fit(X, y).model_.trees, batches.Batches._grow, []

    def failing(self, places):
        sizes.append(self.size)
        if self.size > 1:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return grow(self, places)

    def needed(compiled):
        return 10**9 * len(jax.tree.leaves(compiled.out_info)[0])

    monkeypatch.setattr(batches.Batches, "_grow", failing)
    monkeypatch.setattr(batches, "bytes_needed", needed)
    monkeypatch.setattr(batches, "usable_bytes", lambda _: 3 * 10**9)
    with gpu_form():
        assert_same(forest.fit(X, y).model_.trees, expected)
        assert sizes == [2, 1, 1, 1]
        monkeypatch.setattr(batches, "usable_bytes", lambda _: 10**8)
        with pytest.raises(MemoryError, match=r"One tree needs about 1\.0 GB"):
            forest.fit(X, y)


@pytest.mark.slow
def test_a_table_on_the_device_stays_there(gpu_form, monkeypatch):
    monkeypatch.setattr(params, "TILING", params.Tiling())
    X, y, _ = messy_table("gini", 0, n=500)
    X = X.astype(np.float32)
    forest = jaxml.RandomForestClassifier(2, categorical_features=[3], random_state=0)
    expected, fetched, as_array = forest.fit(X, y).predict_proba(X), [], np.asarray

    def spy(array, *args, **kwargs):
        fetched.append(isinstance(array, jax.Array) and array.shape == X.shape)
        return as_array(array, *args, **kwargs)

    monkeypatch.setattr(np, "asarray", spy)
    monkeypatch.setattr(predict, "_MOST_ROWS", 128)
    with gpu_form():
        assert_array_equal(forest.fit(jnp.asarray(X), y).predict_proba(jnp.asarray(X)), expected)
        jaxml.tree.rank(jnp.asarray(X))
    assert fetched and not any(fetched)
