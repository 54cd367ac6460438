"""Records as JSON, a Markdown table and a plot."""

import json
import os
import platform
from importlib.metadata import version
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

Records = list[dict[str, Any]]

_COLUMNS = {
    "first_fit": ("first fit, s", ".3g"),
    "warm_fit": ("warm fit, s", ".3g"),
    "speed_up": ("speed-up", ".2f"),
    "first_predict": ("first predict, s", ".3g"),
    "warm_predict": ("warm predict, s", ".3g"),
    "one_row": ("one row, s", ".2g"),
    "peak_mb": ("peak MB", ".0f"),
    "device_mb": ("peak device MB", ".0f"),
    "score": ("score", ".4f"),
    "objective": ("objective", ".6f"),
}


def machine(threads: int) -> dict[str, Any]:
    packages = {name: version(name) for name in ("jax", "scikit-learn", "numpy")}
    about = {
        "python": platform.python_version(),
        "processor": platform.machine(),
        "cores": os.cpu_count(),
    }
    return packages | about | {"threads": threads}


def with_speed_ups(records: Records) -> Records:
    """Each entry's fit against that of the race's first entry: warm if that was timed."""
    measure = "warm_fit" if "warm_fit" in records[0] else "first_fit"
    return [record | {"speed_up": records[0][measure] / record[measure]} for record in records]


def as_markdown(records: Records) -> str:
    lines = []
    for suite, group in groupby(records, lambda record: record["suite"]):
        rows = list(group)
        shown = {
            name: column for name, column in _COLUMNS.items() if all(name in row for row in rows)
        }
        header = ["case", "entry", *(title for title, _ in shown.values())]
        cells = [
            [r["case"], r["entry"], *(format(r[n], f) for n, (_, f) in shown.items())] for r in rows
        ]
        table = [header, ["---"] * len(header), *cells]
        lines += [
            f"## {suite}",
            "",
            *(f"| {' | '.join(c.replace('|', '/') for c in row)} |" for row in table),
            "",
        ]
    return "\n".join(lines)


def plot(records: Records, path: Path) -> None:
    from matplotlib.figure import Figure

    ours = [record for record in records if record["entry"] == "jaxml"][::-1]
    figure = Figure((7.5, 1.2 + 0.3 * len(ours)), layout="constrained")
    ax, suites = figure.add_subplot(), sorted({record["suite"] for record in ours})
    bars = ax.barh(
        range(len(ours)),
        [r["speed_up"] for r in ours],
        color=[f"C{suites.index(r['suite'])}" for r in ours],
    )
    ax.bar_label(bars, fmt="%.1fx", padding=3)
    ax.set_yticks(range(len(ours)), [f"{r['suite']}: {r['case']}" for r in ours], parse_math=False)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(
        xlabel="speed of fit, as a multiple of scikit-learn's unless stated",
        xmargin=0.1,
        ymargin=0.02,
    )
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def write(records: Records, about: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(
        json.dumps({"machine": about, "records": records}, indent=1)
    )
    (folder / "results.md").write_text(f"{about}\n\n{as_markdown(records)}", encoding="utf-8")
    if records and find_spec("matplotlib"):
        plot(records, folder / "results.png")
