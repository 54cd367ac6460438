"""Reading smaller models off a larger one that is already grown."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml._grower import PruneParams
from jaxml._nodes import HeldTrees, cut_at_depth
from jaxml._validation import check_number
from jaxml.tree import cut_back

NESTED = ("max_depth", "n_estimators", "ccp_alpha")


def readable_parameters(model: Any) -> tuple[str, ...]:
    """The parameters for which reading off gives exactly the model that refitting would."""
    after_growth = (getattr(model, name, None) for name in ("pruning", "oob_score", "store_leaves"))
    if any(after_growth) or getattr(model, "leaf_model", "constant") != "constant":
        return ()
    # A leaf budget spent without a depth limit is not the one spent with it.
    return tuple(
        n
        for n in NESTED
        if hasattr(model, n) and (n != "max_depth" or model.max_leaf_nodes is None)
    )


def enclosing(models: Sequence[Any]) -> dict[str, Any]:
    """The parameters of a model that contains all of these."""
    widest: dict[str, Any] = {}
    for name in readable_parameters(models[0]):
        values = [getattr(model, name) for model in models]
        for value in values:
            if value is not None or name != "max_depth":
                check_number(name, value, int(name != "ccp_alpha"), whole=name != "ccp_alpha")
        widest[name] = 0.0 if name == "ccp_alpha" else None if None in values else max(values)
    return widest


def read_off(grown: Any, parameters: dict[str, Any]) -> Any:
    """The fitted estimator with these values of its `readable_parameters`."""
    model, trees = copy.copy(grown).set_params(**parameters), grown._model
    if "n_estimators" in parameters:
        trees = trees.part(0, model.n_estimators)
        model.estimators_features_ = grown.estimators_features_[: model.n_estimators]
        model._bags = [dataclasses.replace(grown._bags[0], n_trees=model.n_estimators)]
    if model.max_depth != grown.max_depth:
        trees = HeldTrees([cut_at_depth(tree, model.max_depth) for tree in trees.compact])
    if model.ccp_alpha != grown.ccp_alpha:
        rule = PruneParams(None, None, np.float64(model.ccp_alpha))
        trees = HeldTrees([cut_back(tree, rule) for tree in trees.compact])
    model._model = trees
    return model
