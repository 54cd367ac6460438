"""The interface that built-in and user-written criteria share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._numerics import exact, ordered_sum
from jaxml.criteria._fields import register

TermSum = tuple[Float[Array, ""], Float[Array, ""]]
"""The sum of a side's terms, and its weight."""
C = TypeVar("C", bound=type)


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


@dataclass(frozen=True)
class ClassTerms(ABC):
    """A criterion as a sum over the classes.

    In each method, `own` is the weight of one class and `weight` that of all.
    """

    gains_are_scores = False
    """Whether the sides' gains add up to the very score, if their weights are whole numbers."""

    @abstractmethod
    def impurity_term(self, own: Array, weight: Array) -> Array: ...

    @abstractmethod
    def impurity(self, node: TermSum) -> Float[Array, ""]: ...

    @abstractmethod
    def score_term(self, own: Array, weight: Array) -> Array: ...

    @abstractmethod
    def score(
        self, left: TermSum, right: TermSum, n_classes: Int[Array, ""]
    ) -> Float[Array, ""]: ...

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
        def summed(side: Summary) -> TermSum:
            return ordered_sum(self.score_term(side.sums, side.weight)), side.weight

        return self.score(summed(left), summed(right), jnp.int32(left.sums.size))


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What jaxml knows of one of its own criteria. A subclass inherits none of it.

    With `terms` or `gain`, the CPU's search bounds the scores, and skips most cuts.
    """

    names: tuple[str, ...] = ()
    """By which the estimators take it."""
    terms: ClassTerms | None = None
    """For labels: the criterion class by class, if it is a sum over the classes."""
    gain: Callable[[Summary], Array] | None = None
    """For real targets: one side's part of the score, which joining two sides never raises."""
    permits: Callable[[Summary], Array] | None = None
    """With `gain`, the test that each side of a cut must pass, if there is one."""
    quadratic: bool = False
    """Whether the loss is the sum of the rows' squared distances from their mean."""
    medians: bool = False
    """Whether nodes and cuts are judged by their medians, and not by the criterion's methods."""
    least_target: float = -math.inf
    """No target may be lower, and some must be higher."""


BUILT_IN: dict[type, Traits] = {}


def built_in(*names: str, **traits: Any) -> Callable[[C], C]:
    """Declare a criterion's `Traits`. The estimators and the model file then know it."""

    def declare(kind: C) -> C:
        BUILT_IN[kind] = Traits(names=names, **traits)
        return kind

    return declare


def traits_of(criterion: object) -> Traits:
    return BUILT_IN.get(type(criterion), Traits())


def named_criteria(for_labels: bool) -> dict[str, type]:
    kinds = (kind for kind in BUILT_IN if issubclass(kind, ClassCriterion) == for_labels)
    return {name: kind for kind in kinds for name in BUILT_IN[kind].names}
