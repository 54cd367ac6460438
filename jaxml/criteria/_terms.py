"""Gini impurity and entropy as sums over the classes, to which an absent class adds nothing.

Stated so, a node can be scored at the cost of the classes that it holds.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._numerics import bit_length, divide, log, ordered_sum, product
from jaxml.criteria._interface import Summary

Side = tuple[Float[Array, ""], Float[Array, ""]]
"""The sum of a side's terms, and its weight."""


@dataclass(frozen=True)
class ClassTerms(ABC):
    """In each method, `own` is the weight of one class and `weight` that of all."""

    score_terms_use_weight = False

    @abstractmethod
    def impurity_term(self, own: Array, weight: Array) -> Array: ...

    @abstractmethod
    def impurity(self, node: Side) -> Float[Array, ""]: ...

    @abstractmethod
    def score_term(self, own: Array, weight: Array) -> Array: ...

    @abstractmethod
    def score(self, left: Side, right: Side, n_classes: Int[Array, ""]) -> Float[Array, ""]: ...

    # A gain is a side's part of the score, up to a constant and to rounding. It serves to bound
    # scores, because the gain of two sets of rows together never exceeds the sum of theirs.

    @abstractmethod
    def gain_term(self, own: Array) -> Array: ...

    @abstractmethod
    def gain(self, terms: Array, weight: Array) -> Array: ...

    @abstractmethod
    def pure_gain(self, weight: Array) -> Array:
        """The gain of rows of one class, which is the most that their weight can have."""

    def impurity_of(self, node: Summary) -> Float[Array, ""]:
        return self.impurity((ordered_sum(self.impurity_term(node.sums, node.weight)), node.weight))

    def score_of(self, left: Summary, right: Summary) -> Float[Array, ""]:
        def summed(side: Summary) -> Side:
            return ordered_sum(self.score_term(side.sums, side.weight)), side.weight

        return self.score(summed(left), summed(right), jnp.int32(left.sums.size))


class GiniTerms(ClassTerms):
    def impurity_term(self, own: Array, weight: Array) -> Array:
        share = divide(own, weight)
        return product(share, 1 - share)

    def impurity(self, node: Side) -> Float[Array, ""]:
        return node[0]

    def score_term(self, own: Array, weight: Array) -> Array:
        return product(own, own)

    def score(self, left: Side, right: Side, n_classes: Int[Array, ""]) -> Float[Array, ""]:
        return left[0] / left[1] + right[0] / right[1]

    def gain_term(self, own: Array) -> Array:
        return own * own

    def gain(self, terms: Array, weight: Array) -> Array:
        return terms / jnp.maximum(weight, 1)

    def pure_gain(self, weight: Array) -> Array:
        return weight


class EntropyTerms(ClassTerms):
    score_terms_use_weight = True

    def impurity_term(self, own: Array, weight: Array) -> Array:
        return product(own, log(divide(own, weight)))

    def impurity(self, node: Side) -> Float[Array, ""]:
        return jnp.abs(divide(node[0], product(math.log(2), node[1])))

    score_term = impurity_term

    def score(self, left: Side, right: Side, n_classes: Int[Array, ""]) -> Float[Array, ""]:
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
