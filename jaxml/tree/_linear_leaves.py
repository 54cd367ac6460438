"""A ridge regression in each leaf of a compact tree."""

import numpy as np
import scipy.sparse

from jaxml._nodes import Tree, leaves_in, level_counts
from jaxml.tree._pruning.refit import Sample

MAX_LINEAR_ENTRIES = 2**26


@np.errstate(divide="ignore")
def fit_linear_leaves(tree: Tree, sample: Sample, alpha: float) -> Tree:
    """Give each leaf a ridge regression on the numeric columns.

    The penalty is `alpha` times the squared slopes, with columns scaled to unit variance over
    all rows and weights to a mean of 1. A missing value counts as its leaf's mean.
    """
    n_nodes = len(tree.left)
    if n_nodes * tree.n_features**2 > MAX_LINEAR_ENTRIES:
        raise ValueError(
            f"leaf_model='linear' would need too much memory for {n_nodes:,} nodes of "
            f"{tree.n_features:,} columns. Raise min_samples_leaf or lower max_depth."
        )
    X, y, weight = (array[sample.weight > 0] for array in sample)
    leaf, weight = leaves_in(tree, X), weight / weight.max()
    weight = weight / weight.mean()
    by_leaf = scipy.sparse.csr_array((weight, (leaf, np.arange(len(X)))), (n_nodes, len(X)))

    known = np.isfinite(X) & (level_counts(tree.categories, X.shape[1]) == 0)
    X = np.where(known, X, 0).astype(np.float64)
    centre = by_leaf @ X / np.maximum(by_leaf @ known, 1e-300)
    total = np.maximum(weight @ known, 1e-300)
    spread = np.sqrt(weight @ (known * (X - weight @ X / total) ** 2) / total)
    varies = np.where(known, X, -np.inf).max(0) > np.where(known, X, np.inf).min(0)
    scale = np.where(varies & (spread > 0), 1 / spread, 0.0)

    Z = known * (X - centre[leaf]) * scale
    gram = np.stack([by_leaf @ (column[:, None] * Z) for column in Z.T], axis=1)
    moment = np.stack([by_leaf @ (miss[:, None] * Z) for miss in (y - tree.value[leaf]).T], axis=2)
    slope = np.linalg.solve(gram + alpha * np.eye(X.shape[1]), moment) * scale[:, None]
    return tree.replace(centre=centre, slope=slope)
