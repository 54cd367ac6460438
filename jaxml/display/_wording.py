"""The words for a tree's splits and leaves."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml._compact import CompactTree
from jaxml._data import Columns, flag_names, likeliest
from jaxml._grower import MAX_LEVELS
from jaxml._nodes import Tree, expanded
from jaxml.estimators import DecisionTree, TreeModel, record_of


def printable(value: Any) -> str:
    """Text with its control characters spelled out, so that it keeps to its line."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in str(value)
    )


def names_of(model: Any, feature_names: Sequence[Any] | None, n_features: int) -> list[str]:
    names = getattr(model, "feature_names_in_", None) if feature_names is None else feature_names
    if names is not None and (isinstance(names, str) or len(names) != n_features):
        raise ValueError(f"feature_names must list one name for each of the {n_features} features.")
    return [f"x{j}" for j in range(n_features)] if names is None else list(map(printable, names))


def coefficient_names(model: Any, feature_names: Sequence[Any] | None = None) -> list[str]:
    """Of a logistic model, which has a coefficient for each level of a categorical column."""
    names = flag_names(record_of(model).columns)
    return names_of(None, names if feature_names is None else feature_names, len(names))


def format_number(value: float) -> str:
    """Four decimals, or as many more as the value has, short of its rounding errors."""
    if value and not 1e-9 < abs(value) < 1e16:
        return f"{value:.12g}"
    # A midpoint of float32 values has few bits, and is off in its eighth digit.
    single = (math.frexp(value)[0] * 2**34).is_integer()
    close = min(1e-7 * abs(value), 5e-5) if single else 4e-15 * abs(value)
    return next(text for n in range(4, 30) if abs(float(text := f"{value:.{n}f}") - value) <= close)


class Wording:
    """`in_full` is for a reader with no manual: no digit is needless, and gaps have a side."""

    def __init__(
        self,
        model: Any,
        feature_names: Sequence[Any] | None,
        merge_leaves: bool,
        in_full: bool = False,
    ) -> None:
        if not isinstance(model, DecisionTree | Tree) or (
            isinstance(model, Tree) and model.left.ndim != 1
        ):
            raise ValueError(
                f"model must be one tree, not {type(model).__name__}. For a forest, pass "
                "estimators_[0]."
            )
        if isinstance(model, Tree):
            self.tree, self.columns = expanded(CompactTree.of(model)), Columns(model.n_features)
        else:
            self.tree, self.columns = expanded(TreeModel(model).trees[0]), TreeModel(model).columns
        self.in_full = in_full
        self.classes = getattr(model, "classes_", np.arange(self.tree.value.shape[1]))
        self.names = names_of(model, feature_names, self.tree.n_features)
        self.left, self.label = self.tree.left.copy(), self.tree.label.copy()
        if merge_leaves and self.tree.classifier:
            for node in np.flatnonzero(self.left)[::-1]:
                pair = slice(self.left[node], self.left[node] + 2)
                if not self.left[pair].any() and len(set(self.label[pair])) == 1:
                    self.left[node], self.label[node] = 0, self.label[pair][0]

    def leaf(self, node: int) -> str:
        tree = self.tree
        if tree.classifier:
            return printable(self.classes[self.label[node]])
        if isinstance(self.classes, list):
            return ", ".join(map(printable, likeliest(tree.value[node][None], self.classes)[0]))
        outputs = [_short(value) for value in tree.value[node]]
        outputs = list(map(_trimmed, outputs)) if self.in_full else outputs
        if tree.slope is not None and tree.centre is not None:
            for j, output in zip(*np.nonzero(tree.slope[node]), strict=True):
                slope, centre = tree.slope[node, j, output], tree.centre[node, j]
                outputs[output] += (
                    f" {'+-'[int(slope < 0)]} {_short(abs(slope))} * ({self.names[j]} "
                    f"{'-+'[int(centre < 0)]} {_short(abs(centre))})"
                )
        return ", ".join(outputs)

    def counts(self, node: int) -> str:
        tree = self.tree
        rows = f"{self.tree.n_rows[node]:,} row{'s' * int(self.tree.n_rows[node] != 1)}"
        if not tree.classifier:
            return rows
        shares = zip(map(printable, self.classes), tree.value[node], strict=True)
        after_rows, after_label = (";", ":") if self.in_full else (":", "")
        rates = ", ".join(f"{label}{after_label} {share:.0%}" for label, share in shares if share)
        return f"{rows}{after_rows} {rates}"

    def conditions(self, node: int, most_levels: int = MAX_LEVELS) -> tuple[str, str]:
        """When a row goes left, and when right."""
        tree, column = self.tree, int(self.tree.feature[node])
        name = self.names[column]
        threshold = float(tree.threshold[node])
        missing_left = tree.missing_left[node]
        if n_levels := dict(tree.categories).get(column):
            levels = self.columns.levels.get(column, range(n_levels))
            bits = np.unpackbits(tree.levels[node].view(np.uint8), bitorder="little")
            listed = [
                printable(v) for v, bit in zip(levels, bits, strict=False) if bit != missing_left
            ]
            if len(listed) in (0, len(levels)):
                pair = f"{name} is not missing", f"{name} is missing"
            else:
                rest = f" and {len(listed) - most_levels} more" * (len(listed) > most_levels)
                text = f"{{{', '.join(listed[:most_levels])}{rest}}}"
                pair = f"{name} in {text}", f"{name} not in {text}" + " or missing" * self.in_full
            return (pair[1], pair[0]) if missing_left else pair
        if threshold == np.inf:
            return f"{name} is not missing", f"{name} is missing"
        cut = _date(threshold) if column in self.columns.dates else format_number(threshold)
        if self.in_full:
            cut = cut.removesuffix(" 00:00:00") if column in self.columns.dates else _trimmed(cut)
        # Missing values follow the larger child unless the text says otherwise.
        larger_left = tree.n_rows[tree.left[node]] > tree.n_rows[tree.left[node] + 1]
        note = " or missing" * int(self.in_full or missing_left != larger_left)
        return (
            f"{name} <= {cut}{note * int(missing_left)}",
            f"{name} > {cut}{note * int(not missing_left)}",
        )


def _trimmed(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number and "e" not in number else number


def _short(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1e15 else f"{value:.4g}"


def _date(seconds: float) -> str:
    return str(np.datetime64(round(seconds * 1e6), "us")).removesuffix(".000000").replace("T", " ")
