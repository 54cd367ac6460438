"""A tree's feature importances."""

import jax
from jax import Array
from jaxtyping import Float

from jaxml._nodes import Tree, importances_of
from jaxml._numerics import callers_float, differentiable
from jaxml.tree._prediction import check_tree

_importances = jax.jit(importances_of)


def feature_importances(model: Tree) -> Float[Array, " features"]:
    """Each feature's share of the impurity removed. All are zero if no split gains anything."""
    check_tree(model)
    dtype = callers_float()
    return differentiable(lambda model: _importances(model).astype(dtype))(model)
