"""Pruning a compact tree, as the estimators do. It compiles nothing of its own."""

import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxml._grower import describe_on_host, is_present
from jaxml._nodes import Tree, advance_in, capacity_for, dense, expanded, stack, trim, unstack
from jaxml._runtime import cpu_device
from jaxml.criteria import Criterion, layout_of, static_and_fields
from jaxml.tree._linear_leaves import fit_linear_leaves
from jaxml.tree._pruning import critical_value, reduced_error
from jaxml.tree._pruning.refit import Sample, refit


class Pruner(NamedTuple):
    """The training rows, which grafting and linear leaves need, and how the tree was grown."""

    training: Sample | None
    criterion: Criterion | None
    graft: bool
    first_seen: bool

    def reduced_error(self, tree: Tree, rows: Sample) -> Tree:
        pruned = reduced_error.prune(tree, rows, self.graft)
        return self._refit(pruned, keep_leaves=True) if self.graft else pruned

    def critical_value(self, tree: Tree, fraction: float) -> Tree:
        if self.graft:
            return self._refit(critical_value.graft(tree, fraction), keep_leaves=False)
        return critical_value.collapse(tree, fraction)

    def best_fraction(self, tree: Tree, rows: Sample) -> float:
        """The fraction for `critical_value` that these rows speak for."""
        halvings = np.ldexp(1.0, -np.arange(len(tree.left).bit_length()))
        # Grafting takes splits from the top of the tree, so even a few matter.
        others = 1 - halvings[1:] if self.graft else np.append(halvings, 0.75 * halvings)
        fractions = np.union1d(others, 1.0)
        errors = [reduced_error.errors_of(self.critical_value(tree, f), rows) for f in fractions]
        best = int(np.argmin([_total(own) for own in errors]))

        def is_worse(place: int, n_deviations: int) -> bool:
            """Than the best, by this many standard errors of their difference."""
            excess = (errors[place] - errors[best]) / (errors[-1].max() or 1.0)
            return _total(excess) > n_deviations * math.sqrt(_total(excess * excess))

        if self.graft:  # Its effect changes much with the rows, so it must clearly pay.
            return float(fractions[best]) if is_worse(-1, 2) else 1.0
        return float(next(f for place, f in enumerate(fractions) if not is_worse(place, 1)))

    def linear_leaves(self, tree: Tree, alpha: float) -> Tree:
        assert self.training
        return fit_linear_leaves(tree, self.training, alpha)

    def _refit(self, tree: Tree, keep_leaves: bool) -> Tree:
        """`refit`, by the grower's own program wherever a CPU can run the criterion."""
        assert self.training and self.criterion
        X, y, weight = self.training
        cpu, layout = cpu_device(), layout_of(static_and_fields(self.criterion)[0], y.shape[1:])
        if cpu is None or not layout.native:
            padded = unstack(stack([tree], capacity_for(len(tree.left))), 0)
            padded, sample = jax.device_put((padded, self.training), cpu)
            return trim(refit(padded, sample, self.criterion, self.first_seen, keep_leaves))

        members = _members(tree, X, is_present(weight))
        nodes = np.flatnonzero([len(rows) for rows in members])
        groups = [members[node] for node in nodes]
        found = describe_on_host(groups, y, weight, self.criterion, self.first_seen)
        tree, predicts = expanded(tree), (tree.left[nodes] > 0) | (not keep_leaves)
        fields = {name: getattr(tree, name).copy() for name in ("value", "label")}
        for name, array in fields.items():
            array[nodes[predicts]] = dense(getattr(found, name))[predicts]
        for name in "impurity", "weight", "n_rows":
            fields[name] = np.zeros_like(getattr(tree, name))
            fields[name][nodes] = getattr(found, name)
        return tree.replace(**fields)


def _total(values: NDArray) -> float:
    return math.fsum(values.tolist())


def _members(tree: Tree, X: NDArray, present: NDArray) -> list[NDArray]:
    """The rows that reach each node."""
    advance, node, pairs = advance_in(tree, X), np.zeros(len(X), np.int32), []
    for level in range(tree.depth.max() + 1):
        rows = np.flatnonzero((tree.depth[node] == level) & present)
        pairs.append(np.sort(node[rows].astype(np.int64) << 32 | rows))
        node = advance(node)
    joined = np.concatenate(pairs)
    return np.split(joined.astype(np.int32), (joined >> 32).searchsorted(range(1, len(tree.left))))
