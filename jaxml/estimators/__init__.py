"""The scikit-learn estimators. Import them from `jaxml`."""

from jaxml._public import publish
from jaxml.estimators._forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from jaxml.estimators._logistic import LogisticRegression
from jaxml.estimators._trees import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

__all__ = [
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

# For jaxml's other packages; not public.
from jaxml.estimators._base import CODE_PARAMETERS as CODE_PARAMETERS
from jaxml.estimators._base import Estimator as Estimator
from jaxml.estimators._forest_base import BaseForest as BaseForest
from jaxml.estimators._tree_based import Data as Data
from jaxml.estimators._tree_based import TreeBased as TreeBased
from jaxml.estimators._tree_view import TreeView as TreeView
from jaxml.estimators._trees import DecisionTree as DecisionTree

publish("jaxml", *map(globals().get, __all__))
