"""Criteria for class labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxml._numerics import divide, log, ordered_sum, product
from jaxml.criteria._interface import ClassCriterion, Summary


def gini(counts: ArrayLike) -> Float[Array, "*batch"]:
    """One minus the sum of squared class shares, over the last axis. No rows give 0."""
    weights = jnp.asarray(counts) * 1.0
    total = weights.sum(-1, keepdims=True)
    shares = weights / jnp.where(total > 0, total, 1)
    return (shares * (1 - shares)).sum(-1)


def _squares(side: Summary) -> Float[Array, ""]:
    return ordered_sum(product(side.sums, side.sums))


@dataclass(frozen=True)
class Gini(ClassCriterion):
    """Gini impurity."""

    def impurity(self, node: Summary) -> Float[Array, ""]:
        shares = node.means
        return ordered_sum(product(shares, 1 - shares))

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return _squares(left) / left.weight + _squares(right) / right.weight


def _nats(side: Summary) -> Float[Array, ""]:
    """Weight times entropy."""
    return 0 - ordered_sum(product(side.sums, log(side.means)))


@dataclass(frozen=True)
class Entropy(ClassCriterion):
    """Shannon entropy, in bits."""

    def impurity(self, node: Summary) -> Float[Array, ""]:
        return jnp.abs(divide(_nats(node), product(math.log(2), node.weight)))

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        # Ties are judged relative to the score, so keep it as large as its rounding errors'
        # source, the node's weight.
        ceiling = product(int(self.n_classes).bit_length(), left.weight + right.weight)
        return ceiling - (_nats(left) + _nats(right))


@dataclass(frozen=True)
class _FromImpurity(ClassCriterion):
    function: Callable[[Array], Array]

    def impurity(self, node: Summary) -> Float[Array, ""]:
        return self.function(node.means)


def from_impurity(
    fn: Callable[[Float[Array, " classes"]], Float[Array, ""]], n_classes: int
) -> ClassCriterion:
    """A criterion from a function of the class shares, such as `lambda p: 1 - p.max()`."""
    if not callable(fn):
        raise ValueError(f"fn must be a function of the class shares, not {fn!r}.")
    return _FromImpurity(n_classes, fn)
