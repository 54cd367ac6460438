"""Fitting one tree."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower import (
    Params,
    Problem,
    PruneParams,
    Ranked,
    StaticParams,
    TrainingTable,
    as_ranked,
    described,
    grow_tree,
    pose,
)
from jaxml._nodes import Tree, resized, stack, unstack
from jaxml._numerics import (
    as_key,
    differentiable,
    divide,
    held_fixed,
    is_traced,
    product,
    seed_of,
    x64,
)
from jaxml._runtime import as_result, device_of
from jaxml.criteria import Criterion
from jaxml.tree._derivatives import with_derivatives
from jaxml.tree._host_grower import HostGrower
from jaxml.tree._pruning.by_gain import cut_back


class Split(NamedTuple):
    """The best cut of all the rows. If none is `found`, `impurity` is that of the rows."""

    feature: Int[Array, ""]
    threshold: Float[Array, ""]
    impurity: Float[Array, ""]
    found: Bool[Array, ""]


_seed_of = jax.jit(seed_of)


@partial(jax.jit, static_argnames=("static", "n_slots"))
def _fit(
    X: Ranked,
    y: Array,
    weight: Array,
    seed: UInt[Array, ""],
    params: Params,
    pruning: PruneParams,
    static: StaticParams,
    n_slots: int,
) -> Tree:
    y, weight, params, pruning = lax.optimization_barrier((y, weight, params, pruning))
    return resized(cut_back(grow_tree(X.ranks, y, weight, seed, params, static), pruning), n_slots)


def _fit_on_host(problem: Problem, seed: Any, device: jax.Device) -> Tree:
    table = TrainingTable(problem.X, problem.categories, (device,), 1).ranks()
    grower = HostGrower(table, np.asarray(problem.y), problem.settings)
    sample = np.arange(len(problem.y)), np.asarray(problem.weight)
    trees = stack(grower([sample], np.asarray(seed)[None]), problem.n_slots)
    return as_result(unstack(trees, 0), device)


@x64
def rank(X: ArrayLike, *, categories: Mapping[int, int] | None = None) -> Ranked:
    """A pytree that `fit` and `forest.fit` take in place of `X`, and need not sort again."""
    return as_ranked(X, categories)


@x64
def fit(
    X: ArrayLike | Ranked,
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
    level_smoothing: ArrayLike = 0.0,
    max_nodes: int | None = None,
) -> Tree:
    """Grow an exact tree.

    With the splits held fixed, its `value`, `impurity` and `weight` are differentiable in `y`,
    `sample_weight` and the criterion's arrays.

    Args:
        X: Shape (rows, features), where NaN is a missing value, or the result of `rank`.
        y: Labels from 0 for a `ClassCriterion`; otherwise shape (rows,) or (rows, outputs).
        criterion: What makes a split good.
        sample_weight: Shape (rows,). A row of weight zero is absent.
        key: With a random key each node draws its features, as in a forest. Without one,
            features are taken in order.
        categories: Maps each categorical column to its number of levels. Its values are
            levels from 0; any other value counts as missing.
        level_smoothing: One number, or one for each column of `X`.
        max_nodes: The static number of slots, by default `2 * rows - 1`. A tree that would
            outgrow it keeps its first nodes in breadth-first order.

    The other keywords mean what they do in the estimators. Numeric ones may be traced.
    """
    problem = pose(
        *(X, y, criterion, sample_weight, categories, key, max_nodes),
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
        level_smoothing=level_smoothing,
    )
    params, _, static = problem.settings
    draws = is_traced(params.n_drawn) or params.n_drawn < params.n_columns or static.random_cuts
    if key is None and draws:
        raise ValueError(
            "max_features and splitter='random' draw at random: pass key=jax.random.key(0)."
        )
    seed = np.uint64(0) if key is None else _seed_of(as_key(key))
    if static.form == "cpu":
        grown = _fit_on_host(problem, seed, device_of(held_fixed((X, y, sample_weight))))
    else:
        grown = _fit(*problem[:3], seed, *problem.settings, problem.n_slots)
    return with_derivatives(problem, described(grown, problem))


@x64
def best_split(
    X: ArrayLike, y: ArrayLike, criterion: Criterion, *, sample_weight: ArrayLike | None = None
) -> Split:
    """The root's split, with the weighted mean impurity of its two sides."""
    stump = fit(X, y, criterion, sample_weight=sample_weight, max_depth=1, max_nodes=3)
    impurity = differentiable(_impurity_left)(stump.weight, stump.impurity)
    return Split(stump.feature[0], stump.threshold[0], impurity, stump.left[0] > 0)


def _impurity_left(weight: Float[Array, "3"], impurity: Float[Array, "3"]) -> Float[Array, ""]:
    sides = product(divide(weight[1:], weight[0]), impurity[1:]).sum()
    return jnp.where(weight[1] > 0, sides, impurity[0])
