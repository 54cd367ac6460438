"""Check, time and profile jaxml on a GPU, beside all the CPU's cores. Needs no network.

With `--device cpu` the CPU runs the GPU form in its place, as a rehearsal.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib

from benchmarks import contenders, digests, race, report
from benchmarks.race import Entry, Race
from benchmarks.tables import Table, Tables

_PUBLISHED = "At depth 16 on an H100, cuML's published time for 1,000,000 x 28 is 3.2 s."
_SECONDS_TO_END = 20


def _kind_of(device: str) -> str:
    from jaxml._runtime import local_device

    return local_device(device).device_kind


def _profile(table: Table, n_trees: int, device: str, out: Path) -> None:
    """Of a warm fit. The profiler's own files lie four folders down."""
    import jax

    import jaxml

    X, _, y, _ = table.load()
    model = jaxml.RandomForestClassifier(n_trees, random_state=0, device=device).fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            model.fit(X, y)
        for pattern, name in ("perfetto_trace*", "profile.json.gz"), ("*.pb", "profile.xplane.pb"):
            shutil.copyfile(next(Path(folder).rglob(pattern)), out / name)


class Run:
    """All the work happens in other processes, which can be stopped when the time is up."""

    def __init__(self, device: str, small: bool, out: Path) -> None:
        self.device, self.out, self.rehearses = device, out, device.startswith("cpu")
        self.scale, self.n_trees = (100, 8) if small else (1, 100)
        # The large digests take longest, so they start first.
        names = reversed(digests.EXPECTED)
        self.digests = [name for name in names if not (small and name in digests.LARGE)]
        self.tables, self.records = Tables(), report.Records()
        self.about = report.machine(joblib.cpu_count()) | {"rehearsal": self.rehearses}
        self.about |= {"published": _PUBLISHED, "digests": {}, "faults": []}

    def processes(self, most: int = 1) -> ProcessPoolExecutor:
        first = contenders.take_the_gpu_form if self.rehearses else None
        spawn = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(min(most, joblib.cpu_count()), spawn, first)

    def check_digests(self) -> None:
        with self.processes(len(self.digests)) as pool:
            found = pool.map(partial(digests.digest, device=self.device), self.digests)
            for name, digest in zip(self.digests, found, strict=True):
                self.about["digests"][name] = digest == digests.EXPECTED[name]
        if wrong := [name for name, equal in self.about["digests"].items() if not equal]:
            self.about["faults"].append(f"digests differ: {', '.join(wrong)}")

    def _race(self, title: str, estimator: str, n_rows: int, entries: list[Entry]) -> None:
        table, once = self.tables.generated(n_rows // self.scale), ("scikit-learn",)
        suite = f"{title}, against {entries[0].label}"
        one = Race(suite, table.name, table, estimator, entries, 1, 100_000 // self.scale, once)
        self.records += report.with_speed_ups(race.run(one))

    def _entries(self, common: dict[str, Any], cuml: dict[str, Any]) -> list[Entry]:
        entries = [
            Entry("scikit-learn", "scikit-learn", common),
            Entry("jaxml on the CPU", "jaxml", common | {"device": "cpu"}),
            Entry("jaxml", "jaxml", common | {"device": self.device, "gpu_form": self.rehearses}),
        ]
        return entries + [Entry("cuML", "cuML", cuml)] * bool(find_spec("cuml"))

    def time_forest(self, n_rows: int, max_depth: int | None = None) -> None:
        size = {"n_estimators": self.n_trees, "max_depth": max_depth}
        # cuML bins the columns, and needs a limit on the depth.
        entries = self._entries(size | {"n_jobs": -1}, size | {"max_depth": max_depth or 32})
        title = f"{self.n_trees} trees{f' of depth {max_depth}' if max_depth else ''}"
        # A second long fit by scikit-learn would take a minute that the run does not have.
        self._race(title, "RandomForestClassifier", n_rows, entries[bool(max_depth) :])

    def time_softmax(self) -> None:
        self._race("softmax regression", "LogisticRegression", 1_000_000, self._entries({}, {}))

    def profile(self) -> None:
        table = self.tables.generated(100_000 // self.scale)
        with self.processes() as pool:
            pool.submit(_profile, table, self.n_trees, self.device, self.out).result()

    def stages(self) -> dict[str, Callable[[], None]]:
        """What matters most comes first."""
        return {
            "digests": self.check_digests,
            "a large forest": partial(self.time_forest, 1_000_000),
            "a large forest of depth 16": partial(self.time_forest, 1_000_000, 16),
            "a medium forest": partial(self.time_forest, 100_000),
            "profile": self.profile,
            "softmax regression": self.time_softmax,
        }


def _stop_work_at(deadline: float) -> None:
    time.sleep(max(deadline - time.monotonic(), 0))
    while True:
        for child in multiprocessing.active_children():
            child.kill()
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument(
        "--small", action="store_true", help="a hundredth of the rows, 8 trees and no large digests"
    )
    parser.add_argument("--minutes", type=float, default=8, help="work is stopped before then")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", "benchmarks/out")))
    options, start = parser.parse_args(), time.monotonic()
    deadline = start + 60 * options.minutes - _SECONDS_TO_END
    options.out.mkdir(parents=True, exist_ok=True)

    # The processes share the card, so none may reserve most of its memory. They also share what
    # they compile, starting from nothing.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    store = tempfile.TemporaryDirectory()
    os.environ["JAXML_CACHE_DIR"] = os.path.join(store.name, "jaxml")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(store.name, "jax")

    run = Run(options.device, options.small, options.out)
    try:
        with run.processes() as pool:
            run.about["device"] = pool.submit(_kind_of, options.device).result()
    except ValueError as error:
        sys.exit(str(error))
    threading.Thread(target=_stop_work_at, args=(deadline,), daemon=True).start()
    for name, stage in run.stages().items():
        print(f"{time.monotonic() - start:3.0f} s: {name}", flush=True)
        try:
            if time.monotonic() > deadline:
                raise TimeoutError
            stage()
        except Exception:  # The later stages may still have something to tell.
            cause = "out of time" if time.monotonic() > deadline else traceback.format_exc()
            run.about["faults"].append(f"{name}: {cause}")
        report.write(run.records, run.about, options.out)
    print(f"\nDigests equal on {run.about['device']}: {run.about['digests']}\n")
    print(f"{report.as_markdown(run.records)}\n{_PUBLISHED}")
    print(f"Wrote {options.out} after {time.monotonic() - start:.0f} s")
    sys.exit("\n".join(run.about["faults"]) or 0)


if __name__ == "__main__":
    main()
