"""The folder of compiled programs. It only ever saves time: any failure counts as a miss."""

import ast
import functools
import hashlib
import os
import platform
import re
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.tree_util import PyTreeDef, default_registry

_SUFFIX = ".program"
MAX_BYTES = 2**28
_PLAIN = {kind.__name__: kind for kind in (tuple, list, dict, type(None))}


def _folder() -> Path | None:
    """None if the store is switched off or cannot be found, as with no home folder."""
    named = os.environ.get("JAXML_CACHE_DIR")
    try:
        if named is None:
            import platformdirs

            named = os.path.join(platformdirs.user_cache_dir("jaxml", appauthor=False), "programs")
        return Path(named).expanduser() if named else None
    except (ImportError, KeyError, RuntimeError):
        return None


def _processor() -> str:
    """XLA compiles for the very processor that it runs on."""
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return platform.node()
    return str(re.findall(r"(?m)^(?:model|cpu family|flags|Features|CPU \w+|isa)\b.*", first))


def _source_digest() -> bytes:
    with suppress(OSError):
        sources = sorted(Path(__file__).parents[1].rglob("*.py"))
        return hashlib.sha256(b"\0".join(map(Path.read_bytes, sources))).digest()
    return os.urandom(32)


_SOURCE = _source_digest()
"""As it was imported. An upgrade may replace the files while this process goes on."""


@functools.cache
def _environment() -> bytes:
    """Everything besides its own arguments that decides a program's machine code."""
    versions = jax.__version__, jaxlib.__version__, np.__version__, sys.version
    about = versions, platform.machine(), _processor(), os.environ.get("XLA_FLAGS")
    return _SOURCE + repr(about).encode()


def _name(key: str) -> str:
    return hashlib.sha256(_environment() + key.encode()).hexdigest()[:40] + _SUFFIX


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(_name(key).encode() + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is machine code, so nobody else may have been able to write it."""
    if not hasattr(os, "getuid"):  # Windows keeps a user's cache folder private by other means.
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read_entry(key: str) -> bytes | None:
    folder = _folder()
    with suppress(OSError):
        if folder and _is_private(folder.stat()):
            with open(folder / _name(key), "rb") as file:
                checksum, payload = file.read(32), file.read(MAX_BYTES)
                if _is_private(os.fstat(file.fileno())) and checksum == _checksum(key, payload):
                    with suppress(OSError):
                        os.utime(file.name)
                    return payload
    return None


def write_entry(key: str, payload: bytes) -> None:
    """An entry appears whole or not at all, so processes may write it at the same time."""
    folder = _folder()
    # After an upgrade, the modules that were imported late may be those of another version.
    if folder is None or _source_digest() != _SOURCE:
        return
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            return
        handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(draft, folder / _name(key))
        finally:
            Path(draft).unlink(missing_ok=True)
        _keep_the_last_used(folder)


def _keep_the_last_used(folder: Path) -> None:
    entries, total = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")], 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _describe(structure: Any) -> Any:
    if (node := structure.node_data()) is None:
        return None
    kind, static = node
    name = kind.__name__ if kind in _PLAIN.values() else (kind.__module__, kind.__name__)
    return name, static, list(map(_describe, structure.children()))


def _structure(description: Any) -> Any:
    if description is None:
        return jax.tree.structure(0)
    name, static, children = description
    kind = _PLAIN[name] if isinstance(name, str) else getattr(sys.modules[name[0]], name[1])
    parts = list(map(_structure, children))
    return PyTreeDef.from_node_data_and_children(default_registry, (kind, static), parts)


def pack_entry(results: Any, code: bytes) -> bytes:
    """A line of text that describes a program's results, and then its code.

    `results` is a pytree of shapes, whose static parts are Python literals.
    """
    leaves, structure = jax.tree.flatten(results)
    shapes = [(leaf.shape, leaf.dtype.name) for leaf in leaves]
    return repr((_describe(structure), shapes)).encode() + b"\n" + code


def unpack_entry(entry: bytes) -> tuple[Any, bytes]:
    line, _, code = entry.partition(b"\n")
    description, shapes = ast.literal_eval(line.decode())
    return _structure(description).unflatten(jax.ShapeDtypeStruct(*s) for s in shapes), code
