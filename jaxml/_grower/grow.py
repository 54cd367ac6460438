"""The algorithm: nodes are described and split until none is left.

The frontier is the set of nodes that wait to be split. Each owns a run of a permutation of the
rows. A step takes one node on a CPU (`cpu/depth_first.py`) and thousands on a GPU
(`gpu/queue.py`), where every array below gains a leading axis of nodes.
"""

from collections.abc import Callable
from typing import Any, Protocol

from jax import Array
from jaxtyping import Bool, Float

from jaxml._grower.rules import Cut, Limits, Node, Rules, SummedNode
from jaxml._grower.statistics import Description, Sums


class Frontier(Protocol):
    """The nodes that one step takes. Its other methods are called once each, in this order."""

    nodes: Node

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lift a function of one node to the nodes of this step."""

    def describe(self) -> tuple[Sums, Description]:
        """Add up each node's rows."""

    def root_weight(self, weight: Float[Array, "*nodes"]) -> Float[Array, "*nodes"]:
        """The weight of each node's root, which is remembered from the step that took it."""

    def split(self, node: SummedNode, wanted: Bool[Array, "*nodes"]) -> Cut:
        """Find each wanted node's best cut, and move the rows on its left to the run's front."""

    def record(self, described: Description, cut: Cut, threshold: Float[Array, "*nodes"]) -> None:
        """Write the nodes into the tree."""

    def open(self, left: Node, right: Node, where: Bool[Array, "*nodes"]) -> None:
        """Replace the nodes by their children."""


def split_nodes(frontier: Frontier, rules: Rules) -> None:
    """One step of growth, in either form."""
    sums, described = frontier.describe()
    if limits := frontier.nodes.limits:
        described = frontier.each(Limits.within)(limits, described)
    root_weight = frontier.root_weight(described.weight)
    node, wanted = frontier.each(rules.admit)(root_weight, frontier.nodes, sums, described)
    cut = frontier.split(node, wanted)
    frontier.record(described, cut, frontier.each(rules.threshold)(node, cut))
    frontier.open(*rules.children(frontier.nodes, cut), cut.found)
