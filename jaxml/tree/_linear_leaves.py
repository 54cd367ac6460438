"""A ridge regression in each leaf."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxml._nodes import Tree, as_stack, leaves_of
from jaxml.tree._pruning.refit import Sample


@jax.jit
def fit_linear_leaves(tree: Tree, sample: Sample, alpha: Float[Array, ""]) -> Tree:
    """Give each leaf a ridge regression on the numeric columns.

    The penalty is `alpha` times the squared slopes, with columns scaled to unit variance over
    all rows and weights to a mean of 1. A missing value counts as its leaf's mean.
    """
    X, y, weight = sample
    leaf = leaves_of(as_stack(tree), None, X, "gpu")[0]
    by_leaf = partial(jax.ops.segment_sum, segment_ids=leaf, num_segments=len(tree.left))
    weight = weight / weight.max()
    weight = (weight * (weight > 0).sum() / weight.sum())[:, None]

    numeric = (
        jnp.ones(X.shape[1], bool).at[jnp.array([c for c, _ in tree.categories], int)].set(False)
    )
    known = jnp.isfinite(X) & numeric & (weight > 0)
    X, present = jnp.where(known, X, 0).astype(jnp.float64), known * weight
    centre = by_leaf(present * X) / jnp.maximum(by_leaf(present), 1e-300)
    total = jnp.maximum(present.sum(0), 1e-300)
    spread = jnp.sqrt((present * (X - (present * X).sum(0) / total) ** 2).sum(0) / total)
    varies = jnp.where(known, X, -jnp.inf).max(0) > jnp.where(known, X, jnp.inf).min(0)
    scale = jnp.where(varies, 1 / spread, 0.0)

    Z = known * (X - centre[leaf]) * scale
    gram = lax.map(lambda column: by_leaf(weight * column[:, None] * Z), Z.T).transpose(1, 0, 2)
    residual = jnp.where(weight > 0, y - tree.value[leaf], 0.0)
    moment = by_leaf((weight * Z)[:, :, None] * residual[:, None, :])
    slope = jnp.linalg.solve(gram + alpha * jnp.eye(X.shape[1]), moment) * scale[:, None]
    return tree.replace(centre=centre, slope=slope)
