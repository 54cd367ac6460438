"""Softmax regression as pure functions on arrays. They compose under `jit`, `vmap` and `grad`."""

from jaxml.softmax._fit import fit
from jaxml.softmax._model import Info, Softmax, predict, scores

__all__ = ["Info", "Softmax", "fit", "predict", "scores"]

# For jaxml's other packages; not public.
from jaxml.softmax._design import Dense as Dense
from jaxml.softmax._design import Design as Design
from jaxml.softmax._design import as_design as as_design
from jaxml.softmax._fit import MAX_ITER as MAX_ITER
from jaxml.softmax._fit import Inputs as Inputs
from jaxml.softmax._fit import Plan as Plan
from jaxml.softmax._fit import check_optimizer as check_optimizer
from jaxml.softmax._fit import solve as solve
from jaxml.softmax._model import outputs_of as outputs_of
