"""A tree's settings, divided into those that are traced and those that shape the program."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from jaxml._kernel import Form
from jaxml._numerics import AnyArray, held_fixed, is_traced, namespace
from jaxml._validation import as_array, check_choice, check_number, check_share, is_count, plain
from jaxml.criteria import Blank, Criterion, Layout, layout_of, static_and_fields

UNLIMITED = 2**31 - 1
MOST_SMOOTHING = 1e15
MOST_WHOLE_WEIGHT = 2**26
"""Below this, the square of a whole number is exact even without its last bit."""


class Params(NamedTuple):
    """Traced settings: changing one compiles nothing."""

    max_depth: Int[Array, ""]
    min_samples_split: Int[Array, ""]
    min_samples_leaf: Int[Array, ""]
    min_weight_fraction_leaf: Float[Array, ""]
    min_impurity_decrease: Float[Array, ""]
    level_smoothing: Float[Array, " features"]
    columns: Int[Array, " features"]
    """Those that trees may use. Any after the first `n_columns` are padding."""
    n_columns: Int[Array, ""]
    n_pool: Int[Array, ""]
    """How many of them each tree draws."""
    n_drawn: Int[Array, ""]
    """How many of its tree's columns each node draws."""
    shuffle: Bool[Array, ""]
    """If false, every node takes the columns in order."""
    max_nodes: Int[Array, ""]
    """Growth stops at this many nodes, which it then takes in breadth-first order."""
    fields: tuple[Array, ...]
    """The criterion's arrays."""
    directions: Any = None
    """Each feature's monotonic constraint, if there is any."""

    def padded(self, n_features: int) -> "Params":
        """On the host, for a program that has room for this many features."""

        def pad(array: Any) -> NDArray:
            padded = np.zeros(n_features, array.dtype)
            padded[: len(array)] = array
            return padded

        names = "columns", "directions", "level_smoothing"
        return self._replace(**jax.tree.map(pad, {name: getattr(self, name) for name in names}))


class Tiling(NamedTuple):
    """The sizes at which the GPU form changes its ways. None of them changes a tree."""

    trees: int = 4
    """A tile has room for the rows of up to this many trees, so that few steps are half empty."""
    totals_at_once: int = 2**26
    """A tile and the draws that are searched together hold no more running totals than this."""
    few_classes: int = 8
    """Up to this many, every class has a running total of its own."""
    window_bytes: int = 2**25
    """The estimators fetch the finished nodes from the device whenever they take this much."""

    def lean(self) -> "Tiling":
        """For a CPU, where an empty cell costs as much as a full one, or for little memory."""
        return self._replace(trees=1, totals_at_once=self.totals_at_once // 32)


TILING = Tiling()


class Method(NamedTuple):
    """The settings that choose among the rules of growth, and so shape every program."""

    criterion: Criterion | Blank
    random_cuts: bool = False
    first_seen: bool = False
    monotone: bool = False

    def layout(self, target_shape: tuple[int, ...]) -> Layout:
        layout = layout_of(self.criterion, target_shape)
        # A constraint may rule out any cut, so no cut is known to be as good as another.
        return replace(layout, terms=None, gain=None, symmetric=False) if self.monotone else layout


@dataclass(frozen=True)
class StaticParams:
    """Besides the method, what shapes a program that is traced for one table."""

    method: Method
    form: Form
    max_drawn: int
    """An upper bound on `Params.n_drawn`, for the GPU form."""
    draws_all: bool = False
    """Whether every node draws all of its tree's columns."""
    whole_weights: bool = False
    """Whether the weights are whole numbers whose total is under `MOST_WHOLE_WEIGHT`."""
    most_rows: int = UNLIMITED
    """A bound on the rows of positive weight."""
    tiling: Tiling = TILING
    grown_slots: int | None = None
    """A bound on the nodes that are grown, besides that which the rows set."""

    def slots(self, n_rows: int) -> int:
        return min(2 * min(n_rows, self.most_rows) - 1, self.grown_slots or UNLIMITED)


class PruneParams(NamedTuple):
    """Rules that are met by cutting back a grown tree. None is a rule not in force."""

    min_impurity_decrease: Float[AnyArray, ""] | None
    max_leaf_nodes: Int[AnyArray, ""] | None
    ccp_alpha: Float[AnyArray, ""] | None
    max_nodes: Int[AnyArray, ""] | None = None


class Settings(NamedTuple):
    params: Params
    pruning: PruneParams
    static: StaticParams


def _count(name: str, value: Any, least: int) -> Any:
    value = check_number(name, value, least, whole=True)
    return value.astype(jnp.int32) if is_traced(value) else np.int32(min(value, UNLIMITED))


def _rows(name: str, value: Any, least: int, n_rows: Any) -> Any:
    """A number of rows, given as such or as a share."""
    if is_count(value):
        return _count(name, value, least)
    xp = jnp if is_traced(value, n_rows) else np
    return xp.maximum(xp.ceil(check_share(name, value) * n_rows), least).astype("int32")


def _real(name: str, value: Any, high: float = math.inf) -> Any:
    value = check_number(name, value, 0, high)
    return value.astype(jnp.float64) if is_traced(value) else np.float64(value)


def _smoothing(value: Any, n_features: int) -> Float[AnyArray, " features"]:
    if isinstance(value, str) or np.ndim(value) == 0:
        value = _real("level_smoothing", value, MOST_SMOOTHING)
        return namespace(value).full(n_features, value)
    values = as_array("level_smoothing", value).astype("float64")
    if values.shape != (n_features,):
        raise ValueError(
            f"level_smoothing must be one number, or one for each of the {n_features} columns of "
            f"X, not of shape {values.shape}."
        )
    if not is_traced(values):
        for extreme in np.min(values), np.max(values):
            _real("level_smoothing", extreme, MOST_SMOOTHING)
    return values


def count_features(max_features: Any, n_columns: int) -> Any:
    value = plain(max_features)
    if value is None or isinstance(value, str):
        rule = {None: float, "sqrt": math.sqrt, "log2": math.log2}
        if value not in rule:
            raise ValueError(
                f"max_features must be 'sqrt', 'log2', None or a number, not {value!r}."
            )
        return max(1, int(rule[value](n_columns)))  # type: ignore[operator]
    if is_traced(value):
        count = value if is_count(value) else value * n_columns
        return jnp.clip(count.astype(jnp.int32), 1, n_columns)
    if is_count(value):
        return min(check_number("max_features", value, 1, whole=True), n_columns)
    return max(1, int(check_share("max_features", value) * n_columns))


def resolve(
    criterion: Criterion,
    form: Form,
    n_rows: Any,
    columns: Any,
    target_shape: tuple[int, ...],
    *,
    shuffle: bool,
    max_depth: Any = None,
    min_samples_split: Any = 2,
    min_samples_leaf: Any = 1,
    min_weight_fraction_leaf: Any = 0.0,
    min_impurity_decrease: Any = 0.0,
    max_leaf_nodes: Any = None,
    ccp_alpha: Any = 0.0,
    max_features: Any = None,
    feature_sampling: str = "split",
    splitter: str = "best",
    tie_break: str = "class_order",
    level_smoothing: Any = 0.0,
    max_nodes: int | None = None,
    n_features: int | None = None,
    directions: Int[NDArray, " features"] | None = None,
) -> Settings:
    """Check the user's keywords, for `n_rows` rows of positive weight and the usable `columns`.

    `n_features` is needed only if the table has other columns too. `directions` holds 1 for a
    feature in which predictions may only rise, -1 for one in which they may only fall, or 0.
    """

    def in_force(value: Any) -> Any:
        return value if is_traced(value) or value else None

    depth = np.int32(UNLIMITED) if max_depth is None else _count("max_depth", max_depth, 0)
    leaves = None if max_leaf_nodes is None else _count("max_leaf_nodes", max_leaf_nodes, 2)
    if leaves is not None:
        depth = (jnp if is_traced(depth, leaves) else np).minimum(depth, leaves - 1)
    decrease = _real("min_impurity_decrease", min_impurity_decrease)
    pruning = PruneParams(in_force(decrease), leaves, in_force(_real("ccp_alpha", ccp_alpha)))
    budget, grown_slots = UNLIMITED, None
    if max_nodes is not None and any(rule is not None for rule in pruning):
        # The nodes to keep are the first of the pruned tree, wherever they lie in the full one.
        pruning = pruning._replace(max_nodes=np.int32(max_nodes))
        grown_slots = None if is_traced(depth) else 2 ** (min(int(depth), 29) + 1) - 1
    elif max_nodes is not None:
        budget = grown_slots = max_nodes
    blank, fields = static_and_fields(criterion)
    n_drawn = count_features(max_features, len(columns))
    drawn = n_drawn if is_traced(n_drawn) else np.int32(n_drawn)
    per_tree = check_choice("feature_sampling", feature_sampling, "split", "tree") == "tree"
    traced: Any = {
        "max_depth": depth,
        "min_samples_split": _rows("min_samples_split", min_samples_split, 2, n_rows),
        "min_samples_leaf": _rows("min_samples_leaf", min_samples_leaf, 1, n_rows),
        "min_weight_fraction_leaf": _real(
            "min_weight_fraction_leaf", min_weight_fraction_leaf, 0.5
        ),
        "min_impurity_decrease": decrease,
        "level_smoothing": _smoothing(level_smoothing, n_features or len(columns)),
        "columns": np.asarray(columns, np.int32),
        "n_columns": np.int32(len(columns)),
        "n_pool": drawn if per_tree else np.int32(len(columns)),
        "n_drawn": drawn,
        "shuffle": np.bool_(shuffle),
        "max_nodes": np.int32(budget),
        "fields": held_fixed(fields),
        "directions": directions,
    }
    first_seen = check_choice("tie_break", tie_break, "class_order", "first_seen") == "first_seen"
    random_cuts = check_choice("splitter", splitter, "best", "random") == "random"
    static = StaticParams(
        Method(blank, random_cuts, first_seen, monotone=directions is not None),
        # Whole-array operations serve a criterion that cannot run inside a CPU kernel.
        form if layout_of(blank, target_shape).native else "gpu",
        max_drawn=len(columns) if is_traced(n_drawn) else int(n_drawn),
        draws_all=per_tree or (not is_traced(n_drawn) and n_drawn == len(columns)),
        tiling=TILING.lean() if form == "cpu" else TILING,
        grown_slots=grown_slots,
    )
    return Settings(Params(**traced), pruning, static)


KEYWORDS = frozenset(resolve.__kwdefaults__ or ())
"""An estimator passes on each of its parameters that has one of these names."""
