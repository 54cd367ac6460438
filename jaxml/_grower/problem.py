"""Checking the arguments that every fit of trees shares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxml._grower.params import Settings, resolve
from jaxml._grower.ranked import Ranked, as_categories, rank_once
from jaxml._grower.training_table import MAX_ROWS, check_size
from jaxml._nodes import Categories, Tree
from jaxml._numerics import held_fixed, is_traced, widen
from jaxml._runtime import form_of
from jaxml._validation import (
    are_valid,
    as_array,
    as_labels,
    as_table,
    as_targets,
    as_weights,
    check_number,
)
from jaxml.criteria import ClassCriterion, Criterion, Poisson, check_criterion, static_and_fields


class Given(NamedTuple):
    """The arguments in which a fit is differentiable, in the caller's own types."""

    y: Any
    weight: Any
    fields: tuple[Any, ...]
    """The criterion's arrays."""


class Problem(NamedTuple):
    """The checked arguments of a fit."""

    X: Any
    """A `Ranked`, or on the host perhaps still an array."""
    y: Array
    weight: Float[Array, " rows"]
    categories: Categories
    n_slots: int
    settings: Settings
    given: Given
    is_valid: Bool[Array, ""] | bool
    """Whether the traced targets and weights would pass the checks that others get."""


def _table(X: Any, categories: Mapping[int, int] | None) -> tuple[Any, Categories]:
    if not isinstance(X, Ranked):
        X = as_table(X)
        check_size(*X.shape)
        return X, as_categories(categories, X.shape[1])
    if X.n_values.ndim != 1:
        raise ValueError("X must be a single result of tree.rank. For a batch, use jax.vmap.")
    if categories is not None and as_categories(categories, X.shape[1]) != X.categories:
        raise ValueError("X was ranked with other categories. Pass categories to tree.rank.")
    return X, X.categories


def as_ranked(X: Any, categories: Mapping[int, int] | None) -> Ranked:
    X, pairs = _table(X, categories)
    return X if isinstance(X, Ranked) else rank_once(X, pairs)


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
    if settings.static.form != "cpu" or is_traced(given):
        X = as_ranked(X, categories)
    elif not isinstance(X, Ranked):
        X = np.asarray(X).astype(np.float32 if X.dtype == np.float32 else np.float64, copy=False)
    least = 0.0 if isinstance(criterion, Poisson) else -np.inf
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
