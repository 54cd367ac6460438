"""Check and time jaxml on a GPU, beside scikit-learn on all cores. Needs no network."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import joblib

from benchmarks import race, report
from benchmarks.race import Entry, Race
from benchmarks.tables import Tables


def _races(tables: Tables, device: str, scale: int) -> list[Race]:
    def forest(suite: str, n_rows: int, n_trees: int) -> Race:
        table = tables.generated(n_rows // scale)
        parameters = {"n_estimators": n_trees, "n_jobs": -1}
        entries = [
            Entry("scikit-learn", "scikit-learn", parameters),
            Entry("jaxml", "jaxml", parameters | {"device": device}),
        ]
        if find_spec("cuml"):  # It bins the columns, and needs a limit on the depth.
            entries.append(Entry("cuML", "cuML", {"n_estimators": n_trees, "max_depth": 32}))
        title = f"{table.name}, {n_trees} trees"
        return Race(
            suite,
            title,
            table,
            "RandomForestClassifier",
            entries,
            1,
            100_000 // scale,
            once=("scikit-learn",),
        )

    table = tables.generated(1_000_000 // scale)
    entries = [
        Entry("scikit-learn", "scikit-learn", {}),
        Entry("jaxml", "jaxml", {"device": device}),
    ]
    entries += [Entry("cuML", "cuML", {})] * bool(find_spec("cuml"))
    return [
        forest("rows", 1_000_000, 100),
        Race("softmax", table.name, table, "LogisticRegression", entries, 1, 100_000 // scale),
        forest("rows", 100_000, 100),
        *(forest("sizes", 10_000, n_trees) for n_trees in (1, 10, 100, 1000)),
    ]


def _profile(tables: Tables, device: str, scale: int, folder: Path) -> None:
    import jax

    import jaxml

    X, _, y, _ = tables.generated(100_000 // scale).load()
    model = jaxml.RandomForestClassifier(16, random_state=0, device=device).fit(X, y)
    with jax.profiler.trace(folder, create_perfetto_trace=True):
        model.fit(X, y)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument(
        "--small", action="store_true", help="a hundredth of the rows, to try it on a CPU"
    )
    parser.add_argument(
        "--minutes", type=float, default=8, help="start no timing that is likely to end later"
    )
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", "benchmarks/out")))
    options, deadline = parser.parse_args(), time.monotonic()
    deadline += 60 * options.minutes - 75
    # This process and the timed ones share the card, so none may reserve most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from benchmarks.digests import EXPECTED, digest
    from jaxml._runtime import resolve_devices

    try:
        (device,) = resolve_devices(options.device)
    except ValueError as error:
        sys.exit(str(error))
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        found = pool.map(lambda name: digest(name, device), EXPECTED)
        matches = {
            name: value == EXPECTED[name] for name, value in zip(EXPECTED, found, strict=True)
        }
    print(f"Digests equal on {device.device_kind}: {matches}\n", flush=True)

    about = report.machine(joblib.cpu_count()) | {"device": device.device_kind, "digests": matches}
    tables, scale, records = Tables(), 100 if options.small else 1, []
    _profile(tables, options.device, scale, options.out / "profile")
    for one in _races(tables, options.device, scale):
        if time.monotonic() > deadline:
            print(f"Out of time: skipped {one.title}")
            continue
        records += report.with_speed_ups(race.run(one))
        report.write(records, about, options.out)
    print(f"{report.as_markdown(records)}\nWrote {options.out}")
    sys.exit(0 if all(matches.values()) else "Some digests differ.")


if __name__ == "__main__":
    main()
