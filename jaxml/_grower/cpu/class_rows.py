"""Rows of Gini impurity and entropy. Each class in the node gets a channel; others cost nothing."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._grower.cpu.memory import ClassSlots
from jaxml._grower.cpu.output import Status, append, node_number
from jaxml._grower.cpu.rows import MARGIN, Edges, NodeRows
from jaxml._grower.params import MOST_WHOLE_WEIGHT
from jaxml._grower.rules import SummedNode
from jaxml._grower.statistics import Description, Sums, summarise, with_first_seen_label
from jaxml._kernel import (
    VECTOR,
    Buffer,
    Variable,
    assign,
    for_vectors,
    loop,
    repeat_while,
    vectorised,
    when,
)
from jaxml._numerics import divide, to_float

_DRIFT = 2.0**-49
"""For each row, rounding moves a running sum by less than this share of the largest term."""


class ClassRows(NodeRows):
    level_channels = 2

    def __init__(self, slots: ClassSlots, *node: Any) -> None:
        super().__init__(*node)
        assert self.rules.layout.terms and self.memory.classes
        self.slots, self.terms, self.classes = slots, self.rules.layout.terms, self.memory.classes
        self.sums_of_terms = Variable(0, jnp.float64), Variable(0, jnp.float64)
        self.running_terms = Variable(0, jnp.float64), Variable(0, jnp.float64)
        """Each side's sum of `gain_term`, at the cut that the rows have reached."""

    def total(self, function: Callable[..., tuple[Array, Array]], node: Any, n_groups: int) -> Any:
        """The totals by class stay in `memory.whole`. The result holds just their sum."""
        memory, classes = self.memory, self.classes
        n_channels, lanes = Variable(0), [Variable(0, jnp.int64, (VECTOR,)) for _ in range(3)]

        def number(i: Array) -> None:
            label = memory.rows.target[i]

            @when(classes.channels[label] == 0)
            def _() -> None:
                classes.labels[n_channels.value], memory.whole[n_channels.value] = label, 0
                n_channels.value += 1
                classes.channels[label] = n_channels.value

            memory.groups[i] = classes.channels[label] - 1

        @for_vectors(self.size)
        def _(at: Array) -> None:
            self.note_amounts(at, self._apply(function, node, at)[1])
            memory.groups.set_block(at, lambda: classes.channels[memory.rows.target.block(at)] - 1)
            some_new = vectorised(lambda: memory.groups.block(at).min() < 0)
            loop(jnp.minimum(self.size - at, VECTOR), only_if=some_new)(lambda i: number(at + i))
            lanes[0].value = vectorised(lambda: lanes[0].value + memory.amounts.block(at))
            lanes[1].value = vectorised(
                lambda: (
                    lanes[1].value
                    + jnp.where(memory.groups.block(at) == 0, memory.amounts.block(at), 0)
                )
            )
            lanes[2].value = vectorised(lambda: lanes[2].value | memory.amounts.block(at))

        # Added row by row, each of so few totals would wait for its last addition.
        self.n_channels, few = n_channels.value, n_channels.value <= 2
        weight, first = (total.value.sum() for total in lanes[:2])
        memory.whole.set_block(0, jnp.stack([first, weight - first]) * few, 2)
        self.add_up(0, memory.groups, memory.whole, self.size, only_if=~few)

        # If the weights are whole multiples of one step, and not too many, no square is rounded.
        bits = jnp.bitwise_or.reduce(lanes[2].value)
        is_whole = weight >> (MOST_WHOLE_WEIGHT.bit_length() - 1) < bits & -bits
        self.is_exact = is_whole & self.terms.gains_are_scores
        return weight.reshape(1, 1)

    def _set_terms(self, channel: Array, *terms: Any) -> None:
        """Change a class's term on each side, and add up again as `ordered_sum` would.

        Call it for every channel in turn. Two terms have the same sum in any order.
        """
        few = self.n_channels <= 2
        slot = Variable(jnp.where(few, 1, self.slots.leaves[self.classes.labels[channel]]))
        for total, term in zip(self.sums_of_terms, terms, strict=False):
            total.value = term + jnp.where(few & (channel > 0), total.value, 0.0)

        @repeat_while(lambda: slot.value > 1)
        def _() -> None:
            for total, tree, _ in zip(self.sums_of_terms, self.classes.terms, terms, strict=False):
                tree[slot.value] = total.value
                total.value += tree[slot.value ^ 1]
            slot.value = self.slots.parents[slot.value]

    def describe(self, status: Status) -> tuple[Sums, Description]:
        method, classes, shares = self.rules.method, self.classes, self.memory.output.shares
        assert shares
        sums = summarise(self, self.size, self.rules.criterion, self.rules.layout)
        weight = sums.weight * sums.unit[0]
        commonest, heaviest = _FirstLargest(), _FirstLargest()

        @loop(self.n_channels)
        def _(channel: Array) -> None:
            label, own = classes.labels[channel], self.memory.whole[channel] * sums.unit[0]
            share = classes.shares[label] = divide(own, weight)
            append(shares, status.n_shares, node_number(status), label, share)
            commonest.offer(label, share)
            heaviest.offer(label, own)
            self._set_terms(channel, self.terms.impurity_term(own, weight))

        self.heaviest = heaviest.label.value
        impurity = self.terms.impurity((self.sums_of_terms[0].value, weight))
        label, weight = commonest.label.value, weight * sums.weight_unit
        described = Description(classes.shares, label, impurity, weight)
        return sums, with_first_seen_label(self, described) if method.first_seen else described

    def close(self) -> None:
        @loop(self.n_channels)
        def _(channel: Array) -> None:
            self._set_terms(channel, 0, 0)
            self.classes.channels[self.classes.labels[channel]] = 0

    def prepare_gains(self, node: SummedNode) -> tuple[Float[Array, ""], Float[Array, ""]]:
        weight = to_float(node.sums.weight)
        return weight, self.terms.pure_gain(weight)

    def own_gains(self, weight: Array, noted: Callable[[], Array]) -> Float[Array, " bins"]:
        return self.terms.pure_gain(to_float(weight))

    def edges(self, node: SummedNode, right: Callable[[Any], Int[Array, " cuts"]]) -> Edges:
        lefts, rights = (Variable(0, jnp.float64, (VECTOR,)) for _ in range(2))
        weight = Variable(0, jnp.int64, (VECTOR,))

        @loop(self.n_channels)
        def _(channel: Array) -> None:
            own = vectorised(lambda: to_float(right(channel)))
            lefts.value += self.terms.gain_term(self.memory.whole[channel] - own)
            rights.value += self.terms.gain_term(own)
            weight.value = vectorised(lambda: weight.value + right(channel))

        left_gain = self.terms.gain(lefts.value, to_float(node.sums.weight - weight.value))
        right_gain = self.terms.gain(rights.value, to_float(weight.value))
        return Edges(weight.value, left_gain, right_gain, True)

    def _class_terms(self, channel: Array) -> list[Float[Array, ""]]:
        right = self.memory.right[channel]
        sides = self.memory.whole[channel] - right, right
        return [self.terms.gain_term(own.astype(jnp.float64)) for own in sides]

    def _add_class(self, channel: Array, sign: int) -> None:
        for total, term in zip(self.running_terms, self._class_terms(channel), strict=True):
            total.value += sign * term

    def start_cut(self, node: SummedNode, right: Callable[[Any], Array]) -> Int[Array, ""]:
        weight = Variable(0, jnp.int64)
        assign(self.running_terms, (0, 0))

        @loop(self.n_channels)
        def _(channel: Array) -> None:
            own = self.memory.right[channel] = right(channel)
            weight.value += own
            self._add_class(channel, 1)

        return weight.value

    def move_right(self, node: SummedNode, i: Array) -> None:
        channel = self.memory.groups[i]
        self._add_class(channel, -1)
        self.memory.right.add(channel, self.memory.amounts[i])
        self._add_class(channel, 1)

    def score(self, node: SummedNode, right_weight: Array) -> Float[Array, ""]:
        """A cut whose running terms show that it cannot win gets -inf.

        Those follow a move in constant time, where the exact score takes every class.
        """
        whole, unit = node.sums.weight.astype(jnp.float64), node.sums.unit[0]
        weights = [w.astype(jnp.float64) for w in (node.sums.weight - right_weight, right_weight)]
        drift = _DRIFT * (self.size * ~self.is_exact) * self.terms.gain_term(whole)

        def gain(error: Array) -> Float[Array, ""]:
            left, right = (total.value + error for total in self.running_terms)
            return self.terms.gain(left, weights[0]) + self.terms.gain(right, weights[1])

        score = Variable(jnp.where(self.is_exact, gain(drift) * unit, -jnp.inf), jnp.float64)

        @when(~self.is_exact & (gain(drift) >= self.least_gain.value))
        def _() -> None:
            self.least_gain.value = jnp.maximum(
                self.least_gain.value, gain(-drift) - MARGIN * whole
            )
            score.value = self._exact_score(node, [weight * unit for weight in weights])

        return score.value

    def _exact_score(self, node: SummedNode, weights: list[Array]) -> Float[Array, ""]:
        @loop(self.n_channels)
        def _(channel: Array) -> None:
            right = self.memory.right[channel]
            owns = (own * node.sums.unit[0] for own in (self.memory.whole[channel] - right, right))
            self._set_terms(channel, *map(self.terms.score_term, owns, weights))

        left, right = zip((total.value for total in self.sums_of_terms), weights, strict=True)
        return self.terms.score(left, right, self.slots.n_classes)

    # Levels are lined up by the node's heaviest class, so all the others count as one.

    def add_to_level(self, i: Array, totals: Buffer, at: Array) -> None:
        is_other = self.classes.labels[self.memory.groups[i]] != self.heaviest
        totals.add(at + is_other, self.memory.amounts[i])

    def level_key(self, node: SummedNode, feature: Array, level: Array, totals: Array) -> Array:
        own = self.memory.whole[self.classes.channels[self.heaviest] - 1]
        whole = jnp.stack([own, node.sums.weight - own])
        node = node._replace(sums=node.sums._replace(totals=jnp.arange(1, -1, -1)[:, None]))
        return self.rules.level_key(node, feature, level, totals[:, None], whole[:, None])


class _FirstLargest:
    """The lowest label among those with the largest value."""

    def __init__(self) -> None:
        self.label, self.top = Variable(0), Variable(-1, jnp.float64)

    def offer(self, label: Array, value: Array) -> None:
        wins = (value > self.top.value) | ((value == self.top.value) & (label < self.label.value))
        self.label.value = jnp.where(wins, label, self.label.value)
        self.top.value = jnp.where(wins, value, self.top.value)
