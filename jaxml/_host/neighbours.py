"""The training rows that share a row's leaves: their weights, and the quantiles of their targets.

Each tree shares one unit among the training rows in the leaf, by their weights in that tree.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._host.job import Samples
from jaxml._numerics import SMALLEST_NORMAL

_WEIGHTS_AT_ONCE = 2**23


class StoredLeaves(NamedTuple):
    """The training rows of positive weight."""

    leaves: Int[NDArray, "trees rows"]
    y: NDArray
    weight: Float[NDArray, " rows"]


def _shares(
    samples: Iterable[tuple[NDArray, NDArray, NDArray]], n_rows: int, leaves: NDArray
) -> Iterator[scipy.sparse.csr_array]:
    """The mean over the trees, of shape (rows, `n_rows`), for a block of rows at a time.

    For each tree, `samples` has some training rows' numbers, weights and leaves.
    """
    members, slots, n_slots = [], np.empty(leaves.shape[::-1], np.int64), 0
    for number, (rows, weight, own) in enumerate(samples):
        size, weight = max(own.max(), leaves[number].max()) + 1, weight / weight.max()
        share = weight / np.maximum(np.bincount(own, weight)[own], SMALLEST_NORMAL) / len(leaves)
        members.append(scipy.sparse.csr_array((share, (own, rows)), (size, n_rows)))
        slots[:, number], n_slots = leaves[number] + np.int64(n_slots), n_slots + int(size)
    by_leaf = scipy.sparse.vstack(members, format="csr")
    starts = np.arange(0, slots.size + 1, len(leaves))
    reached = scipy.sparse.csr_array(
        (np.ones(slots.size), slots.ravel(), starts), (len(slots), n_slots)
    )
    widest = min((reached @ np.diff(by_leaf.indptr)).max(), n_rows)
    step = max(int(_WEIGHTS_AT_ONCE // max(widest, 1)), 1)
    for start in range(0, len(slots), step):
        yield (reached[start : start + step] @ by_leaf).sorted_indices()


def drawn_weights(
    stored: StoredLeaves, runs: Sequence[Samples], leaves: Int[NDArray, "trees rows"]
) -> scipy.sparse.csr_array:
    """By the weights that the trees were grown with, so that they give the trees' predictions."""
    present = [np.ones(run.n_rows, bool) if run.weight is None else run.weight > 0 for run in runs]
    if any((own != present[-1]).any() for own in present) or present[0].sum() != len(stored.y):
        raise ValueError(
            "forest_weights needs all the trees to have had the same rows of positive weight. "
            "Refit without warm_start."
        )
    place = np.maximum(present[0].cumsum() - 1, 0)
    drawn = (sample for run in runs for sample in run.weighted(stored.y[place]))
    samples = (
        (rows[weight > 0], weight[weight > 0], own[place[rows[weight > 0]]])
        for (rows, weight), own in zip(drawn, stored.leaves, strict=True)
    )
    return scipy.sparse.vstack(list(_shares(samples, len(place), leaves)), format="csr")


def leaf_quantiles(
    stored: StoredLeaves, leaves: Int[NDArray, "trees rows"], levels: Float[NDArray, " levels"]
) -> Float[NDArray, "rows levels outputs"]:
    """Meinshausen's: the least target at which the shares add up to each level.

    Every training row counts in its leaf, whether or not that tree drew it.
    """

    def of_output(y: NDArray) -> Iterator[NDArray]:
        order, numbers = np.argsort(y, kind="stable"), np.arange(len(y))
        samples = ((numbers, stored.weight[order], own[order]) for own in stored.leaves)
        for shares in _shares(samples, len(y), leaves):
            for first, end in itertools.pairwise(shares.indptr):
                reached = np.cumsum(shares.data[first:end])
                place = np.searchsorted(reached, levels * reached[-1] * (1 - 1e-12))
                yield y[order[shares.indices[first + place]]]

    return np.stack([np.array(list(of_output(y))) for y in stored.y.T], axis=-1)
