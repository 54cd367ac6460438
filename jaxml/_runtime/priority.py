"""Keeping the thread that compiles a program from running ahead of XLA's workers.

That thread hands the program's pieces to a pool, and sets up a whole compiler for each piece that
has to wait. On a few cores hundreds wait, which takes 300 MB and a fifth of the time. At a low
priority the thread runs only when a worker is free. Linux alone gives each thread a priority.
"""

import math
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LOW = 16
_RECENT = 3.0
"""Seconds. Programs that are needed together keep the cores busy for each other."""
_last_idle = -math.inf


def _idle_seconds() -> float:
    """Summed over the cores that this process may use."""
    with suppress(OSError, AttributeError):
        ticks = re.findall(r"(?m)^cpu(\d+) \d+ \d+ \d+ (\d+)", Path("/proc/stat").read_text())
        cores = os.sched_getaffinity(0)
        return sum(int(n) for core, n in ticks if int(core) in cores) / os.sysconf("SC_CLK_TCK")
    return 0.0


def watch_cores() -> Callable[[], bool]:
    """The result says whether a core has been mostly idle since, or was in a recent watch.

    If not, other work would starve a thread of low priority, which cannot be raised again.
    """
    start, idle = time.monotonic(), _idle_seconds()

    def has_one_to_spare() -> bool:
        global _last_idle
        now = time.monotonic()
        if _idle_seconds() - idle > (now - start) / 2:
            _last_idle = now
        return now - _last_idle < _RECENT

    return has_one_to_spare


def give_way() -> None:
    """For the rest of this thread's life, and that of any thread that it starts."""
    with suppress(OSError):
        os.nice(_LOW)
