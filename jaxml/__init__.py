"""Exact decision trees, random forests and softmax regression in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxml import _forks, _migrations

if TYPE_CHECKING:
    from jaxml import criteria, display, explain, export, forest, selection, softmax, tree
    from jaxml._storage import load, save
    from jaxml.estimators import (
        AutoForestClassifier,
        AutoForestRegressor,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ExtraTreeClassifier,
        ExtraTreeRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        LogisticRegression,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from jaxml.selection import evaluate

__version__ = "0.3.0"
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
    "criteria",
    "display",
    "evaluate",
    "explain",
    "export",
    "forest",
    "load",
    "save",
    "selection",
    "softmax",
    "tree",
]

_forks.watch_forks()
_migrations.answer_for_gone_modules()

_HOMES = {"evaluate": "selection", "load": "_storage", "save": "_storage"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command's help does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxml' has no attribute {name!r}")
    if name.islower() and name not in _HOMES:
        return importlib.import_module(f"jaxml.{name}")
    return getattr(importlib.import_module(f"jaxml.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return __all__
