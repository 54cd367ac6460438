"""Fitting a forest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt

from jaxml._grower import Limits, Ranks, Rules, Style, described, pose, rank
from jaxml._nodes import Categories, Tree
from jaxml._numerics import as_key, is_traced, x64
from jaxml._runtime import program_for
from jaxml._validation import check_choice, check_number, is_count, plain
from jaxml.criteria import ClassCriterion, Criterion
from jaxml.forest._sampling import (
    MAX_DRAWS,
    MAX_TREES,
    Urn,
    as_indices,
    count,
    draw_counts,
    tree_seed,
)
from jaxml.tree import fit_ranked


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forest:
    """Trees stacked along a first axis: `jax.tree.map(lambda a: a[i], trees)` is tree `i`."""

    trees: Tree

    @property
    def n_trees(self) -> int:
        return self.trees.left.shape[-2]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bagging:
    """How each tree's weights come about."""

    key: Array
    weight: Float[Array, " rows"]
    """Multiplies the number of times that a row is drawn."""
    urn: Urn | None = None
    """None if the rows are not drawn."""
    max_draws: int = field(default=0, metadata={"static": True})
    balance: int = field(default=0, metadata={"static": True})
    """If positive, the number of classes, which then get equal weight in each sample."""

    def of_tree(
        self, number: Int[Array, ""], indices: Int[Array, " draws"] | None, y: Array
    ) -> tuple[Float[Array, " rows"], UInt[Array, ""]]:
        """A tree's weights and seed."""
        seed, times = tree_seed(self.key, number), (self.weight > 0).astype(jnp.int32)
        if indices is not None:
            times = count(indices, len(y))
        elif self.urn is not None:
            times = draw_counts(seed, self.urn, self.max_draws, len(y))
        weight = times * self.weight
        if self.balance:
            sizes = jax.ops.segment_sum(times, y, self.balance)
            weight *= (1.0 * sizes.sum() / jnp.maximum(sizes * (sizes > 0).sum(), 1))[y]
        return weight, seed


def fit_trees(
    table: Ranks,
    y: Array,
    bagging: Bagging,
    numbers: Int[Array, " trees"],
    indices: Int[Array, "trees draws"] | None,
    rules: Rules,
    limits: Limits,
    style: Style,
) -> Tree:
    """The trees with these numbers, stacked."""

    def one(number: Array, indices: Array | None) -> Tree:
        return fit_ranked(
            table, y, *bagging.of_tree(number, indices, y), rules, limits, style, "trees"
        )

    return jax.vmap(one, axis_name="trees")(numbers, indices)


def count_draws(max_samples: Any, n_rows: Any, most_rows: int) -> tuple[Any, int]:
    """The number of draws from `n_rows` rows of positive weight, and a static bound on it."""
    value = plain(1.0 if max_samples is None else max_samples)
    if is_traced(value):
        raise ValueError("max_samples sets a shape, so it cannot be traced. Pass indices instead.")
    if is_count(value):
        return np.int32(check_number("max_samples", value, 1, MAX_DRAWS, whole=True)), value
    share = check_number("max_samples", value, 1e-300, MAX_DRAWS / most_rows)
    xp = jnp if is_traced(n_rows) else np
    return xp.maximum(share * n_rows, 1).astype("int32"), math.ceil(share * most_rows)


def _fit(
    X: Array,
    y: Array,
    bagging: Bagging,
    indices: Array | None,
    rules: Rules,
    limits: Limits,
    style: Style,
    n_trees: int,
    categories: Categories,
    may_miss: bool,
) -> Tree:
    table, numbers = rank(X, categories, may_miss), jnp.arange(n_trees, dtype=jnp.int32)
    return fit_trees(
        table, y, bagging, numbers, indices, *lax.stop_gradient((rules, limits)), style
    )


@x64
def fit(
    X: ArrayLike,
    y: ArrayLike,
    criterion: Criterion,
    *,
    key: Array,
    n_trees: int | None = None,
    indices: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    bootstrap: bool = True,
    max_samples: float | None = None,
    max_features: ArrayLike | str | None = "auto",
    categories: Mapping[int, int] | None = None,
    **rules: Any,
) -> Forest:
    """Grow a forest. Tree `i` is `tree.fit` with its counts as weights and `fold_in(key, i)`.

    Args:
        X: Shape (rows, features). NaN is a missing value.
        y: As for `tree.fit`.
        criterion: What makes a split good.
        key: A JAX random key.
        n_trees: 100 by default, or as many as `indices` has rows.
        indices: Each tree's sample, shape (trees, draws), with -1 for no row. Without it each
            tree draws as many rows as have positive weight.
        sample_weight: Draws are proportional to it. With `indices` or `bootstrap=False` it
            weights the rows instead.
        bootstrap: If false, every tree gets every row.
        max_samples: A number of draws, or a share of the rows of positive weight.
        max_features: "auto" is "sqrt" for classes and all features otherwise.
        categories: As for `tree.fit`.
        **rules: The other keywords of `tree.fit`. `splitter="random"` gives extra-trees.
    """
    if isinstance(max_features, str) and max_features == "auto":
        max_features = "sqrt" if isinstance(criterion, ClassCriterion) else None
    arguments = X, y, criterion, sample_weight, categories, (key, indices)
    problem = pose(*arguments, shuffle=True, max_features=max_features, **rules)
    n_rows, bagging = len(problem.X), Bagging(as_key(key), problem.weight)
    draws = check_choice("bootstrap", bootstrap, True, False) and indices is None
    if (max_samples is not None and not draws) or (indices is not None and not bootstrap):
        raise ValueError("Pass only one of indices, max_samples and bootstrap=False.")
    if indices is not None:
        indices = as_indices(indices, n_rows)
        if n_trees not in (None, len(indices)):
            raise ValueError(
                f"n_trees is {n_trees}, but indices has {len(indices)} rows, one for each tree."
            )
        n_trees = len(indices)
    if draws:
        n_positive = (problem.weight > 0).sum()
        n_draws, max_draws = count_draws(max_samples, n_positive, n_rows)
        urn = Urn(n_positive, n_draws, weight=None if sample_weight is None else problem.weight)
        bagging = Bagging(bagging.key, jnp.ones(n_rows), urn, max_draws)
    n_trees = check_number("n_trees", 100 if n_trees is None else n_trees, 1, MAX_TREES, whole=True)
    static = n_trees, problem.categories, problem.may_miss
    names = "style", "n_trees", "categories", "may_miss"
    program = program_for(_fit, problem.settings.style.form, static_argnames=names)
    return Forest(
        described(
            program(problem.X, problem.y, bagging, indices, *problem.settings, *static), problem
        )
    )
