"""What the GPU form carries from step to step: the queue of open nodes, and the log."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._grower.gpu.sizes import QueueSizes
from jaxml._grower.params import UNLIMITED, Method, StaticParams
from jaxml._grower.rules import Node, root_of
from jaxml._nodes import Tree, map_nodes
from jaxml._numerics import stable_order, take


class Ring(NamedTuple):
    """A queue in arrays of a fixed length."""

    arrays: Any
    head: Int[Array, ""]
    size: Int[Array, ""]

    @classmethod
    def empty(cls, entry: Any, length: int) -> "Ring":
        arrays = jax.tree.map(lambda a: jnp.zeros(length, a.dtype), entry)
        return cls(arrays, jnp.int32(0), jnp.int32(0))

    @property
    def length(self) -> int:
        return len(jax.tree.leaves(self.arrays)[0])

    def _index(self, place: Int[Array, "*places"]) -> Int[Array, "*places"]:
        index = self.head + place
        return jnp.where(index < self.length, index, index - self.length)

    def front(self, n: int) -> Any:
        """The first `n` places, whether or not they are in use."""
        return take(self.arrays, self._index(jnp.arange(n, dtype=jnp.int32)))

    def without(self, n: Int[Array, ""]) -> "Ring":
        return Ring(self.arrays, self._index(n), self.size - n)

    def extended(self, entries: Any, place: Array, where: Array, n: Int[Array, ""]) -> "Ring":
        """With the `n` flagged entries at these places, counted from its end."""
        index = jnp.where(where, self._index(self.size + place), self.length)
        arrays = jax.tree.map(lambda a, b: a.at[index].set(b, mode="drop"), self.arrays, entries)
        return Ring(arrays, self.head, self.size + n)


class Cell(NamedTuple):
    """A row in an open node."""

    row: Int[Array, "*cells"]
    weight: Float[Array, "*cells"]


class OpenNode(NamedTuple):
    node: Node
    """It needs no `start`, since cells wait in the order of their nodes."""
    tree: Int[Array, "*nodes"]
    root_weight: Float[Array, "*nodes"]
    """A root learns it only when it is served."""


def open_root(tree: Array, seed: Array, size: Array, method: Method) -> OpenNode:
    return OpenNode(root_of(seed, size, method)._replace(start=None), tree, jnp.float64(0))  # type: ignore[arg-type]


class Queue(NamedTuple):
    """First in, first out, so each tree's nodes are served in breadth-first order."""

    nodes: Ring
    cells: Ring
    n_begun: Int[Array, ""]
    """How many trees have had their root put in."""
    n_splits: Int[Array, " trees"] | None
    """How many each tree has made, if there is a limit."""

    @property
    def n_finished(self) -> Int[Array, ""]:
        """All the trees before this one are whole."""
        nodes = self.nodes
        is_open = jnp.arange(nodes.length) < nodes.size
        return jnp.where(is_open, nodes.front(nodes.length).tree, self.n_begun).min()


def empty_queue(static: StaticParams, sizes: QueueSizes, n_trees: int) -> Queue:
    """A tree begins whenever less than a tile is open, so a tile and a tree are room enough."""
    zero, length = jnp.int32(0), sizes.cells + sizes.rows
    nodes = Ring.empty(open_root(zero, jnp.uint64(0), zero, static.method), length)
    cells = Ring.empty(Cell(zero, jnp.float64(0)), length)
    return Queue(nodes, cells, zero, jnp.zeros(n_trees, jnp.int32) if static.grown_slots else None)


class Log(NamedTuple):
    """Finished nodes. Their `left` says only whether they are split, until a tree is whole."""

    nodes: Tree
    tree: Int[Array, " nodes"]
    """Whose each node is."""

    def extended(self, fields: dict[str, Array], tree: Array, n: Int[Array, ""]) -> "Log":
        """With the first `n` of these nodes. The rest are written too, and later overwritten."""

        def write(array: Array, values: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(array, values.astype(array.dtype), end, 0)

        end = self.nodes.n_nodes
        written = {name: write(getattr(self.nodes, name), new) for name, new in fields.items()}
        return Log(self.nodes.replace(**written, n_nodes=end + n), write(self.tree, tree))

    def by_tree(self) -> "Log":
        """With each tree's nodes together, and the unused places last."""
        is_used = jnp.arange(len(self.tree)) < self.nodes.n_nodes
        order, tree = stable_order(jnp.where(is_used, self.tree, UNLIMITED))
        return Log(map_nodes(lambda array: take(array, order), self.nodes), tree)
