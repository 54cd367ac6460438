"""`jaxml report`: one HTML page about a model, which needs no other file."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from jaxml import display
from jaxml._data import Columns, Frame, Values
from jaxml.cli._applying import Job
from jaxml.cli._charts import (
    are_dates,
    as_svg,
    classes_to_draw,
    plot_curve,
    plot_falls,
    plot_residuals,
    plot_roc,
    pyplot_for_files,
)
from jaxml.cli._console import listing, note
from jaxml.cli._dataset import Dataset, reading_of
from jaxml.cli._findings import (
    Evidence,
    candidate_columns,
    decoded,
    evidence_for,
    explained,
    importances,
    partial_dependence,
)
from jaxml.cli._recipe import seen_rows
from jaxml.cli._scores import Predictions
from jaxml.cli._showing import choices_of, readable_tree
from jaxml.cli._writing import check_output
from jaxml.display import literal, names_of, printable
from jaxml.estimators import AutoForest, DecisionTree, TreeEstimator, record_of

_LEADING, _MOST_BARS, _MOST_IN_MATRIX, _MOST_LISTED = 6, 20, 12, 200
_DEPTH_DRAWN, _DEPTH_LISTED = 3, 6


def _how_read(columns: Columns, X: Frame) -> list[list[str]]:
    """A row for each column: its name, its kind, its range or its levels, and its gaps."""
    forms, spellings = {j: form for j, _, form in columns.date_forms}, dict(columns.spellings)
    names = names_of(None, columns.names, columns.n_features)

    def row(j: int, values: Values) -> list[str]:
        name, cells = names[j], values.array
        if j in columns.left_out:
            return [name, "left out: names or ids", "", ""]
        if j in columns.levels:
            levels = columns.levels[j]
            kind, is_gap = f"categories ({len(levels):,})", np.array([v is None for v in cells])
            content = listing((printable(level)[:30] for level in levels), 6)
        else:
            how = reading_of(values._replace(form=forms.get(j), spelling=spellings.get(j)))
            kind, is_gap = f"{values.kind}s" + f" ({how})" * bool(how), np.isnan(cells)
            ends = [] if is_gap.all() else [np.nanmin(cells), np.nanmax(cells)]
            content = " to ".join(_shown(ends, values.kind))
        return [name, kind, content, f"{is_gap.mean():.1%}" if is_gap.any() else ""]

    return [row(j, values) for j, values in enumerate(X.columns[:_MOST_LISTED])]


def _shown(numbers: list[float], kind: str) -> list[str]:
    if are_dates(kind, numbers):
        times = (str(np.datetime64(round(number), "s")).replace("T", " ") for number in numbers)
        return [time.removesuffix(" 00:00:00") for time in times]
    return [f"{number:,.6g}" + " s" * (kind == "date") for number in numbers]


def _scores(found: Predictions) -> dict[str, Any]:
    guess = found.constant().summary()
    scores = [
        [name, f"{score:,.4g}", f"{round(guess[name], 9) + 0:,.4g}"]
        for name, score in found.summary().items()
    ]
    if found.classes is None:
        return {"scores": scores, "chart": as_svg(plot_residuals(found))}
    # The rarer of many classes share the last row and column.
    shown = np.sort(np.argsort(-found.sizes, kind="stable")[:_MOST_IN_MATRIX])
    place = np.full(len(found.classes), len(shown))
    place[shown] = range(len(shown))
    labels = [printable(found.classes[k]) for k in shown] + ["(others)"] * (len(shown) < len(place))
    matrix = np.zeros((len(labels), len(labels)), int)
    np.add.at(matrix, (place[found.y], place[found.outputs.argmax(1)]), 1)
    return {
        "scores": scores,
        "by_class": found.class_table(),
        "matrix": list(zip(labels, matrix.tolist(), strict=True)),
        "chart": as_svg(plot_roc(found)) if np.count_nonzero(found.sizes) > 1 else "",
    }


def _columns(model: Any, data: Dataset, X: NDArray, evidence: Evidence) -> dict[str, Any]:
    columns = record_of(model).columns
    names, tried = names_of(None, columns.names, columns.n_features), candidate_columns(model, X)
    score, falls = importances(evidence, tried)
    bars = list(falls)[:_MOST_BARS]
    outputs, quantity, label = {0: data.target}, literal(data.target, 30), None
    if data.classification:
        own = model.classes_.tolist()
        wanted = [(evidence.found.classes or [])[k] for k in classes_to_draw(evidence.found)]
        outputs = {k: str(c) for k, c in enumerate(own) if c in wanted} or {0: str(own[0])}
        label = own[max(outputs)]
        only = f" of {literal(data.target, 16)} = {literal(label, 16)}" * (len(outputs) == 1)
        quantity = f"chance{only}"
    curves = {j: c for j in bars[:_LEADING] if (c := partial_dependence(model, data.X, j))}
    means = [curve.means[:, list(outputs)].ravel() for curve in curves.values()]
    scale = np.concatenate(means) if means else np.zeros(1)
    page = {
        "falls": as_svg(plot_falls([names[j] for j in bars], [falls[j] for j in bars], score)),
        "n_tried": len(tried) if len(tried) < len(columns.usable) else 0,
        "curves": [
            as_svg(plot_curve(c, names[j], outputs, quantity, scale)) for j, c in curves.items()
        ],
    }
    try:
        attribution, rows, page["about_shap"] = explained(model, data.X)
    except ValueError as error:
        return page | {"no_shap": str(error)}
    leading = np.sort(bars[: 2 * _LEADING])
    part = type(attribution)(attribution.values[:, leading], attribution.base)
    part.classes = attribution.classes
    rows = Frame([rows.columns[j]._replace(name=names[j]) for j in leading])
    ax = display.plot_shap(part, rows, label=label if label in part.classes else None)
    return page | {"shap": as_svg(ax), "is_linear": not isinstance(model, TreeEstimator)}


def write_report(
    model: Any,
    data: Dataset,
    file: Path,
    output: Path,
    judge: Callable[[Dataset, NDArray], Evidence],
) -> None:
    """`judge` chooses the evidence, from the rows and their encoded table."""
    columns = record_of(model).columns
    X = columns.encode(data.X, type(model).__name__)
    data = data._replace(X=decoded(columns, X))
    with warnings.catch_warnings(action="ignore"):
        evidence = judge(data, X)
        page = _scores(evidence.found) | _columns(model, data, X, evidence)
        if isinstance(model, DecisionTree):
            page["tree"] = as_svg(
                display.plot_tree(model, max_depth=_DEPTH_DRAWN, merge_leaves=True)
            )
            page["rules"] = readable_tree(model, _DEPTH_LISTED)
    source = Path(__file__).with_name("report.html").read_text("utf-8")
    text = (
        jinja2.Environment(autoescape=True, trim_blocks=True)
        .from_string(source)
        .render(
            page,
            target=data.target,
            model=" ".join(repr(model).split()),
            chosen=choices_of(model) if isinstance(model, AutoForest) else [],
            file=file.name,
            n_rows=len(data.y),
            evidence=evidence,
            read=_how_read(columns, data.X),
            n_columns=columns.n_features,
            unused=[name for name in columns.unused if name != data.target],
        )
    )
    output.write_text(text, "utf-8")


def report(job: Job, target: str | None, output: Path) -> None:
    check_output(output, *job.sources)
    pyplot_for_files()
    model, data = job.model, job.labelled(target)
    if len(data.y) < 2:
        raise ValueError(
            f"A report needs at least two rows with a target, and {job.table.path} has one."
        )
    write_report(
        model,
        data,
        job.table.path,
        output,
        lambda data, X: evidence_for(model, data, seen_rows(model, X)),
    )
    note(f"Wrote {output}")
