"""The softmax regression estimator."""

import math
import sys
import time
import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
import scipy.sparse  # SciPy imports `special` when it is first used, which trees never do.
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from jaxml._data import (
    Columns,
    Table,
    class_weights,
    flag_names,
    flag_owners,
    is_frame,
    learn_columns,
    learn_labels,
    medians_of,
    read_weights,
    redundant_sums,
)
from jaxml._host import fit_padded, linear_scores
from jaxml._numerics import round_up
from jaxml._runtime import local_device, memory_errors, on_own_devices, resolve_devices
from jaxml._solver import Info, Inputs, Plan, Softmax
from jaxml._validation import check_choice, check_number
from jaxml.estimators._base import Estimator, check_verbose
from jaxml.estimators._fitted import FittedLinear, LinearModel, as_flags, record_of, set_fitted
from jaxml.softmax import MAX_ITER, check_batch_size, check_optimizer, is_optimizer

_SAME_OBJECTIVE = (
    *("auto", "lbfgs", "newton-cg", "newton-cholesky", "newton-cd", "newton-cd-gram"),
    *("sag", "saga"),
)


def _precision_for(*arrays: Any) -> type[np.floating]:
    return np.float32 if all(array.dtype == np.float32 for array in arrays) else np.float64


@np.errstate(all="ignore")
def _means_of(X: Table, weight: NDArray) -> NDArray:
    """Finite only if every cell is."""
    shares = (weight / weight.sum()).astype(_precision_for(X))
    if isinstance(X, jax.Array):
        return np.asarray(jax.numpy.matmul(shares, X, precision="highest"), np.float64)
    # BLAS would leave its threads spinning, at the cost of whatever runs next.
    means = shares @ X if scipy.sparse.issparse(X) else np.einsum("i,ij", shares, X)
    return np.asarray(means, np.float64)


def _as_contrasts(model: Softmax, sums: NDArray, means: NDArray) -> Softmax:
    """With the `redundant_sums` at zero, which changes no training row's scores.

    An L2 penalty is least there, but the solver stops once the scores have settled.
    """
    shift = np.linalg.solve(sums @ sums.T, sums @ np.transpose(model.coef)).T @ sums
    return Softmax(model.coef - shift, model.intercept + shift @ means)


def _say(loss: Any, n_iter: Any) -> None:
    print(f"LogisticRegression: objective {loss:.8g} after {n_iter} steps", file=sys.stderr)


class _Ticker:
    """With `verbose`, a line about once a second."""

    def __init__(self, verbose: int) -> None:
        self.due = time.monotonic() + 1 if verbose else math.inf

    def __call__(self, n_iter: int, loss: float) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + 1
            _say(loss, n_iter)


def penalty_of(model: "LogisticRegression") -> tuple[float, float]:
    """(alpha, l1_ratio)."""
    C = None if isinstance(model.C, str) and model.C == "deprecated" else model.C
    alpha = check_number("alpha", 1.0 if model.alpha is None else model.alpha, 0, 1e300)
    # From scikit-learn 1.10 on, its parameters hold the default of alpha beside any C.
    if C is not None and alpha != 1:
        raise ValueError("Set either C or alpha (alpha = 1 / C), not both.")
    alpha = alpha if C is None else 1 / check_number("C", C, 1e-300)
    ratio = check_number("l1_ratio", model.l1_ratio or 0.0, 0, 1)
    penalty = check_choice("penalty", model.penalty, "deprecated", "l2", "l1", "elasticnet", None)
    implied = {"l2": 0, "l1": 1}.get(penalty, ratio)
    if ratio not in (0, implied) or (penalty is None and alpha not in (0, 1)):
        raise ValueError(
            f"penalty={penalty!r} contradicts l1_ratio, C or alpha. Leave penalty unset."
        )
    return 0.0 if penalty is None else alpha, implied


@dataclass(eq=False, repr=False)
class LogisticRegression(ClassifierMixin, Estimator):
    """Softmax regression that reaches the optimum on unscaled columns.

    It takes the parameters of scikit-learn's, and those below. In a dataframe, each level of a
    categorical column becomes a flag with a coefficient of its own, and gaps get the median.

    Args:
        alpha: The penalty's strength, 1 / `C`. Give either one; neither means 1.
        solver: "auto" is preconditioned L-BFGS, and scikit-learn's names for the same objective
            select it too. "gd" is plain descent from zero. Any optax optimiser may be given.
        tol: The default solver ends when a Newton step would move the scores by under
            `20 * tol`. Zero runs every step.
        learning_rate: The step of `solver="gd"`, by default 0.1.
        batch_size: Rows in each step of "gd" or an optimiser. `max_iter` then counts passes.
        device: "cpu", "gpu", a JAX device or a list of them to share the rows.
    """

    penalty: Any = "deprecated"
    _: KW_ONLY
    C: float | None = None
    alpha: float | None = None
    l1_ratio: float | None = 0.0
    dual: Any = False
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: Any = 1
    class_weight: Any = None
    random_state: Any = None
    solver: Any = "auto"
    max_iter: int = 100
    learning_rate: float | None = None
    batch_size: int | None = None
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None
    device: Any = None

    _record_type = FittedLinear

    if TYPE_CHECKING:
        classes_: NDArray = field(init=False)
        coef_: NDArray = field(init=False)
        intercept_: NDArray = field(init=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _solver(self, n_rows: int) -> tuple[Any, float | None, int | None]:
        """(optimiser, learning rate of plain descent, batch size)."""
        for name, allowed in ("dual", [False]), ("intercept_scaling", [1]), ("n_jobs", [None, -1]):
            if getattr(self, name) not in (*allowed, "deprecated"):
                raise ValueError(
                    f"{name}={getattr(self, name)!r} is not supported. Leave it as {allowed[0]}."
                )
        if isinstance(self.solver, str) and self.solver == "gd":
            rate = 0.1 if self.learning_rate is None else self.learning_rate
            rate = check_number("learning_rate", rate, 1e-300, 1e300)
            return None, rate, check_batch_size(self.batch_size, n_rows)
        if self.learning_rate is not None:
            raise ValueError(
                "learning_rate is for solver='gd'. An optax optimiser carries its own."
            )
        if not isinstance(self.solver, str) and is_optimizer(self.solver):
            return self.solver, None, check_batch_size(self.batch_size, n_rows)
        if not isinstance(self.solver, str) or self.solver not in _SAME_OBJECTIVE:
            raise ValueError(
                "solver must be 'auto', 'gd', an optax optimiser or one of "
                f"{_SAME_OBJECTIVE[1:]}, not "
                f"{self.solver!r}. ('liblinear' has another objective: it penalises the intercept.)"
            )
        return None, None, check_optimizer(None, self.batch_size, n_rows)

    def _start(self, earlier: LinearModel, classes: NDArray, columns: Columns) -> Softmax:
        start, before, now = earlier.softmax(), flag_owners(earlier.columns), flag_owners(columns)
        if self.classes_.tolist() != classes.tolist() or start.coef.shape[1] != len(before):
            raise ValueError(
                "With warm_start=True, X and y must have the same columns and classes as before."
            )
        # A column's new levels follow its others, and start from zero.
        coef: Any = np.zeros((len(start.coef), len(now)))
        places = np.arange(len(before)) - before.searchsorted(before) + now.searchsorted(before)
        coef[:, places] = start.coef
        return Softmax(coef, start.intercept)

    @on_own_devices
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the weighted log loss plus the penalty."""
        penalty, fills = penalty_of(self), is_frame(X)
        warm = check_choice("warm_start", self.warm_start, True, False)
        if earlier := LinearModel(self) if warm and self.__sklearn_is_fitted__() else None:
            columns, X = earlier.columns.extended(X, type(self).__name__)
        else:
            columns, X = learn_columns(X, "from_dtype")
        devices, (classes, y) = resolve_devices(self.device, X), learn_labels(y, X.shape[0])
        weight = read_weights(sample_weight, len(y))
        weight = weight * class_weights(self.class_weight, classes, y, weight)[y]
        if earlier:
            medians = earlier.record.medians
        else:
            medians = medians_of(X, np.flatnonzero(weight)) if fills else None
        X = X if medians is None else as_flags(X, columns, medians)
        if not np.isfinite(means := _means_of(X, weight)).all() and medians is None:
            as_flags(X, columns, None)  # It names the column.
        optimizer, rate, batch_size = self._solver(len(y))
        check_verbose(self.verbose)
        max_iter = check_number("max_iter", self.max_iter, 0, MAX_ITER, whole=True)
        intercept = check_choice("fit_intercept", self.fit_intercept, True, False)
        plan = Plan(len(classes), intercept, round_up(max_iter, 8192), optimizer, batch_size)

        arrays: Any = (
            *(X, y, weight),
            *map(np.float64, (*penalty, check_number("tol", self.tol, 0))),
            np.int32(max_iter),
            earlier and self._start(earlier, classes, columns),
            np.array([0, self._seed(devices)], np.uint32),
            None if rate is None else np.float64(rate),
        )
        with memory_errors("Use float32, fewer rows, several devices or device='cpu'."):
            model, info = fit_padded(plan, Inputs(*arrays), devices, _Ticker(self.verbose))
        self._report(info)
        if columns.levels and optimizer is rate is None and not (penalty[0] and penalty[1]):
            sums = redundant_sums(X[weight > 0], columns, intercept)
            model = _as_contrasts(model, sums, means * intercept)
        coef, intercepts = (
            np.array(a[1:] - a[:1] if len(classes) == 2 else a, _precision_for(X))
            for a in (model.coef, model.intercept)
        )
        return set_fitted(
            self,
            FittedLinear(columns, medians, means),
            classes_=classes,
            coef_=coef,
            intercept_=intercepts,
            n_iter_=np.array([info.n_iter], np.int32),
            loss_curve_=np.array(info.loss_curve[: info.n_iter], np.float64),
        )

    def _report(self, info: Info) -> None:
        if not math.isfinite(info.loss):
            raise ValueError(
                "The loss became infinite. Lower the learning rate, or scale the columns of X."
            )
        if self.verbose:
            _say(info.loss, info.n_iter)
        if info.converged or self.tol == 0:
            return
        if info.separable:
            message = (
                "the classes are separable, so there is no optimum without a penalty. Set C "
                "to a finite value."
            )
        elif info.n_iter < self.max_iter:
            message = (
                f"rounding errors stopped it short of tol={self.tol}. Raise tol, or use float64."
            )
        else:
            message = (
                f"it took all of max_iter={self.max_iter} steps. Raise max_iter, or strengthen "
                "the penalty."
            )
        warnings.warn(
            f"LogisticRegression did not converge: {message}", ConvergenceWarning, stacklevel=4
        )

    @property
    def model_(self) -> Softmax:
        """The model for the functions of `jaxml.softmax`."""
        return on_own_devices(jax.device_put)(
            LinearModel(self).softmax(), local_device(self.device)
        )

    @property
    def coef_names_(self) -> NDArray:
        """A name for each column of `coef_`: the table's column, or `column=level`."""
        return np.array(flag_names(record_of(self).columns), object)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix."""
        self.coef_ = scipy.sparse.csr_matrix(LinearModel(self).coef)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        self.coef_ = LinearModel(self).coef
        return self

    def _scores(self, X: Any) -> tuple[NDArray, Any]:
        """Each class's score in float64, and the type to return results in."""
        model = LinearModel(self)
        X = model.encode(X)
        scores = on_own_devices(linear_scores)(local_device(self.device, X), model.softmax(), X)
        return scores, _precision_for(X, self.coef_)

    def decision_function(self, X: Any) -> NDArray:
        """Each class's score; for two classes, the second's less the first's."""
        scores, dtype = self._scores(X)
        return (scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores).astype(dtype)

    def predict(self, X: Any) -> NDArray:
        """The label of highest score."""
        best = self._scores(X)[0].argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> NDArray:
        """Class probabilities."""
        scores, dtype = self._scores(X)
        return scipy.special.softmax(scores, axis=1).astype(dtype)

    def predict_log_proba(self, X: Any) -> NDArray:
        """Log probabilities, which stay finite far from the data."""
        scores, dtype = self._scores(X)
        return scipy.special.log_softmax(scores, axis=1).astype(dtype)
