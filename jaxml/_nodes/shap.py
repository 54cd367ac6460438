"""Exact Shapley values of trees, at a cost that is linear in their depth.

Along the path to a leaf, feature `j` lets a share `z` of the training weight through, and a row
either follows all its splits (`o = 1`) or not (`o = 0`). The leaf then adds to feature `i`

    value * (o_i - z_i) * integral over t in [0, 1] of product over j != i of z_j + (o_j - z_j) t

That product is a polynomial, which Gauss-Legendre points integrate exactly. It is built on the
way down a tree, and the leaves' terms are added up on the way back, so each edge is met twice.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._kernel import (
    Buffer,
    Variable,
    kernel,
    load,
    loop,
    repeat_while,
    store,
    unknown_zero,
    vectorised,
    when,
)
from jaxml._nodes.routes import LEAF, Routes, child_by, is_leaf, keys_of, with_level_codes
from jaxml._nodes.table import Categories
from jaxml._nodes.walk import for_leaf_values
from jaxml._numerics import AnyArray, divide

SHAP_ROWS = _ROWS = 32
"""This many are explained side by side."""
_LEFT_EARLIER, _LEAVES_HERE, _FOLLOWS = range(3)


class Edge(NamedTuple):
    """The step down to a node. Edges are known by their depth."""

    node: Int[AnyArray, ""]
    feature: Int[AnyArray, ""]
    earlier: Int[AnyArray, ""]
    """The last edge above that has the same feature, or 0."""
    share: Float[AnyArray, ""]
    """`z`, over this edge and the earlier ones."""


class ShapMemory(NamedTuple):
    edges: Edge
    turns: Any
    """How many children of each node on the path have been visited."""
    last_edge: Any
    """By feature. Zero between trees."""
    states: Any
    """By depth, whether each row has followed the splits on that edge's feature."""
    products: Any
    """By depth, point and row."""
    sums: Any
    """Of the leaves below: by depth, output, point and row."""
    has_sum: Any
    """By depth and output. Zero between trees."""
    values: Any
    """The result, by feature, output and row."""


class Quadrature(NamedTuple):
    """The rule of `n` points starts at `n * (n - 1) / 2`."""

    points: Float[AnyArray, " points"]
    weights: Float[AnyArray, " points"]
    n_points: Int[AnyArray, " trees"]


class ShapSizes(NamedTuple):
    n_trees: Int[AnyArray, ""]
    n_features: Int[AnyArray, ""]
    first_value: Int[AnyArray, ""]
    n_values: Int[AnyArray, ""]
    """A call explains so many of the outputs, from `first_value` on."""


def new_shap_memory(zeros: Callable[..., Any], n: int) -> ShapMemory:
    """With room for `n` vectors in each buffer."""
    edges = Edge(*(zeros(n, kind) for kind in ("int32", "int32", "int32", "float64")))
    vectors = (zeros(n * _ROWS, kind) for kind in ("int64", "float64", "float64"))
    rest = zeros(n, "int32"), zeros(n * _ROWS, "float64")
    return ShapMemory._make([edges, zeros(n, "int32"), zeros(n, "int32"), *vectors, *rest])


def _get(buffer: Buffer, place: Any) -> Array:
    return buffer.block(place * _ROWS, _ROWS)


def _set(buffer: Buffer, place: Any, compute: Callable[[], Any]) -> None:
    buffer.set_block(place * _ROWS, vectorised(compute), _ROWS)


class _Visit:
    """One tree, depth first."""

    def __init__(self, memory: ShapMemory, rule: Any, tree: Array, sizes: ShapSizes) -> None:
        self.memory = memory
        self.rule = rule
        self.first_value, self.n_values = sizes.first_value, sizes.n_values
        self.n_points = rule.n_points[tree]
        self.first_point = self.n_points * (self.n_points - 1) >> 1

    def _by_state(self, depth: Array, *choices: Any) -> Float[Array, " rows"]:
        state = _get(self.memory.states, depth)
        return jnp.where(
            state == _FOLLOWS, choices[2], jnp.where(state == _LEAVES_HERE, choices[1], choices[0])
        )

    def descend(
        self, routes: Routes, weight: Buffer, keys: Buffer, depth: Array, turn: Array
    ) -> None:
        memory, parent = self.memory, self.memory.edges.node[depth - 1]
        packed = routes.records[2 * parent + 1]
        node, feature = (packed >> 32).astype(jnp.int32) + turn, packed.astype(jnp.int32) >> 1
        earlier, step = memory.last_edge[feature], divide(weight[node], weight[parent])
        before = memory.edges.share[earlier]
        share, limit = before * step, routes.records[2 * node]
        store(memory.edges, depth, Edge(node, feature, earlier, share))
        memory.last_edge[feature], memory.turns[depth] = depth, 2 * is_leaf(limit)

        def state() -> Int[Array, " rows"]:
            follows = child_by(routes, lambda _: _get(keys, feature), parent) == node
            return (_get(memory.states, earlier) == _FOLLOWS) * (follows.astype(jnp.int64) + 1)

        _set(memory.states, depth, state)

        @loop(self.n_points)
        def _(q: Array) -> None:
            t, at = self.rule.points[self.first_point + q], depth * self.n_points + q
            unit = 1 / (before + (1 - before) * t)
            ratios = step, share * (1 - t) * unit, (share + (1 - share) * t) * unit
            _set(
                memory.products,
                at,
                lambda: _get(memory.products, at - self.n_points) * self._by_state(depth, *ratios),
            )

        @for_leaf_values(routes, jnp.where(is_leaf(limit), limit, LEAF))
        def _(output: Array, value: Array) -> None:
            place = output - self.first_value
            is_wanted = (place >= 0) & (place < self.n_values)
            slot = depth * self.n_values + place * is_wanted
            memory.has_sum[slot] |= is_wanted

            @loop(self.n_points, only_if=is_wanted)
            def _(q: Array) -> None:
                _set(
                    memory.sums,
                    slot * self.n_points + q,
                    lambda: value * _get(memory.products, depth * self.n_points + q),
                )

    def climb(self, depth: Array) -> None:
        """Credit the edge's feature, and take back what the earlier edge will credit it."""
        memory, edge = self.memory, load(self.memory.edges, depth)
        share, before = edge.share, memory.edges.share[edge.earlier]
        memory.last_edge[edge.feature] = edge.earlier

        @loop(self.n_values)
        def _(output: Array) -> None:
            slot = depth * self.n_values + output
            above, result = slot - self.n_values, edge.feature * self.n_values + output

            @when(memory.has_sum[slot])
            def _() -> None:
                adds, credit = memory.has_sum[above] > 0, Variable(0, jnp.float64, (_ROWS,))
                memory.has_sum[slot], memory.has_sum[above] = 0, depth > 1

                @loop(self.n_points)
                def _(q: Array) -> None:
                    t, w = (part[self.first_point + q] for part in self.rule[:2])
                    own, parent = slot * self.n_points + q, above * self.n_points + q
                    taken = (1 - before) / (before + (1 - before) * t)
                    rates = (
                        0.0,
                        w * (1 / (t - 1) - taken),
                        w * ((1 - share) / (share + (1 - share) * t) - taken),
                    )
                    credit.value = vectorised(
                        lambda: (
                            credit.value + _get(memory.sums, own) * self._by_state(depth, *rates)
                        )
                    )
                    _set(
                        memory.sums,
                        parent,
                        lambda: (
                            _get(memory.sums, own) + jnp.where(adds, _get(memory.sums, parent), 0)
                        ),
                    )

                _set(memory.values, result, lambda: _get(memory.values, result) + credit.value)


@kernel
def add_up_shap(
    memory: ShapMemory,
    routes: Routes,
    weight: Buffer,
    rule: Quadrature,
    keys: Buffer,
    sizes: ShapSizes,
) -> None:
    """`keys` holds the `keys_of` of `_ROWS` rows, feature by feature."""
    loop(sizes.n_features * sizes.n_values)(lambda i: memory.values.set_block(i * _ROWS, 0, _ROWS))

    @loop(sizes.n_trees)
    def _(tree: Array) -> None:
        visit, root, depth = _Visit(memory, rule, tree, sizes), routes.roots[tree], Variable(0)
        top = unknown_zero(tree)
        store(memory.edges, top, Edge(root, 0, 0, 1.0))
        memory.turns[top] = 2 * is_leaf(routes.records[2 * root])
        memory.states.set_block(top, _FOLLOWS, _ROWS)
        loop(visit.n_points)(lambda q: memory.products.set_block(q * _ROWS, 1, _ROWS))

        @repeat_while(lambda: depth.value >= 0)
        def _() -> None:
            here, turn = depth.value, memory.turns[depth.value]
            memory.turns[here] = turn + 1
            when(turn < 2)(lambda: visit.descend(routes, weight, keys, here + 1, turn))
            when((turn == 2) & (here > 0))(lambda: visit.climb(here))
            depth.value = jnp.where(turn < 2, here + 1, here - 1)


class Paths(NamedTuple):
    """For a GPU, which takes the same integral for many leaves and rows at once.

    A leaf's path is a row of steps, and the steps that split on one feature are merged into the
    first of them. A short path ends in steps on no feature. Nodes are numbered as in the routes.
    """

    parent: Int[AnyArray, "leaves steps"]
    node: Int[AnyArray, "leaves steps"]
    feature: Int[AnyArray, "leaves steps"]
    share: Float[AnyArray, "leaves steps"]
    """Of the parent's weight."""
    value: Float[AnyArray, "leaves outputs"]


@partial(jax.jit, static_argnames=("categories", "n_points"), donate_argnums=0)
def add_leaves(
    total: Float[Array, "rows features outputs"],
    paths: Paths,
    routes: Routes,
    X: Array,
    categories: Categories,
    n_points: int,
) -> Array:
    keys = keys_of(with_level_codes(X, categories))
    reached = jax.vmap(lambda row: child_by(routes, row.__getitem__, paths.parent))(keys)
    follows = reached == paths.node
    same = paths.feature[:, :, None] == paths.feature[:, None, :]
    counts = ~jnp.tril(same, -1).any(2) & (paths.feature < X.shape[1])
    merged: Bool[Array, "leaves steps steps"] = same & counts[:, :, None]
    z = jnp.where(merged, paths.share[:, None, :], 1.0).prod(2)
    o = ~(merged & ~follows[:, :, None, :]).any(3)

    def add_point(integral: Array, point: Any) -> tuple[Array, None]:
        factor = z + (o - z) * point[0]
        return integral + point[1] * divide(factor.prod(2, keepdims=True), factor), None

    points, weights = np.polynomial.legendre.leggauss(n_points)
    integral = lax.scan(add_point, jnp.zeros(o.shape), ((points + 1) / 2, weights / 2))[0]
    credit = ((o - z) * integral)[..., None] * paths.value[:, None, :]
    return total.at[:, paths.feature].add(credit, mode="drop")
