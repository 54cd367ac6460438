"""What a fit has learnt, and the read-only interface through which everything else uses it."""

import copy
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from jaxml._compact import leaf_table
from jaxml._data import Columns, Table, flag_names, is_frame, refuse_values, with_flags
from jaxml._host import HeldTrees, Residuals, Samples, StoredLeaves, fingerprint
from jaxml._runtime import count_cores, local_device
from jaxml._solver import Softmax
from jaxml._validation import check_choice, check_number
from jaxml.criteria import traits_of

_FILL = (
    "Pass a dataframe, whose gaps get the training median, or fill them first, for example "
    "with SimpleImputer. Replace infinity with a number."
)
E = TypeVar("E")


@dataclass(frozen=True)
class Fitted:
    """All that an estimator holds besides its public attributes. Model files use these names."""

    columns: Columns
    _: KW_ONLY
    recipe: dict[str, Any] | None = None
    """What `jaxml fit` noted about its file."""


@dataclass(frozen=True)
class FittedTrees(Fitted):
    model: HeldTrees
    bags: list[Samples] | None = None
    """How a forest drew its rows, for each fit that added trees."""
    stored: StoredLeaves | None = None
    residuals: Residuals | None = None
    """Of a regression forest's rows, out of bag."""
    class_weights: Float[NDArray, " classes"] | None = None
    in_forest: bool | None = None
    """Whether it is one of a forest's `estimators_`, which take arrays in place of frames."""


@dataclass(frozen=True)
class FittedLinear(Fitted):
    medians: Float[NDArray, " features"] | None = None
    """What fills each column's gaps, if the table was a frame."""
    means: Float[NDArray, " flags"] | None = None
    """Of the training rows, as `LinearModel.encode` gives them."""


def record_of(estimator: Any) -> Any:
    """Its `Fitted`."""
    if "_fitted" not in vars(estimator):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
    return vars(estimator)["_fitted"]


def set_fitted(estimator: E, record: Fitted, **attributes: Any) -> E:
    """A fit sets its attributes all at once when it ends, so a failed one changes nothing."""
    own, columns = vars(estimator), record.columns
    if columns.names is not None:
        attributes["feature_names_in_"] = np.array(columns.names, object)
    outdated = learnt_attributes(estimator).keys() - {*attributes, "n_features_in_"}
    own.update(attributes, _fitted=record, n_features_in_=columns.n_features)
    for name in outdated:
        del own[name]
    return estimator


def learnt_attributes(estimator: Any) -> dict[str, Any]:
    return {k: v for k, v in vars(estimator).items() if k.endswith("_") and not k.startswith("_")}


def with_record(estimator: E, **changes: Any) -> E:
    """A copy with some fields of its `Fitted` changed."""
    twin = copy.copy(estimator)
    vars(twin)["_fitted"] = replace(record_of(estimator), **changes)
    return twin


def count_threads(estimator: Any) -> int:
    if (n_jobs := getattr(estimator, "n_jobs", 1)) is None:
        return count_cores()
    if check_number("n_jobs", n_jobs, -4096, 4096, whole=True) == 0:
        raise ValueError("n_jobs must not be 0. Use None for every core.")
    return n_jobs if n_jobs > 0 else max(count_cores() + 1 + n_jobs, 1)


def votes_hard(estimator: Any) -> bool:
    return check_choice("voting", getattr(estimator, "voting", "soft"), "soft", "hard") == "hard"


def predicts_medians(estimator: Any) -> bool:
    criterion = getattr(estimator, "criterion", None)
    return criterion == "absolute_error" or traits_of(criterion).medians


class TreeModel:
    """A fitted tree or forest. All methods but `encode` take a table that is already encoded."""

    def __init__(self, estimator: Any, record: FittedTrees | None = None) -> None:
        self.estimator = estimator
        self.record: FittedTrees = record or record_of(estimator)
        self.columns, self.held = self.record.columns, self.record.model
        self.trees = self.held.compact

    @property
    def outputs(self) -> list[NDArray] | None:
        """The classes, if they are those of several outputs."""
        classes = vars(self.estimator).get("classes_")
        return classes if isinstance(classes, list) else None

    def encode(self, X: Any) -> Table:
        return self.columns.encode(X, type(self.estimator).__name__, warn=not self.record.in_forest)

    def _workers(self, X: Table) -> tuple[jax.Device, int]:
        return local_device(self.estimator.device, X), count_threads(self.estimator)

    def leaves(self, X: Table, held: HeldTrees | None = None) -> Int[NDArray, "trees rows"]:
        return (held or self.held).leaves(X, *self._workers(X))

    def leaves_in_turn(self, X: Table) -> Iterator[Int[NDArray, " rows"]]:
        return self.held.leaves_in_turn(X, *self._workers(X))

    def mean(self, X: Table) -> Float[NDArray, "rows outputs"]:
        return self.held.mean(X, *self._workers(X), votes_hard(self.estimator))

    def values(self) -> Iterator[Float[NDArray, "nodes outputs"]]:
        """For each tree, what `mean` averages: under hard voting, its votes."""
        return self.held.values(votes_hard(self.estimator))

    def training_mean(self) -> Float[NDArray, " outputs"]:
        """What `mean` averages to, with each tree's leaves counted by their training weight."""
        votes = votes_hard(self.estimator)
        means = [tree.weight / tree.weight[0] @ leaf_table([tree], votes) for tree in self.trees]
        return np.mean(means, 0)

    def shap_values(self, X: Table) -> Float[NDArray, "rows features outputs"]:
        device, n_threads = self._workers(X)
        n_threads = n_threads if hasattr(self.estimator, "n_jobs") else count_cores()
        return self.held.shap_values(X, device, n_threads, votes_hard(self.estimator))

    def stored(self, method: str) -> StoredLeaves:
        if self.record.stored is None:
            raise ValueError(f"{method} needs a forest fitted with store_leaves=True.")
        return self.record.stored

    def samples(self) -> Iterator[Int[NDArray, " draws"]]:
        """The row numbers that each tree of a forest drew."""
        runs = self.record.bags or []
        if sum(samples.n_trees for samples in runs) != len(self.trees):
            raise AttributeError(
                "A forest converted from scikit-learn has no record of its samples."
            )
        return (sample for samples in runs for sample in samples)

    def counts(self, X: Table = None) -> Iterator[Int[NDArray, " rows"]]:
        """How often each tree drew each row. `X`, if given, must be the rows that were drawn."""
        runs = self.record.bags or []
        sizes = {samples.n_rows for samples in runs} | (set() if X is None else {X.shape[0]})
        prints = {samples.fingerprint for samples in runs} | {None if X is None else fingerprint(X)}
        if not runs or len(sizes) > 1 or (X is not None and len(prints - {None}) > 1):
            raise ValueError(
                "oob_score and the other out-of-bag results need the very rows, in the same order, "
                "that every tree drew its sample from. Pass those, or refit without warm_start."
            )
        return (np.bincount(sample, minlength=max(sizes)) for sample in self.samples())


def as_flags(X: Table, columns: Columns, medians: NDArray | None) -> Table:
    refuse_values(X, columns, _FILL, allow_nan=medians is not None and not scipy.sparse.issparse(X))
    return with_flags(X, columns, medians)


class LinearModel:
    """A fitted logistic model, as its `coef_` and `intercept_` stand. The user may edit those."""

    def __init__(self, estimator: Any) -> None:
        self.record: FittedLinear = record_of(estimator)
        self.estimator, self.columns, coef = estimator, self.record.columns, estimator.coef_
        self.coef: NDArray = coef.toarray() if scipy.sparse.issparse(coef) else coef

    def softmax(self) -> Softmax:
        arrays: Any = [np.asarray(a, np.float64) for a in (self.coef, self.estimator.intercept_)]
        if len(self.estimator.classes_) == 2:
            arrays = [np.concatenate([-a, a]) / 2 for a in arrays]
        return Softmax(*arrays)

    def encode(self, X: Any) -> Table:
        """The numbers that `coef_` multiplies. A table may also bring those flags itself."""
        columns, width, owner = self.columns, self.coef.shape[1], type(self.estimator).__name__
        may_be_flags = width != columns.n_features and getattr(X, "shape", ())[1:] == (width,)
        if columns.levels and may_be_flags:
            flags = Columns(width, tuple(flag_names(columns)))
            if not is_frame(X) or set(getattr(X, "columns", ())) == set(flags.names or ()):
                return as_flags(flags.encode(X, owner, warn=False), flags, None)
        return as_flags(columns.encode(X, owner), columns, self.record.medians)
