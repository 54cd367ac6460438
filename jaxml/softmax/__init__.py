"""Softmax regression as pure functions on arrays. They compose under `jit`, `vmap` and `grad`."""

from jaxml.softmax._fit import fit
from jaxml.softmax._model import Info, Softmax, predict, scores

__all__ = ["Info", "Softmax", "fit", "predict", "scores"]
