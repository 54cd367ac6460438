"""Ranking a table for the host's programs. On a CPU, NumPy's sort is faster than XLA's."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from jaxml._grower import (
    LITERAL_MISSING,
    MAX_CELLS,
    Packing,
    Ranks,
    SparseColumns,
    TableFacts,
    have_literal_ranks,
    rank_table,
)
from jaxml._host.column_ranks import RankedColumns, ascending, ordered_bits, rank_block
from jaxml._host.packing import pack_rows
from jaxml._kernel import VECTOR
from jaxml._nodes import Categories, level_counts
from jaxml._numerics import AnyArray, held_fixed, is_traced, namespace, round_up
from jaxml._runtime import (
    Program,
    aligned_zeros,
    as_result,
    capacity,
    count_cores,
    device_of,
    form_of,
    in_threads,
    on_device,
    pad_rows,
    returnable_empty,
    with_room,
)

_CELLS_AT_ONCE = 2**18
_CELLS_IN_CACHE = 2**16
_COLUMNS_AT_ONCE = 16
"""A cache line of float32, which is the least that is worth reading from each row."""
_ROWS_AT_ONCE = 9 * 64
_MOST_WORDS_TWICE = 2**24
"""A second copy, by column, speeds up only the first few levels of a tree."""
_SHORT_ROW_WORDS = 8
"""Rows of up to half a cache line gain nothing from it."""
_LEAST_WORDS = 2**25
_LEAST_FEATURES = 2**15
_FINE_SHAPES_FROM = 2**25
_SAMPLE_SHAPE = 1024, 64


def suits_literal_ranks(X: Any) -> bool:
    """They take 32 bits, so they pay only if in most columns most of the values differ."""
    if scipy.sparse.issparse(X):
        return False
    X = np.asarray(X)
    rows, columns = (-(-n // most) for n, most in zip(X.shape, _SAMPLE_SHAPE, strict=True))
    sample = np.sort(X[::rows, ::columns], axis=0)
    is_varied = 2 * (sample[1:] > sample[:-1]).sum(0) > len(sample)
    blocks = map(as_float_table, np.array_split(X, 1 + X.size // _CELLS_IN_CACHE))
    return bool(is_varied.mean() > 0.5) and all(map(have_literal_ranks, blocks))


def _rank_columns(
    X: NDArray, n_levels: NDArray, n_threads: int, with_values: bool, literal: bool
) -> list[RankedColumns]:
    n_rows, n_features = X.shape
    size = max(min(_CELLS_AT_ONCE // n_rows, -(-n_features // n_threads)), 1)
    step = max(size, min(_COLUMNS_AT_ONCE, -(-n_features // 4)))
    # Rows are turned into columns in blocks that stay in the cache.
    height = n_rows if X.flags.f_contiguous else _ROWS_AT_ONCE

    def rank_some(start: int) -> list[RankedColumns]:
        numbers = np.arange(start, min(start + step, n_features))
        block = returnable_empty(
            (len(numbers), n_rows), np.float32 if X.dtype == np.float32 else float
        )
        for top in range(0, n_rows, height):
            rows = slice(top, top + height)
            block[:, rows] = X[rows, start : start + step].T
        slices = (slice(i, i + size) for i in range(0, len(numbers), size))
        found = (
            rank_block(block[s], numbers[s], n_levels[numbers[s]], with_values, literal)
            for s in slices
        )
        return [part for parts in found for part in parts]

    found = in_threads(n_threads, rank_some, range(0, n_features, step))
    return [part for parts in found for part in parts]


def rank_on_host(
    X: NDArray,
    categories: Categories,
    n_threads: int,
    with_values: bool = True,
    lean: bool = False,
    literal: bool = False,
) -> Ranks:
    """`rank_table`, in arrays of a few fixed sizes. Their unwritten pages cost no memory.

    If `lean`, the ranks of a large or a narrow table are held by row alone. Ask for `literal`
    ranks only if the table suits them.
    """
    n_levels = level_counts(categories, capacity(X.shape[1], _LEAST_FEATURES))
    n_threads = min(n_threads, 1 + X.size // 2**16)
    parts = _rank_columns(X, n_levels, n_threads, with_values, literal)
    log_bits = np.zeros(X.shape[1], np.int32)
    for part in parts:
        log_bits[part.columns] = part.log_bits
    packing = Packing.of(log_bits, len(X), len(n_levels))
    if lean and (packing.column_words > _MOST_WORDS_TWICE or packing.row_words <= _SHORT_ROW_WORDS):
        packing = packing._replace(column_words=np.uint32(0))
    rank_type = packing.column_type
    value_type = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
    n_values, first_value = (aligned_zeros(len(n_levels), kind) for kind in ("int32", "uint32"))
    n_held = sum(len(part.values) for part in parts)
    n_words = max(packing.size(len(X)), n_held * value_type.itemsize // 4)
    words, values = (with_room(n_words, _LEAST_WORDS, "uint32") for _ in range(2))
    held = words.view(rank_type) if packing.column_words else aligned_zeros(X.size, rank_type)
    by_column, end = held[: X.size].reshape(X.shape[::-1]), 0
    while parts:
        columns, by_column[columns], _, n_values[columns], own = parts.pop()
        first_value[columns] = end + n_values[columns].cumsum() - n_values[columns]
        values.view(value_type)[end : end + len(own)] = own
        end += len(own)
    pack_rows(words, by_column, packing, n_threads)
    n_values += np.where(n_levels > 0, n_levels, literal * LITERAL_MISSING)
    return Ranks.of(
        TableFacts(X.shape, categories, may_miss=True),  # type: ignore[arg-type]
        *(words, values, first_value, n_values),
        packing=packing,
        is_float64=value_type == np.float64,
    )


@np.errstate(over="ignore")
def _by_column_and_value(columns: NDArray, cells: NDArray) -> NDArray:
    single = cells.astype(np.float32, copy=False)
    if single is cells or (single == cells).all():  # As counts are. Then one key holds both.
        return ascending((columns << 32 | ordered_bits(single)).view(np.uint64)[None])[0]
    by_value = ascending(ordered_bits(cells)[None])[0]
    return by_value[ascending(columns[by_value].view(np.uint64)[None])[0]]


def rank_sparse(X: Any) -> Ranks:
    """Each column's ranks count a zero among its values, whether or not it has one."""
    X = scipy.sparse.csc_array(X, copy=True)
    X.sum_duplicates()
    n_features, n_cells = X.shape[1], X.nnz
    room, numbers = capacity(n_features + 1, _LEAST_FEATURES), np.arange(n_features)
    cells = np.pad(X.data if X.dtype == np.float32 else X.data.astype(float), (0, n_features))
    columns = np.append(numbers.repeat(np.diff(X.indptr)), numbers)

    order = _by_column_and_value(columns, cells)
    columns = columns[order]
    ordered, new = cells[order], np.diff(columns, prepend=-1) > 0
    known = ordered == ordered
    new[1:] |= (ordered[1:] != ordered[:-1]) & known[:-1]
    dense, ranks = new.cumsum(), np.empty(len(cells), np.int32)
    ranks[order] = dense - dense[X.indptr[:-1] + numbers][columns]
    distinct, n_values = ordered[new & known], np.bincount(columns[new & known])

    words, values = (with_room(2 * len(cells) + VECTOR, _LEAST_WORDS, "uint32") for _ in range(2))
    words[:n_cells], words[n_cells : 2 * n_cells] = X.indices, ranks[:n_cells]
    values.view(cells.dtype)[: len(distinct)] = distinct
    table = Ranks.of(
        TableFacts(X.shape, (), may_miss=True),
        *(words, values, pad_rows(n_values.cumsum() - n_values, room, "uint32")),
        pad_rows(n_values, room, "int32"),
        packing=Packing.of(np.zeros(1, int), 0, 1),  # It is not read.
        is_float64=cells.dtype == np.float64,
    )
    parts: Any = (
        pad_rows(X.indptr, room, "int32"),
        np.int32(n_cells),
        pad_rows(ranks[n_cells:], room),
    )
    return replace(table, sparse=SparseColumns(*parts))


def padded_shape(n_rows: int, n_features: int) -> tuple[int, int]:
    """One of a few, so that tables share programs, but finer where the padding would be large."""
    steps = 1 if n_rows * n_features <= _FINE_SHAPES_FROM else 8
    padded = round_up(n_rows, 512, steps), round_up(n_features, 8, 4 * steps)
    return padded if padded[0] * padded[1] <= MAX_CELLS else (n_rows, n_features)


def _rank_without_facts(categories: Categories, X: Array) -> tuple[Ranks, Bool[Array, ""]]:
    """The store holds no facts. Also returns whether any value is missing."""
    return replace(rank_table(X, categories, True), facts=None), jnp.isnan(X).any()  # type: ignore[arg-type]


def rank_on_device(X: AnyArray, categories: Categories, device: jax.Device) -> Ranks:
    """In the `padded_shape`. The zeros that are added change no cut, since no tree takes them."""
    shape = padded_shape(*X.shape)
    X = jax.device_put(X, device) if isinstance(X, jax.Array) else X
    padded = namespace(X).pad(X, [(0, n - own) for n, own in zip(shape, X.shape, strict=True)])
    rank = Program(_rank_without_facts, (categories,), "ranking", device=device)
    table, may_miss = rank(on_device(padded, device))
    return replace(table, facts=TableFacts(shape, categories, bool(may_miss)))


def _resized(table: Ranks, n_words: int, n_held: int, n_features: int) -> Ranks:
    def resized(old: AnyArray, size: int) -> NDArray:
        used = np.asarray(old)[:size]
        array = with_room(len(used), size, used.dtype)
        array[: len(used)] = used
        return array

    sizes = {"words": n_words, "values": n_held}
    sizes |= dict.fromkeys(("first_value", "n_values", "categorical"), n_features)
    arrays: Any = {name: resized(getattr(table, name), size) for name, size in sizes.items()}
    packing = table.packing._replace(fields=resized(table.packing.fields, n_features))
    return replace(table, **arrays, packing=packing)


def in_capacities(table: Ranks) -> Ranks:
    """The result of `rank_once`, in the sizes of `rank_on_host`."""
    size = capacity(max(len(table.words), len(table.values)), _LEAST_WORDS)
    return _resized(table, size, size, capacity(table.shape[1], _LEAST_FEATURES))


def _without_spare_room(table: Ranks, X: NDArray) -> Ranks:
    """In sizes that follow from the table's shape, so that tables of that shape share programs."""
    n_rows, n_features = X.shape
    # A column of small whole numbers has a value for each of up to 256 ranks, used or not.
    n_held = max(n_rows, 256) * n_features * X.dtype.itemsize // 4
    width = max(np.min_scalar_type(n_rows).itemsize, table.packing.column_type.itemsize)
    table = _resized(table, 2 * n_rows * -(-n_features * width // 4), n_held, n_features)
    return replace(table, facts=table.facts._replace(may_miss=bool(np.isnan(X).any())))


def rank_once(X: AnyArray, categories: Categories) -> Ranks:
    """For the functional core. A table that is not traced is ranked now, even under a `jit`."""
    X = held_fixed(X)
    if is_traced(X):
        return rank_table(X, categories, bool(jnp.issubdtype(X.dtype, jnp.floating)))
    with jax.core.eval_context():
        if form_of(X) == "cpu":
            X = as_float_table(X)
            table = _without_spare_room(rank_on_host(X, categories, count_cores()), X)
        else:
            table = rank_table(X, categories, bool(jnp.isnan(X).any()))
        return as_result(table, device_of(X))


def as_float_table(X: AnyArray) -> Float[NDArray, "rows features"]:
    return np.asarray(X).astype(np.float32 if X.dtype == np.float32 else np.float64, copy=False)
