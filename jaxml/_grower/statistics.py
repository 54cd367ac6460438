"""A node's statistics, summed in a fixed point that is chosen for that node alone."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._kernel import UNROLLED
from jaxml._numerics import (
    divide,
    exponent,
    first_largest,
    fixed_point_power,
    flushed,
    power_of_two,
    product,
    range_power,
    to_float,
    to_integer,
)
from jaxml.criteria import Criterion, Layout, MeanCriterion, Summary

FEW_STATISTICS = UNROLLED - 1
"""With the weight, this many make a loop that a kernel unrolls."""


class Rows(NamedTuple):
    number: Int[Array, "*rows"]
    target: Array
    weight: Float[Array, "*rows"]


class Groups(Protocol):
    """Rows grouped by node."""

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lift a function of one node to the nodes of this step."""

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        """Least and greatest of `function(node, row)`, a pytree, over each node's rows."""

    def by_class(self, table: Array) -> tuple[Any, Callable[[Any, Array], Array]]:
        """For `extent`: a stand-in for each node's row of a table, and a function that reads it."""

    def where(self, flag: Array, compute: Callable[[], Array], usual: Array) -> Array:
        """`compute()` for the flagged nodes, and `usual` for the others."""

    def total(
        self, function: Callable[[Any, Rows], tuple[Array, Array]], node: Any, n_groups: int
    ) -> Int[Array, "*nodes groups width"]:
        """Sums of each row's (group, int64 amounts)."""


class OneRow(NamedTuple):
    """`Groups` for a single row, of a criterion whose statistics form one group."""

    row: Rows

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        return (function(node, self.row),) * 2

    def by_class(self, table: Array) -> tuple[Any, Callable[[Any, Array], Array]]:
        return None, lambda _, label: table[label]

    def where(self, flag: Array, compute: Callable[[], Array], usual: Array) -> Array:
        """Only nodes of several rows are ever flagged."""
        return usual

    def total(self, function: Callable[..., tuple[Array, Array]], node: Any, n_groups: int) -> Any:
        return function(node, self.row)[1][None]


class Sums(NamedTuple):
    """One node's integer totals, and what turns any part of them into a `Summary`."""

    totals: Int[Array, "groups width"]
    unit: Float[Array, " width"]
    weight_unit: Float[Array, ""]
    low: Array
    high: Array
    centre: Float[Array, " outputs"] | None

    @property
    def weight(self) -> Int[Array, ""]:
        return self.totals[:, 0].sum()

    def first(self, width: int) -> "Sums":
        return self._replace(totals=self.totals[:, :width], unit=self.unit[:width])

    def summary(self, totals: Int[Array, "groups width"], weight: Array | None = None) -> Summary:
        """`weight` is that of these totals, if it is known."""
        # One-hot statistics are a weight for each class; others follow a single weight.
        totals, one_hot = totals[:, : len(self.unit)], len(self.unit) == 1
        weight = totals[:, 0].sum() if weight is None else weight
        return self.summary_of(weight, totals[:, 0] if one_hot else totals[0, 1:])

    def summary_of(self, weight: Array, sums: Array) -> Summary:
        unit = self.unit[0] if len(self.unit) == 1 else self.unit[1:]
        frame = self.low, self.high, self.weight_unit, self.centre
        return Summary(weight * self.unit[0], sums * unit, *frame)


class Description(NamedTuple):
    """The fields of `Tree` that a node's rows decide."""

    value: Float[Array, " outputs"]
    label: Int[Array, ""]
    impurity: Float[Array, ""]
    weight: Float[Array, ""]


def _parts(vector: Float[Array, " n"]) -> list[Float[Array, " part"]]:
    """A short vector is taken apart, so that each of its elements vectorises over the rows."""
    return jnp.split(vector, len(vector) if len(vector) <= FEW_STATISTICS else 1)


class _Frame(NamedTuple):
    """What a node's rows are measured against."""

    low: Array
    high: Array
    centre: Float[Array, " outputs"] | None
    weight_scale: Float[Array, ""]


def _centre(
    groups: Groups, size: Array, criterion: MeanCriterion, least: Rows, most: Rows
) -> Float[Array, "*nodes outputs"]:
    """The middle of each node's range, unless only light rows make that range wide.

    Each row's distance from the heaviest row is weighed by its share of that row's weight. If
    all of those are under a sliver of the range, the node is centred where its weight is. The
    sliver is the size at which the gain of a cut would come near the tolerance for ties.
    """
    sliver = jnp.minimum(size * 2.0**-22, 2.0**-6)
    usual = criterion.usual_centre(least.target, most.target)

    def of_row(node: tuple[Array, Array, Array, Array], row: Rows) -> tuple[Array, ...]:
        (low, high, heaviest, sliver), y = node, row.target
        share = jnp.maximum(divide(row.weight, heaviest), 2.0**-900)
        reach = divide(flushed(sliver * (high - low)), share)
        heavy = jnp.where(row.weight == heaviest, y, -jnp.inf)
        return flushed(y - reach), flushed(y + reach), heavy, flushed(share * (y - low))

    def by_weight() -> Float[Array, "*nodes outputs"]:
        node = least.target, most.target, most.weight, sliver
        (_, ceiling, _, _), (floor, _, heavy, pull) = groups.extent(of_row, node)
        is_narrow = (floor < heavy) & (heavy < ceiling)
        return jnp.where(is_narrow, criterion.heavy_centre(heavy, pull), usual)

    # Some row lies half the range away, so ordinary weights need no pass over the rows.
    return groups.where(divide(least.weight, most.weight) < 2 * sliver, by_weight, usual)


def summarise(groups: Groups, size: Array, criterion: Any, layout: Layout) -> Sums:
    least, most = groups.extent(lambda _, row: row, size)
    low, high, heaviest = least.target, most.target, most.weight
    centre = _centre(groups, size, criterion, least, most) if layout.centred else None
    frame = _Frame(low, high, centre, power_of_two(-exponent(heaviest)))

    def amounts(frame: _Frame, row: Rows) -> list[Float[Array, " part"]]:
        weight = (row.weight * frame.weight_scale)[None]
        if layout.one_hot:
            return [weight]
        if layout.centred:
            statistics = criterion.statistics_about(row.target, frame.low, frame.high, frame.centre)
        else:
            statistics = criterion.statistics(row.target, frame.low, frame.high).astype(jnp.float64)
        return [weight, *(flushed(weight) * part for part in _parts(statistics))]

    def in_fixed_point(node: tuple[_Frame, Array], row: Rows) -> tuple[Array, Array]:
        (weight, *rest), scale = amounts(node[0], row), node[1]
        # However light a row is beside the others, it keeps some weight.
        weight = jnp.maximum(to_integer(weight * scale[:1]), 1)
        if layout.one_hot:
            return row.target, weight
        scaled = map(jnp.multiply, rest, _parts(scale[1:]))
        rest = [jnp.where(part < 0, -to_integer(part), to_integer(part)) for part in scaled]
        return jnp.int32(0), jnp.concatenate([weight, *rest])

    def sizes(frame: _Frame, row: Rows) -> Float[Array, " width"]:
        return jnp.concatenate([jnp.abs(part) for part in amounts(frame, row)[1:]])

    peak = (heaviest * frame.weight_scale)[..., None]
    if not layout.one_hot:
        peak = jnp.concatenate([peak, groups.extent(sizes, frame)[1]], axis=-1)
    power = fixed_point_power(peak, size[..., None])
    totals = groups.total(in_fixed_point, (frame, power_of_two(power)), layout.totals[0])
    return Sums(totals, power_of_two(-power), power_of_two(exponent(heaviest)), low, high, centre)


def describe(groups: Groups, sums: Sums, criterion: Criterion, first_seen: bool) -> Description:
    def one(sums: Sums) -> Description:
        node = sums.summary(sums.totals)
        value = flushed(criterion.value(node).astype(jnp.float64))
        label = first_largest(value) if sums.low.dtype == jnp.int32 else jnp.int32(0)
        impurity = flushed(jnp.asarray(criterion.impurity(node), jnp.float64))
        return Description(value, label, impurity, node.weight * sums.weight_unit)

    described = groups.each(one)(sums)
    return with_first_seen_label(groups, described) if first_seen else described


def with_first_seen_label(groups: Groups, described: Description) -> Description:
    """Give a tie between labels to that of the node's earliest row."""

    shares, read = groups.by_class(described.value)

    def place_if_tied(node: tuple[Any, Array], row: Rows) -> Array:
        tied = read(node[0], row.target) == read(*node)
        return jnp.where(tied, row.number.astype(jnp.int64) << 32 | row.target, 2**62)

    earliest, _ = groups.extent(place_if_tied, (shares, described.label))
    return described._replace(label=earliest.astype(jnp.int32))


class Moments(NamedTuple):
    """Of some rows: their weight, and their weighted deviations from the node's lower median.

    For absolute error, a node numbers each output's distinct targets in ascending order: those are
    its slots. The loss of any set of its rows then follows from their moments, and from those of
    the slots below their median.
    """

    weight: Int[Array, "*sets"]
    deviation: Int[Array, "*sets"]

    def plus(self, other: "Moments", times: Array | int = 1) -> "Moments":
        return Moments(*(a + times * b for a, b in zip(self, other, strict=True)))


def weight_to_reach(total: Int[Array, "*sets"], upper: bool) -> Int[Array, "*sets"]:
    """The lower or the upper median is the first slot at which the running weight reaches this."""
    return (total >> 1) + 1 if upper else (total + 1) >> 1


def deviation_scale(sums: Sums) -> Float[Array, ""]:
    """The power of two that brings each deviation under 1/2, so that no total overflows."""
    return power_of_two(-2 - range_power(sums.low, sums.high))


def moments_of(weight: Int[Array, "*rows"], deviation: Float[Array, "*rows"]) -> Moments:
    """Of single rows, from their scaled deviations."""
    size = to_integer(to_float(weight) * deviation)
    return Moments(weight, jnp.where(deviation < 0, -size, size))


def absolute_loss(
    rows: Moments, below: Moments, median: Float[Array, "*sets"]
) -> Float[Array, "*sets"]:
    """The rows' weighted distances from their median, given its scaled deviation."""
    balance = rows.plus(below, -2)
    return balance.deviation.astype(jnp.float64) - product(
        median, balance.weight.astype(jnp.float64)
    )


def absolute_score(unsplit: Array, sides: Array) -> Array:
    """From the losses. Ties are judged relative to the score, so it stays of their size."""
    return 2 * unsplit - sides


def absolute_impurity(sums: Sums, loss: Float[Array, ""]) -> Float[Array, ""]:
    mean = product(1 / sums.low.size, divide(loss, to_float(sums.weight)))
    return flushed(mean * power_of_two(-exponent(deviation_scale(sums))))
