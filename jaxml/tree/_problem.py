"""What `tree.fit` and `forest.fit` share: checked arguments, the fit on the host, derivatives."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from jaxml._compact import stack
from jaxml._grower import (
    MAX_LEVELS,
    MAX_ROWS,
    MOST_WHOLE_WEIGHT,
    Bootstrap,
    Ranks,
    Settings,
    is_present,
    ranked_values,
    resolve,
)
from jaxml._host import Job, TrainingTable, as_float_table, check_size, grow_trees, rank_once
from jaxml._nodes import Categories, Tree, as_stack, leaves_of, zero_unless
from jaxml._numerics import (
    derived_from,
    differentiable,
    exponent,
    held_fixed,
    is_traced,
    power_of_two,
    take,
    widen,
)
from jaxml._pruning import downward, nodes_of
from jaxml._runtime import count_cores, form_of, to_host
from jaxml._validation import (
    are_valid,
    as_array,
    as_labels,
    as_table,
    as_targets,
    as_weights,
    check_number,
)
from jaxml.criteria import (
    ClassCriterion,
    Criterion,
    Summary,
    check_criterion,
    least_target,
    static_and_fields,
    with_fields,
)


class Given(NamedTuple):
    """The arguments in which a fit is differentiable, in the caller's own types."""

    y: Any
    weight: Any
    fields: tuple[Any, ...]
    """The criterion's arrays."""


class Problem(NamedTuple):
    """The checked arguments of a fit."""

    X: Any
    """A `Ranks`, or on the host perhaps still an array."""
    y: Array
    weight: Float[Array, " rows"]
    categories: Categories
    n_slots: int
    settings: Settings
    given: Given
    is_valid: Bool[Array, ""] | bool
    """Whether the traced targets and weights would pass the checks that others get."""


def as_categories(categories: Mapping[int, int] | None, n_features: int) -> Categories:
    return tuple(
        (
            check_number("A column in categories", column, 0, n_features - 1, whole=True),
            check_number("A number of levels in categories", n_levels, 1, MAX_LEVELS, whole=True),
        )
        for column, n_levels in sorted((categories or {}).items())
    )


def _table(X: Any, categories: Mapping[int, int] | None) -> tuple[Any, Categories]:
    if not isinstance(X, Ranks):
        X = as_table(X)
        check_size(*X.shape)
        return X, as_categories(categories, X.shape[1])
    if X.n_values.ndim != 1:
        raise ValueError("X must be a single result of tree.rank. For a batch, use jax.vmap.")
    if categories is not None and as_categories(categories, X.shape[1]) != X.facts.categories:
        raise ValueError("X was ranked with other categories. Pass categories to tree.rank.")
    return X, X.facts.categories


def as_ranked(X: Any, categories: Mapping[int, int] | None) -> Ranks:
    X, pairs = _table(X, categories)
    return X if isinstance(X, Ranks) else rank_once(X, pairs)


def pose(
    X: Any,
    y: Any,
    criterion: Criterion,
    sample_weight: Any,
    categories: Mapping[int, int] | None,
    others: Any,
    max_nodes: Any,
    **keywords: Any,
) -> Problem:
    """Check the arguments that `tree.fit` and `forest.fit` share."""
    X, pairs = _table(X, categories)
    n_rows, n_features = X.shape
    given = Given(as_array("y", y), as_weights(sample_weight, n_rows), ())
    X, y, weight, keywords = held_fixed((X, given.y, given.weight, keywords))
    classes, raw_y = isinstance(criterion, ClassCriterion), y
    y = as_labels(y, n_rows, criterion.n_classes) if classes else as_targets(y, n_rows)  # type: ignore[attr-defined]
    weight = widen(as_weights(weight, n_rows))
    check_criterion(criterion, y, weight)
    fields = static_and_fields(criterion)[1]
    given = Given(y if classes else given.y, given.weight, fields)
    if is_traced(max_nodes):
        raise ValueError("max_nodes sets a shape, so it cannot be traced. Trace max_depth instead.")
    if max_nodes is not None:
        max_nodes = check_number("max_nodes", max_nodes, 1, 2 * MAX_ROWS, whole=True)
    form = form_of(X, y, weight, others, keywords, held_fixed(fields))
    about = (weight > 0).sum(), range(n_features), y.shape[1:]
    settings = resolve(criterion, form, *about, max_nodes=max_nodes, **keywords)
    whole = sample_weight is None and n_rows < MOST_WHOLE_WEIGHT
    settings = settings._replace(static=replace(settings.static, whole_weights=whole))
    if settings.static.form != "cpu" or is_traced(given):
        X = as_ranked(X, categories)
    elif not isinstance(X, Ranks):
        X = as_float_table(X)
    least = least_target(criterion)
    is_valid = are_valid(raw_y, weight, getattr(criterion, "n_classes", 0) * classes, least)
    return Problem(X, y, weight, pairs, max_nodes or 2 * n_rows - 1, settings, given, is_valid)


def described(tree: Tree, problem: Problem) -> Tree:
    tree = tree.replace(
        n_features=problem.X.shape[1], categories=problem.categories, classifier=problem.y.ndim == 1
    )
    return void_unless(problem.is_valid, tree)


def void_unless(is_valid: Bool[Array, ""] | bool, tree: Tree) -> Tree:
    """A traced argument cannot be refused, so a fault in it makes every prediction NaN."""
    if is_valid is True:
        return tree
    spoilt = {
        name: jnp.where(is_valid, getattr(tree, name), jnp.nan) for name in ("value", "impurity")
    }
    return tree.replace(**spoilt)


def fit_on_host(
    problem: Problem, bootstrap: Bootstrap, seeds: NDArray, indices: Any, device: jax.Device
) -> Tree:
    """The stacked trees of a problem that is not traced, in NumPy arrays."""
    table = TrainingTable(problem.X, problem.categories, (device,), count_cores())
    job = Job(table, np.asarray(problem.y), bootstrap, seeds, to_host(indices), problem.settings)
    return stack(list(grow_trees(job)), problem.n_slots)


def with_derivatives(problem: Problem, tree: Tree, counts: Int[Array, " rows"] | int = 1) -> Tree:
    """The same tree, with the derivatives that it has if its splits are held fixed.

    The grower adds up integers, which have none. So under differentiation, and only then, each node
    is described again from its rows in floating point. Their weights are the given ones times
    `counts`.
    """
    if not is_traced(problem.given):
        return tree

    keys, leaf_keys = _keys(held_fixed(tree), problem.X)

    # One field at a time, so that an infinite slope of an impurity cannot spoil a value's.
    def field(name: str) -> Array:
        describe = partial(_describe, name, problem.settings.static.method.criterion)
        return derived_from(describe, getattr(tree, name), keys, leaf_keys, counts, problem.given)

    return tree.replace(**{name: field(name) for name in ("value", "impurity", "weight")})


@jax.jit
def _keys(tree: Tree, X: Ranks) -> tuple[Int[Array, " nodes"], Int[Array, " rows"]]:
    """`depth << 32 | start` of each node, and of each row's leaf. The nodes' keys ascend.

    With the rows in the order of their leaves, each node owns the run from its `start` on.
    """

    def first_row(node: Array, parents: Array) -> Array:
        return parents + jnp.where(node % 2 == 0, take(tree.n_rows, node - 1), 0)

    start = downward(tree, first_row, jnp.zeros_like(tree.n_rows))
    keys = jnp.where(
        nodes_of(tree) < tree.n_nodes, tree.depth.astype(jnp.int64) << 32 | start, 2**62
    )
    return keys, keys[
        leaves_of(as_stack(tree), ranked_values(lax.optimization_barrier(X)), "gpu")[0]
    ]


@partial(jax.jit, static_argnums=(0, 1))
def _describe(
    name: str, static: Any, keys: Array, leaf_keys: Array, counts: Any, given: Given
) -> Array:
    y = given.y
    if not isinstance(with_fields(static, given.fields), ClassCriterion):
        y = y.astype(jnp.float64).reshape(len(y), -1)
    given = Given(y, counts * given.weight.astype(jnp.float64), given.fields)
    by_level = differentiable(partial(_describe_level, name, static), summed=True)
    return by_level((leaf_keys.max() >> 32) + 1, keys, leaf_keys, given)


def _describe_level(
    name: str,
    static: Any,
    level: Int[Array, ""],
    keys: Int[Array, " nodes"],
    leaf_keys: Int[Array, " rows"],
    given: Given,
) -> Float[Array, "nodes ..."]:
    """One field of the nodes at this depth, and zero for the others."""
    (y, weight, fields), n_slots = given, len(keys)
    criterion, depth = with_fields(static, fields), jnp.minimum(level, leaf_keys.max() >> 32)
    first, inside = jnp.searchsorted(keys, depth << 32), leaf_keys >> 32 >= depth
    node = jnp.searchsorted(keys, depth << 32 | leaf_keys & 2**32 - 1, side="right") - 1
    # Whatever is left out stands in for a part of the first node, so that it computes no NaN.
    node, weight = jnp.where(inside, node, first), jnp.where(inside, weight, 0.0)
    present = jnp.where(is_present(weight), node, n_slots)
    low, high, heaviest = (
        reduce(values, present, n_slots + 1)
        for reduce, values in [
            (jax.ops.segment_min, jnp.nan_to_num(y)),
            (jax.ops.segment_max, jnp.nan_to_num(y)),
            (jax.ops.segment_max, weight),
        ]
    )
    y = jnp.where((inside & jnp.isfinite(y).T).T, y, low[node])
    unit = power_of_two(exponent(heaviest))
    weight = weight / unit[node]
    amounts = weight[:, None] * jax.vmap(criterion.statistics)(y, low[node], high[node])
    total, sums = (jax.ops.segment_sum(terms, node, n_slots + 1) for terms in (weight, amounts))
    slots = jnp.where(keys >> 32 == depth, jnp.arange(n_slots), first)
    nodes = take(Summary(total, sums, low, high, unit), slots)
    found = (
        nodes.weight * nodes.unit if name == "weight" else jax.vmap(getattr(criterion, name))(nodes)
    )
    return zero_unless(keys >> 32 == level, found.astype(jnp.float64))
