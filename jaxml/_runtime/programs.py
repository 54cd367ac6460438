"""Programs that the host calls: compiled once, kept in the store, loaded untraced.

This is the one module that uses jaxlib's client. Plain `jit` stands behind it.
"""

import functools
import re
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend import backend
from numpy.typing import DTypeLike

from jaxml._kernel import COMPILER_OPTIONS, is_native, is_own_program, with_switches
from jaxml._numerics import x64
from jaxml._runtime.memory import mapped_zeros
from jaxml._runtime.store import pack_entry, read_entry, unpack_entry, write_entry
from jaxml._runtime.threads import settle, start_thread

MAX_LOADED = 32
_NUMPY = np.ndarray, np.generic
_CLIENT_ERRORS = AttributeError, ImportError, TypeError, jax.errors.JaxRuntimeError
OPTIONS = {
    "xla_backend_optimization_level": 2,
    "xla_llvm_disable_expensive_passes": False,
    "xla_gpu_autotune_level": 0,
}
"""Whatever JAX's settings say, since the program outlives them in the store. The highest level
takes longer to compile and runs no faster. Tuning would compile each GPU kernel a second way."""
_SHAPES_PROGRAMS = re.compile("precision|prng|threefry|random|constants|dtype|shardy|error_check")
"""Finds the names of JAX's settings that may change what a function is traced to."""

_loaded: OrderedDict[Hashable, "Loading"] = OrderedDict()
_lock = threading.Lock()
"""Guards `_loaded`, and is never held during a wait."""
_MOST_BYTES_KEPT = 2**26


def host_device() -> jax.Device:
    """All of a process's CPU devices are the same processor, so the first serves for them."""
    return jax.local_devices(backend="cpu")[0]


def on_host(arrays: Any) -> Any:
    """`on_device` for the CPU. Aligned NumPy arrays are shared, not copied."""
    return on_device(arrays, host_device())


def on_device(arrays: Any, device: jax.Device) -> Any:
    """The arrays as a program takes them."""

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

    Call it in the 64-bit scope, with NumPy arrays or those of `on_device`.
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
    device: jax.Device | None = None
    """The CPU, if there is none."""

    def __call__(self, *args: Any) -> Any:
        return self.prepare(*args).wait()(*args)

    def prepare(self, *args: Any) -> "Loading":
        """Start to load or compile it for arguments of these shapes."""
        leaves, structure = jax.tree.flatten(args)
        key = self, structure, tuple((a.shape, a.dtype) for a in leaves)
        with _lock:
            found = _loaded.pop(key, None)
            loading = _loaded[key] = found if found and not found.has_failed else Loading(*key)
            if len(_loaded) > MAX_LOADED:
                _loaded.popitem(last=False)
        if loading is not found:
            start_thread(partial(Context().run, loading.run))
        return loading


class Loading:
    """A program on its way, on a thread of its own.

    XLA leaves cores idle much of the time, so programs get ready side by side. The new thread also
    has none of the caller's JAX contexts, such as a mesh, which would otherwise shape the program.
    """

    def __init__(self, program: Program, structure: Any, shapes: tuple[Any, ...]) -> None:
        self.program, self.device = program, program.device or host_device()
        self.like = structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
        self.signature = structure, shapes
        self._results, self._call = Future[Any](), Future[Callable[..., Any]]()
        self._compiles, self._is_fast = Future[bool](), True

    @property
    def has_failed(self) -> bool:
        return self._call.done() and self._call.exception() is not None

    def results(self) -> Any:
        """Their shapes, which are known before the program is ready."""
        return self._await(self._results)

    def wait(self) -> Callable[..., Any]:
        call = self._await(self._call)
        if not self._is_fast and self.device.platform == "cpu":
            _warn_once()
        return call

    def _await(self, future: Future) -> Any:
        if future.done():
            return future.result()
        with _announced(self.program.about * self._compiles.result()):
            return future.result()

    def run(self) -> None:
        settle(self._call, x64(self._load))
        for future in self._compiles, self._results:
            if not future.done():
                settle(future, self._call.result)

    def _load(self) -> Callable[..., Any]:
        program, function = self.program, self.program.function
        settings = sorted(
            item for item in jax.config.values.items() if _SHAPES_PROGRAMS.search(item[0])
        )
        about = function.__module__, function.__qualname__, program.static, self.signature
        device = self.device.id, self.device.device_kind, self.device.client.platform_version
        key = re.sub(" at 0x\\w+", "", repr((about, settings, device)))
        if program.storable and (entry := read_entry(key)):
            with suppress(Exception):  # Whatever is wrong with an entry, it is rebuilt.
                return self._restore(*unpack_entry(entry))
        return self._build(key)

    def _restore(self, results: Any, code: bytes) -> Callable[..., Any]:
        _offer(self._compiles, False)
        _offer(self._results, results)
        if b"lapack" in code:
            _link_lapack()
        target = _target(self.program, self.device)
        return _caller(
            self.device.client.deserialize_executable(code, *target), results, self.device
        )

    def _build(self, key: str) -> Callable[..., Any]:
        program, device = self.program, self.device
        _offer(self._compiles, True)
        donated = (0,) * (program.is_kernel or program.consumes)
        jit = partial(jax.jit, partial(program.function, *program.static), donate_argnums=donated)
        is_own_program.set(program.is_kernel)
        with jax.default_device(device), jax.disable_jit(False):
            lowered: Any = jit(keep_unused=True).lower(*self.like)
        results = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), lowered.out_info)
        _offer(self._results, results)
        # JAX may turn a large array that the function closes over into a first argument.
        constants = [np.asarray(a) for a in getattr(lowered._lowering, "const_args", ())]
        text, lowered = lowered.as_text(), None
        try:
            executable = _compile(text, *_target(program, device))
            code = device.client.serialize_executable(executable)
        except _CLIENT_ERRORS:
            plain, self._is_fast = jit(), False
            return lambda *args: x64(_call_on)(device, plain, *args)
        self._is_fast = not program.is_kernel or is_native(code)
        if self._is_fast and program.storable and not constants:
            write_entry(key, pack_entry(results, code))
        return partial(_caller(executable, results, device), *on_device(constants, device))


def _call_on(device: jax.Device, function: Callable[..., Any], *args: Any) -> Any:
    with jax.default_device(device):
        return function(*on_device(args, device))


def _offer(future: Future, value: Any) -> None:
    """An entry that then failed to load may have answered already."""
    if not future.done():
        future.set_result(value)


@functools.cache
def _link_lapack() -> None:
    """JAX does that when it first lowers a factorisation. A program would crash without it."""
    like = jax.ShapeDtypeStruct((1, 1), np.float32)
    jax.jit(jax.lax.linalg.cholesky).trace(like).lower(lowering_platforms=("cpu",))


def _options(program: Program) -> Any:
    return OPTIONS | (COMPILER_OPTIONS if program.is_kernel else {})


def _target(program: Program, device: jax.Device) -> tuple[Any, Any]:
    """The devices and the options to compile with."""
    from jaxlib.xla_client import DeviceList

    overrides = _options(program)
    options = backend.get_compile_options(
        1, 1, np.array([[device.id]]), env_options_overrides=overrides, backend=device.client
    )
    options = with_switches(options) if program.is_kernel else options
    return DeviceList((device,)), options


def _compile(text: str, devices: Any, options: Any) -> Any:
    return devices[0].client.compile_and_load(text, devices, options)


def _caller(executable: Any, results: Any, device: jax.Device) -> Callable[..., Any]:
    structure: Any = jax.tree.structure(results)

    def call(*args: Any) -> Any:
        leaves = [_put(a, device) if isinstance(a, _NUMPY) else a for a in jax.tree.leaves(args)]
        return structure.unflatten(executable.execute(leaves))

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


@functools.lru_cache(maxsize=8)
def _shared_memory(new_memory: Callable[..., Any], *sizes: Hashable) -> tuple[Any, int, list[Any]]:
    """The memory's shapes, its size in bytes, and the copies of it that are not in use."""

    def shape_only(shape: int | tuple[int, ...], dtype: DTypeLike) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape if isinstance(shape, tuple) else (shape,), dtype)

    like = new_memory(shape_only, *sizes)
    return like, sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(like)), []


def _zeros(like: jax.ShapeDtypeStruct) -> Array:
    # JAX would share aligned zeros with NumPy, and a kernel would then copy them whole.
    zeros = mapped_zeros(like.size + 1, like.dtype)[1:].reshape(like.shape)
    return jax.device_put(zeros, host_device())


class Kernel:
    """A kernel's program with the memory that it works in, for any number of threads.

    `new_memory(zeros, *sizes)` lays that memory out. It is kept between calls, since fresh pages
    cost more than a small tree does. Large memory is dropped with this object.
    """

    def __init__(self, program: Program, new_memory: Callable[..., Any], *sizes: Hashable) -> None:
        self.program = program
        self.like, self.bytes_each, idle = _shared_memory(new_memory, *sizes)
        self._idle = idle if self.bytes_each <= _MOST_BYTES_KEPT else []

    def prepare(self, *inputs: Any) -> Loading:
        """Start to load or compile it for inputs of these shapes."""
        return self.program.prepare(self.like, *inputs)

    @contextmanager
    def borrowed(self, keep: bool = True) -> Iterator[Callable[..., Any]]:
        """A function that calls the kernel on one thread's memory, and returns that memory.

        Copy the results out of it. A view that lived on would make the next call copy it all.
        """
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = jax.tree.map(_zeros, self.like)

        def call(*inputs: Any) -> Any:
            nonlocal memory
            memory = self.program(memory, *inputs)
            return memory

        yield call
        if keep:  # After an error its content is unknown, so it is not kept then either.
            self._idle.append(memory)
