"""Trees that were grown on float64, for readers that round their input to float32.

Such a reader sees only the float32 nearest to each value. All the values that round to the same
one as a threshold must then go one way, although some may lie on each side of it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml._nodes.table import Tree

_MOST_CELLS = 2**22
_BY_CHANCE = 1e-4
"""Even among smooth random numbers some neighbours round alike, for fewer splits than this."""


@np.errstate(over="ignore")
def _rounded(x: NDArray) -> NDArray:
    return x.astype(np.float32)


def float32_thresholds(threshold: Float[NDArray, " nodes"]) -> Float[NDArray, " nodes"]:
    """For rounded input, so that every decimal of up to seven digits goes the way that it did.

    A threshold halfway between 0.30 and 0.32 is itself such a decimal, and so a likely value.
    """
    distinct, place = np.unique(threshold, return_inverse=True)
    decimal, rounded = np.array([float(f"{t:.6e}") for t in distinct.tolist()]), _rounded(distinct)
    goes_left = np.where(_rounded(decimal) == rounded, decimal, rounded) <= distinct
    below = np.nextafter(rounded.astype(np.float64), -np.inf)
    return np.where(goes_left, np.maximum(distinct, rounded), np.minimum(distinct, below))[place]


def too_fine_for_float32(trees: Sequence[Tree], X: Any) -> list[int]:
    """The columns with splits between values that round alike, in evenly spaced rows of `X`."""
    if np.can_cast(X.dtype, np.float32):
        return []
    splits = [(tree.left > 0) & np.isfinite(tree.threshold) for tree in trees]
    feature = np.concatenate([tree.feature[own] for tree, own in zip(trees, splits, strict=True)])
    used = np.flatnonzero(np.bincount(feature))
    rows = X[:: 1 + X.shape[0] * len(used) // _MOST_CELLS][:, used]
    values = np.array(
        (rows.toarray() if scipy.sparse.issparse(X) else rows).T, np.float64, order="C"
    )
    values.sort()
    rounded = _rounded(values)
    merged = (rounded[:, 1:] == rounded[:, :-1]) & (values[:, 1:] > values[:, :-1])
    if not merged.any():
        return []
    pairs = zip(trees, splits, strict=True)
    threshold, found = np.concatenate([tree.threshold[own] for tree, own in pairs]), []
    for i in np.flatnonzero(merged.any(1)):
        own, gaps = np.sort(threshold[feature == used[i]]), np.flatnonzero(merged[i])
        n_between = (
            own.searchsorted(values[i, gaps + 1]) - own.searchsorted(values[i, gaps])
        ).sum()
        found += [int(used[i])] * bool(n_between > _BY_CHANCE * len(own))
    return found
