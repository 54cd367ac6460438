"""Checking the arguments that every fit of trees shares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxml._grower.params import Settings, resolve
from jaxml._grower.training_table import check_size
from jaxml._nodes import Categories, Tree
from jaxml._numerics import is_traced
from jaxml._runtime import form_of
from jaxml._validation import as_labels, as_table, as_targets, as_weights, check_number
from jaxml.criteria import ClassCriterion, Criterion, check_criterion, layout_of

MAX_LEVELS = 2**14


class Problem(NamedTuple):
    """The checked arguments of a fit."""

    X: Array
    y: Array
    weight: Float[Array, " rows"]
    categories: Categories
    may_miss: bool
    settings: Settings


def targets_for(criterion: Criterion, y: Any, n_rows: int) -> Array:
    y = lax.stop_gradient(y) if is_traced(y) else y
    if isinstance(criterion, ClassCriterion):
        return as_labels(y, n_rows, criterion.n_classes)
    return as_targets(y, n_rows)


def pose(
    X: Any,
    y: Any,
    criterion: Criterion,
    sample_weight: Any,
    categories: Mapping[int, int] | None,
    others: Any,
    **keywords: Any,
) -> Problem:
    """Check the arguments that `tree.fit` and `forest.fit` share."""
    X = as_table(X)
    check_size(*X.shape)
    y, weight = targets_for(criterion, y, len(X)), as_weights(sample_weight, len(X))
    check_criterion(criterion, y, weight)
    pairs = tuple(
        (
            check_number("A column in categories", column, 0, X.shape[1] - 1, whole=True),
            check_number("A number of levels in categories", n_levels, 1, MAX_LEVELS, whole=True),
        )
        for column, n_levels in sorted((categories or {}).items())
    )
    form = form_of(X, y, weight, others, keywords)
    if form == "cpu":
        X, y = np.asarray(X), np.asarray(y)
        X = X if X.dtype == np.float32 else X.astype(np.float64, copy=False)
    layout = layout_of(criterion, y.shape[1:])
    settings = resolve(criterion, form, (weight > 0).sum(), range(X.shape[1]), layout, **keywords)
    may_miss = jnp.issubdtype(X.dtype, jnp.floating) and (is_traced(X) or bool(np.isnan(X).any()))
    X, weight = (lax.stop_gradient(a) if is_traced(a) else a for a in (X, weight))
    return Problem(X, y, weight.astype("float64"), pairs, bool(may_miss), settings)


def described(tree: Tree, problem: Problem) -> Tree:
    classifier = isinstance(problem.settings.static.criterion, ClassCriterion)
    return tree.replace(
        n_features=problem.X.shape[1], categories=problem.categories, classifier=classifier
    )
