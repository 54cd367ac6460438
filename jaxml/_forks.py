"""Noticing a fork. A child lacks its parent's threads, and JAX would wait for them for ever."""

import os
import sys
from contextlib import suppress

_has_run = _lost_its_backend = False


def _note_fork() -> None:
    global _lost_its_backend
    _lost_its_backend |= _has_run
    if "jax" in sys.modules:
        with suppress(ImportError, AttributeError):
            from jax.extend.backend import get_backend

            # For the user's own work. Any other question about the backends would start them.
            _lost_its_backend |= get_backend.cache_info().misses > 0


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork() -> None:
    """Call it before any use of a device."""
    global _has_run
    _has_run = True
    if _lost_its_backend:
        raise RuntimeError(
            "JAX cannot run in a process made by fork after it has started. Use multiprocessing's "
            "'spawn' or 'forkserver' method, or joblib."
        )
