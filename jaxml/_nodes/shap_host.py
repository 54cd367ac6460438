"""Calling the SHAP kernel from the host, through one program for all ordinary sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml._nodes.routes import Routes, keys_of
from jaxml._nodes.shap_kernel import ROWS, Quadrature, add_up_shap, new_shap_memory
from jaxml._nodes.table import Tree, with_unseen_as_missing
from jaxml._runtime import (
    Program,
    aligned_zeros,
    capacity,
    first_rows,
    in_threads,
    on_host,
    pad_rows,
    pool_of,
    with_room,
)

_LEAST_VECTORS = 2**14
_MOST_VECTORS = 2**22
_SHAP = Program(add_up_shap, about="SHAP values", is_kernel=True)


def _quadrature(n_points: NDArray, n_trees: int) -> Quadrature:
    most = int(n_points.max())
    points, weights = (with_room(most * (most + 1) // 2, 2**14, "float64") for _ in range(2))
    for n in set(n_points.tolist()):
        nodes, sizes = np.polynomial.legendre.leggauss(n)
        rule = slice(n * (n - 1) // 2, n * (n + 1) // 2)
        points[rule], weights[rule] = (nodes + 1) / 2, sizes / 2
    return Quadrature(points, weights, pad_rows(n_points, n_trees, "int32"))


def shap_on_host(
    trees: Sequence[Tree], routes: Routes, X: Any, n_threads: int
) -> Float[NDArray, "rows features outputs"]:
    """The sum over compact trees. `routes` are theirs, and hold the values to explain."""
    (n_rows, n_features), n_values = X.shape, trees[0].value.shape[1]
    depths = np.array([tree.depth.max() for tree in trees], np.int64)
    n_used = [len(np.unique(tree.feature[tree.left > 0])) for tree in trees]
    n_points = np.maximum((np.minimum(depths, n_used) + 1) // 2, 1)
    n_vectors = n_values * max(int(((depths + 1) * n_points).max()), n_features)
    if n_vectors > _MOST_VECTORS:
        raise ValueError(
            f"SHAP values of {n_values:,} outputs would need too much memory for {n_features:,} "
            f"columns and a depth of {depths.max():,}. Lower max_depth, or use fewer columns."
        )
    room, n_nodes = capacity(n_vectors, _LEAST_VECTORS), sum(len(tree.left) for tree in trees)
    weight = with_room(len(routes.records) // 2, 1, "float64")
    np.concatenate([tree.weight for tree in trees], out=weight[:n_nodes])
    shared = on_host((weight, _quadrature(n_points, len(routes.roots))))
    pool = pool_of(new_shap_memory, room)
    result = np.empty((n_rows, n_features, n_values))
    sizes = tuple(np.array([len(trees), n_features, n_values], np.int32))

    def one(start: int) -> None:
        block = X[start : start + ROWS]
        block = block.toarray() if scipy.sparse.issparse(X) else np.asarray(block)
        keys = aligned_zeros((room, ROWS), "int64", cleared=False)
        keys[:n_features] = 0
        keys[:n_features, : len(block)] = keys_of(
            with_unseen_as_missing(block, trees[0].categories)
        ).T
        memory = _SHAP(pool.take(), routes, *shared, keys.ravel(), sizes)
        found = first_rows(memory.values, n_features * n_values * ROWS).reshape(-1, n_values, ROWS)
        result[start : start + ROWS] = found.transpose(2, 0, 1)[: len(block)]
        pool.give_back(memory)

    list(in_threads(n_threads, one, range(0, n_rows, ROWS)))
    return result
