"""What the grower asks of its two forms.

The frontier is the set of nodes that wait to be split. Each owns a run of a permutation of the
rows. A step takes one node on a CPU and thousands on a GPU, where every array below gains a
leading axis of nodes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.statistics import Description, Sums


class Limits(NamedTuple):
    """Between which a node's prediction must lie, under monotonic constraints."""

    low: Float[Array, "*nodes"]
    high: Float[Array, "*nodes"]


class Node(NamedTuple):
    start: Int[Array, "*nodes"]
    size: Int[Array, "*nodes"]
    depth: Int[Array, "*nodes"]
    seed: UInt[Array, "*nodes"]
    limits: Limits | None


class SummedNode(NamedTuple):
    """What the search for a cut needs to know about a node."""

    sums: Sums
    size: Int[Array, "*nodes"]
    seed: UInt[Array, "*nodes"]
    min_weight: Int[Array, "*nodes"]
    """The least weight of a side, in the node's fixed point."""
    min_gain: Float[Array, "*nodes"]
    """A cut that removes less than this share of the impurity is sure to be cut back."""
    limits: Limits | None


class Cut(NamedTuple):
    """The first cut whose score ties with the best: by draw, then rank, then missing right."""

    found: Bool[Array, "*nodes"]
    feature: Int[Array, "*nodes"]
    above: Int[Array, "*nodes"]
    """The lowest rank that goes right."""
    low: Int[Array, "*nodes"]
    """The threshold lies from this rank to the next field's. They are the ranks beside the cut,
    or for a random cut the lowest and the highest in the node. In a table that has no values they
    are rows of those ranks."""
    high: Int[Array, "*nodes"]
    n_left: Int[Array, "*nodes"]
    missing_left: Bool[Array, "*nodes"]
    levels: UInt[Array, "*nodes words"]
    """At a categorical cut, the levels that go left, as bits."""
    middle: Float[Array, "*nodes"] | None = None
    """Under monotonic constraints, the point between the two sides' predictions."""


class Frontier(Protocol):
    """The nodes that one step takes. Its other methods are called once each, in this order."""

    nodes: Node

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lift a function of one node to the nodes of this step."""

    def describe(self) -> tuple[Sums, Description]:
        """Add up each node's rows."""

    def root_weight(self, weight: Float[Array, "*nodes"]) -> Float[Array, ""]:
        """The weight of the root, which is remembered from the first step."""

    def split(self, node: SummedNode, wanted: Bool[Array, "*nodes"]) -> Cut:
        """Find each wanted node's best cut, and move the rows on its left to the run's front."""

    def record(self, described: Description, cut: Cut, threshold: Float[Array, "*nodes"]) -> None:
        """Write the nodes into the tree."""

    def open(self, left: Node, right: Node, where: Bool[Array, "*nodes"]) -> None:
        """Replace the nodes by their children."""
