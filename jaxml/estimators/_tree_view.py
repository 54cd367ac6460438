"""A tree in the arrays of scikit-learn's `tree_`."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import check_array

from jaxml._data import side_by_side
from jaxml._nodes import HeldTrees, Tree, decision_path, dense
from jaxml._runtime import cpu_device, local_device
from jaxml._validation import unmasked


class TreeView:
    """Read-only, with nodes in breadth-first order. A categorical split's threshold is -inf."""

    def __init__(self, tree: Tree, outputs: list[NDArray] | None = None) -> None:
        self._model = HeldTrees([tree])
        split, width = np.asarray(tree.left > 0), tree.value.shape[1]
        self.node_count = self.capacity = len(split)
        self.n_leaves = int((~split).sum())
        self.max_depth = int(tree.depth.max())
        self.n_features = tree.n_features
        self.n_outputs, self.max_n_classes = (1, width) if tree.classifier else (width, 1)
        self.n_classes = np.full(self.n_outputs, self.max_n_classes, np.intp)
        self.children_left = np.where(split, tree.left, -1).astype(np.intp)
        self.children_right = np.where(split, tree.left + 1, -1).astype(np.intp)
        self.feature = np.where(split, tree.feature, -2).astype(np.intp)
        self.threshold = np.where(split, tree.threshold, -2.0)
        self.missing_go_to_left = np.array(tree.missing_left, np.uint8)
        self.value = np.array(dense(tree.value)).reshape(-1, self.n_outputs, self.max_n_classes)
        if outputs:
            self.value = side_by_side(self.value[:, :, 0], outputs)
            self.n_outputs, self.max_n_classes = self.value.shape[1:]
            self.n_classes = np.array(list(map(len, outputs)), np.intp)
        self.impurity = np.array(tree.impurity)
        self.n_node_samples = np.array(tree.n_rows, np.intp)
        self.weighted_n_node_samples = np.array(tree.weight)
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def apply(self, X: Any) -> NDArray:
        """The leaf that each row reaches. `X` holds numbers, with each level as its place."""
        X = check_array(unmasked(X), accept_sparse="csr", ensure_all_finite=False)
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the tree has {self.n_features}.")
        return self._model.leaves(X, cpu_device() or local_device(None), 1)[0].astype(np.intp)

    def predict(self, X: Any) -> NDArray:
        """The `value` of each row's leaf, without the axis of outputs if there is one output."""
        value = self.value[self.apply(X)]
        return value[:, 0] if self.n_outputs == 1 else value

    def decision_path(self, X: Any) -> scipy.sparse.csr_matrix:
        """Which nodes each row passes, of shape (rows, nodes)."""
        return decision_path(self._model.compact[0], self.apply(X))
