"""A kernel that XLA interprets, or that copies a buffer in a loop, is right but 25 times slower."""

import itertools
import math
import re
from collections import OrderedDict

import jax
import numpy as np
import pytest
import scipy.sparse
from oracles import CATEGORIES, CRITERIA, assert_same, messy_table

import jaxml
from jaxml import criteria, tree
from jaxml._runtime import programs

LARGE = 1024
IN_PLACE = "parameter get-tuple-element bitcast call fusion dynamic-update-slice".split()  # noqa: SIM905


def large_results_in_loops(hlo, within=None):
    bodies = dict(re.findall(r"(?ms)^(?:ENTRY )?%?([\w.\-]+) [^\n]*\{\n(.*?)^\}", hlo))
    pending, seen = re.findall(r"body=%?([\w.\-]+)", bodies[within] if within else hlo), set()
    assert pending, "no loop was found"
    while pending:
        seen.add(name := pending.pop())
        called = re.findall(r"(?:to_apply|calls|condition|body)=%?([\w.\-]+)", bodies[name])
        pending += set(called) - seen
    results = (re.findall(r"= \w+\[([\d,]+)\]\S* ([\w\-]+)\(", bodies[name]) for name in seen)
    return [
        (operation, shape)
        for shape, operation in itertools.chain(*results)
        if operation not in IN_PLACE and math.prod(map(int, shape.split(","))) > LARGE
    ]


def assert_one_native_call(executable):
    """Had XLA ignored the mark, compiling would have warned, which fails the test."""
    hlo = executable.hlo_modules()[0].to_string()
    assert hlo.count('xla_cpu_small_call="true"') == 1
    assert 'outer_dimension_partitions":["' not in hlo.partition("ENTRY")[0]
    assert large_results_in_loops(hlo) == []


@pytest.fixture
def executables(monkeypatch):
    found, caller = [], programs._caller
    monkeypatch.setattr(programs, "_loaded", OrderedDict())
    monkeypatch.setattr(programs, "_caller", lambda e, *a: found.append(e) or caller(e, *a))
    return found


def test_a_copy_in_a_loop_is_noticed():
    def swap_halves(i, pair):
        return pair[1], pair[0].at[i].add(pair[1][i])

    run = jax.jit(lambda a, n: jax.lax.fori_loop(0, n, swap_halves, (a, a + 1)))
    assert large_results_in_loops(run.lower(np.zeros(2 * LARGE), 3).compile().as_text())


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        *((name, {"categorical_features": list(CATEGORIES)}) for name in CRITERIA),
        ("gini", {}),
        ("squared_error", {}),
        ("absolute_error", {}),
        ("squared_error", {"monotonic_cst": [1, 0, 0, 0]}),
        ("gini", {"splitter": "random"}),
        ("squared_error", {"splitter": "random"}),
    ],
    ids=str,
)
def test_growing_and_predicting_are_each_one_native_call(name, rules, executables):
    X, y, _ = messy_table(name, 0)
    kind = jaxml.DecisionTreeClassifier if y.dtype == int else jaxml.DecisionTreeRegressor
    kind(criterion=name, **rules).fit(X, y).predict(X)
    assert len(executables) == 2
    for executable in executables:
        assert_one_native_call(executable)


def test_a_sparse_table_is_one_native_call(executables):
    X = scipy.sparse.eye_array(50, 2**16, format="csr")
    jaxml.DecisionTreeClassifier().fit(X, np.arange(50) % 2)
    assert_one_native_call(executables[-1])


def test_explaining_is_one_native_call(executables):
    X, y, _ = messy_table("gini", 0)
    jaxml.explain.shap_values(jaxml.DecisionTreeClassifier(categorical_features=[3]).fit(X, y), X)
    assert_one_native_call(executables[2])


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.slow
def test_a_traced_fit_is_native_and_gives_the_tree_of_an_eager_one(splitter):
    r = np.random.default_rng(0)
    X, w = r.normal(size=(33_000, 7)), r.integers(0, 8, 33_000)
    y = X.sum(1) + r.normal(size=len(X))
    X[:, 1] = X[:, 1].round(3)  # ties
    X[r.random(len(X)) < 0.02, 2] = np.nan  # missing in some nodes only
    X[:, 3] = np.maximum(X[:, 3], 0.5)  # mostly its lowest value
    X[:, 4] = X[:, 4].round()  # few values
    X[:, 5] = np.abs(X[:, 5] * 3).astype(int)  # levels
    X[w > 0, 6] = 0.0  # constant at the root

    def grow(max_features):
        rules = {"sample_weight": w, "categories": {5: 16}, "max_features": max_features}
        return tree.fit(
            X, y, criteria.SquaredError(), key=jax.random.key(0), splitter=splitter, **rules
        )

    with jax.default_device(programs.host_device()):
        # Under `vmap` the kernel is called in a loop, with buffers of over 1 MiB.
        compiled = jax.jit(jax.vmap(grow)).lower(np.array([1, 7])).compile()
        assert_same(grow(7), jax.tree.map(lambda a: np.asarray(a)[1], compiled(np.array([1, 7]))))
    hlo, client = compiled.as_text(), programs.host_device().client
    calls = re.findall(r"%?([\w.]+) = (.*) call\(.*to_apply=%?([\w.]+).*xla_cpu_small_call", hlo)
    name, _, body = max(calls, key=lambda call: len(call[1]))
    assert f"{name}_kernel".encode() in client.serialize_executable(compiled.runtime_executable())
    assert large_results_in_loops(hlo, within=body) == []


@pytest.mark.parametrize("categorical", [None, [3]])
def test_a_fit_prepares_the_very_program_that_predicts(categorical, compilations, monkeypatch):
    monkeypatch.setattr(programs, "_loaded", OrderedDict())
    X, y, _ = messy_table("gini", 0)
    model = jaxml.DecisionTreeClassifier(categorical_features=categorical, device="cpu").fit(X, y)
    assert compilations == ["the tree grower", "prediction"]
    model.predict(X)
    assert len(compilations) == 2
