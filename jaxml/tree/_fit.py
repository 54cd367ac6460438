"""Fitting one tree, and predicting with it."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, UInt

from jaxml._compact import unstack
from jaxml._grower import Bootstrap, Params, PruneParams, Ranks, Shared, StaticParams, grow_tree
from jaxml._nodes import Tree, as_stack, importances_of, leaf_values, leaves_of, resized
from jaxml._numerics import (
    as_key,
    callers_float,
    differentiable,
    divide,
    held_fixed,
    is_traced,
    product,
    seed_of,
    x64,
)
from jaxml._pruning import cut_back
from jaxml._runtime import as_result, device_of, form_of
from jaxml._validation import as_table
from jaxml.criteria import Criterion
from jaxml.tree._problem import as_ranked, described, fit_on_host, pose, with_derivatives

_leaf_values = jax.jit(leaf_values)
_importances = jax.jit(importances_of)


class Split(NamedTuple):
    """The best cut of all the rows. If none is `found`, `impurity` is that of the rows."""

    feature: Int[Array, ""]
    threshold: Float[Array, ""]
    impurity: Float[Array, ""]
    found: Bool[Array, ""]


_seed_of = jax.jit(seed_of)


@partial(jax.jit, static_argnames=("static", "n_slots"))
def fit_traced(
    X: Ranks,
    y: Array,
    weight: Float[Array, " rows"],
    seed: UInt[Array, ""],
    params: Params,
    pruning: PruneParams,
    static: StaticParams,
    n_slots: int,
) -> Tree:
    # The barrier keeps XLA from computing with constant arguments at length while it compiles.
    X, y, params, pruning = lax.optimization_barrier((X, y, params, pruning))
    weight = lax.optimization_barrier(weight)  # Apart, or a `vmap` of it would map them all.
    tree = grow_tree(weight, seed, Shared(X, y, params), static)
    return resized(cut_back(tree, pruning), n_slots)


@x64
def rank(X: ArrayLike, *, categories: Mapping[int, int] | None = None) -> Ranks:
    """A pytree that `fit` and `forest.fit` take in place of `X`, and need not sort again."""
    return as_ranked(X, categories)


@x64
def fit(
    X: ArrayLike | Ranks,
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
    draws = (
        is_traced(params.n_drawn) or params.n_drawn < params.n_columns or static.method.random_cuts
    )
    if key is None and draws:
        raise ValueError(
            "max_features and splitter='random' draw at random: pass key=jax.random.key(0)."
        )
    seed = np.uint64(0) if key is None else _seed_of(as_key(key))
    if static.form == "cpu":
        device = device_of(held_fixed((X, y, sample_weight)))
        rows = Bootstrap(np.asarray(problem.weight))
        trees = fit_on_host(problem, rows, np.asarray(seed)[None], None, device)
        grown = as_result(unstack(trees, 0), device)
    else:
        grown = fit_traced(*problem[:3], seed, *problem.settings, problem.n_slots)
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


def check_tree(model: Tree) -> None:
    if not isinstance(model, Tree) or model.left.ndim != 1:
        raise ValueError(
            "model must be a single Tree, such as tree.fit's result or an estimator's model_. "
            "For a batch of trees, use jax.vmap."
        )


@x64
def apply(model: Tree, X: ArrayLike) -> Int[Array, " rows"]:
    """The leaf that each row reaches."""
    check_tree(model)
    X = as_table(X, model.n_features)
    return leaves_of(as_stack(model), X, form_of(model, X))[0]


def predict(model: Tree, X: ArrayLike) -> Float[Array, "rows outputs"]:
    """Class shares or target values, in the caller's precision. Differentiable in `model.value`."""
    dtype, leaves = callers_float(), apply(model, X)
    # Only what predicts takes part in a derivative.
    model = held_fixed(model).replace(value=model.value, centre=model.centre, slope=model.slope)
    values = differentiable(lambda *args: _leaf_values(*args).astype(dtype))
    return values(model, leaves, x64(jnp.asarray)(X) if model.slope is not None else None)


def feature_importances(model: Tree) -> Float[Array, " features"]:
    """Each feature's share of the impurity removed. All are zero if no split gains anything."""
    check_tree(model)
    dtype = callers_float()
    return differentiable(lambda model: _importances(model).astype(dtype))(model)
