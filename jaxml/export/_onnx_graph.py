"""Building an ONNX graph, and its inputs from a model's raw columns."""

from numbers import Real
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from jaxml._data import Columns

DOUBLE, INT64 = TensorProto.DOUBLE, TensorProto.INT64
_MOST_BYTES = 2**31 - 2**24
"""Protocol buffers end at 2 GB."""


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
