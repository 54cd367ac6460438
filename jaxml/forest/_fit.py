"""Fitting a forest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Int

from jaxml._grower import (
    Params,
    Problem,
    PruneParams,
    Ranked,
    StaticParams,
    TrainingTable,
    described,
    grow_tree,
    pose,
)
from jaxml._nodes import Tree, resized, stack
from jaxml._numerics import as_key, held_fixed, is_traced, namespace, without_derivative, x64
from jaxml._runtime import as_result, count_cores, device_of, to_host
from jaxml._validation import check_choice, check_number
from jaxml.criteria import ClassCriterion, Criterion
from jaxml.forest._job import Job
from jaxml.forest._sampling import (
    MAX_TREES,
    Bootstrap,
    Population,
    as_indices,
    count_draws,
    most_rows_drawn,
    tree_seed,
)
from jaxml.forest._schedule import grow_trees
from jaxml.tree import cut_back, with_derivatives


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
    X: Ranked,
    y: Array,
    bootstrap: Bootstrap,
    indices: Array | None,
    params: Params,
    pruning: PruneParams,
    static: StaticParams,
    n_trees: int,
    n_slots: int,
) -> Tree:
    y, bootstrap, indices, params = lax.optimization_barrier((y, bootstrap, indices, params))

    n_draws = bootstrap.max_draws if indices is None else indices.shape[1]
    static = replace(static, most_rows=most_rows_drawn(n_draws, len(y), indices is None))

    def one(number: Array, indices: Array | None) -> Tree:
        seed = tree_seed(bootstrap.key, number)
        weight = bootstrap.weights(seed, indices, y)
        tree = cut_back(grow_tree(X.ranks, y, weight, seed, params, static, "trees"), pruning)
        return resized(tree, n_slots)

    return jax.vmap(one, axis_name="trees")(jnp.arange(n_trees, dtype=jnp.int32), indices)


@partial(jax.jit, static_argnames="n_trees")
def _counts(bootstrap: Bootstrap, indices: Array | None, n_trees: int) -> Int[Array, "trees *rows"]:
    def one(number: Array, indices: Array | None) -> Array:
        counts = bootstrap.counts(tree_seed(bootstrap.key, number), indices)
        return jnp.int32(1) if counts is None else counts

    return jax.vmap(one)(jnp.arange(n_trees, dtype=jnp.int32), indices)


def _fit_on_host(
    problem: Problem, bootstrap: Bootstrap, indices: Any, n_trees: int, device: jax.Device
) -> Tree:
    devices, n_threads = (device,), count_cores()
    table = TrainingTable(problem.X, problem.categories, devices, n_threads)
    y, indices = np.asarray(problem.y), to_host(indices)
    job = Job(table, y, bootstrap, range(n_trees), indices, problem.settings, devices, n_threads)
    return as_result(stack(list(grow_trees(job)), problem.n_slots), device)


@x64
def fit(
    X: ArrayLike | Ranked,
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
    n_rows, sampling = len(problem.y), Bootstrap(as_key(key), problem.weight)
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
        sampling = Bootstrap(
            sampling.key, namespace(problem.weight).ones(n_rows), rows, n_draws, max_draws
        )
    n_trees = check_number("n_trees", 100 if n_trees is None else n_trees, 1, MAX_TREES, whole=True)
    if problem.settings.static.form == "cpu":
        device = device_of(held_fixed((X, y, sample_weight)))
        trees = _fit_on_host(problem, sampling, indices, n_trees, device)
    else:
        about = *problem.settings, n_trees, problem.n_slots
        trees = _fit(problem.X, problem.y, sampling, indices, *about)
    trees = described(trees, problem)
    if is_traced(problem.given):
        counts = _counts(sampling, indices, n_trees)
        trees = jax.vmap(partial(with_derivatives, problem))(trees, counts)
    return Forest(trees)
