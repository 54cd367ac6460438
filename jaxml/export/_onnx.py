"""Fitted estimators as ONNX graphs."""

import json
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data import Columns
from jaxml.estimators import (
    AutoForestClassifier,
    LinearModel,
    LogisticRegression,
    TreeModel,
    record_of,
)
from jaxml.export._plain import check_estimator, check_trees, trees_for_float32


def _labels(classes: NDArray) -> NDArray:
    classes = np.array(classes.tolist())
    if classes.dtype.kind in "biuf":
        return classes.astype(
            {"i": np.int64, "u": np.uint64}.get(classes.dtype.kind, classes.dtype)
        )
    return classes.astype(str).astype(object)


def _likeliest(graph: Any, scores: str, columns: NDArray) -> str:
    """Of some neighbouring columns, the one with the highest score."""
    return graph(
        "Add", graph("ArgMax", graph("Gather", scores, columns, axis=1), axis=1), columns[:1]
    )


def _precision(columns: Columns, dtype: Any) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float32 if columns.single else np.float64)
    with suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise ValueError(f"dtype must be None, 'float32' or 'float64', not {dtype!r}.")


def to_onnx(model: Any, *, dtype: Any = None) -> Any:
    """A `ModelProto` that takes the model's raw columns.

    Its numbers, in and out, have the type `dtype`. By default that is float32 if the model was
    fitted on float32, and otherwise float64.

    A model with text or dates has an input of shape (rows, 1) under each column's name: strings
    for text, and otherwise numbers, with dates as seconds since 1970. Any other model has the
    input "X" of shape (rows, features). NaN and unseen text are gaps.

    A classifier's outputs are "label" and the tensor "probabilities". With several outputs,
    "label" has a column for each, and their probabilities lie side by side. A regressor's is
    "prediction", of shape (rows, outputs).
    """
    if not find_spec("onnx"):
        raise ImportError("to_onnx needs the onnx package: pip install onnx")
    from jaxml.export._onnx_graph import (
        Graph,
        element_type,
        encoded_table,
        logistic_scores,
        mean_of_trees,
    )

    check_estimator(model)
    columns, outputs = record_of(model).columns, None
    graph, dtype = Graph(), _precision(columns, dtype)
    X = encoded_table(graph, columns, dtype)
    if isinstance(model, LogisticRegression):
        scores, width = logistic_scores(graph, X, LinearModel(model)), len(model.classes_)
        result = graph("Softmax", scores, axis=1)
    else:
        check_trees(fitted := TreeModel(model), "ONNX")
        trees, width, outputs = fitted.trees, fitted.held.n_values, fitted.outputs
        if dtype == np.float32:
            refusal = (
                "float32 cannot tell apart the sides of some splits in the columns {}. Export with "
                "dtype='float64'."
            )
            trees = trees_for_float32(fitted, refusal)
        pairs = zip(trees, fitted.values(), strict=True)
        result = scores = mean_of_trees(graph, X, trees, [v[tree.left == 0] for tree, v in pairs])
        if isinstance(model, AutoForestClassifier):
            offset, power = (np.float64(model.calibration_[name]) for name in ("offset", "power"))
            raised = graph("Pow", graph("Add", scores, offset), power)
            result = graph("Div", raised, graph("ReduceSum", raised, np.array([1])))
    if outputs:
        labels = _labels(np.concatenate(outputs, dtype=object))
        ends = np.cumsum(list(map(len, outputs)))
        places = graph(
            "Concat",
            *(_likeliest(graph, scores, own) for own in np.split(np.arange(width), ends[:-1])),
            axis=1,
        )
        graph.output(graph("Gather", labels, places), "label", labels.dtype, len(outputs))
    elif hasattr(model, "classes_"):
        classes, best = _labels(model.classes_), graph("ArgMax", scores, axis=1, keepdims=0)
        graph.output(graph("Gather", classes, best), "label", classes.dtype)
    name = "probabilities" if hasattr(model, "classes_") else "prediction"
    graph.output(graph("Cast", result, to=element_type(dtype)), name, dtype, width)
    proto = graph.model(type(model).__name__)
    if columns.names:
        proto.metadata_props.add(key="feature_names", value=json.dumps(columns.names))
    return proto
