"""What makes a split good: the `Criterion` interface and the built-in criteria."""

from jaxml._migrations import publish
from jaxml.criteria._checks import Layout, check_criterion, is_built_in, layout_of, least_target
from jaxml.criteria._classification import (
    Entropy,
    Gini,
    GiniTerms,
    SeveralOutputs,
    from_impurity,
    gini,
)
from jaxml.criteria._fields import Blank, static_and_fields, with_fields
from jaxml.criteria._interface import (
    BUILT_IN,
    ClassCriterion,
    Criterion,
    Summary,
    named_criteria,
    traits_of,
)
from jaxml.criteria._regression import AbsoluteError, MeanCriterion, Poisson, SquaredError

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

publish(__name__, *map(globals().get, __all__))
