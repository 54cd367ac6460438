"""The contract between the tree grower and the two forms of its row-level primitives.

Each open node owns a run of a row permutation. `looped` serves one run a step with native
CPU loops, `tiled` thousands at once with whole-array operations. The grower describes its
work by functions of one node, or of one node and one row, so it is written once. Both forms
accumulate only integers and return the same bits.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt

from jaxml._runtime import read

Node = Any
"""A pytree about one node. In the tiled form every leaf has a leading axis of nodes."""


class Rows(NamedTuple):
    number: Int[Array, "*rows"]
    target: Array
    weight: Float[Array, "*rows"]


class Open(NamedTuple):
    """A node that waits to be split, and its place in the node table."""

    slot: Int[Array, "*nodes"]
    start: Int[Array, "*nodes"]
    size: Int[Array, "*nodes"]
    depth: Int[Array, "*nodes"]
    seed: UInt[Array, "*nodes"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ranks:
    """A table as dense ranks. A column's missing values have rank `n_values`, above the rest.

    The rank of a categorical value is its level. Rows and columns may be padded.
    """

    ranks: UInt[Array, " 2*rows*features"]
    """Row by row, then again column by column."""
    values: Float[Array, "features values"]
    n_values: Int[Array, " features"]
    categorical: Bool[Array, " features"]
    sparse: Bool[Array, " features"]
    """Whether most rows have rank 0. A hint for speed: it never changes a result."""
    n_rows: int = field(metadata={"static": True})
    max_levels: int = field(metadata={"static": True})
    may_miss: bool = field(metadata={"static": True})

    @property
    def max_rank(self) -> int:
        return max(self.values.shape[1], self.max_levels)

    @property
    def level_words(self) -> int:
        return -(-self.max_levels // 32)

    def rank(self, feature: Array, row: Array, node_size: Array) -> Int[Array, ""]:
        """Read the layout that suits the node: a large one uses most of a column's cache lines."""
        n, d = np.uint32(self.n_rows), np.uint32(len(self.n_values))
        feature, by_column = feature.astype(jnp.uint32), node_size > self.n_rows // 64
        start, stride = jnp.where(by_column, (d + feature) * n, feature), jnp.where(by_column, 1, d)
        return read(self.ranks, start + row.astype(jnp.uint32) * stride).astype(jnp.int32)


class Search(NamedTuple):
    """How to find a node's best cut.

    The first `n_drawn` features are searched. If all of those are constant in the node, the
    first of the `n_pool` that varies is searched instead.
    """

    table: Ranks
    n_drawn: Int[Array, ""]
    n_pool: Int[Array, ""]
    feature: Callable[[Node, Array], Array]
    """(node, draw) -> feature."""
    score: Callable[[Node, Array, Array], Array]
    """(node, totals of the left side, its number of rows) -> score, or -inf if not allowed.

    A cut with an empty side must not be allowed.
    """
    symmetric: bool
    """Whether swapping a cut's sides keeps its score."""
    level_key: Callable[[Node, Array, Array, Array], Array]
    """(node, feature, level, its totals) -> the uint32 that orders a categorical feature."""
    only_cut: Callable[[Node, Array, Array, Array], Array] | None
    """(node, feature, lowest rank, highest rank) -> the one rank after which a cut may lie."""


class Cut(NamedTuple):
    """The first cut whose score ties with the best: by draw, then rank, then missing right."""

    found: Bool[Array, "*nodes"]
    feature: Int[Array, "*nodes"]
    below: Int[Array, "*nodes"]
    above: Int[Array, "*nodes"]
    n_left: Int[Array, "*nodes"]
    missing_left: Bool[Array, "*nodes"]
    """If the node has no missing value, whether the left side has more rows."""
    levels: UInt[Array, "*nodes words"]
    """The levels that go left, as bits. Levels absent from the node follow missing values."""


MAX_CELLS = 2**31
"""Both copies of the ranks are addressed with 32 bits."""

TIE = 2.0**-48


def lowest_tie(top: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The lowest score that counts as equal to `top`."""
    return top - jnp.abs(top) * TIE


def left_levels(against_missing: UInt[Array, "*n words"], missing_left: Array) -> Array:
    """`Cut.levels`, from the levels that do not go the way that missing values go."""
    return jnp.where(missing_left[..., None], ~against_missing, against_missing)


class Groups(Protocol):
    """Rows grouped by node."""

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lift a function of one node to the nodes of this step."""

    def extent(self, function: Callable[[Node, Rows], Any], node: Node) -> tuple[Any, Any]:
        """Least and greatest of `function(node, row)`, a pytree, over each node's rows."""

    def total(
        self, function: Callable[[Node, Rows], tuple[Array, Array]], node: Node, n_groups: int
    ) -> Int[Array, "*nodes groups width"]:
        """Sums of each row's (group, int64 amounts). `best_cut` cuts by the leading ones."""


class Runs(Groups, Protocol):
    """The open nodes that one step takes."""

    open: Open
    taken: Bool[Array, "*nodes"]

    def best_cut(self, search: Search, node: Node, wanted: Bool[Array, "*nodes"]) -> Cut: ...

    def partition(self, goes_left: Callable[[Cut, Rows, Array], Array], cut: Cut) -> None:
        """Move to the front of each run with a cut the rows that `goes_left(cut, row, size)`."""

    def count_before(self, flag: Bool[Array, "*nodes"]) -> Int[Array, "*nodes"]:
        """How many earlier nodes of this step are flagged."""

    def store(self, table: Array, index: Array, values: Array, where: Array) -> Array:
        """Set `table[index]`. Where `where` is false the slot must be free, and may change."""

    def advance(self, left: Open, right: Open, where: Bool[Array, "*nodes"]) -> Any:
        """Close these nodes and open their children. Returns the workspace for the next step."""


class Stage(NamedTuple):
    """A kind of step, and for how long to take it. Both are functions of the workspace."""

    runs: Callable[[Any], Runs]
    needed: Callable[[Any], Array]
