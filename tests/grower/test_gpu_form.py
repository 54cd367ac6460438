"""The GPU form, run on a CPU with sizes so small that it takes every branch."""

import re
import threading
from collections import OrderedDict
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_optimal, assert_same, messy_table

import jaxml
from jaxml import criteria, forest, tree
from jaxml._grower import params
from jaxml._grower.gpu import groups
from jaxml._host import device_grower, predict
from jaxml._numerics import arrays, x64
from jaxml._runtime import programs, threads

TINY = params.Tiling(trees=2, totals_at_once=8000, few_classes=2, window_bytes=3000)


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
    model = jaxml.RandomForestClassifier(2, max_features=2, bootstrap=False, random_state=0)
    for y, w in [
        (np.arange(500) % 100, 10.0 ** r.uniform(-30, 0, 500)),
        (r.permutation(500) % 100, np.full(500, 0.1)),
    ]:
        expected = model.fit(X, y, w).model_.trees
        with gpu_form():
            assert_same(model.fit(X, y, w).model_.trees, expected)


def test_long_rows_are_sorted_one_by_one():
    keys = np.random.default_rng(0).integers(9, size=(3, 2, 40), dtype=np.uint32)
    sort = jax.vmap(arrays.sorter(long_row=32), (0, None))
    places = np.tile(np.arange(40, dtype=np.int32), (2, 1))
    assert "scan" in str(jax.make_jaxpr(sort)(keys, places))
    assert_array_equal(sort(keys, places)[1], keys.argsort(kind="stable"))


def test_one_sort_orders_every_node_for_every_draw():
    r = np.random.default_rng(0)
    sizes = np.array([1, 2, 0, 33, 64, 1, 5], np.int32)
    segment = np.append(np.arange(7).repeat(sizes), [7] * 22).astype(np.int32)
    value = r.choice(np.array([0, 1, 2**31, 2**32 - 1], np.uint32), (3, 128))

    @x64
    @jax.jit
    def run(segment, sizes, value):
        runs = groups.Runs(None, segment, sizes, sizes.cumsum(dtype=jnp.int32))
        return *runs.order_by(value), runs.running(value), runs.maximum(value[0])

    order, ordered, running, largest = map(np.asarray, run(segment, sizes, value))
    assert_array_equal(ordered, np.take_along_axis(value, order, 1))
    for node in np.flatnonzero(sizes):
        cells = np.flatnonzero(segment == node)
        assert_array_equal(order[:, cells], cells[value[:, cells].argsort(kind="stable")])
        assert_array_equal(running[:, cells], value[:, cells].cumsum(1, np.uint32))
        assert largest[node] == value[0, cells].max()


def rare_flags(n_rows, n_features=40):
    """Most columns are constant in most nodes, some rows are twins, and many cuts tie."""
    r = np.random.default_rng(n_rows)
    return 1.0 * (r.random((n_rows, n_features)) < 0.04), r.integers(2, size=n_rows)


def test_one_stored_program_serves_similar_tables_and_any_number_of_trees(
    gpu_form, compilations, monkeypatch
):
    for n_trees, (X, y) in {7: rare_flags(300), 1: rare_flags(500, 36)}.items():
        model = jaxml.RandomForestClassifier(n_trees, max_features=2, random_state=0)
        expected = model.fit(X, y).model_.trees
        compilations.clear()
        with gpu_form():
            model.fit(X, y)
        compiled = compilations.copy()
        assert_same(model.model_.trees, expected)
    assert not compiled
    monkeypatch.setattr(programs, "_loaded", OrderedDict())
    monkeypatch.setattr(programs, "_compile", lambda *_: 1 / 0)
    with gpu_form():
        assert_same(model.fit(X, y).model_.trees, expected)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_draws_in_several_passes_tie_as_they_do_in_one(criterion, gpu_form):
    X, y = rare_flags(400)
    y, X[::7, :9] = y + 2 * (np.arange(400) % 3), np.nan
    model = jaxml.RandomForestClassifier(3, criterion=criterion, max_features=5, random_state=0)
    expected = model.fit(X, y).model_.trees
    with gpu_form():
        assert_same(model.fit(X, y).model_.trees, expected)


@pytest.mark.slow
def test_devices_share_the_trees_and_take_given_samples(gpu_form):
    (X, y), model = rare_flags(300), jaxml.ExtraTreesClassifier(5, random_state=0)
    indices = np.random.default_rng(0).integers(-1, 300, (5, 90))
    expected = model.fit(X, y, indices=indices).model_.trees
    with gpu_form():
        model.set_params(device=jax.devices("cpu")[:2])
        assert_same(model.fit(X, y, indices=indices).model_.trees, expected)


def traced_for_a_gpu():
    """Under a trace, the CPU would take its own form."""
    return mock.patch("jaxml.tree._problem.form_of", return_value="gpu")


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("max_nodes", [None, 12])
def test_a_vmap_of_fits_is_one_queue(max_nodes):
    (X, y), keys = rare_flags(64, 12), jax.random.split(jax.random.key(0), 2)
    weights = np.random.default_rng(0).integers(3, size=(3, 64)) * np.array([[0.7], [0], [1]])
    rules = {"max_features": 3, "max_nodes": max_nodes}

    def fit(key, weight):
        return tree.fit(X, y, criteria.Gini(2), sample_weight=weight, key=key, **rules)

    nested = jax.vmap(jax.vmap(fit, (None, 0)), (0, None))
    expected = [[fit(key, weight) for weight in weights[::2]] for key in keys]
    with traced_for_a_gpu():
        found, text = nested(keys, weights), str(jax.make_jaxpr(nested)(keys, weights))
    sorted_shapes = re.findall(r":u64\[([\d,]*)\] = sort", text)
    assert sorted_shapes and all(re.fullmatch(r"1,\d+", shape) for shape in sorted_shapes)
    for i, j in np.ndindex(2, 2):
        assert_same(jax.tree.map(lambda a: a[i, 2 * j], found), expected[i][j])  # noqa: B023
    assert found.n_nodes[:, 1].tolist() == [1, 1]


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_forests_of_several_targets_have_a_queue_each():
    (X, y), key = rare_flags(64, 12), jax.random.key(0)

    def fit(y):
        return forest.fit(X, y, criteria.Gini(2), key=key, n_trees=3).trees

    targets = np.stack([y, np.roll(y, 1)])
    with traced_for_a_gpu():
        found = jax.vmap(fit)(targets)
    for i, own in enumerate(targets):
        assert_same(jax.tree.map(lambda a: a[i], found), fit(own))  # noqa: B023


def test_the_next_slice_runs_while_one_is_in_use():
    begun = [threading.Event() for _ in range(3)]
    for number in threads.one_ahead(event.set() or i for i, event in enumerate(begun)):
        assert begun[min(number + 1, 2)].wait(60)
    assert number == 2


@pytest.mark.slow
def test_a_leaner_tile_follows_when_memory_runs_out(gpu_form, monkeypatch):
    (X, y), model = rare_flags(300), jaxml.RandomForestClassifier(7, max_features=2, random_state=0)
    expected, slices, tilings = model.fit(X, y).model_.trees, device_grower._slices, []

    def failing(job, device):
        tilings.append((job.settings.static.tiling.trees, len(job.seeds)))
        for found in slices(job, device):
            if len(tilings) == 1 and found.n_finished > 2:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            yield found

    monkeypatch.setattr(device_grower, "_slices", failing)
    with gpu_form():
        assert_same(model.fit(X, y).model_.trees, expected)
        assert tilings[0] == (2, 7) and tilings[1] in [(1, 5), (1, 6)]
        monkeypatch.setattr(device_grower, "usable_bytes", lambda _: 1000)
        with pytest.raises(MemoryError, match="One tree needs"):
            model.fit(X, y)


@pytest.mark.slow
def test_a_table_on_the_device_stays_there(gpu_form, monkeypatch):
    monkeypatch.setattr(params, "TILING", params.Tiling())
    X, y, _ = messy_table("gini", 0, n=500)
    X = X.astype(np.float32)
    model = jaxml.RandomForestClassifier(2, categorical_features=[3], random_state=0)
    expected, fetched, as_array = model.fit(X, y).predict_proba(X), [], np.asarray

    def spy(array, *args, **kwargs):
        fetched.append(isinstance(array, jax.Array) and array.shape == X.shape)
        return as_array(array, *args, **kwargs)

    monkeypatch.setattr(np, "asarray", spy)
    monkeypatch.setattr(predict, "_MOST_ROWS", 128)
    with gpu_form():
        assert_array_equal(model.fit(jnp.asarray(X), y).predict_proba(jnp.asarray(X)), expected)
        jaxml.tree.rank(jnp.asarray(X))
    assert fetched and not any(fetched)
