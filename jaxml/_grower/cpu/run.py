"""One node's run of rows: reductions, partition, and the entry to the search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._grower.cpu import presorted
from jaxml._grower.cpu.candidates import Part
from jaxml._grower.cpu.search import Scratch, Tallied, find_cut, new_scratch
from jaxml._grower.frontier import Cut, Node, Open, Ranks, Rows, Search, Stage
from jaxml._runtime import add, copy, read, repeat, write, write_block

# The smaller child goes first, so the stack grows only when a node has halved.
_STACK = 40


class Work(NamedTuple):
    """Nodes are served depth first, which keeps a subtree's rows in the cache."""

    stack: Int[Array, "height fields"]
    height: Int[Array, ""]
    top: Open
    rows: Int[Array, "rows words"]
    spare: Int[Array, "rows words"]
    number: Int[Array, " rows"]
    amounts: Int[Array, "rows words"]
    scratch: Scratch
    no_rows: Rows
    """Empty arrays with the shapes and types that `rows` were packed from."""


def _pack(rows: Rows) -> Int[Array, "rows words"]:
    """One record a row, so that moving a row is one copy."""

    def words(a: Array) -> Array:
        wide = lax.bitcast_convert_type(a, jnp.int64) if a.dtype == jnp.float64 else a
        return wide.astype(jnp.int64).reshape(len(a), -1)

    return jnp.concatenate([words(column) for column in rows], axis=1)


def _unpack(record: Int[Array, " words"], like: Rows) -> Rows:
    def field(words: Array, like: Array) -> Array:
        words = words.reshape(like.shape[1:])
        return (
            lax.bitcast_convert_type(words, like.dtype)
            if like.dtype == jnp.float64
            else words.astype(like.dtype)
        )

    return Rows(*map(field, (record[:1], record[1:-1], record[-1:]), like))


def new_work(
    rows: Rows, root: Open, table: Ranks, shape: tuple[int, int], max_drawn: int, all_drawn: bool
) -> Work:
    n_rows, records = len(rows.number), _pack(rows)
    return Work(
        stack=jnp.zeros((_STACK, len(root)), jnp.int64),
        height=(root.size > 0).astype(jnp.int32),
        top=root,
        rows=jnp.zeros_like(records),
        spare=records,
        number=jnp.zeros(n_rows, jnp.int32),
        amounts=jnp.zeros((n_rows, shape[1] + (shape[0] > 1)), jnp.int64),
        scratch=new_scratch(n_rows, table, shape, max_drawn, all_drawn),
        no_rows=Rows(*(column[:0] for column in rows)),
    )


def begin(work: Work) -> Work:
    """Collect the rows of positive weight in the root's run."""

    def keep(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        record = read(work.spare, i)
        return write(state[0], record, state[1]), state[1] + (record[-1] > 0)

    rows, _ = repeat(jnp.int32(len(work.number)), keep, (work.rows, jnp.int32(0)))
    return work._replace(rows=rows)


def breadth_first(
    order: Int[Array, " nodes"], left: Int[Array, " nodes"], n_nodes: Array
) -> Int[Array, " nodes"]:
    """Fill the zeroed `order` with the slots in breadth-first order, and leave junk after them."""

    def visit(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, n_seen, child = state
        order = write(write(order, child, n_seen), child + 1, n_seen + 1)
        return order, n_seen + 2 * (child > 0), read(left, read(order, i + 1))

    return repeat(n_nodes, visit, (order, jnp.int32(1), read(left, 0 * n_nodes)))[0]


class Run:
    """`runs.Runs` for a single node."""

    def __init__(self, work: Work) -> None:
        self.work, self.open, self.taken = work, work.top, jnp.bool_(True)

    def _row(self, i: Array) -> Rows:
        return _unpack(read(self.work.rows, self.open.start + i), self.work.no_rows)

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def extent(self, function: Callable[[Node, Rows], Any], node: Node) -> tuple[Any, Any]:
        def widen(i: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            value = function(node, self._row(i))
            # A comparison is cheaper than `minimum`, which has to propagate NaN.
            low = jax.tree.map(lambda a, b: jnp.where(a < b, a, b), value, state[0])
            return low, jax.tree.map(lambda a, b: jnp.where(a > b, a, b), value, state[1])

        def limit(like: Any, sign: int) -> Array:
            top = jnp.inf if like.dtype == jnp.float64 else jnp.iinfo(like.dtype).max
            return jnp.full(like.shape, sign * top, like.dtype)

        like = jax.eval_shape(lambda: function(node, self._row(jnp.int32(0))))
        empty = tuple(jax.tree.map(lambda a, s=sign: limit(a, s), like) for sign in (1, -1))
        return repeat(self.open.size, widen, empty)

    def total(
        self, function: Callable[[Node, Rows], tuple[Array, Array]], node: Node, n_groups: int
    ) -> Int[Array, "groups width"]:
        work = self.work
        width = work.scratch.cuts.totals.shape[2]

        def tally(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            index, amounts, totals = state
            row = self._row(i)
            group, amount = function(node, row)
            record = jnp.append(amount[:width], group) if n_groups > 1 else amount[:width]
            return (
                write(index, row.number, i),
                write(amounts, record, i),
                add(totals, amount, group),
            )

        like = jax.eval_shape(lambda: function(node, self._row(jnp.int32(0)))[1])
        state = work.number, work.amounts, jnp.zeros((n_groups, like.size), jnp.int64)
        index, amounts, totals = repeat(self.open.size, tally, state)
        self.whole = Part(totals[:, :width], self.open.size)
        self.work = work._replace(number=index, amounts=amounts)
        return totals

    def best_cut(self, search: Search, node: Node, wanted: Array) -> Cut:
        work, self.table = self.work, search.table
        rows = Tallied(work.number, work.amounts, self.whole, self.open)
        cut, scratch = find_cut(search, node, rows, wanted, work.scratch)
        self.work = work._replace(scratch=scratch)
        return cut

    def partition(self, goes_left: Callable[[Cut, Rows, Array], Array], cut: Cut) -> None:
        def place(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            spare, moved, n_left = state
            record = read(self.work.rows, self.open.start + i)
            left = goes_left(cut, _unpack(record, self.work.no_rows), size)
            position = jnp.where(left, n_left, cut.n_left + i - n_left)
            moved = write(moved, position, i) if presorted.in_use(space) else moved
            return write(spare, record, position), moved, n_left + left

        work, space = self.work, self.work.scratch.space
        size = jnp.where(cut.found, self.open.size, 0)
        # The search is over, so its list of row numbers is free to hold the new positions.
        spare, moved, _ = repeat(size, place, (work.spare, work.number, jnp.int32(0)))
        if presorted.in_use(space):
            node = self.open._replace(size=size)
            space = presorted.partition(space, self.table, node, moved, cut.n_left)
        rows, scratch = (
            copy(spare, size, work.rows, self.open.start),
            work.scratch._replace(space=space),
        )
        self.work = work._replace(rows=rows, spare=spare, number=moved, scratch=scratch)

    def count_before(self, flag: Array) -> Array:
        return jnp.int32(0)

    def store(self, table: Array, index: Array, values: Array, where: Array) -> Array:
        return write(table, values, index) if table.size else table

    def advance(self, left: Open, right: Open, where: Array) -> Work:
        a, b = (jnp.stack([field.astype(jnp.int64) for field in child]) for child in (left, right))
        larger_first = jnp.where(left.size < right.size, jnp.stack([b, a]), jnp.stack([a, b]))
        stack = write_block(self.work.stack, larger_first, self.work.height - 1)
        height = self.work.height + 2 * where.astype(jnp.int32) - 1
        top = Open(
            *(new.astype(old.dtype) for new, old in zip(read(stack, height - 1), left, strict=True))
        )
        return self.work._replace(stack=stack, height=height, top=top)


STAGE = Stage(Run, lambda work: work.height > 0)
