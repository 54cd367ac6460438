"""What makes a split good: the `Criterion` interface and the built-in criteria."""

from jaxml._public import publish
from jaxml.criteria._classification import Entropy, Gini, from_impurity, gini
from jaxml.criteria._interface import ClassCriterion, Criterion, Summary
from jaxml.criteria._regression import Poisson, SquaredError

__all__ = [
    "ClassCriterion",
    "Criterion",
    "Entropy",
    "Gini",
    "Poisson",
    "SquaredError",
    "Summary",
    "from_impurity",
    "gini",
]

# For jaxml's other packages; not public.
from jaxml.criteria._checks import Layout as Layout
from jaxml.criteria._checks import check_criterion as check_criterion
from jaxml.criteria._checks import is_built_in as is_built_in
from jaxml.criteria._checks import layout_of as layout_of
from jaxml.criteria._classification import SeveralOutputs as SeveralOutputs
from jaxml.criteria._fields import Blank as Blank
from jaxml.criteria._fields import static_and_fields as static_and_fields
from jaxml.criteria._fields import with_fields as with_fields
from jaxml.criteria._regression import AbsoluteError as AbsoluteError
from jaxml.criteria._regression import MeanCriterion as MeanCriterion
from jaxml.criteria._terms import EntropyTerms as EntropyTerms
from jaxml.criteria._terms import GiniTerms as GiniTerms

publish(__name__, *map(globals().get, __all__))
