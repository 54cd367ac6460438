"""Trees that were grown on float64, for readers that round their input to float32.

Such a reader sees only the float32 nearest to each value. All the values that round to the same
one as a threshold must then go one way, although some may lie on each side of it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._compact.tree import CompactTree

_CELLS_PER_TREE, _MOST_CELLS = 2**19, 2**22
_BY_CHANCE = 1e-4
"""Even among smooth random numbers some neighbours round alike, for fewer splits than this."""


class Rounding(NamedTuple):
    """What the training rows tell about reading a model's splits in float32."""

    too_fine: tuple[int, ...] = ()
    """The columns with splits whose sides round alike."""
    features: Int[NDArray, " values"] = np.zeros(0, np.int64)
    values: Float[NDArray, " values"] = np.zeros(0)
    """With their `features`, the training values that round to the same as some threshold."""

    def joined(self, other: "Rounding") -> "Rounding":
        arrays = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return Rounding(tuple(sorted({*self.too_fine, *other.too_fine})), *arrays)

    def threshold(self, tree: CompactTree) -> Float[NDArray, " nodes"]:
        """For rounded input, so that the likeliest value near each goes the way that it did.

        That is a training value, or else a decimal of up to seven digits: halfway between 0.30
        and 0.32 lies 0.31.
        """
        threshold = np.asarray(tree.threshold)
        distinct, place = np.unique(threshold, return_inverse=True)
        decimal = np.array([float(f"{t:.6e}") for t in distinct.tolist()])[place]
        rounded = _rounded(threshold).astype(np.float64)
        likeliest = np.where(_rounded(decimal) == rounded, decimal, rounded)
        known, nodes = _matches(_keys(self.features, self.values), _keys(tree.feature, threshold))
        likeliest[nodes] = self.values[known]
        left, right = np.maximum(threshold, rounded), np.nextafter(rounded, -np.inf)
        return np.where(likeliest <= threshold, left, np.minimum(threshold, right))


@np.errstate(over="ignore")
def _rounded(x: NDArray) -> NDArray:
    return x.astype(np.float32)


def _keys(feature: Any, x: NDArray) -> Int[NDArray, "..."]:
    """They order by feature and then by value, and are equal for values that round alike."""
    bits = (_rounded(x) + np.float32(0)).view(np.int32)
    return (feature.astype(np.int64) << 32) + (bits ^ (bits >> 31 & 2**31 - 1))


def _matches(keys: NDArray, wanted: NDArray) -> tuple[NDArray, NDArray]:
    """The places in `keys` and in `wanted` of those that are found."""
    order = np.argsort(keys)
    first, end = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
    return order[first[first < end]], np.flatnonzero(first < end)


def rounding_of(trees: Sequence[CompactTree], X: Any) -> Rounding:
    """From evenly spaced rows of the training table, at a small share of the trees' cost."""
    if np.can_cast(X.dtype, np.float32):
        return Rounding()
    splits = [np.flatnonzero((tree.left > 0) & np.isfinite(tree.threshold)) for tree in trees]
    feature, threshold = (
        np.concatenate([getattr(tree, name)[own] for tree, own in zip(trees, splits, strict=True)])
        for name in ("feature", "threshold")
    )
    n_splits = np.bincount(feature)
    used = np.flatnonzero(n_splits)
    rows = X[:: 1 + X.shape[0] * len(used) // min(_CELLS_PER_TREE * len(trees), _MOST_CELLS)][
        :, used
    ]
    values = np.array((rows.toarray() if scipy.sparse.issparse(X) else rows).T, float, order="C")
    values.sort()
    is_new = values == values
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    features, values = used.repeat(is_new.sum(1)), values[is_new]
    keys, own = _keys(features, values), _keys(feature, threshold)
    if not len(keys):
        return Rounding()

    # Searching in order is several times faster, and leaves only a few splits to look at.
    ordered = np.sort(own)
    near = np.unique(ordered[keys.take(keys.searchsorted(ordered), mode="clip") == ordered])
    first, end = keys.searchsorted(near), keys.searchsorted(near, "right")
    if not len(shared := np.flatnonzero(end - first > 1)):
        return Rounding((), features[first], values[first])
    cell, split = _matches(near[shared], own)
    low, high = values[first[shared[cell]]], values[end[shared[cell]] - 1]
    merged = feature[split[(low <= threshold[split]) & (threshold[split] < high)]]
    is_too_fine = np.bincount(merged, minlength=len(n_splits)) > _BY_CHANCE * n_splits
    first = first[~is_too_fine[features[first]]]
    return Rounding(tuple(np.flatnonzero(is_too_fine).tolist()), features[first], values[first])
