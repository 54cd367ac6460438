"""Quantiles of the training targets that share a row's leaves."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

_WEIGHTS_AT_ONCE = 2**23


class StoredLeaves(NamedTuple):
    """The training rows of positive weight, as a quantile forest needs them."""

    leaves: NDArray
    y: NDArray
    weight: NDArray


def leaf_quantiles(
    train_leaves: NDArray, y: NDArray, weight: NDArray, leaves: NDArray, levels: NDArray
) -> NDArray:
    """Meinshausen's quantiles, of shape (rows, levels).

    Each tree shares one unit among the training rows in the leaf, by their weights. A quantile
    is the least target at which the shares add up to its level.

    Args:
        train_leaves: Shape (trees, training rows).
        y: One target for each training row.
        weight: One positive weight for each training row.
        leaves: Shape (trees, rows).
        levels: From 0 to 1.
    """
    order, n_trees = np.argsort(y, kind="stable"), len(leaves)
    capacity = int(max(train_leaves.max(), leaves.max())) + 1

    def membership(leaves: NDArray) -> scipy.sparse.csr_array:
        slots = (leaves.T + capacity * np.arange(n_trees)).ravel()
        starts, shape = np.arange(0, slots.size + 1, n_trees), (leaves.shape[1], capacity * n_trees)
        return scipy.sparse.csr_array((np.ones(slots.size), slots, starts), shape)

    members = (
        membership(train_leaves[:, order]).multiply(weight[order, None] / weight.max()).T.tocsr()
    )
    totals = members.sum(1)
    members = members.multiply(1 / np.where(totals > 0, totals, 1)[:, None]).tocsr()
    queries, sorted_y = membership(leaves), y[order]
    sizes = np.minimum(queries @ np.diff(members.indptr), len(y))
    step, result = max(1, int(_WEIGHTS_AT_ONCE // max(sizes.max(), 1))), []
    for start in range(0, leaves.shape[1], step):
        shares = queries[start : start + step] @ members
        shares.sort_indices()
        for first, end in zip(shares.indptr, shares.indptr[1:], strict=False):
            reached = np.cumsum(shares.data[first:end])
            place = np.searchsorted(reached, levels * reached[-1] * (1 - 1e-12))
            result.append(sorted_y[shares.indices[first + place]])
    return np.array(result)
