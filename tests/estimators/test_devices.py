import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same, messy_table
from sklearn.base import clone

import jaxml
from benchmarks.digests import EXPECTED, digest
from jaxml._numerics import x64
from jaxml._runtime import devices, memory

X, Y, W = messy_table("gini", 0)


def forest(device=None):
    return jaxml.RandomForestClassifier(5, random_state=0, device=device)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("large" in name)) for name in EXPECTED]
)
def test_digests(name):
    assert digest(name) == EXPECTED[name]


@pytest.mark.parametrize("name", ["categories", "forest", "extra-trees", "large classes"])
@pytest.mark.slow
def test_digests_in_the_gpu_form(name, gpu_form):
    with gpu_form(optimised=True):
        assert digest(name) == EXPECTED[name]


@pytest.mark.usefixtures("unoptimised")
def test_several_devices():
    chosen = jax.devices("cpu")[:4]
    assert_same(forest().fit(X, Y, W).model_.trees, forest(chosen).fit(X, Y, W).model_.trees)
    one, several = (
        jaxml.LogisticRegression(device=d).fit(np.nan_to_num(X), Y, W) for d in (None, chosen)
    )
    assert_allclose(several.coef_, one.coef_, atol=1e-6)


def test_device_arrays_and_predicting_elsewhere(gpu_form):
    X32 = X.astype(np.float32)
    expected = forest().fit(X32, Y)

    with gpu_form():
        model = forest().fit(jnp.asarray(X32), Y)
        shares = model.predict_proba(jnp.asarray(X32))
    assert_same(expected.model_.trees, model.model_.trees)
    assert_array_equal(shares, expected.predict_proba(X32))
    assert_array_equal(model.set_params(device=jax.devices("cpu")[2]).predict_proba(X32), shares)


def test_absent_devices_and_too_little_memory(monkeypatch):
    with pytest.raises(ValueError, match=r"device='gpu:99'.*cuda12"):
        forest("gpu:99").fit(X, Y)
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1000)
    with pytest.raises(MemoryError, match="One tree needs"):
        forest().fit(X, Y)


@pytest.fixture
def beside(monkeypatch):
    """Make a device JAX's default, as if nobody had chosen one."""

    def place(device):
        monkeypatch.setattr(devices, "_default_device", lambda: device)

    with jax.default_device(None):
        yield place


def test_without_a_device_small_tables_stay_on_the_cpu(beside):
    cpu, gpu = jax.devices("cpu")[0], SimpleNamespace(platform="gpu")
    small, large = (np.zeros((devices.GPU_FROM_ROWS + more, 1)) for more in (-1, 0))
    beside(gpu)
    assert devices.resolve_devices(None, small) == (cpu,)
    assert devices.resolve_devices(None, large) == (gpu,)
    assert devices.resolve_devices(None, scipy.sparse.csr_array(large)) == (cpu,)
    assert devices.resolve_devices("cpu", large) == (cpu,)
    assert devices.resolve_devices(None, jax.device_put(large, cpu)) == (cpu,)
    with jax.default_device(cpu):  # Any choice of the user's makes JAX's default count.
        assert devices.resolve_devices(None, small) == (gpu,)
    for platform in "tpu", "METAL":
        beside(SimpleNamespace(platform=platform))
        assert devices.resolve_devices(None, large) == devices.resolve_devices(None) == (cpu,)


@pytest.mark.parametrize(
    "model", [forest(), jaxml.DecisionTreeRegressor(), jaxml.LogisticRegression()]
)
def test_estimators_choose_by_their_table(model, beside):
    """Any use of this stand-in for a GPU fails."""
    table = np.nan_to_num(X)
    expected = clone(model).set_params(device="cpu").fit(table, Y).predict(table)
    beside(SimpleNamespace(platform="gpu", process_index=0))
    assert_array_equal(model.fit(table, Y).predict(table), expected)
    assert len(jaxml.explain.shap_values(model, table[:2]).values) == 2


def test_an_array_on_a_device_is_fitted_there(gpu_form, beside):
    other = jax.devices("cpu")[2]
    with gpu_form():
        for table in jax.device_put((X, X > 1), other):
            assert x64(forest()._read)(table, Y).table.devices == (other,)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_jax_may_lack_its_cpu_backend(criterion, gpu_form, monkeypatch):
    """As under JAX_PLATFORMS=cuda."""
    X, y, w = messy_table(criterion, 0)
    rules = {"pruning": ["reduced_error", "critical_value"], "graft": True, "random_state": 0}
    tree = jaxml.DecisionTreeRegressor(criterion=criterion, **rules)
    expected, leaves, listed = tree.fit(X, y, w).model_, tree.tree_.apply(X), jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return listed(backend=backend)

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    with gpu_form():
        assert_same(tree.fit(X, y, w).model_, expected)
        assert_array_equal(tree.tree_.apply(X), leaves)
        with pytest.raises(ValueError, match="JAX_PLATFORMS"):
            tree.set_params(device="cpu").predict(X)


def python(code, *args):
    root = Path(__file__).parents[2]
    paths = {
        "PYTHONPATH": os.pathsep.join([str(root), str(root / "tests")]),
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": str(code is HOST),
    }
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | paths
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, args)], env=env, stderr=subprocess.PIPE, text=True
    )


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=200)[1]
            assert process.returncode == 0, errors[-3000:]
    finally:
        for process in processes:
            process.kill()


HOST = """
import sys, jax, numpy as np
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(address, 2, int(sys.argv[2]), coordinator_bind_address=address)
import jaxml, oracles
from benchmarks.digests import EXPECTED, digest
assert len(jax.devices()) == 2 and digest("forest", jax.devices()) == EXPECTED["forest"]
X, y, w = oracles.messy_table("gini", 0)
X = np.nan_to_num(X)
one, both = (jaxml.LogisticRegression(device=d).fit(X, y, w) for d in (None, jax.devices()))
np.testing.assert_allclose(both.coef_, one.coef_, atol=1e-6)
"""


@pytest.mark.slow
def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    finish(python(HOST, port, 0), python(HOST, port, 1))


ALONE = """
import os, sys, jaxml.cli
assert "jax" not in sys.modules
import jax, jaxml
before = dict(jax.config.values)
[getattr(jaxml, name) for name in jaxml.__all__]
jax.config.update("jax_num_cpu_devices", 1)  # raises once a backend has started
model = jaxml.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
assert {k: jax.config.values[k] for k in before} == before | {"jax_num_cpu_devices": 1}
if hasattr(os, "fork"):
    if not os.fork():
        try:
            model.predict([[0]])
        except RuntimeError as error:
            os._exit("fork" not in str(error))
        os._exit(1)
    assert os.wait()[1] == 0
"""


def test_importing_leaves_jax_alone_and_forking_does_not_hang():
    finish(python(ALONE))


LEAN = """
import os, sys
class Absent:
    def find_spec(name, *_):
        if name in ("duckdb", "platformdirs", "polars", "shap"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
del os.environ["JAXML_CACHE_DIR"]
import benchmarks.gpu, jaxml.cli._benchmark
[getattr(jaxml, name) for name in jaxml.__all__]
assert jaxml.LogisticRegression().fit([[0], [1]], [0, 1]).score([[0], [1]], [0, 1]) == 1
"""


def test_fitting_needs_no_library_that_it_does_not_use():
    finish(python(LEAN))
