"""Random forests as pure functions on arrays: `vmap` of tree fitting over bootstrap samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from jaxml._grower import (
    MAX_DRAWS,
    MAX_TREES,
    MOST_WHOLE_WEIGHT,
    Bootstrap,
    Params,
    Population,
    PruneParams,
    Ranks,
    StaticParams,
    as_indices,
    count_draws,
    is_present,
    most_rows_drawn,
    number_groups,
    tree_seed,
    tree_seeds,
)
from jaxml._migrations import publish
from jaxml._nodes import Tree, importances_of, leaves_of, normalised, sum_in_order, zero_unless
from jaxml._numerics import (
    as_key,
    callers_float,
    count,
    differentiable,
    divide,
    held_fixed,
    is_traced,
    namespace,
    without_derivative,
    x64,
)
from jaxml._runtime import as_result, device_of, form_of
from jaxml._validation import as_array, as_table, as_weights, check_choice, check_number
from jaxml.criteria import ClassCriterion, Criterion
from jaxml.tree import described, fit_on_host, fit_traced, pose, with_derivatives

__all__ = [
    "Forest",
    "apply",
    "bootstrap_indices",
    "feature_importances",
    "fit",
    "in_bag_counts",
    "oob_predict",
    "predict",
    "predict_trees",
]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forest:
    """Trees stacked along a first axis: `jax.tree.map(lambda a: a[i], trees)` is tree `i`."""

    trees: Tree

    @property
    def n_trees(self) -> int:
        return self.trees.left.shape[-2]


@partial(jax.jit, static_argnames=("static", "n_trees", "n_slots"))
def _fit(
    X: Ranks,
    y: Array,
    key: Array,
    bootstrap: Bootstrap,
    indices: Array | None,
    params: Params,
    pruning: PruneParams,
    static: StaticParams,
    n_trees: int,
    n_slots: int,
) -> Tree:
    key, bootstrap, indices = lax.optimization_barrier((key, bootstrap, indices))
    n_draws = bootstrap.max_draws if indices is None else indices.shape[1]
    # Drawn rows count as often as they were drawn, whatever their weights.
    whole = (static.whole_weights or bootstrap.max_draws > 0) and n_draws < MOST_WHOLE_WEIGHT
    most_rows = most_rows_drawn(n_draws, len(y), indices is None)
    static = replace(static, whole_weights=whole, most_rows=most_rows)

    def one(number: Array, indices: Array | None) -> Tree:
        seed = tree_seed(key, number)
        weight = bootstrap.weights(seed, indices, y)
        return fit_traced(X, y, weight, seed, params, pruning, static, n_slots)

    return jax.vmap(one)(jnp.arange(n_trees, dtype=jnp.int32), indices)


@partial(jax.jit, static_argnames="n_trees")
def _counts(
    key: Array, bootstrap: Bootstrap, indices: Array | None, n_trees: int
) -> Int[Array, "trees *rows"]:
    def one(number: Array, indices: Array | None) -> Array:
        counts = bootstrap.counts(tree_seed(key, number), indices)
        return jnp.int32(1) if counts is None else counts

    return jax.vmap(one)(jnp.arange(n_trees, dtype=jnp.int32), indices)


@x64
def fit(
    X: ArrayLike | Ranks,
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
    max_nodes: int | None = None,
    **rules: Any,
) -> Forest:
    """Grow a forest. Tree `i` is `tree.fit` with its counts as weights and `fold_in(key, i)`.

    Args:
        X: As for `tree.fit`.
        y: As for `tree.fit`.
        criterion: What makes a split good.
        key: A JAX random key.
        n_trees: 100 by default, or as many as `indices` has rows.
        indices: Each tree's sample, shape (trees, draws), with -1 for no row. Without it each
            tree draws as many rows as have positive weight.
        sample_weight: Draws are proportional to it. With `indices` or `bootstrap=False` it
            weights the rows instead, and only then are the trees differentiable in it.
        bootstrap: If false, every tree gets every row.
        max_samples: A number of draws, or a share of the rows of positive weight.
        max_features: "auto" is "sqrt" for classes and all features otherwise.
        categories: As for `tree.fit`.
        max_nodes: As for `tree.fit`.
        **rules: The other keywords of `tree.fit`. `splitter="random"` gives extra-trees.
    """
    if isinstance(max_features, str) and max_features == "auto":
        max_features = "sqrt" if isinstance(criterion, ClassCriterion) else None
    arguments = X, y, criterion, sample_weight, categories, (key, indices), max_nodes
    problem = pose(*arguments, shuffle=True, max_features=max_features, **rules)
    n_rows, key, sampling = len(problem.y), as_key(key), Bootstrap(problem.weight)
    draws = check_choice("bootstrap", bootstrap, True, False) and indices is None
    if (max_samples is not None and not draws) or (indices is not None and not bootstrap):
        raise ValueError("Pass only one of indices, max_samples and bootstrap=False.")
    if indices is not None:
        indices = as_indices(indices, n_rows)
        if n_trees not in (None, len(indices)):
            raise ValueError(
                f"n_trees is {n_trees}, but indices has {len(indices)} rows, one for each tree."
            )
        n_trees, is_known = len(indices), not is_traced(indices, problem.weight)
        if (
            is_known
            and not np.append(is_present(np.asarray(problem.weight)), False)[np.asarray(indices)]
            .any(1)
            .all()
        ):
            raise ValueError("Each row of indices needs a row number of positive sample_weight.")
    if draws:
        message = (
            "sample_weight decides the bootstrap's draws, which have no derivative. Pass "
            "indices=forest.bootstrap_indices(...) or bootstrap=False, so that it weights the rows."
        )
        # Adding the guarded weights, times nothing, keeps the guard in a traced program.
        ones = 1 + 0 * without_derivative(problem.given.weight, message)
        problem = problem._replace(given=problem.given._replace(weight=ones))
        n_positive = (problem.weight > 0).sum()
        n_draws, max_draws = count_draws(max_samples, n_positive, n_rows)
        weighted = sample_weight is not None
        rows = Population.weighted(problem.weight) if weighted else Population(n_positive)
        sampling = Bootstrap(namespace(problem.weight).ones(n_rows), rows, n_draws, max_draws)
    n_trees = check_number("n_trees", 100 if n_trees is None else n_trees, 1, MAX_TREES, whole=True)
    if problem.settings.static.form == "cpu":
        device = device_of(held_fixed((X, y, sample_weight)))
        seeds = tree_seeds(key, range(n_trees))
        trees = as_result(fit_on_host(problem, sampling, seeds, indices, device), device)
    else:
        about = *problem.settings, n_trees, problem.n_slots
        trees = _fit(problem.X, problem.y, key, sampling, indices, *about)
    trees = described(trees, problem)
    if is_traced(problem.given):
        counts = _counts(key, sampling, indices, n_trees)
        trees = jax.vmap(partial(with_derivatives, problem))(trees, counts)
    return Forest(trees)


@partial(jax.jit, static_argnames=("n_trees", "size"))
def _draw_all(key: Array, rows: Population, n_trees: int, size: int) -> Int[Array, "trees size"]:
    return jax.vmap(lambda number: rows.draw(tree_seed(key, number), size))(jnp.arange(n_trees))


@partial(jax.jit, static_argnames="width")
def _rows_of_groups(drawn: Int[Array, "trees draws"], groups: Array, width: int) -> Array:
    def one(drawn: Array) -> Int[Array, " width"]:
        times = count(drawn, len(groups))[groups]
        rows = jnp.repeat(
            jnp.arange(len(groups), dtype=jnp.int32), times, total_repeat_length=width
        )
        return jnp.where(jnp.arange(width) < times.sum(), rows, -1)

    return jax.vmap(one)(drawn)


def _whole_groups(key: Array, groups: NDArray, n_groups: int, n_trees: int, n_draws: Any) -> Array:
    size = check_number(
        "n_draws", n_groups if n_draws is None else n_draws, 1, MAX_DRAWS, whole=True
    )
    # By Hoeffding's inequality, a sample passes this width with a chance under 1e-21.
    sizes = np.bincount(groups)
    width = min(size * sizes.max(), size * sizes.mean() + 5 * np.ptp(sizes) * math.sqrt(size))
    drawn = _draw_all(key, Population(n_groups), n_trees, size)
    return _rows_of_groups(drawn, groups, math.ceil(width))


@x64
def bootstrap_indices(
    key: Array,
    n_rows: int,
    n_trees: int,
    *,
    n_draws: int | None = None,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
) -> Int[Array, "trees draws"]:
    """Row numbers drawn with replacement, in proportion to `sample_weight`.

    These are the draws that `fit` makes with the same key. `n_draws` defaults to `n_rows`.

    With `groups`, a label for each row, whole groups are drawn: by default as many as there are.
    Samples then differ in length, and are filled up with -1.
    """
    n_rows = check_number("n_rows", n_rows, 1, MAX_DRAWS, whole=True)
    n_trees = check_number("n_trees", n_trees, 1, MAX_TREES, whole=True)
    if groups is not None:
        if sample_weight is not None or is_traced(groups):
            raise ValueError(
                "groups sets a shape, so it cannot be traced, and all groups are equally likely. "
                "Pass it as a NumPy array, and pass any sample_weight to fit."
            )
        return _whole_groups(
            as_key(key), *number_groups(groups, np.ones(n_rows, bool)), n_trees, n_draws
        )
    size = check_number("n_draws", n_rows if n_draws is None else n_draws, 1, MAX_DRAWS, whole=True)
    weight = as_weights(sample_weight, n_rows).astype("float64")
    rows = Population(n_rows) if sample_weight is None else Population.weighted(weight)
    return _draw_all(as_key(key), rows, n_trees, size)


def in_bag_counts(indices: ArrayLike, n_rows: int) -> Int[Array, "trees rows"]:
    """How often each tree drew each row. Rows with a count of zero are out of its bag."""
    return jax.vmap(partial(count, size=n_rows))(jnp.asarray(as_indices(indices, n_rows)))


def _check_forest(model: Forest) -> None:
    if not isinstance(model, Forest) or model.trees.left.ndim != 2:
        raise ValueError(
            "model must be a single Forest, such as forest.fit's result or an estimator's model_. "
            "For a batch of forests, use jax.vmap."
        )


@x64
def apply(model: Forest, X: ArrayLike) -> Int[Array, "trees rows"]:
    """The leaf that each row reaches in each tree."""
    _check_forest(model)
    X = as_table(X, model.trees.n_features)
    return leaves_of(model.trees, X, form_of(model, X))


def _total(
    value: Float[Array, "trees nodes outputs"],
    leaves: Int[Array, "trees rows"],
    counted: Bool[Array, "trees rows"] | None = None,
) -> Float[Array, "rows outputs"]:
    """Tree by tree, so that every device rounds alike and no tree's predictions are kept."""

    def add_tree(total: Array, number: Array) -> tuple[Array, None]:
        own = value[number, leaves[number]]
        return total + (own if counted is None else zero_unless(counted[number], own)), None

    zeros = jnp.zeros((leaves.shape[1], value.shape[2]), value.dtype)
    return jax.lax.scan(add_tree, zeros, jnp.arange(len(leaves)), unroll=8)[0]


@partial(jax.jit, static_argnames="dtype")
def _mean(value: Array, leaves: Array, dtype: jnp.dtype) -> Array:
    return divide(_total(value, leaves), jnp.float64(len(leaves))).astype(dtype)


def predict(model: Forest, X: ArrayLike) -> Float[Array, "rows outputs"]:
    """The mean of the trees' predictions. Differentiable in `model.trees.value`."""
    leaves = apply(model, X)
    return differentiable(partial(_mean, dtype=callers_float()))(model.trees.value, leaves)


@partial(jax.jit, static_argnames="dtype")
def _each(value: Array, leaves: Array, dtype: jnp.dtype) -> Array:
    return jax.vmap(lambda value, leaves: value[leaves])(value, leaves).astype(dtype)


def predict_trees(model: Forest, X: ArrayLike) -> Float[Array, "trees rows outputs"]:
    """Each tree's prediction."""
    leaves = apply(model, X)
    return differentiable(partial(_each, dtype=callers_float()))(model.trees.value, leaves)


@partial(jax.jit, static_argnames="dtype")
def _unseen_means(value: Array, leaves: Array, counts: Array, dtype: jnp.dtype) -> Array:
    n_unseen = (counts == 0).sum(0)[:, None]
    mean = divide(_total(value, leaves, counts == 0), jnp.maximum(n_unseen, 1).astype(jnp.float64))
    return jnp.where(n_unseen > 0, mean, jnp.nan).astype(dtype)


def oob_predict(model: Forest, X: ArrayLike, counts: ArrayLike) -> Float[Array, "rows outputs"]:
    """Each training row's mean prediction by the trees that did not draw it, or NaN if all did.

    `counts` has shape (trees, rows), as `in_bag_counts` gives it.
    """
    leaves, counts = apply(model, X), as_array("counts", counts)
    if counts.shape != leaves.shape:
        raise ValueError(
            f"counts must have shape {leaves.shape}, for (trees, rows), not {counts.shape}. "
            "Get it from forest.in_bag_counts."
        )
    means = differentiable(partial(_unseen_means, dtype=callers_float()))
    return means(model.trees.value, leaves, counts)


@jax.jit
def _importances(trees: Tree) -> Float[Array, " features"]:
    return normalised(sum_in_order(jax.lax.map(importances_of, trees)))


def feature_importances(model: Forest) -> Float[Array, " features"]:
    """The mean of the trees' importances, scaled to total 1."""
    _check_forest(model)
    dtype = callers_float()
    return differentiable(lambda trees: _importances(trees).astype(dtype))(model.trees)


publish(__name__, *map(globals().get, __all__))
