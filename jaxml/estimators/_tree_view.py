"""A tree in the arrays of scikit-learn's `tree_`."""

import numpy as np

from jaxml._nodes import Tree, dense


class TreeView:
    """Read-only, with nodes in breadth-first order. A categorical split's threshold is -inf."""

    def __init__(self, tree: Tree) -> None:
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
        self.impurity = np.array(tree.impurity)
        self.n_node_samples = np.array(tree.n_rows, np.intp)
        self.weighted_n_node_samples = np.array(tree.weight)
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
