"""Programs that the host calls on the CPU: compiled once, kept in the store, loaded untraced.

This is the one module that uses jaxlib's client. Plain `jit` stands behind it.
"""

import functools
import gc
import pickle
import re
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend import backend

from jaxml._numerics import x64
from jaxml._runtime import steering
from jaxml._runtime.pages import release_freed_memory
from jaxml._runtime.priority import give_way, watch_cores
from jaxml._runtime.program_store import read_entry, write_entry

MAX_LOADED = 32
_NUMPY = np.ndarray, np.generic
_CLIENT_ERRORS = AttributeError, ImportError, TypeError, jax.errors.JaxRuntimeError

_LARGE_CODE = 2**20
_TINY_TEXT = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %pair = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%pair init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
  %result = stablehlo.add %x, %sum : tensor<f32>
  return %result : tensor<f32>
}"""
"""It needs both of XLA's pools: the one that folds constants, and the one that compiles."""
_OPTIMISED = {"xla_backend_optimization_level": 2, "xla_llvm_disable_expensive_passes": False}
"""Whatever JAX's settings say, since the program outlives them in the store. The highest level
takes longer to compile and runs no faster."""


class _Loaded(NamedTuple):
    results: Any
    """Their shapes."""
    ready: Callable[[], Callable[..., Any]]
    """Waits for the program, if it is still being compiled."""


_loaded: OrderedDict[Hashable, _Loaded] = OrderedDict()
_lock = threading.RLock()


def host_device() -> jax.Device:
    """All of a process's CPU devices are the same processor, so the first serves for them."""
    return jax.local_devices(backend="cpu")[0]


def on_host(arrays: Any) -> Any:
    """The arrays as a program takes them. Aligned NumPy arrays are shared, not copied."""
    device = host_device()

    def one(array: Any) -> Array:
        if not isinstance(array, Array):
            return _put(array, device)
        return array if array.sharding is _sharding(device) else jax.device_put(array, device)

    return jax.tree.map(one, arrays)


def _put(array: Any, device: jax.Device) -> Array:
    """`device_put`, in a tenth of its time."""
    try:
        from jaxlib.xla_client import batched_device_put

        like = _abstract(array.shape, array.dtype)
        return batched_device_put(like, _sharding(device), [array], [device], enable_x64=True)
    except (ImportError, TypeError):
        return jax.device_put(array, device)


_abstract = functools.lru_cache(maxsize=256)(jax.core.ShapedArray)


@functools.cache
def _sharding(device: jax.Device) -> jax.sharding.Sharding:
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.int32(0), device).sharding


class Program(NamedTuple):
    """A function of arrays, with whatever else shapes its code in `static`.

    Call it in the 64-bit scope, with NumPy arrays or those of `on_host`.
    """

    function: Callable[..., Any]
    static: tuple[Hashable, ...] = ()
    """The function's first arguments."""
    about: str = ""
    """What the program does, for someone who waits for it to compile."""
    is_kernel: bool = False
    """A kernel is one native call, and takes over the memory that is its first argument."""
    storable: bool = True
    """False if `static` holds a user's code, which the store's key does not cover."""
    consumes: bool = False
    """Whether it takes over its first argument, as a kernel does."""

    def __call__(self, *args: Any) -> Any:
        return self._loaded_for(args).ready()(*args)

    def prepare(self, *args: Any) -> Any:
        """Start to compile for arguments of these shapes, and return those of the results."""
        return self._loaded_for(args).results

    def wait(self, *args: Any) -> None:
        """Until the program for arguments of these shapes is ready."""
        self._loaded_for(args).ready()

    def _loaded_for(self, args: Any) -> _Loaded:
        leaves, structure = jax.tree.flatten(args)
        signature = structure, tuple((a.shape, a.dtype) for a in leaves)
        with _lock:
            loaded = _loaded.pop((self, signature), None) or _load(self, *signature)
            _loaded[self, signature] = loaded
            if len(_loaded) > MAX_LOADED:
                _loaded.popitem(last=False)
        return loaded


def _like(structure: Any, shapes: Iterable[Any]) -> Any:
    return structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)


@x64
def _load(program: Program, structure: Any, shapes: tuple[Any, ...]) -> _Loaded:
    device = host_device()
    name = f"{program.function.__module__}.{program.function.__qualname__}"
    key = re.sub(" at 0x\\w+", "", repr((name, program.static, structure, shapes, device.id)))
    build = partial(_build, program, key, _like(structure, shapes), device)
    if program.storable and (entry := read_entry(key)):
        with suppress(Exception):
            code, results = pickle.loads(entry)
            return _restore(program, code, results, device, build)
    return build()


def _on_another_thread(function: Callable[..., Any], *args: Any) -> Future:
    """XLA leaves cores idle much of the time, both in compiling a program and in loading one."""
    worker = ThreadPoolExecutor(1)
    future = worker.submit(function, *args)
    worker.shutdown(wait=False)
    return future


def _restore(
    program: Program, code: bytes, results: Any, device: jax.Device, build: Callable[[], _Loaded]
) -> _Loaded:
    """Whatever is wrong with an entry, it is rebuilt."""
    if b"lapack" in code:
        _link_lapack()

    def restored(code: bytes) -> Callable[..., Any]:
        executable = device.client.deserialize_executable(code, *_target(program, device))
        if len(code) > _LARGE_CODE:
            release_freed_memory()
        return _caller(executable, results[0], device)

    future = _on_another_thread(restored, code)

    @functools.cache
    def ready() -> Callable[..., Any]:
        with _lock:
            return x64(build)().ready() if future.exception() else future.result()

    return _Loaded(_like(*results), ready)


def _lower(program: Program, function: Any, like: Any) -> Any:
    steering.is_own_program.set(program.is_kernel)
    return function.lower(*like)


def _build(program: Program, key: str, like: Any, device: jax.Device) -> _Loaded:
    """Trace now, and compile on another thread."""
    donated = (0,) * (program.is_kernel or program.consumes)
    jit = partial(jax.jit, partial(program.function, *program.static), donate_argnums=donated)
    has_a_core_to_spare = watch_cores()
    with (
        _announced(program.about),
        _uncollected(),
        jax.default_device(device),
        jax.disable_jit(False),
    ):
        lowered = copy_context().run(_lower, program, jit(keep_unused=True), like)
    results = lowered.out_tree, [(a.shape, a.dtype) for a in jax.tree.leaves(lowered.out_info)]

    # JAX may turn a large array that the function closes over into an argument before the others.
    constants = on_host([np.asarray(a) for a in getattr(lowered._lowering, "const_args", ())])

    def compiled(text: str) -> tuple[Callable[..., Any], bool]:
        """The program, and whether it is the fast one."""
        with suppress(*_CLIENT_ERRORS):
            if has_a_core_to_spare():
                _start_workers(device)
                give_way()
        try:
            executable = _compile(text, *_target(program, device))
            code = device.client.serialize_executable(executable)
        except _CLIENT_ERRORS:
            plain = jit()
            return lambda *args: plain(*on_host(args)), False
        is_fast = not program.is_kernel or steering.is_native(code)
        if is_fast and program.storable and not constants:
            write_entry(key, pickle.dumps((code, results)))
        release_freed_memory()
        return partial(_caller(executable, results[0], device), *constants), is_fast

    future = _on_another_thread(compiled, lowered.as_text())

    @functools.cache
    def ready() -> Callable[..., Any]:
        with _lock, _announced(program.about * (not future.done())):
            call, is_fast = future.result()
            if not is_fast:
                _warn_once()
        return call

    return _Loaded(_like(*results), ready)


@functools.cache
def _start_workers(device: jax.Device) -> None:
    """XLA starts its pools when it first compiles, at the priority of the thread that does so."""
    device.client.compile_and_load(_TINY_TEXT, *_target(Program(_start_workers), device))


@functools.cache
def _link_lapack() -> None:
    """JAX does that when it first lowers a factorisation. A program would crash without it."""
    like = jax.ShapeDtypeStruct((1, 1), np.float32)
    jax.jit(jax.lax.linalg.cholesky).trace(like).lower(lowering_platforms=("cpu",))


def _target(program: Program, device: jax.Device) -> tuple[Any, Any]:
    """The devices and the options to compile with."""
    from jaxlib.xla_client import DeviceList

    overrides: Any = _OPTIMISED | (steering.COMPILER_OPTIONS if program.is_kernel else {})
    options = backend.get_compile_options(
        1, 1, np.array([[device.id]]), env_options_overrides=overrides, backend=device.client
    )
    options = steering.without_unrolling(options) if program.is_kernel else options
    return DeviceList((device,)), options


def _compile(text: str, devices: Any, options: Any) -> Any:
    return host_device().client.compile_and_load(text, devices, options)


def _caller(executable: Any, results: Any, device: jax.Device) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        leaves = [_put(a, device) if isinstance(a, _NUMPY) else a for a in jax.tree.leaves(args)]
        return results.unflatten(executable.execute(leaves))

    return call


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        f"jaxml cannot build its fast CPU code with JAX {jax.__version__} and these XLA flags. "
        "Results are the same, but may take many times longer. Reinstall jaxml to get a JAX "
        "that it supports, and unset XLA_FLAGS.",
        RuntimeWarning,
        stacklevel=2,
    )


@contextmanager
def _uncollected() -> Iterator[None]:
    """Tracing makes so many objects that the collector's scans would add a third to its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _announced(about: str) -> Iterator[None]:
    """On a terminal, a line that says what the wait is for, and is wiped when it ends."""
    line = f"jaxml: compiling {about} for this machine..."
    if not (about and sys.stderr and sys.stderr.isatty()):
        yield
        return
    print(line, end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print("\r" + " " * len(line), end="\r", file=sys.stderr, flush=True)
