"""scikit-learn's objective, on columns that may be shifted and scaled for the solver's sake."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._solver.design import Dense, Design
from jaxml._solver.model import Scaling, Softmax, find_scaling, tameness_of

Theta = Float[Array, "k features+1"]
"""Coefficients, then the intercept. With a single row, the first of two classes scores zero."""


class Evaluation(NamedTuple):
    value: Float[Array, ""]
    gradient: Theta
    """Of the smooth part: all but the L1 penalty."""
    scores: Float[Array, "k rows"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """Weighted mean log loss, plus a penalty on the coefficients of the original columns."""

    X: Design
    y: Int[Array, " rows"] | Float[Array, "rows classes"]
    """Labels, or each class's probability."""
    weight: Float[Array, " rows"]
    """Sums to 1."""
    tameness: Float[Array, " rows"]
    """1, unless the row has a huge cell. Times that cell's square, it is of an ordinary size."""
    l2: Float[Array, " features+1"]
    l1: Float[Array, " features+1"]
    scaling: Scaling
    real: Bool[Array, " classes"]
    """False for a class that is padding, and has no chance."""
    fit_intercept: bool = field(metadata={"static": True})
    may_have_l1: bool = field(metadata={"static": True})

    @property
    def has_l1(self) -> Bool[Array, " features+1"]:
        """A constant if the program is for no L1 penalty, so that XLA drops all that it steers."""
        return self.l1 > 0 if self.may_have_l1 else jnp.zeros(self.l1.shape, bool)

    @property
    def n_classes(self) -> int:
        return self.real.shape[0]

    @property
    def is_padded_pair(self) -> Bool[Array, ""]:
        """Whether two classes are padded to more. The first one's scores then stay as they are."""
        return (self.real.sum() == 2) & (self.n_classes > 2)

    @property
    def unpenalised(self) -> Bool[Array, ""]:
        return (self.l1 + self.l2).max() == 0

    def fits_every_row(self, scores: Float[Array, "k rows"]) -> Bool[Array, ""]:
        """If so, scaling the coefficients up lowers the loss without end."""
        sure = self.y.ndim == 1 or (self.y > 0).sum(1) == 1
        return (
            jnp.where(self.weight > 0, jnp.where(sure, self.per_row(scores)[0], 1), 0).max() < 0.69
        )

    def targets(self) -> Float[Array, "classes rows"]:
        if self.y.ndim == 2:
            return self.y.T
        return self.y == jnp.arange(self.n_classes, dtype=jnp.int32)[:, None]

    def _log_shares(self, scores: Float[Array, "k rows"]) -> Float[Array, "classes rows"]:
        scores = jnp.pad(scores, ((self.n_classes - len(scores), 0), (0, 0)))
        return jax.nn.log_softmax(scores, axis=0)

    def doubt(self, scores: Float[Array, "k rows"]) -> Float[Array, "k rows"]:
        """The curvature of each row's loss in each score, kept from vanishing at a wrong label."""
        if self.y.ndim == 2:
            shares = jnp.exp(self._log_shares(scores)[-len(scores) :])
            return jnp.maximum(shares * (1 - shares), jnp.abs(self.per_row(scores)[1]) / 2)
        error = jnp.abs(self.per_row(scores)[1])
        return error * jnp.maximum(1 - error, 0.5)

    def scores(self, theta: Theta) -> Float[Array, "k rows"]:
        scores = self.X.times(theta[:, :-1])
        return scores + theta[:, -1:].astype(scores.dtype)

    def pull_back(self, by: Float[Array, "k rows"]) -> Theta:
        """The transpose of `scores`."""
        intercept = by.sum(1, keepdims=True).astype(jnp.float64) * self.fit_intercept
        return jnp.concatenate([self.X.sums(by), intercept], axis=1)

    def per_row(
        self, scores: Float[Array, "k rows"]
    ) -> tuple[Float[Array, " rows"], Float[Array, "k rows"]]:
        """Each row's log loss, and its probabilities less its targets."""
        if self.y.ndim == 2:
            log_shares = self._log_shares(scores)
            targets = self.y.T.astype(log_shares.dtype)
            residual = jnp.exp(log_shares) * targets.sum(0) - targets
            return -(targets * log_shares).sum(0), residual[-len(scores) :]
        if len(scores) < self.n_classes:
            sign = 1 - 2 * self.y.astype(scores.dtype)
            return jax.nn.softplus(sign * scores[0]), sign * jax.nn.sigmoid(sign * scores)
        own = self.y == jnp.arange(len(scores), dtype=jnp.int32)[:, None]
        scores = jnp.where(self.real[:, None], scores, -1e30)
        shifted = scores - scores.max(0)
        odds, own_score = jnp.exp(shifted), jnp.where(own, shifted, 0).sum(0)
        # Summing the other classes apart keeps the small residuals of confident rows exact.
        others = jnp.where(own, 0, odds).sum(0)
        total = others + jnp.exp(own_score)
        loss = jnp.where(own_score == 0, jnp.log1p(others), jnp.log(total) - own_score)
        return loss, jnp.where(own, -others, odds) / total

    def penalised(self, theta: Theta) -> tuple[Theta, Float[Array, "k 1"]]:
        """What the penalty applies to, and the sign with which each row of `theta` enters it."""
        if len(theta) == self.n_classes == 2:
            return theta[1:] - theta[:1], jnp.array([[-1.0], [1.0]])
        return theta, jnp.ones((1, 1))

    def value_at(
        self, theta: Theta, scores: Array
    ) -> tuple[Float[Array, ""], Float[Array, "k rows"]]:
        """The objective, and its slope in each score."""
        (loss, residual), coef = self.per_row(scores), self.penalised(theta)[0]
        penalty = (
            0.5 * self.l2 * coef**2 + jnp.where(self.has_l1, self.l1 * jnp.abs(coef), 0)
        ).sum()
        return (self.weight * loss).sum() + penalty, self.weight.astype(residual.dtype) * residual

    def gradient(self, theta: Theta, slopes: Float[Array, "k rows"]) -> Theta:
        coef, sign = self.penalised(theta)
        return self.pull_back(slopes) + sign * self.l2 * coef

    def evaluate(self, theta: Theta, scores: Array | None = None) -> Evaluation:
        scores = self.scores(theta) if scores is None else scores
        value, slopes = self.value_at(theta, scores)
        return Evaluation(value, self.gradient(theta, slopes), scores)

    def steepest(self, theta: Theta, gradient: Theta) -> Theta:
        """The least subgradient with the L1 penalty. It is zero where a zero should stay."""
        coef, sign = self.penalised(theta)
        at_zero = gradient - jnp.clip(gradient, -self.l1, self.l1)
        with_l1 = jnp.where(coef == 0, at_zero, gradient + self.l1 * sign * jnp.sign(coef))
        return jnp.where(self.has_l1, with_l1, gradient)

    def within_orthant(self, new: Theta, theta: Theta, steepest: Theta) -> Theta:
        """Stop at zero the L1-penalised coefficients that a step would carry across it."""
        coef, moved, pull = (self.penalised(a)[0] for a in (new, theta, -steepest))
        crossed = coef * jnp.where(moved == 0, pull, moved) <= 0
        return jnp.where(crossed & self.has_l1, 0.0, new)

    def from_model(self, model: Softmax, k: int) -> Theta:
        centre, scale = self.scaling
        intercept = (model.intercept + (model.coef * centre).sum(1)) * self.fit_intercept
        coef = jnp.where(scale > 0, model.coef / scale, 0.0)
        theta = jnp.concatenate([coef, intercept[:, None]], axis=1)
        return theta[1:] - theta[:1] if k < self.n_classes else theta

    def on_rows(self, index: Int[Array, " batch"], weight: Float[Array, " batch"]) -> "Objective":
        return replace(self, X=self.X.rows(index), y=self.y[index], weight=weight)


def pose_objective(
    X: Design,
    y: Array,
    weight: Array,
    alpha: Array,
    l1_ratio: Array,
    real: Bool[Array, " classes"],
    fit_intercept: bool,
    may_have_l1: bool,
) -> Objective:
    """The objective on the columns as they are."""
    weight = weight.astype(jnp.float64)
    n_features, total = X.shape[1], weight.sum()
    strength = jnp.ones(n_features + 1).at[-1].set(0) * alpha / total
    l2, l1 = strength * (1 - l1_ratio), strength * l1_ratio
    scaling, tameness = Scaling(jnp.zeros(n_features), jnp.ones(n_features)), jnp.ones_like(weight)
    return Objective(
        X, y, weight / total, tameness, l2, l1, scaling, real, fit_intercept, may_have_l1
    )


def with_scaling(objective: Objective, scaling: Scaling, tameness: Array) -> Objective:
    """For an objective whose columns have been scaled."""
    factor = jnp.append(scaling.scale, 1.0)
    l2, l1 = objective.l2 * factor**2, objective.l1 * factor
    return replace(objective, l2=l2, l1=l1, scaling=scaling, tameness=tameness)


def standardise(objective: Objective, if_constant: float = 0) -> Objective:
    """The same objective, with dense columns near [-1, 1] and the rows with huge cells known.

    A constant column gets the scale `if_constant`. Zero keeps its coefficients at zero.
    """
    design, weight = lax.stop_gradient((objective.X, objective.weight))
    if not isinstance(design, Dense):
        # A cell that bends the loss less than the penalty does is harmless, whatever its column.
        matters = weight.max() * jnp.square(design.values).max() / 4 > objective.l2[0]
        excess = lax.cond(matters, lambda: design.excess(weight > 0), lambda: 0 * weight)
        return replace(objective, tameness=tameness_of(excess, weight))
    scaling, tameness = find_scaling(design, weight, objective.fit_intercept, if_constant)
    centre, scale = (a.astype(design.values.dtype) for a in scaling)
    scaled = Dense(lax.optimization_barrier((objective.X.values - centre) * scale))
    return with_scaling(replace(objective, X=scaled), scaling, tameness)
