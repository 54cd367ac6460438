"""The pruning functions. Each returns a tree of the same shapes, with its nodes renumbered."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxml._grower import PruneParams
from jaxml._nodes import Tree
from jaxml._numerics import differentiable, held_fixed, without_derivative, x64
from jaxml._pruning import (
    PruningPath,
    Sample,
    collapse_by_critical_value,
    cut_back,
    describe_by_levels,
    graft_by_critical_value,
    path_of,
    prune_by_errors,
    refit,
)
from jaxml._validation import (
    are_valid,
    as_labels,
    as_table,
    as_targets,
    as_weights,
    check_choice,
    check_number,
    check_share,
)
from jaxml.criteria import ClassCriterion, Criterion, check_criterion, static_and_fields
from jaxml.tree._fit import check_tree
from jaxml.tree._problem import void_unless

_by_errors = jax.jit(prune_by_errors, static_argnames="graft")
_collapse, _graft = jax.jit(collapse_by_critical_value), jax.jit(graft_by_critical_value)
_cut_back, _path = jax.jit(cut_back), jax.jit(path_of)
_refit = jax.jit(refit, static_argnames="keep_leaves")


def _collapse_by_errors(model: Tree, sample: Sample, is_valid: Any) -> Tree:
    return void_unless(is_valid, _by_errors(model, sample, graft=False))


def _check_prunable(model: Tree) -> None:
    check_tree(model)
    if model.slope is not None:
        raise ValueError(
            "A tree with linear leaves cannot be pruned as it is. Use the estimator's prune."
        )


def _sample(model: Tree, X: Any, y: Any, weight: Any) -> Sample:
    X, width = as_table(X, model.n_features), model.value.shape[1]
    y = as_labels(y, len(X), width) if model.classifier else as_targets(y, len(X))
    return Sample(X, y, as_weights(weight, len(X)).astype("float64"))


def _refitter(
    model: Tree, criterion: Criterion | None, X: Any, y: Any, weight: Any, tie_break: str
) -> Callable[[Tree, bool], Tree]:
    if criterion is None or X is None or y is None:
        raise ValueError(
            "graft=True recounts the nodes, so it needs criterion, X_train and y_train."
        )
    if isinstance(criterion, ClassCriterion) != model.classifier:
        raise ValueError(
            f"criterion must be the one that the tree was grown with, not {criterion!r}."
        )
    sample = _sample(model, X, y, weight)
    check_criterion(criterion, sample.y, sample.weight)
    first_seen = check_choice("tie_break", tie_break, "class_order", "first_seen") == "first_seen"

    def recount(tree: Tree, keep_leaves: bool) -> Tree:
        static, fields = static_and_fields(criterion)
        tree, rows, fields = without_derivative(
            (tree, sample._replace(X=held_fixed(sample.X)), fields),
            "graft=True has no derivative. Use graft=False, or jax.lax.stop_gradient.",
        )
        found = describe_by_levels(tree, rows, static, fields, first_seen)
        is_valid = are_valid(sample.y, sample.weight, model.value.shape[1] * model.classifier)
        return void_unless(is_valid, _refit(tree, *found, keep_leaves))

    return recount


@x64
def prune_reduced_error(
    model: Tree,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    graft: bool = False,
    criterion: Criterion | None = None,
    X_train: ArrayLike | None = None,
    y_train: ArrayLike | None = None,
    train_weight: ArrayLike | None = None,
    tie_break: str = "class_order",
) -> Tree:
    """Remove the splits that do not lower the error on these rows.

    With `graft=False` a pruned node becomes a leaf. With `graft=True` it is replaced by one of
    its branches; leaves keep their values, and the nodes are counted again from `X_train`,
    `y_train` and `train_weight` with the `criterion` and `tie_break` that grew the tree.
    """
    _check_prunable(model)
    sample = _sample(model, X, y, sample_weight)
    if not model.classifier and sample.y.shape[1] != model.value.shape[1]:
        raise ValueError(
            f"y has {sample.y.shape[1]} outputs, but the tree predicts {model.value.shape[1]}."
        )
    is_valid = are_valid(sample.y, sample.weight, model.value.shape[1] * model.classifier)
    if not graft:
        return differentiable(_collapse_by_errors)(model, sample, is_valid)
    recount = _refitter(model, criterion, X_train, y_train, train_weight, tie_break)
    return void_unless(is_valid, recount(_by_errors(model, sample, True), True))


@x64
def prune_critical_value(
    model: Tree,
    critical_fraction: ArrayLike = 0.8,
    *,
    graft: bool = False,
    criterion: Criterion | None = None,
    X_train: ArrayLike | None = None,
    y_train: ArrayLike | None = None,
    train_weight: ArrayLike | None = None,
    tie_break: str = "class_order",
) -> Tree:
    """Remove the splits that score worse than the best `critical_fraction` of them.

    With `graft=False` a split stays if one below it stays. With `graft=True` it is replaced by
    a branch, and all nodes are refitted on the training rows. That removes splits near the
    root, and often costs accuracy.
    """
    _check_prunable(model)
    fraction = jnp.asarray(check_share("critical_fraction", critical_fraction), jnp.float64)
    if not graft:
        return differentiable(_collapse)(model, fraction)
    recount = _refitter(model, criterion, X_train, y_train, train_weight, tie_break)
    return recount(_graft(model, fraction), False)


@x64
def prune_cost_complexity(model: Tree, alpha: ArrayLike) -> Tree:
    """The smallest subtree that minimises impurity plus `alpha` a leaf. Zero prunes nothing."""
    _check_prunable(model)
    alpha = jnp.asarray(check_number("alpha", alpha, 0), jnp.float64)
    return differentiable(_cut_back)(model, PruneParams(None, None, alpha))


@x64
def cost_complexity_path(model: Tree) -> PruningPath:
    """The penalties at which the pruned tree changes, and its total leaf impurity at each."""
    check_tree(model)
    message = "cost_complexity_path has no derivative. Pass jax.lax.stop_gradient(model)."
    return _path(without_derivative(model, message))
