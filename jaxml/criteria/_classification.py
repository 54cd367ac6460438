"""Criteria for class labels."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxml.criteria._interface import ClassCriterion, Summary
from jaxml.criteria._terms import EntropyTerms, GiniTerms


def gini(counts: ArrayLike) -> Float[Array, "*batch"]:
    """One minus the sum of squared class shares, over the last axis. No rows give 0."""
    weights = jnp.asarray(counts) * 1.0
    total = weights.sum(-1, keepdims=True)
    shares = weights / jnp.where(total > 0, total, 1)
    return (shares * (1 - shares)).sum(-1)


@dataclass(frozen=True)
class Gini(ClassCriterion):
    """Gini impurity."""

    def impurity(self, node: Summary) -> Float[Array, ""]:
        return GiniTerms().impurity_of(node)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return GiniTerms().score_of(left, right)


@dataclass(frozen=True)
class Entropy(ClassCriterion):
    """Shannon entropy, in bits."""

    def impurity(self, node: Summary) -> Float[Array, ""]:
        return EntropyTerms().impurity_of(node)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return EntropyTerms().score_of(left, right)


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
