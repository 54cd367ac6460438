"""scikit-learn's objective, on columns that may be shifted and scaled for the solver's sake."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml.softmax._design import Dense, Design
from jaxml.softmax._model import Softmax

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
    centre: Float[Array, " features"]
    scale: Float[Array, " features"]
    real: Bool[Array, " classes"]
    """False for a class that is padding, and has no chance."""
    fit_intercept: bool = field(metadata={"static": True})

    @property
    def n_classes(self) -> int:
        return len(self.real)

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
        penalty = (0.5 * self.l2 * coef**2 + self.l1 * jnp.abs(coef)).sum()
        return (self.weight * loss).sum() + penalty, self.weight.astype(residual.dtype) * residual

    def gradient(self, theta: Theta, slopes: Float[Array, "k rows"]) -> Theta:
        coef, sign = self.penalised(theta)
        return self.pull_back(slopes) + sign * self.l2 * coef

    def evaluate(self, theta: Theta) -> Evaluation:
        scores = self.scores(theta)
        value, slopes = self.value_at(theta, scores)
        return Evaluation(value, self.gradient(theta, slopes), scores)

    def steepest(self, theta: Theta, gradient: Theta) -> Theta:
        """The least subgradient with the L1 penalty. It is zero where a zero should stay."""
        coef, sign = self.penalised(theta)
        at_zero = gradient - jnp.clip(gradient, -self.l1, self.l1)
        return jnp.where(coef == 0, at_zero, gradient + self.l1 * sign * jnp.sign(coef))

    def within_orthant(self, new: Theta, theta: Theta, steepest: Theta) -> Theta:
        """Stop at zero the L1-penalised coefficients that a step would carry across it."""
        coef, moved, pull = (self.penalised(a)[0] for a in (new, theta, -steepest))
        crossed = coef * jnp.where(moved == 0, pull, moved) <= 0
        return jnp.where(crossed & (self.l1 > 0), 0.0, new)

    def to_model(self, theta: Theta) -> Softmax:
        if len(theta) < self.n_classes:
            theta = jnp.concatenate([-theta, theta]) / 2
        coef = theta[:, :-1] * self.scale
        return Softmax(coef, theta[:, -1] - (coef * self.centre).sum(1))

    def from_model(self, model: Softmax, k: int) -> Theta:
        intercept = (model.intercept + (model.coef * self.centre).sum(1)) * self.fit_intercept
        coef = jnp.where(self.scale > 0, model.coef / self.scale, 0.0)
        theta = jnp.concatenate([coef, intercept[:, None]], axis=1)
        return theta[1:] - theta[:1] if k < self.n_classes else theta

    def on_rows(self, index: Int[Array, " batch"], weight: Float[Array, " batch"]) -> "Objective":
        return replace(self, X=self.X.rows(index), y=self.y[index], weight=weight)


def pose(
    X: Design,
    y: Array,
    weight: Array,
    alpha: Array,
    l1_ratio: Array,
    real: Bool[Array, " classes"],
    fit_intercept: bool,
) -> Objective:
    """The objective on the columns as they are."""
    weight = weight.astype(jnp.float64)
    n_features, total = X.shape[1], weight.sum()
    strength = jnp.ones(n_features + 1).at[-1].set(0) * alpha / total
    l2, l1 = strength * (1 - l1_ratio), strength * l1_ratio
    centre, scale = jnp.zeros(n_features), jnp.ones(n_features)
    return Objective(
        X, y, weight / total, jnp.ones_like(weight), l2, l1, centre, scale, real, fit_intercept
    )


def standardise(objective: Objective, if_constant: float = 0) -> Objective:
    """The same objective on dense columns near [-1, 1], where float32 loses least.

    A constant column gets the scale `if_constant`. Zero keeps its coefficients at zero.
    """
    design, weight = lax.stop_gradient((objective.X, objective.weight))
    excess = jnp.where(weight > 0, design.excess(weight > 0).astype(jnp.float64), 0)
    objective = replace(objective, tameness=jnp.where(excess > 0, 1 / excess**2, 1))
    if not isinstance(design, Dense):
        return objective
    X, weight = design.values, weight * objective.tameness / (weight * objective.tameness).sum()
    (low, high), centre = design.extent(), jnp.zeros_like(X[0])
    if objective.fit_intercept:
        mean = Dense(X).sums(weight[None])[0].astype(X.dtype)
        # A row's own value is as good a centre, and makes a constant column exactly zero.
        sample = X[jnp.where(weight > 0, jnp.arange(len(X)), len(X)).min()]
        centre = jnp.where(jnp.abs(mean - sample) <= 1e-3 * jnp.abs(sample), sample, mean)
    reach = jnp.maximum(high - centre, centre - low)
    scale = jnp.where(reach > jnp.finfo(X.dtype).tiny ** 0.45, 1 / reach, if_constant)
    factor = jnp.append(scale.astype(jnp.float64), 1.0)
    scaled = Dense(lax.optimization_barrier((objective.X.values - centre) * scale))
    l2, l1 = objective.l2 * factor**2, objective.l1 * factor
    return replace(
        objective, X=scaled, l2=l2, l1=l1, centre=centre.astype(jnp.float64), scale=factor[:-1]
    )
