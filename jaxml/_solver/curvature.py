"""The preconditioner: each class's own block of the Hessian, inverted.

A block is the covariance of the columns, with each row weighted by how unsure the model is of
that class. Using it amounts to centring and whitening the columns for each class.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from jaxml._solver.design import Dense, matmul
from jaxml._solver.objective import Objective, Theta

_MOST_BLOCK_ENTRIES = 2**24
_SAMPLE_PER_FEATURE = 3
_LEAST_SAMPLE = 2048


class Curvature(NamedTuple):
    mass: Float[Array, "k 1"]
    """The intercept's curvature."""
    mean: Float[Array, "k features"]
    scale: Float[Array, "k features"]
    """One over the square root of each centred column's curvature."""
    whiten: Float[Array, "k features features"] | None
    """Decorrelates the scaled columns. None without the blocks."""

    def _whitened(self, gradient: Theta) -> Float[Array, "k features"]:
        step = (gradient[:, :-1] - self.mean * gradient[:, -1:]) * self.scale
        if self.whiten is None:
            return step
        return matmul(self.whiten, step.astype(self.whiten.dtype)[:, :, None])[:, :, 0]

    def squared_size(self, gradient: Theta) -> Float[Array, "k 1"]:
        """Each class's product of the gradient and its `solve`, for half the work."""
        white = self._whitened(gradient).astype(gradient.dtype)
        return (white**2).sum(1, keepdims=True) + gradient[:, -1:] ** 2 / self.mass

    def solve(self, gradient: Theta, fit_intercept: bool) -> Theta:
        step = self._whitened(gradient)
        if self.whiten is not None:
            step = matmul(step[:, None], self.whiten)[:, 0]
        step = step * self.scale
        intercept = gradient[:, -1:] / self.mass - (self.mean * step).sum(1, keepdims=True)
        return jnp.concatenate([step, intercept * fit_intercept], axis=1)


def _sample_size(n_features: int) -> int:
    return max(_LEAST_SAMPLE, _SAMPLE_PER_FEATURE * n_features)


def blocks_fit(objective: Objective, k: int) -> bool:
    return isinstance(objective.X, Dense) and k * objective.X.shape[1] ** 2 <= _MOST_BLOCK_ENTRIES


def steps_as_dear_as_blocks(objective: Objective, k: int) -> int:
    """Zero if the blocks cost too little to matter."""
    n_rows, n_features = objective.X.shape
    blocks = k * n_features**2 * (min(n_rows, _sample_size(n_features)) + n_features)
    # With few classes, a step waits for memory.
    n_steps = blocks // (4 * max(k, 4) * n_rows * n_features)
    return n_steps if blocks > 2**28 and n_steps >= 4 else 0


def curvature_at(
    objective: Objective, scores: Array, blocks: bool, floor: float = 0.003, tamed: Any = False
) -> Curvature:
    """Without `blocks`, only the diagonal. If `tamed`, rows with huge cells count for little."""
    X, doubt = objective.X, objective.doubt(scores)
    dtype, epsilon = doubt.dtype, jnp.finfo(doubt.dtype).eps
    # Two floors bound the steps: for rows that are wrong, and for columns whose rows are all sure.
    weight = objective.weight.astype(dtype)
    doubt = weight * doubt
    tameness = objective.tameness.astype(dtype)
    doubt = (
        doubt * jnp.where(tamed, tameness, 1)
        + floor * doubt.sum(1, keepdims=True) * weight * tameness
    )
    mass = jnp.maximum(doubt.sum(1, keepdims=True).astype(jnp.float64), 1e-30)
    total, square = X.sums_and_squares(doubt)
    mean = total / mass * objective.fit_intercept
    variance = jnp.maximum(square - mass * mean**2, 16 * epsilon * square)
    diagonal = variance + objective.l2[:-1]
    scale = jnp.where(diagonal > 1e-200, lax.rsqrt(diagonal), 0.0)
    n_rows, n_features = X.shape
    if not blocks:
        return Curvature(mass, mean, scale, None)

    def block(of_class: Array) -> Float[Array, "features features"]:
        doubt, leverage, mean, scale, share = (part[of_class].astype(dtype) for part in parts)
        rows, weight = X.values, doubt
        if n_rows > size:
            # Rows are sampled by their part in the block, which finds those with rare values.
            ends = jnp.cumsum(doubt * leverage)
            index = jnp.searchsorted(
                ends, (jnp.arange(size, dtype=ends.dtype) + 0.5) / size * ends[-1]
            )
            rows, weight = X.values[index], ends[-1] / (size * leverage[index])
        white = (rows - mean) * scale * jnp.sqrt(weight)[:, None]
        gram = matmul(white.T, white)
        # Only the correlations come from the sample: the diagonal is known.
        unit = jnp.where(jnp.diag(gram) > share, jnp.sqrt(share / jnp.diag(gram)), 1)
        damping = n_features * (8 * epsilon + (n_rows > size) * 0.1 / size)
        factor = jnp.linalg.cholesky(
            jnp.where(identity > 0, 1 + damping, gram * unit * unit[:, None])
        )
        inverse = solve_triangular(factor, identity, lower=True)
        return jnp.where(jnp.isfinite(inverse).all(), inverse, identity)

    size, identity, k = _sample_size(n_features), jnp.eye(n_features, dtype=dtype), len(scores)
    leverage = Dense(X.values**2).times(jnp.minimum(scale**2 * mass, 1e20)) + n_features / 4
    parts = doubt, leverage, mean, scale, variance * scale**2
    # A class whose scores stay as they are needs no block.
    moving = objective.is_padded_pair.astype(int), jnp.minimum(objective.real.sum(), k)
    whiten = lax.fori_loop(
        *moving, lambda i, done: done.at[i].set(block(i)), jnp.tile(identity, (k, 1, 1))
    )
    return Curvature(mass, mean, scale, whiten)
