"""The interface that built-in and user-written criteria share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._numerics import exact
from jaxml.criteria._fields import register


class Summary(NamedTuple):
    """What a criterion knows about a node, or about one side of a cut in it.

    Attributes:
        weight: Total weight of the rows, in a unit that is common to one node.
        sums: Weighted sums of the rows' statistics, in the same unit.
        low: The node's least target, for each output.
        high: The node's greatest target, for each output.
        unit: Multiplies `weight` and `sums` into the caller's own weights.
        centre: For the built-in statistics of real targets alone: what they are measured from.
    """

    weight: Float[Array, ""]
    sums: Float[Array, " statistics"]
    low: Array
    high: Array
    unit: Float[Array, ""] | float = 1.0
    centre: Float[Array, " outputs"] | None = None

    @property
    def means(self) -> Float[Array, " statistics"]:
        """Weighted means of the statistics. For a `ClassCriterion`, the class shares."""
        return exact.divide(self.sums, self.weight)


class Criterion(ABC):
    """Additive per-row statistics, and the impurity and prediction that follow from their sums.

    Methods are traced by JAX and see one row or one node at a time. Make a criterion a frozen
    dataclass. Its fields that hold arrays are then pytree leaves, which may be traced and mapped.
    The others are static: equal values share a program, and a new value compiles again.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        register(cls)
        return super().__new__(cls)

    @abstractmethod
    def statistics(
        self, y: Float[Array, " outputs"], low: Array, high: Array
    ) -> Float[Array, " statistics"]:
        """One row's statistics. Centring on the node's range, `low` to `high`, keeps precision."""

    @abstractmethod
    def impurity(self, node: Summary) -> Float[Array, ""]:
        """Impurity per unit of weight."""

    @abstractmethod
    def value(self, node: Summary) -> Float[Array, " values"]:
        """What the node predicts."""

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        """How good a cut is. The highest score wins; -inf or NaN rules a cut out."""
        return -(left.weight * self.impurity(left) + right.weight * self.impurity(right))

    def order(self, level: Summary, node: Summary) -> Float[Array, ""]:
        """The number by which a categorical feature's levels are lined up to be cut."""
        return self.value(level)[0] - self.value(node)[0]


@dataclass(frozen=True)
class ClassCriterion(Criterion):
    """A criterion of the class shares. Only `impurity` is left to write."""

    n_classes: int

    def __post_init__(self) -> None:
        if not isinstance(self.n_classes, Integral) or self.n_classes < 1:
            raise ValueError(f"n_classes must be a positive integer, not {self.n_classes!r}.")

    def statistics(self, y: Int[Array, ""], low: Array, high: Array) -> Float[Array, " classes"]:
        return jax.nn.one_hot(y, self.n_classes, dtype=jnp.float64)

    def value(self, node: Summary) -> Float[Array, " classes"]:
        return node.means

    def order(self, level: Summary, node: Summary) -> Float[Array, ""]:
        """The share of the node's heaviest class: optimal for two classes, a heuristic for more."""
        heaviest = jnp.arange(node.sums.size) == exact.first_largest(node.sums)
        return exact.largest(jnp.where(heaviest, level.sums, 0.0)) / level.weight
