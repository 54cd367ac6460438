"""How far to go in a direction.

Scores are linear in the coefficients. So once a full step's are known, those of any other length
follow without a pass over the table, and trying a length is cheap.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._solver.objective import Evaluation, Objective, Theta

_MOST_TRIALS = 30
_LONGEST_REUSE = 2.0
"""A longer step would magnify the rounding errors of the scores from step to step."""
_FLAT = 0.2
"""A length stands if its slope is under this share of the first."""


class _Trial(NamedTuple):
    n: Int[Array, ""]
    next_length: Float[Array, ""]
    theta: Theta
    value: Float[Array, ""]
    scores: Float[Array, "k rows"]
    slopes: Float[Array, "k rows"]
    change: Float[Array, "k rows"]
    """Of the scores, in a full step."""
    accepted: Bool[Array, ""]


def search_line(
    objective: Objective,
    start: Theta,
    at: Evaluation,
    steepest: Theta,
    direction: Theta,
    wants_gradient: Bool[Array, ""],
) -> tuple[Theta, Evaluation, Bool[Array, ""]]:
    """The new point, and whether it is lower. Near the optimum that may be lost in rounding.

    Its gradient is zero unless it is wanted.
    """
    noise = 4 * jnp.finfo(at.scores.dtype).eps * at.value
    # An L1 penalty bends the line, and a huge cell leaves its row's score too coarse to reuse.
    is_straight = ~objective.has_l1.any() & (objective.tameness.min() == 1)

    # The loss cannot fall below zero, so a parabola of this slope has its low point within `reach`.
    # Going further may well lower the loss, but leaves the penalty much to undo.
    full_slope = (steepest * direction).sum()
    reach = 2 * at.value / jnp.abs(full_slope)
    direction, full_slope = (
        a * jnp.where(is_straight & (reach < 1), reach, 1) for a in (direction, full_slope)
    )

    # In a narrow table a trial costs as much as the pass that a better length might save.
    n_refinements = min(objective.X.shape[1] // 128, 3)

    def attempt(last: _Trial) -> _Trial:
        length, is_first = last.next_length, last.n == 0
        theta = objective.within_orthant(start + length * direction, start, steepest)
        knows_change = ~is_first & jnp.isfinite(last.value)
        scores = lax.cond(
            is_straight & knows_change & (length <= _LONGEST_REUSE),
            lambda: at.scores + length.astype(at.scores.dtype) * last.change,
            lambda: objective.scores(theta),
        )
        change = jnp.where(
            knows_change, last.change, (scores - at.scores) / length.astype(scores.dtype)
        )
        value, slopes = objective.value_at(theta, scores)
        # No step can remove more loss than there is, however steep a huge cell makes its start.
        first_slope = (
            (steepest * (theta - start)).sum() if objective.may_have_l1 else length * full_slope
        )
        rise, promised = value - at.value, jnp.maximum(first_slope, -at.value)
        is_lower = rise <= 1e-4 * jnp.minimum(promised, 0) + noise
        shrink = jnp.clip(jnp.nan_to_num(promised / (2 * (promised - rise))), 0.1, 0.5)
        slope = (slopes * change).sum() + (objective.l2 * theta * direction).sum()
        left = slope * length / first_slope
        refines = is_straight & (last.n < n_refinements) & (rise < -noise) & (jnp.abs(left) > _FLAT)
        length *= jnp.where(is_lower, 1 / jnp.clip(1 - left, 0.5, 4), shrink)
        return _Trial(last.n + 1, length, theta, value, scores, slopes, change, is_lower & ~refines)

    first = _Trial._make(
        [jnp.int32(0), jnp.float64(1), start, at.value, *[at.scores] * 3, jnp.bool_(False)]
    )
    end = lax.while_loop(lambda last: ~last.accepted & (last.n < _MOST_TRIALS), attempt, first)
    gradient = lax.cond(
        wants_gradient, lambda: objective.gradient(end.theta, end.slopes), lambda: end.theta * 0
    )
    return end.theta, Evaluation(end.value, gradient, end.scores), end.accepted
