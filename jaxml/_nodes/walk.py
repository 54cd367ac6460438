"""Routing rows to leaves.

On a CPU a block of rows descends one tree at a time, and rows leave as they arrive. On a GPU every
row steps in every tree at once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._kernel import (
    VECTOR,
    Buffer,
    Form,
    Variable,
    for_vectors,
    in_form,
    kernel,
    loop,
    one_by_one,
    repeat_while,
    vectorised,
)
from jaxml._nodes.block_keys import DenseKeys, SparseKeys, SparseRows
from jaxml._nodes.routes import (
    Routes,
    child,
    child_by,
    count_values,
    is_leaf,
    keys_of,
    leaf_value,
    routes_of,
    with_level_codes,
)
from jaxml._nodes.table import Categories, Nodes, Tree
from jaxml._numerics import AnyArray, namespace, round_up, widen

ROWS_AT_ONCE = 2**12
_ABREAST = 8
"""This many rows step in turn, which hides the wait for each one's reads."""
_STEPS = 5
"""Between checks for rows that have arrived, after the first."""


class WalkSizes(NamedTuple):
    n_trees: Int[AnyArray, ""]
    n_rows: Int[AnyArray, ""]
    n_features: Int[AnyArray, ""]
    n_values: Int[AnyArray, ""]
    """The width of the totals. With zero, the leaves are listed instead."""


class WalkMemory(NamedTuple):
    keys: Any
    rows: Any
    """The rows of the block that have yet to arrive."""
    nodes: Any
    """Where each of those is."""
    arrived: Any
    leaves: Any
    totals: Any
    places: Any
    """By test, for sparse rows."""


def new_walk_memory(
    zeros: Callable[..., Any], n_cells: int, n_leaves: int, n_totals: int, n_columns: int = 0
) -> WalkMemory:
    block = (zeros(ROWS_AT_ONCE, "int32") for _ in range(3))
    results = zeros(n_leaves, "int32"), zeros(n_totals, "float64")
    places = zeros(2 * n_columns, "int32") if n_columns else None
    return WalkMemory._make([zeros(2 * n_cells, "int64"), *block, *results, places])


def for_leaf_values(
    routes: Routes, limit: Array, start: int = 0
) -> Callable[[Callable[..., None]], None]:
    """Runs the function below it for each output that a leaf lists, with its value."""

    def run(body: Callable[..., None]) -> None:
        @loop(count_values(limit) - start)
        def _(k: Array) -> None:
            output, value = leaf_value(routes, limit, start + k)
            body(output.astype(jnp.int32), value)

    return run


class _Block:
    def __init__(self, memory: WalkMemory, keys: DenseKeys | SparseKeys, first: Array, size: Array):
        self.memory, self.keys, self.first, self.size = memory, keys, first, size

    def _step_abreast(self, routes: Routes, n_steps: Array, at: Array) -> None:
        # As scalars the rows stay in registers. A vector would be taken apart for each read.
        memory = self.memory
        first = vectorised(lambda: memory.nodes.elements(at, _ABREAST))
        starts = vectorised(
            lambda: self.keys.starts(memory.rows.block(at, _ABREAST).astype("uint32"))
        )
        keys, nodes = (
            [partial(self.keys.key, start) for start in starts],
            list(map(Variable, first)),
        )

        @loop(n_steps)
        def _(_: Array) -> None:
            held = [node.value for node in nodes]
            reached = vectorised(lambda: list(map(partial(child, routes), keys, held)))
            for node, new in zip(nodes, reached, strict=True):
                node.value = new

        memory.nodes.set_each(
            _ABREAST, lambda i: (memory.nodes.place(at, _ABREAST, i), nodes[i].value)
        )

    def descend(self, routes: Routes, root: Array, first_check: Variable) -> None:
        """Fill `memory.arrived`. The first check drifts to the depth by which most rows arrive."""
        memory = self.memory
        n_active, n_steps, is_first = Variable(self.size), Variable(first_check.value), Variable(1)

        @for_vectors(self.size)
        def _(at: Array) -> None:
            memory.rows.set_block(at, at + lax.iota(jnp.int32, VECTOR))
            memory.nodes.set_block(at, root)

        @repeat_while(lambda: n_active.value > 0)
        def _() -> None:
            for_vectors(n_active.value, _ABREAST)(
                partial(self._step_abreast, routes, n_steps.value)
            )
            n_kept = Variable(0)

            @loop(n_active.value)
            def _(i: Array) -> None:
                row, node = memory.rows[i], memory.nodes[i]
                memory.rows[n_kept.value] = row
                memory.nodes[n_kept.value] = memory.arrived[row] = node
                n_kept.value += ~is_leaf(routes.records[2 * node])

            drift = jnp.where(3 * n_kept.value > self.size, 1, -1) * is_first.value
            first_check.value = jnp.maximum(first_check.value + drift, 1)
            n_active.value, n_steps.value, is_first.value = n_kept.value, _STEPS, 0

    def add_values(self, routes: Routes, n_values: Array) -> None:
        """Most leaves list one output. Those are added in a loop that takes no branch."""
        memory, n_mixed = self.memory, Variable(0)

        @loop(self.size, only_if=n_values > 0)
        def _(i: Array) -> None:
            limit = routes.records[2 * memory.arrived[i]]
            output, value = leaf_value(routes, limit, 0)
            memory.totals.add((self.first + i) * n_values + output, value)
            memory.rows[n_mixed.value] = i
            n_mixed.value += count_values(limit) > 1

        @loop(n_mixed.value)
        def _(place: Array) -> None:
            i = memory.rows[place]

            @for_leaf_values(routes, routes.records[2 * memory.arrived[i]], start=1)
            def _(output: Array, value: Array) -> None:
                memory.totals.add((self.first + i) * n_values + output, value)


@kernel
def walk_rows(
    memory: WalkMemory, routes: Routes, table: Buffer | SparseRows, sizes: WalkSizes
) -> None:
    """A dense table holds the rows end to end, and at least a vector more."""
    n_trees, n_rows, width, n_values = sizes
    keys_for: Callable[[Array, Array], DenseKeys | SparseKeys]
    if isinstance(table, SparseRows):
        step, keys_for = table.n_at_once, partial(SparseKeys, memory.keys, memory.places, table)
    else:
        step = DenseKeys.count_rows(memory.keys, width)
        keys_for = partial(DenseKeys, memory.keys, table, width=width)
    step = jnp.minimum(step, ROWS_AT_ONCE)
    first_check = Variable(2 * _STEPS)

    @loop(n_rows * n_values)
    def _(i: Array) -> None:
        memory.totals[i] = 0

    @loop(lax.div(n_rows + step - 1, step))
    def _(number: Array) -> None:
        first, size = number * step, jnp.minimum(step, n_rows - number * step)
        block = _Block(memory, keys_for(first, size), first, size)

        @loop(n_trees)
        def _(tree: Array) -> None:
            root = routes.roots[tree]
            block.descend(routes, root, first_check)
            block.add_values(routes, n_values)

            @loop(size, only_if=n_values == 0)
            def list_leaf(i: Array) -> None:
                memory.leaves[tree * n_rows + first + i] = memory.arrived[i] - root

        block.keys.clear()


def as_stack(model: Tree) -> Tree:
    return jax.tree.map(lambda array: array[None], model)


def stepper(routes: Routes, X: Array, categories: Categories) -> Callable[..., Array]:
    """A function that takes all or some `rows` one step down from their nodes. Takes NumPy too."""
    # Keys compare as the values do, also where a device would flush the values to zero.
    keys, every = keys_of(with_level_codes(X, categories)), namespace(X).arange(len(X))
    return lambda node, rows=every: child_by(routes, lambda feature: keys[rows, feature], node)


def descend(categories: Categories, routes: Routes, X: Array) -> Int[Array, "trees rows"]:
    """The GPU form: every row steps in every tree at once."""
    advance, roots = stepper(routes, X, categories), routes.roots[:, None]

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        nodes = advance(state[0])
        return nodes, jnp.any(nodes != state[0])

    start = jnp.broadcast_to(roots, (len(roots), len(X))), jnp.bool_(True)
    return lax.while_loop(lambda state: state[1], step, start)[0] - roots


def _descend_natively(categories: Categories, routes: Routes, X: Array) -> Int[Array, "trees rows"]:
    (n_rows, n_features), n_trees = X.shape, len(routes.roots)
    n_cells = round_up(min(n_rows, ROWS_AT_ONCE) * n_features + VECTOR, 1)

    @one_by_one
    def one(routes: Routes, values: Array) -> Array:
        sizes = WalkSizes(*map(jnp.int32, (n_trees, n_rows, n_features, 0)))
        memory = new_walk_memory(jnp.zeros, n_cells, n_trees * n_rows, 1)
        return walk_rows(memory, routes, values, sizes).leaves.reshape(n_trees, n_rows)

    return one(routes, jnp.pad(widen(with_level_codes(X, categories)).ravel(), (0, VECTOR)))


@partial(jax.jit, static_argnames="form")
def leaves_of(trees: Tree, X: Array, form: Form) -> Int[Array, "trees rows"]:
    # The barrier keeps XLA from computing with constant arguments at length while it compiles.
    trees, X = lax.optimization_barrier(lax.stop_gradient((trees, X)))
    forms = (partial(one, trees.categories) for one in (_descend_natively, descend))
    return in_form(form, *forms, routes_of(trees), X)


def leaf_values(
    model: Nodes, leaves: Int[Array, " rows"], X: Array
) -> Float[Array, "rows outputs"]:
    """Takes NumPy arrays too."""
    value, xp = model.value[leaves], namespace(leaves)
    if model.slope is None or model.centre is None:
        return value
    offset = xp.where(xp.isfinite(X), X - model.centre[leaves], 0.0)
    return value + (offset[:, :, None] * model.slope[leaves]).sum(1)


def sum_in_order(terms: Float[Array, "trees ..."]) -> Float[Array, "..."]:
    """Tree by tree, so that every device rounds alike."""
    return lax.scan(
        lambda total, term: (total + term, None), jnp.zeros_like(terms[0]), terms, unroll=8
    )[0]


@partial(jax.jit, static_argnames=("categories", "n_listed"), donate_argnums=0)
def add_trees(
    total: Float[Array, "rows outputs"],
    routes: Routes,
    n_trees: Int[Array, ""],
    X: Float[Array, "rows features"],
    categories: Categories,
    n_listed: int,
) -> Float[Array, "rows outputs"]:
    """Add the values of the first `n_trees`, whose leaves list up to `n_listed` outputs each.

    They are added tree by tree, as on a CPU, so that every device rounds alike.
    """
    limits = routes.records[2 * (descend(categories, routes, X) + routes.roots[:, None])]
    rows, k = jnp.arange(len(X))[:, None], jnp.arange(n_listed, dtype=jnp.int32)

    def add_tree(number: Array, total: Array) -> Array:
        limit = limits[number][:, None]
        output, value = leaf_value(routes, limit, k)
        listed = (k < count_values(limit)) & (number < n_trees)
        column = jnp.where(listed, output, total.shape[1] + k)
        return total.at[rows, column].add(value, mode="drop", unique_indices=True)

    return lax.fori_loop(0, len(limits), add_tree, total)
