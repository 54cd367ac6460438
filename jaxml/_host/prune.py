"""Finishing a compact tree as the estimators do: pruning it, and fitting linear leaves."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._compact import CompactTree, advance_in, leaves_in
from jaxml._grower import Description, is_present, resolve
from jaxml._host.cpu_grower import CpuGrower
from jaxml._host.ranking import rank_on_host
from jaxml._nodes import dense, expanded, level_counts
from jaxml._numerics import scattered
from jaxml._pruning import (
    Sample,
    collapse_by_critical_value,
    describe_by_levels,
    errors_of,
    graft_by_critical_value,
    prune_by_errors,
    refit,
)
from jaxml._runtime import cpu_device, to_host
from jaxml.criteria import Criterion, layout_of, static_and_fields

MAX_LINEAR_ENTRIES = 2**26


class Pruner(NamedTuple):
    """The training rows, which grafting and linear leaves need, and how the tree was grown."""

    training: Sample | None
    criterion: Criterion | None
    graft: bool
    first_seen: bool

    def reduced_error(self, tree: CompactTree, rows: Sample) -> CompactTree:
        tree = prune_by_errors(tree, rows, self.graft)
        return self._refit(tree, keep_leaves=True) if self.graft else tree

    def critical_value(self, tree: CompactTree, fraction: float) -> CompactTree:
        if self.graft:
            return self._refit(graft_by_critical_value(tree, fraction), keep_leaves=False)
        return collapse_by_critical_value(tree, fraction)

    def best_fraction(self, tree: CompactTree, rows: Sample) -> float:
        """The fraction for `critical_value` that these rows speak for."""
        halvings = np.ldexp(1.0, -np.arange(len(tree.left).bit_length()))
        # Grafting takes splits from the top of the tree, so even a few matter.
        others = 1 - halvings[1:] if self.graft else np.append(halvings, 0.75 * halvings)
        fractions = np.union1d(others, 1.0)
        errors = [errors_of(self.critical_value(tree, f), rows) for f in fractions]
        best = int(np.argmin([_total(own) for own in errors]))

        def is_worse(place: int, n_deviations: int) -> bool:
            """Than the best, by this many standard errors of their difference."""
            excess = (errors[place] - errors[best]) / (errors[-1].max() or 1.0)
            return _total(excess) > n_deviations * math.sqrt(_total(excess * excess))

        if self.graft:  # Its effect changes much with the rows, so it must clearly pay.
            return float(fractions[best]) if is_worse(-1, 2) else 1.0
        return float(next(f for place, f in enumerate(fractions) if not is_worse(place, 1)))

    def linear_leaves(self, tree: CompactTree, alpha: float) -> CompactTree:
        assert self.training
        return fit_linear_leaves(tree, self.training, alpha)

    def _refit(self, tree: CompactTree, keep_leaves: bool) -> CompactTree:
        """By the grower's own program, wherever a CPU can run the criterion."""
        assert self.training and self.criterion
        (X, y, weight), (static, fields) = self.training, static_and_fields(self.criterion)
        if (cpu := cpu_device()) is None or not layout_of(static, y.shape[1:]).native:
            padded = tree.padded()
            placed = jax.device_put((padded, self.training), cpu)
            found, n_rows = to_host(describe_by_levels(*placed, static, fields, self.first_seen))
            return CompactTree.of(refit(padded, found, n_rows, keep_leaves))

        n_rows = np.zeros(len(tree.left), np.int32)

        def groups() -> Iterator[NDArray]:
            for node, rows in _members(tree, X, is_present(weight)):
                n_rows[node] = len(rows)
                yield rows

        found = self._root_grower(y).roots(groups(), weight)
        nodes = np.flatnonzero(n_rows)
        found = Description._make(scattered((len(n_rows), *a.shape[1:]), nodes, a) for a in found)
        return CompactTree.of(refit(expanded(tree), found, n_rows, keep_leaves))

    def _root_grower(self, y: NDArray) -> CpuGrower:
        assert self.criterion
        tie_break = "first_seen" if self.first_seen else "class_order"
        rules: Any = {"shuffle": False, "max_depth": 0, "tie_break": tie_break}
        settings = resolve(self.criterion, "cpu", len(y), [0], y.shape[1:], **rules)
        # With no rows in the table, all the groups read one array of weights.
        table = rank_on_host(np.zeros((1, 1)), (), 1)
        table = replace(table, n_rows=np.int32(0), facts=table.facts._replace(shape=(0, 1)))
        return CpuGrower(table, y, settings)


def _total(values: NDArray) -> float:
    return math.fsum(values.tolist())


def _members(tree: CompactTree, X: NDArray, present: NDArray) -> Iterator[tuple[int, NDArray]]:
    """Each node that rows reach, in order, with those rows. Only one level's are held at a time."""
    advance, rows = advance_in(tree, X), np.flatnonzero(present)
    node = np.zeros(len(rows), np.int32)
    while len(rows):
        starts = np.flatnonzero(np.diff(node, prepend=-1))
        yield from zip(node[starts], np.split(rows, starts[1:]), strict=True)
        goes_on = tree.left[node] > 0
        node = advance(node[goes_on], rows := rows[goes_on])
        order = np.argsort(node, kind="stable")
        node, rows = node[order], rows[order]


@np.errstate(divide="ignore")
def fit_linear_leaves(tree: CompactTree, sample: Sample, alpha: float) -> CompactTree:
    """Give each leaf a ridge regression on the numeric columns.

    The penalty is `alpha` times the squared slopes, with columns scaled to unit variance over
    all rows and weights to a mean of 1. A missing value counts as its leaf's mean.
    """
    n_nodes = len(tree.left)
    if n_nodes * tree.n_features**2 > MAX_LINEAR_ENTRIES:
        raise ValueError(
            f"leaf_model='linear' would need too much memory for {n_nodes:,} nodes of "
            f"{tree.n_features:,} columns. Raise min_samples_leaf or lower max_depth."
        )
    X, y, weight = (array[sample.weight > 0] for array in sample)
    leaf, weight = leaves_in(tree, X), weight / weight.max()
    weight = weight / weight.mean()
    by_leaf = scipy.sparse.csr_array((weight, (leaf, np.arange(len(X)))), (n_nodes, len(X)))

    known = np.isfinite(X) & (level_counts(tree.categories, X.shape[1]) == 0)
    X = np.where(known, X, 0).astype(np.float64)
    centre = by_leaf @ X / np.maximum(by_leaf @ known, 1e-300)
    total = np.maximum(weight @ known, 1e-300)
    spread = np.sqrt(weight @ (known * (X - weight @ X / total) ** 2) / total)
    varies = np.where(known, X, -np.inf).max(0) > np.where(known, X, np.inf).min(0)
    scale = np.where(varies & (spread > 0), 1 / spread, 0.0)

    Z = known * (X - centre[leaf]) * scale
    gram = np.stack([by_leaf @ (column[:, None] * Z) for column in Z.T], axis=1)
    moment = np.stack(
        [by_leaf @ (miss[:, None] * Z) for miss in (y - dense(tree.value)[leaf]).T], axis=2
    )
    slope = np.linalg.solve(gram + alpha * np.eye(X.shape[1]), moment) * scale[:, None]
    return tree.replace(centre=centre, slope=slope)
