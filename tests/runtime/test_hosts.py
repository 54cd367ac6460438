"""The library inside other people's programs: threads, forks, meshes and interrupts."""

import os
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxml
from jaxml._runtime import in_threads, stop_if_abandoned

X = np.random.default_rng(0).random((3000, 5))
Y = X[:, 0] > 0.5
START = "import os, threading, jax, jaxml, numpy as np\nX = np.eye(300)\n"


def printed_by(script):
    line, env = [sys.executable, "-c", START + script], os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=200)
    return done.stdout.strip() or done.stderr


OUTLIVING = """
def work():
    threading.main_thread().join()
    print(jaxml.RandomForestClassifier(40, n_jobs=2, bootstrap=False).fit(X, X[0]).score(X, X[0]))
jaxml.RandomForestClassifier
threading.Thread(target=work).start()
"""


@pytest.mark.slow
def test_a_thread_may_outlive_the_main_one():
    assert printed_by(OUTLIVING) == "1.0"


FORKING = """
def in_a_child():
    if not os.fork():
        try:
            jaxml.tree.rank(X)
            print("works", flush=True)
        except RuntimeError as error:
            print("fork" in str(error), flush=True)
        os._exit(0)
    os.wait()
in_a_child()
jax.numpy.ones(3).block_until_ready()
in_a_child()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="cannot fork")
def test_a_fork_works_before_the_users_own_jax_work_and_is_refused_after():
    assert printed_by(FORKING).split() == ["works", "True"]


@pytest.mark.parametrize(
    "model",
    [
        jaxml.RandomForestClassifier(5, random_state=0),
        jaxml.DecisionTreeClassifier(pruning="reduced_error", graft=True, random_state=0),
        jaxml.LogisticRegression(),
    ],
)
def test_the_callers_mesh_does_not_matter(model):
    def results():
        explained = jaxml.explain.shap_values(model.fit(X, Y), X[:3]).values
        return np.append(model.predict_proba(X), explained)

    with jax.set_mesh(jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])):
        found = results()
    assert_allclose(found, results())


def test_an_interrupt_waits_for_no_item_and_starts_no_other():
    started, release, stopped = [], threading.Event(), threading.Event()

    def work(item):
        started.append(item)
        if item:
            busy.set()
            release.wait(60)
            stopped.set()
            stop_if_abandoned()
            started.append("went on")

    busy, results = threading.Event(), in_threads(1, work, range(9), is_long=True)
    assert next(results) is None and busy.wait(60)
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert not stopped.is_set()
    release.set()
    for thread in threading.enumerate():
        if thread.name == "jaxml":
            thread.join(60)
    assert started == [0, 1]


def test_work_is_done_in_order_even_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    assert list(in_threads(3, abs, range(0, -99, -1))) == list(range(99))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(in_threads(3, abs, range(0, -99, -1))) == list(range(99))
    with pytest.raises(ZeroDivisionError):
        list(in_threads(3, lambda n: 1 / n, [1, 0]))
