"""Converting models to and from scikit-learn, and to ONNX."""

from jaxml._migrations import publish
from jaxml.export._onnx import to_onnx
from jaxml.export._sklearn import from_sklearn, to_sklearn

__all__ = ["from_sklearn", "to_onnx", "to_sklearn"]

publish(__name__, *map(globals().get, __all__))
