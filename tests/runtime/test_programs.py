import os
import sys
import threading
import warnings
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jaxml._kernel import kernel, loop, steering
from jaxml._runtime import Program, programs
from jaxml._runtime import store as program_store
from jaxml.softmax import Info, Softmax

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sets POSIX permissions")


@kernel
def count_up(totals, n):
    loop(n)(lambda i: totals.add(i & 3, i))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXML_CACHE_DIR", str(tmp_path / "store"))
    programs._warn_once.cache_clear()
    return tmp_path / "store"


@pytest.fixture
def compiles(store, monkeypatch):
    """Run a program as a new process would, check its result, and say whether it was compiled."""
    calls, compile_text = [], programs._compile
    monkeypatch.setattr(programs, "_compile", lambda *a: calls.append(a) or compile_text(*a))

    def run(size=4):
        monkeypatch.setattr(programs, "_loaded", OrderedDict())
        calls.clear()
        with jax.enable_x64(True):
            totals = Program(count_up, is_kernel=True)(np.zeros(size, np.int32), np.int32(9))
        assert np.asarray(totals)[:4].tolist() == [12, 6, 8, 10]
        return bool(calls)

    return run


def test_a_program_is_compiled_once_and_kept_private(store, compiles):
    before = dict(jax.config.values)
    assert [compiles(), compiles(), compiles(8), compiles()] == [True, False, True, False]
    assert {path.stat().st_mode & 0o077 for path in (store, *store.iterdir())} == {0}
    assert dict(jax.config.values) == before


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]],
)
def test_a_damaged_entry_heals(store, compiles, damage):
    compiles()
    (entry,) = store.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_whole_entry_that_does_not_load_heals(store, compiles, monkeypatch):
    def without_code(key, payload):
        program_store.write_entry(key, payload.partition(b"\n")[0] + b"\nno code")

    with monkeypatch.context() as patch:
        patch.setattr(programs, "write_entry", without_code)
        compiles()
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("which", ["folder", "entry"])
def test_what_others_can_write_is_not_loaded(store, compiles, which):
    compiles()
    (store if which == "folder" else next(store.iterdir())).chmod(0o777)
    assert compiles()


@pytest.mark.parametrize("change", ["source", "jax", "processor", "flags", "settings"])
def test_the_key_covers_what_decides_the_code(compiles, monkeypatch, change):
    compiles()
    with monkeypatch.context() as patch:
        if change == "source":
            patch.setattr(program_store, "_SOURCE", b"other")
        elif change == "settings":
            values = jax.config.values | {"jax_default_matmul_precision": "bfloat16"}
            patch.setattr(type(jax.config), "values", values)
        elif change == "jax":
            patch.setattr(program_store.jaxlib, "__version__", "other")
        elif change == "processor":
            patch.setattr(program_store, "_processor", lambda: "other")
        else:
            patch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "") + " ")
        patch.setattr(program_store, "_environment", program_store._environment.__wrapped__)
        assert compiles()
    assert not compiles()


def test_a_store_that_is_off_or_cannot_be_written_costs_only_time(store, compiles, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full_disk)
        assert compiles() and not list(store.iterdir())
    (store / "file").touch()
    monkeypatch.chdir(store)
    for folder in "", store / "file" / "below":
        monkeypatch.setenv("JAXML_CACHE_DIR", str(folder))
        assert compiles() and compiles()
    assert [path.name for path in store.iterdir()] == ["file"]


def test_the_store_keeps_the_entries_last_used(store, monkeypatch):
    monkeypatch.setattr(program_store, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        program_store.write_entry(key, bytes(1000))
        os.utime(store / program_store._name(key), (age, age))
    program_store.read_entry("a")
    program_store.write_entry("d", bytes(1000))
    assert [key for key in "abcd" if program_store.read_entry(key)] == ["a", "c", "d"]


def test_writers_at_once_leave_whole_entries(store):
    def write_and_read(number):
        program_store.write_entry("key", bytes([number]) * 2**18)
        return program_store.read_entry("key")

    with ThreadPoolExecutor(4) as pool:
        assert all(len(set(found)) == 1 for found in pool.map(write_and_read, range(40)))
    assert len(list(store.iterdir())) == 1


def test_loaded_programs_are_bounded(store, monkeypatch):
    monkeypatch.setattr(programs, "_loaded", OrderedDict())
    monkeypatch.setattr(programs, "MAX_LOADED", 2)
    for size in range(1, 5):
        Program(jax.lax.neg)(np.zeros(size, np.int32))
    assert len(programs._loaded) == 2


@pytest.mark.parametrize("fault", ["the mark is ignored", "the client has changed"])
def test_without_the_fast_path_results_are_right_and_one_warning_says_so(
    store, compiles, monkeypatch, fault
):
    if fault == "the mark is ignored":
        monkeypatch.setattr(steering, "MARKS", {"unknown": "true"})
    else:
        monkeypatch.setattr(programs, "_target", lambda *_: None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        compiles(), compiles(8)
    assert ["many times longer" in str(w.message) for w in caught] == [True]
    assert not list(store.glob("*"))


def test_a_terminal_is_told_what_is_compiled(store, monkeypatch, capsys):
    for size, is_terminal in enumerate([False, True]):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        Program(jax.numpy.square, about="a square")(np.zeros(size, np.int32))
        assert ("compiling a square" in capsys.readouterr().err) == is_terminal


def test_a_prepared_program_compiles_while_its_caller_goes_on(store, monkeypatch):
    allowed, compile_text = threading.Event(), programs._compile
    monkeypatch.setattr(programs, "_compile", lambda *a: allowed.wait(60) and compile_text(*a))
    program, rows = Program(jax.numpy.transpose), np.ones((2, 3), np.int32)
    assert program.prepare(rows).results().shape == (3, 2) and not store.exists()
    allowed.set()
    assert program(rows).shape == (3, 2) and len(list(store.iterdir())) == 1


def test_a_program_that_is_being_compiled_holds_up_no_other(store, monkeypatch):
    ready, rows, allowed = Program(jax.numpy.flip), np.arange(3, dtype=np.int32), threading.Event()
    ready(rows)
    monkeypatch.setattr(programs, "_compile", lambda *a: allowed.wait(60) and 1 / 0)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(Program(jax.numpy.cumsum), rows)
        assert Program(jax.numpy.cumsum).prepare(rows).results().shape == (3,)
        assert ready(rows)[0] == 2 and not waiting.done()
        allowed.set()
        assert isinstance(waiting.exception(), ZeroDivisionError)
    monkeypatch.undo()
    assert Program(jax.numpy.cumsum)(rows)[-1] == 3  # A failure is not remembered.


def test_the_callers_jax_contexts_do_not_reach_a_program(compiles):
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])
    with jax.set_mesh(mesh), jax.default_matmul_precision("bfloat16"):
        assert compiles()
    assert not compiles()


def test_nothing_is_stored_once_the_source_has_changed(store, compiles, monkeypatch):
    monkeypatch.setattr(program_store, "_source_digest", lambda: b"upgraded")
    assert compiles() and not store.exists()


def test_an_entry_describes_any_results_without_a_pickle():
    like = jax.ShapeDtypeStruct((2, 3), np.float32)
    results = {"a": [like, None], "b": (Softmax(like, like), Info(*[like] * 5))}
    assert program_store.unpack_entry(program_store.pack_entry(results, b"\ncode")) == (
        results,
        b"\ncode",
    )


@pytest.mark.parametrize("named", [None, "~/store"])
@pytest.mark.parametrize("lacking", ["a home folder", "platformdirs"])
def test_a_store_that_cannot_be_found_is_a_miss(lacking, named, store, compiles, monkeypatch):
    monkeypatch.chdir(store.parent)
    for name in "HOME", "XDG_CACHE_HOME", "JAXML_CACHE_DIR":
        monkeypatch.delenv(name, raising=False)
    if named:
        monkeypatch.setenv("JAXML_CACHE_DIR", named)
    if lacking == "platformdirs":
        monkeypatch.setitem(sys.modules, "platformdirs", None)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
    assert compiles() and compiles() and not os.listdir()
