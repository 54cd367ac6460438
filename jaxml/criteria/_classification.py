"""Criteria for class labels.

Gini impurity and entropy are stated as sums over the classes, to which an absent class adds
nothing. A node can then be scored at the cost of the classes that it holds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxml._numerics import bit_length, divide, exact, first_largest, log, ordered_sum, product
from jaxml.criteria._interface import (
    ClassCriterion,
    ClassTerms,
    Criterion,
    Summary,
    TermSum,
    built_in,
)


class GiniTerms(ClassTerms):
    gains_are_scores = True

    def impurity_term(self, own: Array, weight: Array) -> Array:
        share = divide(own, weight)
        return product(share, 1 - share)

    def impurity(self, node: TermSum) -> Float[Array, ""]:
        return node[0]

    def score_term(self, own: Array, weight: Array) -> Array:
        return product(own, own)

    def score(self, left: TermSum, right: TermSum, n_classes: Int[Array, ""]) -> Float[Array, ""]:
        return left[0] / left[1] + right[0] / right[1]

    def gain_term(self, own: Array) -> Array:
        return own * own

    def gain(self, terms: Array, weight: Array) -> Array:
        return terms / jnp.maximum(weight, 1)

    def pure_gain(self, weight: Array) -> Array:
        return weight


class EntropyTerms(ClassTerms):
    def impurity_term(self, own: Array, weight: Array) -> Array:
        return product(own, log(divide(own, weight)))

    def impurity(self, node: TermSum) -> Float[Array, ""]:
        return jnp.abs(divide(node[0], product(math.log(2), node[1])))

    score_term = impurity_term

    def score(self, left: TermSum, right: TermSum, n_classes: Int[Array, ""]) -> Float[Array, ""]:
        # Ties are judged relative to the score, so keep it as large as its rounding errors'
        # source, the node's weight.
        ceiling = product(bit_length(n_classes), left[1] + right[1])
        return ceiling + (left[0] + right[0])

    def gain_term(self, own: Array) -> Array:
        return own * log(own)

    def gain(self, terms: Array, weight: Array) -> Array:
        return terms - self.gain_term(weight)

    def pure_gain(self, weight: Array) -> Array:
        return jnp.zeros_like(weight)


def gini(counts: ArrayLike) -> Float[Array, "*batch"]:
    """One minus the sum of squared class shares, over the last axis. No rows give 0."""
    weights = jnp.asarray(counts) * 1.0
    total = weights.sum(-1, keepdims=True)
    shares = weights / jnp.where(total > 0, total, 1)
    return (shares * (1 - shares)).sum(-1)


@built_in("gini", terms=GiniTerms(), quadratic=True)
@dataclass(frozen=True)
class Gini(ClassCriterion):
    """Gini impurity."""

    def impurity(self, node: Summary) -> Float[Array, ""]:
        return GiniTerms().impurity_of(node)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return GiniTerms().score_of(left, right)


@built_in("entropy", "log_loss", terms=EntropyTerms())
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


@dataclass(frozen=True)
class SeveralOutputs(Criterion):
    """Gini impurity or entropy, averaged over outputs. A target flags each output's class."""

    terms: ClassTerms
    n_outputs: int

    def statistics(self, y: Float[Array, " classes"], low: Array, high: Array) -> Array:
        return y

    def impurity(self, node: Summary) -> Float[Array, ""]:
        return product(1 / self.n_outputs, self.terms.impurity_of(node))

    def value(self, node: Summary) -> Float[Array, " classes"]:
        return node.means

    def gain(self, side: Summary) -> Float[Array, ""]:
        terms = ordered_sum(self.terms.score_term(side.sums, side.weight))
        if isinstance(self.terms, GiniTerms):
            return terms / side.weight
        # This keeps a gain positive, and as large as the source of its rounding errors.
        return terms + product(self.n_outputs * side.sums.size.bit_length(), side.weight)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return self.gain(left) + self.gain(right)

    def order(self, level: Summary, node: Summary) -> Float[Array, ""]:
        """The share of the class that divides the node most evenly."""
        evenest = jnp.arange(node.sums.size) == first_largest(-jnp.abs(node.means - 0.5))
        return exact.largest(jnp.where(evenest, level.means, 0.0))
