"""Forests that need no settings: a blend, calibrated on its out-of-bag predictions."""

import bisect
import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from jaxml._compact import CompactTree
from jaxml._data import read_weights, warn_of_a_column
from jaxml._grower import number_groups
from jaxml._host import Residuals, Samples
from jaxml._nodes import dense
from jaxml._numerics import scattered
from jaxml._runtime import on_own_devices
from jaxml.estimators._base import check_verbose
from jaxml.estimators._blend import (
    CORRECTING_TREES,
    Blend,
    KindGrower,
    TreeKind,
    correcting_kind,
    foreseen_work,
    kinds_for,
)
from jaxml.estimators._fitted import TreeModel, set_fitted
from jaxml.estimators._growing import Data, TreeEstimator, as_predicted, log_of, probabilities_of
from jaxml.estimators._out_of_bag import intervals_of

_POWERS = np.round(2 ** np.linspace(-1, 3, 33), 2)
_OFFSET = 1e-3
"""Added to every share, so that no class is ruled out."""
_MOST_RISE_OF_THE_MEDIAN = 1.25
_CORRECTING_FIRST = 2**16
_SECONDS_BEFORE_PROGRESS = 3


@contextmanager
def _progress(verbose: Any, total: float) -> Iterator[Callable[[float], None]]:
    """With `verbose=None`, a bar appears on a terminal or in a notebook once a fit proves long."""
    from rich.console import Console
    from rich.progress import Progress

    console, start = Console(stderr=True), time.monotonic()
    bar = Progress(
        console=console, transient=not verbose, redirect_stdout=False, redirect_stderr=False
    )
    task, may_show = (
        bar.add_task("Growing trees", total=total),
        console.is_terminal or console.is_jupyter,
    )

    def report(work: float) -> None:
        bar.advance(task, work)
        is_long = time.monotonic() - start > _SECONDS_BEFORE_PROGRESS
        if verbose or (verbose is None and may_show and is_long):
            bar.start()

    try:
        yield report
        bar.update(task, completed=total)
    finally:
        if bar.live.is_started:
            bar.stop()


@dataclass(eq=False, repr=False, kw_only=True)
class AutoForest(TreeEstimator):
    categorical_features: Any = "from_dtype"
    random_state: Any = None
    n_jobs: int | None = None
    device: Any = None
    verbose: int | None = None

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags

    @on_own_devices
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose, blend and calibrate forests.

        Args:
            X: An array, a dataframe or a sparse matrix.
            y: One label or target for each row.
            sample_weight: It weights the rows, in the trees and in every choice.
            groups: A label for each row, such as its patient. Each tree draws whole groups, so
                the choices are made on unseen groups.
        """
        check_verbose(0 if self.verbose is None else self.verbose)
        data = self._read(X, y)
        if data.y.shape[1:] > (1,):
            raise ValueError(
                f"y has several columns, but {type(self).__name__} takes one. Fit a model for each."
            )
        if data.classes is None and np.ndim(np.asarray(y)) == 2:
            warn_of_a_column()
        weight = read_weights(sample_weight, len(data.y))
        kinds = kinds_for(len(data.columns.usable), data.classes is not None)
        with _progress(self.verbose, foreseen_work(kinds, data.classes is None)) as report:
            grower = KindGrower(self, data, self._samples(data, weight, groups), report)
            return self._fit_with(grower, kinds)

    def _samples(self, data: Data, weight: NDArray, groups: Any) -> Samples:
        present = weight > 0
        size, is_even = int(present.sum()), bool((weight == 1).all())
        if groups is not None:
            groups, size = number_groups(groups, present)
        elif not is_even:  # Drawn by its weight, a heavy row would never be out of bag.
            groups = np.where(present, present.cumsum() - 1, size).astype(np.int32)
        seed, weights = self._seed(data.table.devices), None if is_even else weight / weight.max()
        return Samples(seed, 0, 0, len(weight), size, weights, groups=groups)

    def _fit_with(self, grower: KindGrower, kinds: list[TreeKind]) -> Self:
        raise NotImplementedError

    @property
    def feature_importances_(self) -> NDArray:
        """Each column's share of the impurity that the blend's trees remove."""
        held = TreeModel(self).held
        n_trees = sum(member["n_estimators"] for member in vars(self)["forests_"])
        return held.cached("blend", lambda: held.part(0, n_trees).importances()).copy()


def sharpened(shares: NDArray, power: float, offset: float) -> Float[NDArray, "rows classes"]:
    raised = (shares + offset) ** power
    return raised / raised.sum(1, keepdims=True)


def _best_power(found: Blend, wanted: Bool[NDArray, "rows classes"], offset: float) -> float:
    """That of the least Brier loss, short of any that would raise the log loss.

    Brier's loss alone would gladly rule out a rare class that is hard to find.
    """

    @functools.cache
    def losses(power: float) -> tuple[float, float]:
        shares = sharpened(found.sums.mean, power, offset)
        return found.mean(((shares - wanted) ** 2).sum(1)), found.mean(-np.log(shares[wanted]))

    def is_last(place: int) -> bool:
        own, following = _POWERS[place : place + 2]
        is_overconfident = following > 1 and losses(following)[1] > losses(1.0)[1]
        return is_overconfident or losses(following)[0] >= losses(own)[0]

    return _POWERS[bisect.bisect(range(len(_POWERS) - 1), False, key=is_last)].item()


class AutoForestClassifier(ClassifierMixin, AutoForest):
    """Forests and extra-trees, chosen, blended and calibrated on their out-of-bag rows.

    It needs no settings and no validation split, and takes a few times as long as one forest.

    Args:
        categorical_features: As for `DecisionTreeClassifier`.
        random_state: The same seed gives the same model.
        n_jobs: None uses every core. It never changes the result.
        device: "cpu", "gpu", a JAX device or a list of them. None chooses by the table.
        verbose: 1 shows progress and 0 never does. None shows it if a fit proves long.

    Attributes:
        forests_: What was chosen: the number of trees of each kind, with its settings.
        calibration_: Each class's share, plus `offset`, is raised to `power`. The results are then
            scaled to total 1.
        oob_decision_function_: Each row's shares by the trees that did not draw it. Of a table
            with over four million rows times classes, those outside a sample are NaN.
        oob_score_: The accuracy of those.
    """

    calibration_: dict[str, float]

    def _fit_with(self, grower: KindGrower, kinds: list[TreeKind]) -> Self:
        data = grower.data
        labels = np.arange(data.y.max() + 1)
        found = Blend.grown(grower, kinds, data.y[grower.rows, None] == labels)
        shares, y = found.sums.mean, data.y[found.rows]
        offset = min(_OFFSET, 0.1 / len(labels))
        power = _best_power(found, y[:, None] == labels, offset) if found.may_calibrate else 1.0
        return set_fitted(
            self,
            data.record(found.trees),
            **data.attributes(),
            forests_=found.described(),
            calibration_={"power": power, "offset": offset},
            oob_score_=found.mean(shares.argmax(1) == y),
            oob_decision_function_=found.by_row(sharpened(shares, power, offset), len(data.y)),
        )

    def predict_proba(self, X: Any) -> NDArray:
        """The mean of the trees' class shares, calibrated."""
        return sharpened(probabilities_of(self, X), **self.calibration_)

    def predict_log_proba(self, X: Any) -> NDArray:
        """The logarithm of `predict_proba`."""
        return log_of(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray:
        """The most probable label."""
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]


def _rescaled(trees: list[CompactTree], scale: float, shift: float) -> list[CompactTree]:
    return [
        tree.replace(
            value=shift + scale * dense(tree.value), impurity=tree.impurity * scale * scale
        )
        for tree in trees
    ]


def _rounded(number: float) -> float:
    """BagSums may differ in their last bits between machines. What is chosen from them must not."""
    return float(f"{number:.5g}")


def _best_line(found: Blend, unseen: NDArray, y: NDArray) -> tuple[float, float]:
    """The slope and shift of least squares, unless a few wild targets would ruin the others."""
    offset = unseen - found.mean(unseen)
    slope = _rounded(np.clip(found.mean(offset * y) / (found.mean(offset**2) or 1), 0.05, 2))
    shift = round(found.mean(y - slope * unseen), 12)
    before, after = (found.median(abs(own - y)) for own in (unseen, shift + slope * unseen))
    return (slope, shift) if after <= _MOST_RISE_OF_THE_MEDIAN * before else (1.0, 0.0)


class AutoForestRegressor(RegressorMixin, AutoForest):
    """`AutoForestClassifier` for one real target.

    A forest's predictions lean toward the mean. A straight line, and then one more forest on what
    the line leaves, correct that. Both are folded into the leaves, so the model is a mean of trees.

    Attributes:
        forests_: What was chosen: the number of trees of each kind, with its settings.
        calibration_: The line's `slope`, and the weight of the `correction` by the last forest.
        oob_prediction_: Each row's prediction by the trees that did not draw it.
        oob_score_: The R² of those.
    """

    def _fit_with(self, grower: KindGrower, kinds: list[TreeKind]) -> Self:
        data, y = grower.data, grower.data.y[grower.rows]
        # The trees learn the target in a unit of about its range, so that no square overflows.
        centre, unit = float(np.median(y)), 2.0 ** math.frexp(np.ptp(y))[1]
        grower.data = data._replace(y=((data.y - centre) / unit).clip(-1, 1))
        found = Blend.grown(grower, kinds, grower.data.y[grower.rows])
        y, unseen = grower.data.y[found.rows, 0], found.sums.mean[:, 0]
        trees, slope, shift, step, more = found.trees, 1.0, 0.0, 0.0, list[CompactTree]()
        if found.may_calibrate:
            slope, shift = _best_line(found, unseen, y)
            unseen = shift + slope * unseen
            more, correction = self._correct(grower, found.rows, y - unseen)
            fit = found.mean(correction * (y - unseen)) / (found.mean(correction**2) or 1)
            step = _rounded(np.clip(fit, 0, 1.5))
            unseen, more = unseen + step * correction, more if step else []

        total = len(trees) + len(more)
        scale, residuals = unit * slope * total / len(trees), None
        trees = _rescaled(trees, scale, centre + unit * shift)
        if len(y):
            spread = np.sqrt(found.sums.variance + found.sums.impurities / found.sums.n_trees)
            residuals = Residuals.of(
                unit * (y - unseen)[:, None], scale * spread[:, None], len(trees)
            )
        trees += _rescaled(more, unit * step * total / (len(more) or 1), centre + unit * shift)
        unexplained, variance = found.mean((y - unseen) ** 2), found.mean((y - found.mean(y)) ** 2)
        return set_fitted(
            self,
            data.record(trees, residuals=residuals),
            **data.attributes(),
            forests_=found.described(),
            calibration_={"slope": slope, "correction": step},
            oob_prediction_=found.by_row(centre + unit * unseen, len(data.y)),
            oob_score_=1 - unexplained / variance if variance else 1.0 * (not unexplained),
        )

    def _correct(
        self, grower: KindGrower, rows: NDArray, left: NDArray
    ) -> tuple[list[Any], NDArray]:
        """A forest of what is left at these rows, and its own predictions out of bag."""
        targets = scattered(len(grower.data.y), rows, left)
        grower.data = grower.data._replace(y=targets[:, None])
        trees, sums = grower(
            correcting_kind(len(grower.data.columns.usable)), _CORRECTING_FIRST, CORRECTING_TREES
        )
        return trees, sums.mean[grower.rows.searchsorted(rows), 0]

    def predict(self, X: Any) -> NDArray:
        """The calibrated blend's prediction."""
        model = TreeModel(self)
        return as_predicted(model.mean(model.encode(X)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray:
        """As for `RandomForestRegressor`."""
        return intervals_of(TreeModel(self), X, coverage)
