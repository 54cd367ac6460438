"""The scikit-learn estimators. Import them from `jaxml`."""

from jaxml.estimators._forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from jaxml.estimators._logistic import LogisticRegression
from jaxml.estimators._trees import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
