import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same, messy_table

import jaxml
from benchmarks.digests import EXPECTED, digest
from jaxml._runtime import devices

X, Y, W = messy_table("gini", 0)


def forest(device=None):
    return jaxml.RandomForestClassifier(5, random_state=0, device=device)


@pytest.mark.parametrize("name", EXPECTED)
def test_digests(name):
    assert digest(name) == EXPECTED[name]


@pytest.mark.parametrize("name", ["categories", "forest", "extra-trees"])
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
    monkeypatch.setattr(devices, "free_bytes", lambda device: 1000)
    with pytest.raises(MemoryError, match="One tree needs"):
        forest().fit(X, Y)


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
