"""Building an ONNX graph: its inputs from a model's raw columns, and the model in float64."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from jaxml._compact import CompactTree
from jaxml._data import Columns, flag_owners
from jaxml._nodes import SparseTable
from jaxml.estimators import LinearModel

DOUBLE, INT64 = TensorProto.DOUBLE, TensorProto.INT64
_MOST_BYTES = 2**31 - 2**24
"""Protocol buffers end at 2 GB."""
_AT_MOST, _MEMBER = 0, 6


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """`graph("Add", a, b)` adds a node and returns its output's name. Arrays become constants."""

    def __init__(self) -> None:
        self.nodes, self.constants, self.inputs, self.outputs = (list[Any]() for _ in range(4))
        self.n_bytes = 0

    def tensor(self, array: Any, name: str = "") -> Any:
        self.n_bytes += np.asarray(array).nbytes
        if self.n_bytes > _MOST_BYTES // 2:
            raise ValueError("ONNX cannot hold this model in one file. Use fewer or smaller trees.")
        return numpy_helper.from_array(np.asarray(array), name)

    def _name(self, value: Any) -> str:
        if not isinstance(value, str):
            self.constants.append(self.tensor(value, f"jaxml.constant{len(self.constants)}"))
        return value if isinstance(value, str) else self.constants[-1].name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        domain = "ai.onnx.ml" if operator in ("TreeEnsemble", "LabelEncoder") else ""
        output, names = f"jaxml.{operator}{len(self.nodes)}", list(map(self._name, inputs))
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def input(self, name: str, kind: int, width: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, value: str, name: str, dtype: Any, *widths: int) -> None:
        # A column may have the name that an output would get.
        while name in (one.name for one in self.inputs):
            name += "_"
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        shape: list[Any] = ["rows", *widths]
        self.outputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))

    def model(self, title: str) -> Any:
        return helper.make_model(
            helper.make_graph(self.nodes, title, self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 5)],
            ir_version=10,
            producer_name="jaxml",
        )


def _keys(columns: Columns, j: int, dtype: np.dtype | None) -> np.ndarray:
    """A column's levels as they arrive: as numbers of this type, or without one as text."""
    levels = columns.levels.get(j, ())
    if dtype is None:
        keys = np.array([str(level) for level in levels] or [""], object)
    else:
        with np.errstate(over="ignore"):
            keys = np.array(levels or [np.nan], dtype).astype(np.float64)
    if len(set(keys.tolist())) < len(keys):
        raise ValueError(
            f"Some levels of column {columns.label(j)} are the same as {dtype or 'text'}. "
            + (
                "Export with dtype='float64'."
                if dtype == np.float32
                else "Refit with them as text."
            )
        )
    return keys


def _codes(graph: Graph, column: str, keys: np.ndarray, n_levels: int) -> str:
    """Each level's place. Anything else gets the place after the last."""
    places = graph(
        "LabelEncoder",
        column,
        keys_tensor=graph.tensor(keys),
        values_tensor=graph.tensor(np.arange(len(keys))),
        default_tensor=graph.tensor(np.array([n_levels])),
    )
    return graph("Cast", places, to=DOUBLE)


def encoded_table(graph: Graph, columns: Columns, dtype: np.dtype) -> str:
    """Declare the inputs, and return the float64 table that the model reads."""
    text = {
        j for j, levels in columns.levels.items() if not all(isinstance(v, Real) for v in levels)
    } | {*columns.left_out}

    def numbers(name: str, width: int) -> str:
        return graph("Cast", graph.input(name, element_type(dtype), width), to=DOUBLE)

    if text or columns.dates:
        names = [
            name or f"x{j}" for j, name in enumerate(columns.names or [""] * columns.n_features)
        ]
        parts = [
            graph.input(name, TensorProto.STRING, 1) if j in text else numbers(name, 1)
            for j, name in enumerate(names)
        ]
    else:
        X = numbers("X", columns.n_features)
        if not columns.levels:
            return X
        parts = [graph("Gather", X, np.array([j]), axis=1) for j in range(columns.n_features)]
    for j in *columns.levels, *columns.left_out:
        keys = _keys(columns, j, None if j in text else dtype)
        parts[j] = _codes(graph, parts[j], keys, len(columns.levels.get(j, ())))
    return graph("Concat", *parts, axis=1)


def _members(tree: CompactTree) -> NDArray:
    """For each categorical split, the levels that do not follow missing values, and then NaN."""
    table = SparseTable.of(tree.levels)
    entry, bit = np.nonzero(table.values[:, None] >> np.arange(32, dtype=np.uint32) & 1)
    ends = np.flatnonzero(tree.threshold == -np.inf)
    levels = np.append(32.0 * table.columns[entry] + bit, np.full(len(ends), np.nan))
    return levels[np.lexsort((levels, np.append(table.rows[entry], ends)))]


def _splits(tree: CompactTree, first_split: int, first_leaf: int) -> dict[str, NDArray]:
    """ONNX numbers splits and leaves apart. A lone leaf gets a split that leads to it both ways."""
    is_split = tree.left > 0
    number = (
        np.where(is_split, first_split + is_split.cumsum(), first_leaf + (~is_split).cumsum()) - 1
    )
    nodes = np.flatnonzero(is_split) if is_split.any() else np.zeros(1, int)
    left, missing_left = np.asarray(tree.left)[nodes], np.asarray(tree.missing_left)[nodes]
    categorical = tree.threshold[nodes] == -np.inf
    swapped = categorical & missing_left
    yes, no = left + swapped, left + (~swapped & (left > 0))
    return {
        "nodes_featureids": np.asarray(tree.feature)[nodes],
        "nodes_missing_value_tracks_true": missing_left & ~categorical,
        "nodes_truenodeids": number[yes],
        "nodes_trueleafs": ~is_split[yes],
        "nodes_falsenodeids": number[no],
        "nodes_falseleafs": ~is_split[no],
        "nodes_modes": np.where(categorical, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": np.where(categorical, 0.0, tree.threshold[nodes]),
    }


def mean_of_trees(graph: Graph, X: str, trees: list[CompactTree], values: list[NDArray]) -> str:
    """Of compact trees. Their values are added in jaxml's own order, so that ties break alike."""
    n_leaves = np.array([len(tree.left) // 2 + 1 for tree in trees])
    first_leaves, n_splits = n_leaves.cumsum() - n_leaves, np.maximum(n_leaves - 1, 1)
    roots = n_splits.cumsum() - n_splits
    parts = list(map(_splits, trees, roots.tolist(), first_leaves.tolist()))
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    tensors = {name: arrays.pop(name) for name in ("nodes_modes", "nodes_splits")}
    if len(members := np.concatenate(list(map(_members, trees)))):
        tensors["membership_values"] = members

    # Each tree gives the row of a table of distinct values, since a leaf can hold only one number.
    table, tensors["leaf_weights"] = np.unique(np.concatenate(values), axis=0, return_inverse=True)
    tensors["leaf_weights"] = tensors["leaf_weights"].ravel().astype(np.float64)
    arrays |= {"tree_roots": roots, "leaf_targetids": np.arange(len(trees)).repeat(n_leaves)}
    rows = graph(
        "TreeEnsemble",
        X,
        n_targets=len(trees),
        **{name: graph.tensor(array) for name, array in tensors.items()},
        **{name: array.astype(np.int64).tolist() for name, array in arrays.items()},
    )
    rows, shared, total = graph("Cast", rows, to=INT64), graph("Identity", table), None
    for number in range(len(trees)):
        found = graph("Gather", shared, graph("Gather", rows, np.int64(number), axis=1))
        total = graph("Add", total, found) if total else found
    return graph("Div", total, np.float64(len(trees)))


def logistic_scores(graph: Graph, X: str, model: LinearModel) -> str:
    softmax, columns, owners = model.softmax(), model.columns, flag_owners(model.columns)
    if (medians := model.record.medians) is not None:
        X = graph("Where", graph("IsNaN", X), np.asarray(medians, np.float64), X)
    numeric = ~np.isin(owners, list(columns.levels))
    coef = np.zeros((columns.n_features, len(softmax.coef)))
    coef[owners[numeric]] = softmax.coef.T[numeric]
    scores = graph("Add", graph("MatMul", X, coef), softmax.intercept)
    for j in columns.levels:
        by_level = np.pad(softmax.coef.T[owners == j], ((0, 1), (0, 0)))
        codes = graph("Cast", graph("Gather", X, np.int64(j), axis=1), to=INT64)
        scores = graph("Add", scores, graph("Gather", by_level, codes))
    return scores
