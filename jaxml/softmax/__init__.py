"""Softmax regression as pure functions on arrays. They compose under `jit`, `vmap` and `grad`."""

from jaxml._public import publish
from jaxml.softmax._fit import fit
from jaxml.softmax._model import Info, Softmax, predict, scores

__all__ = ["Info", "Softmax", "fit", "predict", "scores"]

# For jaxml's other packages; not public.
from jaxml.softmax._fit import MAX_ITER as MAX_ITER
from jaxml.softmax._fit import check_batch_size as check_batch_size
from jaxml.softmax._fit import check_optimizer as check_optimizer
from jaxml.softmax._fit import is_optimizer as is_optimizer
from jaxml.softmax._padded import fit_padded as fit_padded
from jaxml.softmax._padded import scores_on as scores_on
from jaxml.softmax._solve import Inputs as Inputs
from jaxml.softmax._solve import Plan as Plan

publish(__name__, *map(globals().get, __all__))
