"""Timing contenders side by side. They take turns, so a machine's slow spells hit all alike."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

from benchmarks import contenders
from benchmarks.tables import Table

_PAUSE = 0.25
"""Before each turn, in seconds: the last contender's BLAS threads spin for a while."""


class Entry(NamedTuple):
    label: str
    library: str
    parameters: dict[str, Any]


class Race(NamedTuple):
    suite: str
    title: str
    table: Table
    estimator: str
    entries: list[Entry]
    repeats: int = 3
    """Warm fits. With none, only the first fit is timed."""
    predict_rows: int = 0
    once: tuple[str, ...] = ()
    """Slow libraries that compile nothing, whose first fit stands for a warm one."""


def _take_turn(pool: ProcessPoolExecutor, function: Any, *args: Any) -> Any:
    time.sleep(_PAUSE)
    return pool.submit(function, *args).result()


def run(race: Race) -> list[dict[str, Any]]:
    """One record for each entry. Times are in seconds; warm ones are medians."""
    about = {"suite": race.suite, "case": race.title}
    records: list[dict[str, Any]] = [
        about | {"entry": e.label, "parameters": e.parameters} for e in race.entries
    ]
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in race.entries]

        def measure(name: str, repeats: int, function: Any, *args: Any, skip: Any = ()) -> None:
            chosen = [i for i, entry in enumerate(race.entries) if entry.library not in skip]
            turns = [
                [_take_turn(pools[i], function, *args) for i in chosen] for _ in range(repeats)
            ]
            for i, values in zip(chosen, zip(*turns, strict=True), strict=False):
                records[i][name] = statistics.median(values)

        starts = [
            pool.submit(
                contenders.start, entry.library, race.estimator, entry.parameters, race.table
            )
            for pool, entry in zip(pools, race.entries, strict=True)
        ]
        for started in starts:
            started.result()
        measure("first_fit", 1, contenders.fit)
        measure("peak_mb", 1, contenders.peak_megabytes)
        if any("device" in entry.parameters for entry in race.entries):
            measure("device_mb", 1, contenders.peak_device_megabytes)
        measure("warm_fit", race.repeats, contenders.fit, skip=race.once)
        for record, entry in zip(records, race.entries, strict=True):
            if entry.library in race.once and race.repeats:
                record["warm_fit"] = record["first_fit"]
        if race.predict_rows:
            measure("first_predict", 1, contenders.predict, race.predict_rows)
            measure("warm_predict", 3, contenders.predict, race.predict_rows)
            measure("one_row", 1, contenders.predict_one_row)
        for record, pool in zip(records, pools, strict=True):
            record |= pool.submit(contenders.quality).result()
    return records
