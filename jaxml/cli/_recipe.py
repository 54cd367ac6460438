"""What `jaxml fit` notes in a model about its file, and about the rows that it learnt from."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, UInt
from numpy.typing import NDArray

from jaxml._host import fingerprint
from jaxml._numerics import derive
from jaxml.cli._dataset import Choices, Dataset
from jaxml.cli._scores import Predictions
from jaxml.cli._table import Table
from jaxml.estimators import TreeEstimator, TreeModel, record_of, with_record

_MOST_OUTPUTS_KEPT = 2**15


def row_prints(X: NDArray) -> UInt[NDArray, " rows"]:
    """A hash of each encoded row, which is the same from any kind of file."""
    total = np.zeros(len(X), np.uint64)
    with np.errstate(over="ignore"):
        for column in X.T:
            cells = np.where(column == column, column + 0.0, -np.inf).astype(np.float32)
            total = derive(total, cells.view(np.uint32).astype(np.uint64))
    return total.astype(np.uint32)


def sample_of(n_rows: int, most: int) -> Int[NDArray, " rows"]:
    return np.sort(np.random.default_rng(0).permutation(n_rows)[: max(most, 1)])


def with_recipe(
    model: Any,
    table: Table,
    choices: Choices,
    data: Dataset,
    unseen: tuple[Predictions, str] | None,
) -> Any:
    recipe = {"target": data.target, "header": table.has_header, "groups": choices.groups}
    with warnings.catch_warnings(action="ignore"):
        X = record_of(model).columns.encode(data.X, "")
    recipe |= {"spelling": data.spelling, "rows": np.unique(row_prints(X))}
    if unseen:
        found, how = unseen
        y, outputs, _ = found.take(
            sample_of(len(found.y), _MOST_OUTPUTS_KEPT // found.outputs[0].size)
        )
        recipe["unseen"] = {"how": how, "y": y, "outputs": outputs}
    return with_record(model, recipe=recipe)


def recipe_of(model: Any) -> dict[str, Any]:
    """What is not known is None."""
    blank = dict.fromkeys(("target", "groups", "spelling", "rows", "unseen")) | {"header": True}
    return blank | (record_of(model).recipe or {})


def seen_rows(model: Any, X: NDArray) -> Bool[NDArray, " rows"] | None:
    """Which encoded rows the model learnt from. None if that is not known."""
    if (prints := recipe_of(model)["rows"]) is not None:
        return np.isin(row_prints(X), prints)
    if isinstance(model, TreeEstimator):
        fitted = TreeModel(model)
        n_rows = fitted.record.bags[0].n_rows if fitted.record.bags else fitted.trees[0].n_rows[0]
        runs = fitted.record.bags or []
        if n_rows == len(X) and all(run.fingerprint in (None, fingerprint(X)) for run in runs):
            return np.ones(len(X), bool)
    return None
