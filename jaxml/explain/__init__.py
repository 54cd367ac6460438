"""Why a model predicts what it does, and how sure its coefficients are."""

from jaxml._public import publish
from jaxml.explain._errors import standard_errors
from jaxml.explain._shap import Attribution, shap_values

__all__ = ["Attribution", "shap_values", "standard_errors"]

publish(__name__, *map(globals().get, __all__))
