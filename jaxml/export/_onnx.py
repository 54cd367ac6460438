"""Fitted estimators as ONNX graphs."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._nodes import Tree
from jaxml.estimators import LogisticRegression
from jaxml.export._plain import check_exportable, float32_below, plain_trees

_MOST_NUMBERS = 2**27
"""Protocol buffers end at 2 GB."""


def _ensemble(trees: list[Tree]) -> dict[str, Any]:
    """The attributes of a TreeEnsembleRegressor that sums the trees."""

    def joined(name: str) -> NDArray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes, left, value = [len(tree.left) for tree in trees], joined("left"), joined("value")
    number = np.repeat(np.arange(len(trees)), sizes)
    node = np.concatenate(list(map(np.arange, sizes)))
    leaf, target = np.nonzero(
        (left == 0)[:, None] & ((value != 0) | (np.arange(value.shape[1]) == 0))
    )
    if 2 * len(left) + len(leaf) > _MOST_NUMBERS // 2:
        raise ValueError(
            f"ONNX cannot hold {len(left):,} nodes in one file. Use fewer or smaller trees."
        )
    arrays = {
        "nodes_treeids": number,
        "nodes_nodeids": node,
        "nodes_featureids": joined("feature"),
        "nodes_modes": np.where(left > 0, "BRANCH_LEQ", "LEAF"),
        "nodes_values": float32_below(joined("threshold")),
        "nodes_truenodeids": left,
        "nodes_falsenodeids": left + (left > 0),
        "nodes_missing_value_tracks_true": joined("missing_left").astype(int),
        "target_treeids": number[leaf],
        "target_nodeids": node[leaf],
        "target_ids": target,
        "target_weights": value[leaf, target],
    }
    return {name: array.tolist() for name, array in arrays.items()} | {"n_targets": value.shape[1]}


def _labels(classes: NDArray) -> NDArray:
    classes = np.array(classes.tolist())
    if classes.dtype.kind in "biuf":
        return classes.astype(
            {"i": np.int64, "u": np.uint64}.get(classes.dtype.kind, classes.dtype)
        )
    return classes.astype(str).astype(object)


def to_onnx(model: Any) -> Any:
    """A `ModelProto` with the float32 input "X" of shape (rows, features).

    A classifier's outputs are "label" and the tensor "probabilities". A regressor's is
    "prediction", of shape (rows, outputs).
    """
    try:
        from onnx import TensorProto, helper, numpy_helper
    except ImportError:
        raise ImportError("to_onnx needs the onnx package: pip install onnx") from None
    check_exportable(model, "ONNX")
    node, classifier = helper.make_node, hasattr(model, "classes_")
    result = "probabilities" if classifier else "prediction"
    constants: dict[str, Any]
    if isinstance(model, LogisticRegression):
        softmax = model._softmax()
        width = len(softmax.coef)
        constants = {"coef": softmax.coef.T, "intercept": softmax.intercept}
        nodes = [
            node("Cast", ["X"], ["wide"], to=TensorProto.DOUBLE),
            node("MatMul", ["wide", "coef"], ["products"]),
            node("Add", ["products", "intercept"], ["scores"]),
            node("Softmax", ["scores"], ["shares"], axis=1),
            node("Cast", ["shares"], [result], to=TensorProto.FLOAT),
        ]
    else:
        trees = plain_trees(model, "ONNX")
        width, constants = trees[0].value.shape[1], {"n_trees": np.array(len(trees), np.float32)}
        nodes = [
            node("TreeEnsembleRegressor", ["X"], ["sums"], domain="ai.onnx.ml", **_ensemble(trees)),
            node("Div", ["sums", "n_trees"], [result]),
        ]
    outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, ["rows", width])]
    if classifier:
        constants["classes"] = _labels(model.classes_)
        nodes += [
            node("ArgMax", [result], ["best"], axis=1, keepdims=0),
            node("Gather", ["classes", "best"], ["label"]),
        ]
        label_type = helper.np_dtype_to_tensor_dtype(constants["classes"].dtype)
        outputs.insert(0, helper.make_tensor_value_info("label", label_type, ["rows"]))
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, ["rows", model.n_features_in_])]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    proto = helper.make_model(
        helper.make_graph(nodes, type(model).__name__, inputs, outputs, tensors),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)],
        ir_version=8,
        producer_name="jaxml",
    )
    if model._columns.names:
        helper.set_model_props(proto, {"feature_names": json.dumps(model._columns.names)})
    return proto


def fill_missing(proto: Any, values: list[float]) -> None:
    """Make a graph from `to_onnx` replace each column's NaN by its value first."""
    from onnx import helper, numpy_helper

    graph = proto.graph
    graph.node[0].input[0] = "filled"
    graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), "fill"))
    graph.node.insert(0, helper.make_node("Where", ["missing", "fill", "X"], ["filled"]))
    graph.node.insert(0, helper.make_node("IsNaN", ["X"], ["missing"]))
