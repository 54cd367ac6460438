"""The one tree grower: open nodes are described and split until none is left."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, UInt

from jaxml._grower import cpu as looped
from jaxml._grower.frontier import Open, Ranks, Rows, Stage
from jaxml._grower.gpu import tile as tiled
from jaxml._grower.params import Rules, Style
from jaxml._grower.rules import Splitter, Stream, columns_of
from jaxml._grower.statistics import describe, summarise
from jaxml._nodes import Grown, Tree, blank_tree, zero_unless
from jaxml._numerics import SMALLEST_NORMAL, derive
from jaxml._runtime import in_form, native
from jaxml.criteria import layout_of


class _State(NamedTuple):
    tree: Tree
    root_weight: Float[Array, ""]
    work: Any


def blank_for(table: Ranks, y: Array, style: Style, zeros: Any = jnp.zeros) -> Tree:
    """A table with room for any tree on these rows."""
    n_values = layout_of(style.criterion, y.shape[1:]).n_values
    return blank_tree(2 * len(y) - 1, n_values, table.level_words, zeros)


def grow_tree(
    table: Ranks,
    y: Array,
    weight: Float[Array, " rows"],
    seed: UInt[Array, ""],
    rules: Rules,
    style: Style,
    into: Tree,
    axis_name: str | None = None,
) -> Grown:
    """Grow a tree on the rows of positive weight, overwriting the first slots of `into`."""
    weight = jnp.where(weight >= SMALLEST_NORMAL, weight, 0.0)
    rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, weight)
    zero, size = jnp.int32(0), (weight > 0).sum(dtype=jnp.int32)
    root = Open(zero, zero, size, zero, derive(seed, Stream.ROOT))
    tree, columns = into.replace(n_nodes=jnp.int32(1)), columns_of(seed, rules)
    layout = layout_of(style.criterion, y.shape[1:])

    def run(stages: list[Stage], state: _State, *plan: Any) -> _State:
        splitter = Splitter._make([*plan, style, layout])

        def repeat(state: _State, stage: Stage) -> _State:
            step = partial(_step, stage, splitter)
            return lax.while_loop(lambda state: stage.needed(state.work), step, state)

        return reduce(repeat, stages, state)

    def natively(state: tuple[_State, Array], *plan: Any) -> tuple[_State, Array]:
        grown = run([looped.STAGE], state[0]._replace(work=looped.begin(state[0].work)), *plan)
        return grown, looped.breadth_first(state[1], grown.tree.left, grown.tree.n_nodes)

    def in_loops() -> Grown:
        work = looped.new_work(rows, root, table, layout.scored, style.max_drawn, style.all_drawn)
        state = _State(tree, jnp.float64(0), work), jnp.zeros(len(tree.left) + 2, jnp.int32)
        grown, order = native(natively)(state, table, columns, rules)
        return Grown(grown.tree, order[:-2])

    def in_tiles() -> Grown:
        work, stages = tiled.begin(rows, root, table, style.max_drawn, axis_name)
        grown = run(stages, _State(tree, jnp.float64(0), work), table, columns, rules)
        return Grown(grown.tree, jnp.arange(len(tree.left), dtype=jnp.int32))

    return in_form(style.form if layout.native else "tiled", in_loops, in_tiles)


def _step(stage: Stage, splitter: Splitter, state: _State) -> _State:
    """Describe the nodes of one step, split those that may be, and open their children."""
    tree, style = state.tree, splitter.style
    runs = stage.runs(state.work)
    node = runs.open
    sums = summarise(runs, node.size, style.criterion, splitter.layout)
    described = describe(runs, sums, style.criterion, style.first_seen)
    root_weight = jnp.where(
        node.slot.ravel()[0] == 0, described.weight.ravel()[0], state.root_weight
    )

    subject, wanted = runs.each(partial(splitter.admit, root_weight))(node, sums, described)
    cut = runs.best_cut(splitter.search(), subject, wanted & runs.taken)
    runs.partition(splitter.goes_left, cut)

    left = tree.n_nodes + 2 * runs.count_before(cut.found)
    split = {
        "feature": cut.feature,
        "threshold": splitter.thresholds(runs, subject, cut),
        "left": left,
        "missing_left": cut.missing_left,
        "levels": cut.levels,
    }
    fields = {name: zero_unless(cut.found, values) for name, values in split.items()}
    fields |= described._asdict() | {"n_rows": node.size, "depth": node.depth}
    stored = {k: runs.store(getattr(tree, k), node.slot, v, runs.taken) for k, v in fields.items()}
    tree = tree.replace(**stored, n_nodes=tree.n_nodes + 2 * cut.found.sum(dtype=jnp.int32))

    def child(side: int, start: Array, size: Array) -> Open:
        return Open(
            left + side, start, size, node.depth + 1, derive(node.seed, Stream.CHILD + side)
        )

    children = (
        child(0, node.start, cut.n_left),
        child(1, node.start + cut.n_left, node.size - cut.n_left),
    )
    return _State(tree, root_weight, runs.advance(*children, cut.found))
