"""The rules of splitting, each stated for one node: what to search, and what a cut means."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.frontier import Cut, Groups, Open, Ranks, Rows, Search
from jaxml._grower.params import Rules, Style
from jaxml._grower.statistics import Description, Sums
from jaxml._numerics import derive, exact, level_bit, permute, uniform
from jaxml._runtime import read
from jaxml.criteria import Layout

ROUNDING = 2.0**-40
"""The relative slack given to a limit that a sum of floats is meant to meet exactly."""


class Stream(IntEnum):
    """What a seed is derived for. A node's seed follows from its tree's and its path alone."""

    CHILD = 0  # and 1, for the right child
    ROOT = 2
    COLUMNS = 3
    FEATURES = 4
    CUTS = 5
    ROWS = 7


class Subject(NamedTuple):
    """What the search needs to know about a node."""

    sums: Sums
    size: Int[Array, ""]
    seed: UInt[Array, ""]
    min_weight: Int[Array, ""]
    """The least weight of a side, in the node's fixed point."""


def columns_of(seed: UInt[Array, ""], rules: Rules) -> Int[Array, " features"]:
    """The columns in the order in which a tree draws them; it uses the first `n_pool`."""
    place = jnp.arange(len(rules.columns), dtype=jnp.int32)
    drawn = permute(derive(seed, Stream.COLUMNS), place, rules.n_columns)
    return jnp.asarray(rules.columns)[jnp.where(rules.shuffle, drawn, place)]


class Splitter(NamedTuple):
    table: Ranks
    columns: Int[Array, " features"]
    rules: Rules
    style: Style
    layout: Layout

    def admit(
        self, root_weight: Array, node: Open, sums: Sums, described: Description
    ) -> tuple[Subject, Bool[Array, ""]]:
        """A node as the search sees it, and whether the stopping rules let it be searched."""
        rules, share = self.rules, exact.divide(described.weight, root_weight)
        needed = exact.divide(rules.min_weight_fraction_leaf * (1 - ROUNDING), share)
        min_weight = (jnp.minimum(needed, 1.0) * sums.totals[:, 0].sum()).astype(jnp.int64)
        # No split can remove more impurity than there is. Those that fall short are cut later.
        most_gain = exact.product(1 + ROUNDING, exact.product(share, described.impurity))
        wanted = (
            jnp.any(sums.low < sums.high)
            & (node.depth < rules.max_depth)
            & (node.size >= rules.min_samples_split)
            & (node.size // 2 >= rules.min_samples_leaf)
            & (needed <= 0.5)
            & ((rules.min_impurity_decrease <= 0) | (most_gain >= rules.min_impurity_decrease))
            # Always true. It puts the label's pass over the rows before their partition.
            & (described.label >= 0)
        )
        return Subject(sums.first(self.layout.scored[1]), node.size, node.seed, min_weight), wanted

    def search(self) -> Search:
        return Search(
            table=self.table,
            n_drawn=self.rules.n_drawn,
            n_pool=self.rules.n_pool,
            feature=self._feature,
            score=self._score,
            symmetric=self.layout.symmetric,
            level_key=self._level_key,
            only_cut=self._random_cut if self.style.random_cuts else None,
        )

    def _feature(self, node: Subject, draw: Int[Array, ""]) -> Int[Array, ""]:
        drawn = permute(derive(node.seed, Stream.FEATURES), draw, self.rules.n_pool)
        return read(self.columns, jnp.where(self.rules.shuffle, drawn, draw))

    def _score(self, node: Subject, left: Int[Array, "groups width"], n_left: Array) -> Array:
        right = node.sums.totals - left[:, : self.layout.scored[1]]
        score = self.style.criterion.score(node.sums.summary(left), node.sums.summary(right))
        allowed = (
            (jnp.minimum(n_left, node.size - n_left) >= self.rules.min_samples_leaf)
            & (jnp.minimum(left[:, 0].sum(), right[:, 0].sum()) >= node.min_weight)
            & (score > -jnp.inf)
        )
        score = jnp.asarray(score, jnp.float64)
        return jnp.where(allowed, jnp.where(score < 1e308, score, 1e308), -jnp.inf)

    def _level_key(self, node: Subject, feature: Array, level: Array, totals: Array) -> Array:
        if self.style.random_cuts:
            return derive(self._cut_seed(node, feature), level).astype(jnp.uint32)
        sums = node.sums
        order = self.style.criterion.order(sums.summary(totals), sums.summary(sums.totals))
        # The top 32 bits of a float64 keep 20 of its mantissa; squeeze the exponent to keep 24.
        key = exact.order_key(jnp.asarray(order, jnp.float64))
        size = jnp.clip((jnp.abs(key) >> 28) - ((1023 - 64) << 24), 0, 2**31 - 1)
        return (2**31 + jnp.sign(key) * size).astype(jnp.uint32)

    def _cut_seed(self, node: Subject, feature: Array) -> UInt[Array, ""]:
        return derive(derive(node.seed, Stream.CUTS), feature)

    def _value(self, feature: Array, rank: Array) -> Float[Array, ""]:
        return exact.widen(read(self.table.values, feature, rank))

    def _random_point(self, node: Subject, feature: Array, low: Array, high: Array) -> Array:
        ends = self._value(feature, low), self._value(feature, high)
        return exact.between(*ends, uniform(self._cut_seed(node, feature)))

    def _random_cut(self, node: Subject, feature: Array, low: Array, high: Array) -> Array:
        """The last rank at or below a point drawn uniformly over the node's values."""
        point = exact.signed_key(self._random_point(node, feature, low, high))

        def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) >> 1
            below = exact.signed_key(self._value(feature, middle)) <= point
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        return lax.while_loop(lambda bounds: bounds[0] < bounds[1] - 1, halve, (low, high))[0]

    def goes_left(self, cut: Cut, row: Rows, size: Array) -> Bool[Array, ""]:
        table = self.table
        rank = table.rank(cut.feature, row.number, size)
        left = rank < cut.above
        if table.max_levels:
            listed = read(cut.levels, rank >> 5) & level_bit(rank) != 0
            left = jnp.where(read(table.categorical, cut.feature), listed, left)
        return jnp.where(rank == read(table.n_values, cut.feature), cut.missing_left, left)

    def thresholds(self, groups: Groups, node: Subject, cut: Cut) -> Float[Array, "*nodes"]:
        def known_rank(at: tuple[Array, Array], row: Rows) -> tuple[Array, Array]:
            rank = self.table.rank(at[0], row.number, at[1])
            return rank, jnp.where(rank == read(self.table.n_values, at[0]), 0, rank)

        def threshold(node: Subject, cut: Cut, low: Array, high: Array) -> Array:
            if self.style.random_cuts:
                point = self._random_point(node, cut.feature, low, high)
            else:
                point = exact.between(
                    self._value(cut.feature, low), self._value(cut.feature, high), 0.5
                )
            point = jnp.where(cut.above == read(self.table.n_values, cut.feature), jnp.inf, point)
            return jnp.where(read(self.table.categorical, cut.feature), -jnp.inf, point)

        low, high = cut.below, cut.above
        if self.style.random_cuts:
            (low, _), (_, high) = groups.extent(known_rank, (cut.feature, node.size))
        return groups.each(threshold)(node, cut, low, high)
