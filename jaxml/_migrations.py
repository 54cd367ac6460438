"""Opening what earlier releases saved or pickled. See docs/model-file.md for the versions.

`import jaxml` loads this, so each function imports what it needs when it is called.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_GONE = {
    "jaxml._grower": ["ranked"],
    "jaxml._nodes": ["held"],
    "jaxml.display": ["_diagram", "_text", "_weights", "_curves"],
    "jaxml.estimators": ["_bags", "_columns", "_forests", "_tree_based"],
    "jaxml.explain": ["_errors", "_shap"],
    "jaxml.export": ["_from_sklearn", "_to_sklearn"],
    "jaxml.forest": ["_fit", "_prediction", "_samples", "_sampling"],
    "jaxml.selection": ["_evaluate", "_sweep"],
    "jaxml.softmax": ["_fit", "_model"],
    "jaxml.tree": ["_gains", "_prediction", "_table", "_pruning.by_gain"],
}
"""Modules that pickles of versions 1 and 2 name. Their public names are found in their packages."""

_PRIVATE = {
    "Bags": "jaxml._host:Samples",
    "Columns": "jaxml._data:Columns",
    "HeldTrees": "jaxml._migrations:_HeldTrees",
    "Ranked": "jaxml._migrations:_Ranked",
    "Samples": "jaxml._host:Samples",
    "StoredLeaves": "jaxml._host:StoredLeaves",
}

_PARTS = "columns model bags stored class_weights recipe medians means in_forest".split()  # noqa: SIM905


def publish(module: str, *things: Any) -> None:
    """Have new pickles name a public module, so that private ones are free to move."""
    for thing in things:
        thing.__module__ = module


class _Forwarder(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        package = ".".join(self.__name__.split(".")[:2])
        home, _, name = _PRIVATE.get(name, f"{package}:{name}").partition(":")
        return getattr(importlib.import_module(home), name)


def answer_for_gone_modules() -> None:
    names = (f"{package}.{module}" for package, modules in _GONE.items() for module in modules)
    sys.modules.update({name: _Forwarder(name) for name in names})


class _HeldTrees:
    """Pickles of version 1 call `of`, and those of version 2 `unpacked`."""

    @staticmethod
    def of(trees: list[Any]) -> Any:
        from jaxml._host import HeldTrees

        return HeldTrees(trees)

    @staticmethod
    def unpacked(packed: dict[str, Any]) -> Any:
        from jaxml._format import unpack_held

        return unpack_held(**packed)


class _Ranked:
    """Version 2's result of `tree.rank`, which becomes today's as it is unpickled."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        import numpy as np

        from jaxml._grower import Ranks, TableFacts
        from jaxml._host import packed

        # Its words hold the ranks by row and then by column, all of one width.
        (n_rows, n_features), kind = old["shape"], f"u{2 ** int(old['log_bits']) // 8}"
        both = np.asarray(old["words"]).view(kind)[: 2 * n_rows * n_features]
        words, packing = packed(both.reshape(2, n_features, n_rows)[1])
        facts = TableFacts(old["shape"], old["categories"], old["may_miss"])
        arrays = (old[name] for name in ("values", "first_value", "n_values"))
        new = Ranks.of(facts, words, *arrays, packing=packing, is_float64=old["is_float64"])
        vars(self).update(vars(new))
        self.__class__ = Ranks  # type: ignore[assignment]


def version_1_trees(**fields: Any) -> Any:
    """A file of version 1 holds an estimator's trees as one stack."""
    from jaxml._compact import unstack
    from jaxml._format import require, unpack_stack

    stacked = unpack_stack(**fields)
    require(stacked.n_nodes.ndim == 1, "bad trees")
    return _HeldTrees.of([unstack(stacked, number) for number in range(len(stacked.n_nodes))])


def split_old_state(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A pickle of version 1 or 2 holds each of an estimator's parts as an attribute."""
    state = dict(state)
    return state, {name: state.pop(f"_{name}") for name in _PARTS if f"_{name}" in state}


def upgraded_parts(parts: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept a logistic model's levels and medians in the command's recipe.

    `n_features_in_` and `feature_names_in_` go on describing the flags, as they were saved.
    """
    import numpy as np

    from jaxml._data import Columns

    if (recipe := parts.get("recipe") or {}).get("fill") is None:
        return parts
    names, kinds = tuple(recipe["kinds"]), list(recipe["kinds"].values())
    levels = {names.index(name): found for name, found in recipe["levels"].items()}
    dates = tuple(j for j, kind in enumerate(kinds) if kind == "date")
    return parts | {
        "columns": Columns(len(names), names, levels, dates, unused=(recipe["target"],)),
        "medians": np.array([recipe["fill"].get(name, 0.0) for name in names]),
        "recipe": {"target": recipe["target"]},
    }
