"""The rules of growth, each stated once, for one node. Both forms of the grower call them."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt
from numpy.typing import NDArray

from jaxml._grower import monotony
from jaxml._grower.frontier import Cut, Limits, Node, SummedNode
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.statistics import Description, Sums
from jaxml._nodes import Tree
from jaxml._numerics import SMALLEST_NORMAL, Shuffle, derive, exact, level_bit, namespace, uniform
from jaxml._runtime import while_loop
from jaxml.criteria import Criterion, Layout, Summary, with_fields

ROUNDING = 2.0**-40
"""The relative slack given to a limit that a sum of floats is meant to meet exactly."""

TIE = 2.0**-48
"""Scores within this ratio of the best count as equal to it."""


_PAIR, _ROW_BITS = 1 << 62, 28
"""Two row numbers pass for a threshold, as the lower bits of an ordinary float."""


class Stream(IntEnum):
    """What a seed is derived for. A node's seed follows from its tree's and its path alone."""

    CHILD = 0  # and 1, for the right child
    ROOT = 2
    COLUMNS = 3
    FEATURES = 4
    CUTS = 5
    ROWS = 7


def is_present(weight: Any) -> Any:
    """A row of weight zero is absent. So is a subnormal one, which only some devices flush."""
    return weight >= SMALLEST_NORMAL


def root_of(seed: UInt[Array, ""], size: Int[Array, ""], static: StaticParams) -> Node:
    limits = Limits(jnp.float64(-jnp.inf), jnp.float64(jnp.inf)) if static.monotone else None
    return Node(jnp.int32(0), size, jnp.int32(0), derive(seed, Stream.ROOT), limits)


def column_at(seed: UInt[Any, ""], params: Params, place: Int[Any, "*shape"]) -> Any:
    """The column at this place of the order in which a tree draws them. It uses `n_pool`."""
    drawn = Shuffle.of(derive(seed, Stream.COLUMNS), params.n_columns).at(place)
    return params.columns[namespace(drawn).where(params.shuffle, drawn, place)]


def lowest_tie(top: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The lowest score that counts as equal to `top`."""
    return top - exact.flushed(jnp.abs(top) * TIE, may_fuse=True)


def missing_go_left(seen: Array, went_left: Array, n_left: Array, size: Array) -> Array:
    """Where a node has seen no missing value, they follow the side with more rows."""
    return jnp.where(seen, went_left, 2 * n_left > size)


def with_thresholds(tree: Tree, X: NDArray) -> Tree:
    """Of a compact tree, grown on ranks of `X` that have no values."""
    threshold: Any = np.array(tree.threshold)
    nodes = np.flatnonzero((tree.left > 0) & np.isfinite(threshold))
    pair, feature = exact.signed_key(threshold[nodes]) ^ _PAIR, tree.feature[nodes]
    low, high = (X[rows, feature].astype(np.float64) for rows in divmod(pair, 2**_ROW_BITS))
    threshold[nodes] = exact.between(low, high, 0.5)
    return tree.replace(threshold=threshold)


class Rules(NamedTuple):
    """The rules for one tree. Inside a CPU kernel, its arrays are the kernel's buffers."""

    table: Ranks
    columns: Int[Array, " features"]
    """`column_at` each place."""
    params: Params
    static: StaticParams
    layout: Layout

    @property
    def criterion(self) -> Criterion:
        return with_fields(self.static.criterion, self.params.fields)

    def admit(
        self, root_weight: Array, node: Node, sums: Sums, described: Description
    ) -> tuple[SummedNode, Bool[Array, ""]]:
        """A node as the search sees it, and whether the stopping rules let it be searched."""
        params, share = self.params, exact.divide(described.weight, root_weight)
        needed = exact.divide(params.min_weight_fraction_leaf * (1 - ROUNDING), share)
        min_weight = (jnp.minimum(needed, 1.0) * sums.weight).astype(jnp.int64)
        # No split can remove more impurity than there is. Those that fall short are cut later.
        most_gain = exact.product(1 + ROUNDING, exact.product(share, described.impurity))
        wanted = (
            jnp.any(sums.low < sums.high)
            & (node.depth < params.max_depth)
            & (node.size >= params.min_samples_split)
            & (node.size >> 1 >= params.min_samples_leaf)
            & (needed <= 0.5)
            & ((params.min_impurity_decrease <= 0) | (most_gain >= params.min_impurity_decrease))
        )
        scored = sums.first(self.layout.scored[1])
        min_gain = 0.99 * exact.divide(params.min_impurity_decrease, most_gain) - 2.0**-16
        return SummedNode(scored, node.size, node.seed, min_weight, min_gain, node.limits), wanted

    def shuffle(self, node: SummedNode) -> Shuffle:
        """The order in which a node draws its tree's columns.

        It searches the first `n_drawn`. If all of those are constant in the node, it searches
        the first of the rest that varies.
        """
        return Shuffle.of(derive(node.seed, Stream.FEATURES), self.params.n_pool)

    def place(self, shuffle: Shuffle, draw: Int[Array, "*draws"]) -> Int[Array, "*draws"]:
        """Where `columns` holds the feature of a draw."""
        return jnp.where(self.params.shuffle, shuffle.at(draw), draw)

    def allows(self, node: SummedNode, n_right: Array, right_weight: Array) -> Bool[Array, "..."]:
        """Whether both sides of a cut have enough rows and enough weight."""
        fewest = jnp.minimum(n_right, node.size - n_right)
        lightest = jnp.minimum(right_weight, node.sums.weight - right_weight)
        return (fewest >= self.params.min_samples_leaf) & (lightest >= node.min_weight)

    def score(self, node: SummedNode, right: Int[Array, "groups width"]) -> Float[Array, ""]:
        """The criterion's score of the cut with these totals on its right. Never NaN or inf."""
        sums = node.sums
        right = right[:, : sums.totals.shape[1]]
        return self.score_sides(sums.summary(sums.totals - right), sums.summary(right))

    def score_sides(self, left: Summary, right: Summary) -> Float[Array, ""]:
        score = jnp.asarray(self.criterion.score(left, right), jnp.float64)
        return jnp.where(score > -jnp.inf, jnp.where(score < 1e308, score, 1e308), -jnp.inf)

    def predictions(
        self, node: SummedNode, right: Int[Array, "groups width"]
    ) -> tuple[Array, Array]:
        """What a monotonic constraint compares, on each side of a cut."""
        sums, right = node.sums, right[:, : node.sums.totals.shape[1]]
        a, b = (
            self.criterion.value(sums.summary(side))[-1] for side in (sums.totals - right, right)
        )
        return a.astype(jnp.float64), b.astype(jnp.float64)

    def level_key(
        self,
        node: SummedNode,
        feature: Array,
        level: Array,
        totals: Array,
        whole: Array | None = None,
    ) -> Array:
        """The uint32 by which a categorical feature's levels are lined up to be cut.

        `totals` are the level's, and `whole`, if given, the node's in the same channels.
        """
        if self.static.random_cuts:
            return derive(self._cut_seed(node, feature), level).astype(jnp.uint32)
        sums = node.sums
        whole = sums.totals if whole is None else whole

        def order(part: Array) -> Float[Array, ""]:
            found = self.criterion.order(sums.summary(part), sums.summary(sums.totals))
            return jnp.asarray(found, jnp.float64)

        # Smoothing pulls a level toward the node, and a lighter level is given no order at all.
        own, usual, smoothing = order(totals), order(whole), self.params.level_smoothing[feature]
        share = exact.divide(*(exact.to_float(part[:, 0].sum()) for part in (totals, whole)))
        n_rows = exact.product(share, node.size.astype(jnp.float64))
        trust = jnp.where(
            n_rows * (1 + ROUNDING) < smoothing, 0.0, exact.divide(n_rows, n_rows + smoothing)
        )
        own = jnp.where(smoothing > 0, usual + exact.product(trust, own - usual), own)
        # The top 32 bits of a float64 keep 20 of its mantissa; squeeze the exponent to keep 24.
        key = exact.order_key(own)
        size = jnp.clip((jnp.abs(key) >> 28) - ((1023 - 64) << 24), 0, 2**31 - 1)
        return (2**31 + jnp.sign(key) * size).astype(jnp.uint32)

    def _cut_seed(self, node: SummedNode, feature: Array) -> UInt[Array, ""]:
        return derive(derive(node.seed, Stream.CUTS), feature)

    def random_point(self, node: SummedNode, feature: Array, low: Array, high: Array) -> Array:
        ends = self.table.value(feature, low), self.table.value(feature, high)
        return exact.between(*ends, uniform(self._cut_seed(node, feature)))

    def random_cut(self, node: SummedNode, feature: Array, low: Array, high: Array) -> Array:
        """The last rank at or below a point drawn uniformly over the node's values."""
        point = exact.signed_key(self.random_point(node, feature, low, high))

        def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) >> 1
            below = exact.signed_key(self.table.value(feature, middle)) <= point
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        return while_loop(lambda bounds: bounds[0] < bounds[1] - 1, halve, (low, high))[0]

    def goes_left(self, cut: Cut, rank: Int[Array, "*rows"]) -> Bool[Array, "*rows"]:
        left = rank < cut.above
        if self.table.max_levels:
            listed = cut.levels[rank >> 5] & level_bit(rank) != 0
            left = jnp.where(self.table.categorical[cut.feature], listed, left)
        return jnp.where(rank == self.table.n_values[cut.feature], cut.missing_left, left)

    def threshold(self, node: SummedNode, cut: Cut) -> Float[Array, ""]:
        """Halfway between the values beside the cut, or for a random cut the point drawn."""
        table, feature = self.table, cut.feature
        if self.static.random_cuts:
            point = self.random_point(node, feature, cut.low, cut.high)
        else:
            point = exact.between(
                table.value(feature, cut.low), table.value(feature, cut.high), 0.5
            )
            rows = _PAIR | cut.low.astype(jnp.int64) << _ROW_BITS | cut.high
            point = jnp.where(table.has_values, point, exact.from_key(rows))
        point = jnp.where(cut.above == table.n_values[feature], jnp.inf, point)
        return jnp.where(table.categorical[feature], -jnp.inf, point)

    def children(self, node: Node, cut: Cut) -> tuple[Node, Node]:
        depth, limits = node.depth + 1, (None, None)
        if node.limits:
            limits = monotony.divided(node.limits, self.params.directions[cut.feature], cut.middle)  # type: ignore
        seeds = derive(node.seed, Stream.CHILD), derive(node.seed, Stream.CHILD + 1)
        return (
            Node(node.start, cut.n_left, depth, seeds[0], limits[0]),
            Node(node.start + cut.n_left, node.size - cut.n_left, depth, seeds[1], limits[1]),
        )
