"""The rules of growth, each stated once, for one node. Both forms of the grower call them."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.literal import is_literal, last_literal, literal_value
from jaxml._grower.params import Method, Params
from jaxml._grower.ranks import Ranks
from jaxml._grower.statistics import Description, Sums
from jaxml._kernel import while_loop
from jaxml._numerics import (
    SMALLEST_NORMAL,
    AnyArray,
    Shuffle,
    derive,
    exact,
    level_bit,
    midpoint,
    namespace,
    uniform,
)
from jaxml.criteria import Criterion, Layout, Summary, with_fields

ROUNDING = 2.0**-40
"""The relative slack given to a limit that a sum of floats is meant to meet exactly."""

TIE = 2.0**-48
"""Scores within this ratio of the best count as equal to it."""


class Stream(IntEnum):
    """What a seed is derived for. A node's seed follows from its tree's and its path alone."""

    CHILD = 0  # and 1, for the right child
    ROOT = 2
    COLUMNS = 3
    FEATURES = 4
    CUTS = 5
    ROWS = 7


class Limits(NamedTuple):
    """Between which a node's level must lie, under monotonic constraints.

    Its level is its one target, or its share of the second class. A cut on a constrained feature
    must order its sides' levels, and the point between those then limits all the nodes below.
    """

    low: Float[Array, "*nodes"]
    high: Float[Array, "*nodes"]

    def within(self, described: Description) -> Description:
        """One node, with its level moved into these."""
        level = jnp.clip(described.value[-1], self.low, self.high)
        if len(described.value) == 1:
            return described._replace(value=level[None])
        moved = level != described.value[-1]
        return described._replace(
            value=jnp.where(moved, jnp.stack([1 - level, level]), described.value),
            label=jnp.where(moved, level > 0.5, described.label),
        )

    def judge(
        self, direction: Array, score: Array, left: Array, right: Array
    ) -> tuple[Float[Array, "*cuts"], Float[Array, "*cuts"]]:
        """A cut's score, or -inf if its sides' levels are not allowed, and the point between."""
        lower, higher = jnp.where(direction > 0, left, right), jnp.where(direction > 0, right, left)
        in_order = (self.low <= lower) & (lower <= higher) & (higher <= self.high)
        return jnp.where(in_order | (direction == 0), score, -jnp.inf), midpoint(left, right)

    def divided(self, direction: Array, middle: Array) -> tuple["Limits", "Limits"]:
        """Those of a node's children."""
        left, right = (
            Limits(jnp.where(rise < 0, middle, self.low), jnp.where(rise > 0, middle, self.high))
            for rise in (direction, -direction)
        )
        return left, right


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
    or for a random cut the lowest and the highest in the node."""
    high: Int[Array, "*nodes"]
    n_left: Int[Array, "*nodes"]
    missing_left: Bool[Array, "*nodes"]
    levels: UInt[Array, "*nodes words"]
    """At a categorical cut, the levels that go left, as bits."""
    middle: Float[Array, "*nodes"] | None = None
    """Under monotonic constraints, the point between the two sides' predictions."""
    rows: tuple[Int[Array, ""], Int[Array, ""]] | None = None
    """From the CPU form, rows of the ranks beside the cut. The host may read their values."""


def is_present(weight: Any) -> Any:
    """A row of weight zero is absent. So is a subnormal one, which only some devices flush."""
    return weight >= SMALLEST_NORMAL


def root_of(seed: UInt[Array, ""], size: Int[Array, ""], method: Method) -> Node:
    limits = Limits(jnp.float64(-jnp.inf), jnp.float64(jnp.inf)) if method.monotone else None
    return Node(jnp.int32(0), size, jnp.int32(0), derive(seed, Stream.ROOT), limits)


def column_at(seed: UInt[AnyArray, ""], params: Params, place: Int[AnyArray, "*shape"]) -> Any:
    """The column at this place of the order in which a tree draws them. It uses `n_pool`."""
    drawn = Shuffle.of(derive(seed, Stream.COLUMNS), params.n_columns).at(place)
    return params.columns[namespace(drawn).where(params.shuffle, drawn, place)]


def lowest_tie(top: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The lowest score that counts as equal to `top`."""
    return top - exact.flushed(jnp.abs(top) * TIE, may_fuse=True)


def missing_go_left(seen: Array, went_left: Array, n_left: Array, size: Array) -> Array:
    """Where a node has seen no missing value, they follow the side with more rows."""
    return jnp.where(seen, went_left, 2 * n_left > size)


class Rules(NamedTuple):
    """The rules of one fit. Inside a CPU kernel, its arrays are the kernel's buffers."""

    table: Ranks
    params: Params
    method: Method
    layout: Layout

    @property
    def criterion(self) -> Criterion:
        return with_fields(self.method.criterion, self.params.fields)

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
        """The place whose `column_at` is the feature of a draw."""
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
        return self.predictions_of_sides(sums.summary(sums.totals - right), sums.summary(right))

    def predictions_of_sides(self, left: Summary, right: Summary) -> tuple[Array, Array]:
        a, b = (self.criterion.value(side)[-1].astype(jnp.float64) for side in (left, right))
        return a, b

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
        if self.method.random_cuts:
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
        """Drawn uniformly between two values."""
        return exact.between(low, high, uniform(self._cut_seed(node, feature)))

    def point_key(self, node: SummedNode, feature: Array, low: Array, high: Array) -> Array:
        """The `signed_key` of the random point between two ranks that are not literal."""
        ends = self.table.value(feature, low), self.table.value(feature, high)
        return exact.signed_key(self.random_point(node, feature, *ends))

    def literal_cut(self, node: SummedNode, feature: Array, low: Array, high: Array) -> Array:
        """`random_cut` between two literal ranks."""
        return last_literal(self.random_point(node, feature, *map(literal_value, (low, high))))

    def random_cut(self, node: SummedNode, feature: Array, low: Array, high: Array) -> Array:
        """The last rank at or below a point drawn uniformly over the node's values."""
        point = self.point_key(node, feature, low, high)

        def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) >> 1
            below = exact.signed_key(self.table.value(feature, middle)) <= point
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        return while_loop(lambda bounds: bounds[0] < bounds[1] - 1, halve, (low, high))[0]

    def goes_left(self, cut: Cut, rank: Int[Array, "*rows"]) -> Bool[Array, "*rows"]:
        left = rank < cut.above
        if self.table.has_levels:
            listed = cut.levels[rank >> 5] & level_bit(rank) != 0
            left = jnp.where(self.table.categorical[cut.feature], listed, left)
        return jnp.where(rank == self.table.n_values[cut.feature], cut.missing_left, left)

    def _value(self, feature: Array, rank: Array) -> Float[Array, ""]:
        """Of a rank of either kind."""
        listed = self.table.value(feature, rank * ~is_literal(rank))
        return jnp.where(is_literal(rank), literal_value(rank), listed)

    def threshold(self, node: SummedNode, cut: Cut) -> Float[Array, ""]:
        """Halfway between the values beside the cut, or for a random cut the point drawn."""
        table, feature = self.table, cut.feature
        if self.method.random_cuts:
            ends = (self._value(feature, rank) for rank in (cut.low, cut.high))
            point = self.random_point(node, feature, *ends)
        else:
            point = exact.between(
                table.value(feature, cut.low), table.value(feature, cut.high), 0.5
            )
        point = jnp.where(cut.above == table.n_values[feature], jnp.inf, point)
        return jnp.where(table.categorical[feature], -jnp.inf, point)

    def children(self, node: Node, cut: Cut) -> tuple[Node, Node]:
        depth, limits = node.depth + 1, (None, None)
        if node.limits:
            limits = node.limits.divided(self.params.directions[cut.feature], cut.middle)  # type: ignore
        seeds = derive(node.seed, Stream.CHILD), derive(node.seed, Stream.CHILD + 1)
        return (
            Node(node.start, cut.n_left, depth, seeds[0], limits[0]),
            Node(node.start + cut.n_left, node.size - cut.n_left, depth, seeds[1], limits[1]),
        )
