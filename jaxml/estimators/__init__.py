"""The scikit-learn estimators. Import them from `jaxml`."""

from jaxml._migrations import publish
from jaxml.estimators._auto import AutoForest, AutoForestClassifier, AutoForestRegressor
from jaxml.estimators._base import CODE_PARAMETERS, Estimator, parts_of, record_from
from jaxml.estimators._fitted import (
    FittedLinear,
    FittedTrees,
    LinearModel,
    TreeModel,
    learnt_attributes,
    record_of,
    set_fitted,
    with_record,
)
from jaxml.estimators._forest_base import BaseForest
from jaxml.estimators._forest_kinds import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from jaxml.estimators._growing import Data, TreeBased, TreeEstimator
from jaxml.estimators._logistic import LogisticRegression, penalty_of
from jaxml.estimators._tree_view import TreeView
from jaxml.estimators._trees import (
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

__all__ = [
    "AutoForestClassifier",
    "AutoForestRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
]

publish("jaxml", *map(globals().get, __all__))
publish(__name__, TreeView)
