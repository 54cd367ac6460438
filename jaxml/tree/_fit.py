"""Fitting one tree."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower import Limits, Ranks, Rules, Style, blank_for, described, grow_tree, pose, rank
from jaxml._nodes import Categories, Tree, arrange
from jaxml._numerics import as_key, divide, is_traced, product, seed_of, x64
from jaxml._runtime import program_for
from jaxml.criteria import Criterion
from jaxml.tree._pruning.by_gain import cut_back


class Split(NamedTuple):
    """The best cut of all the rows. If none is `found`, `impurity` is that of the rows."""

    feature: Int[Array, ""]
    threshold: Float[Array, ""]
    impurity: Float[Array, ""]
    found: Bool[Array, ""]


def fit_ranked(
    table: Ranks,
    y: Array,
    weight: Float[Array, " rows"],
    seed: UInt[Array, ""],
    rules: Rules,
    limits: Limits,
    style: Style,
    axis_name: str | None = None,
) -> Tree:
    grown = grow_tree(table, y, weight, seed, rules, style, blank_for(table, y, style), axis_name)
    return cut_back(arrange(grown), limits)


def _fit(
    X: Array,
    y: Array,
    weight: Array,
    key: Array | None,
    rules: Rules,
    limits: Limits,
    style: Style,
    categories: Categories,
    may_miss: bool,
) -> Tree:
    seed = jnp.uint64(0) if key is None else seed_of(key)
    rules, limits = lax.stop_gradient((rules, limits))
    return fit_ranked(rank(X, categories, may_miss), y, weight, seed, rules, limits, style)


@x64
def fit(
    X: ArrayLike,
    y: ArrayLike,
    criterion: Criterion,
    *,
    sample_weight: ArrayLike | None = None,
    key: Array | None = None,
    categories: Mapping[int, int] | None = None,
    max_depth: ArrayLike | None = None,
    min_samples_split: ArrayLike = 2,
    min_samples_leaf: ArrayLike = 1,
    min_weight_fraction_leaf: ArrayLike = 0.0,
    min_impurity_decrease: ArrayLike = 0.0,
    max_leaf_nodes: ArrayLike | None = None,
    ccp_alpha: ArrayLike = 0.0,
    max_features: ArrayLike | str | None = None,
    feature_sampling: str = "split",
    splitter: str = "best",
    tie_break: str = "class_order",
) -> Tree:
    """Grow an exact tree, in a table of `2 * rows - 1` nodes.

    Args:
        X: Shape (rows, features). NaN is a missing value.
        y: Labels from 0 for a `ClassCriterion`; otherwise shape (rows,) or (rows, outputs).
        criterion: What makes a split good.
        sample_weight: Shape (rows,). A row of weight zero is absent.
        key: With a random key each node draws its features, as in a forest. Without one,
            features are taken in order.
        categories: Maps each categorical column to its number of levels. Its values are
            levels from 0; any other value counts as missing.

    The other keywords mean what they do in the estimators. Numeric ones may be traced.
    """
    problem = pose(
        *(X, y, criterion, sample_weight, categories, key),
        shuffle=key is not None,
        max_depth=max_depth,
        min_samples_split=min_samples_split,
        min_samples_leaf=min_samples_leaf,
        min_weight_fraction_leaf=min_weight_fraction_leaf,
        min_impurity_decrease=min_impurity_decrease,
        max_leaf_nodes=max_leaf_nodes,
        ccp_alpha=ccp_alpha,
        max_features=max_features,
        feature_sampling=feature_sampling,
        splitter=splitter,
        tie_break=tie_break,
    )
    rules = problem.settings.rules
    draws = is_traced(rules.n_drawn) or rules.n_drawn < rules.n_columns or splitter == "random"
    if key is None and draws:
        raise ValueError(
            "max_features and splitter='random' draw at random: pass key=jax.random.key(0)."
        )
    key = None if key is None else as_key(key)
    program = program_for(
        _fit, problem.settings.style.form, static_argnames=("style", "categories", "may_miss")
    )
    return described(
        program(*problem[:3], key, *problem.settings, problem.categories, problem.may_miss), problem
    )


@x64
def best_split(
    X: ArrayLike, y: ArrayLike, criterion: Criterion, *, sample_weight: ArrayLike | None = None
) -> Split:
    """The root's split, with the weighted mean impurity of its two sides."""
    stump = fit(X, y, criterion, sample_weight=sample_weight, max_depth=1)
    found = stump.left[0] > 0
    sides = product(divide(stump.weight[1:3], stump.weight[0]), stump.impurity[1:3]).sum()
    return Split(
        stump.feature[0], stump.threshold[0], jnp.where(found, sides, stump.impurity[0]), found
    )
