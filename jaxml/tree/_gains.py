"""A tree's feature importances."""

from jax import Array
from jaxtyping import Float

from jaxml._nodes import Tree, importances_of
from jaxml._numerics import callers_float, x64
from jaxml.tree._prediction import check_tree


def feature_importances(model: Tree) -> Float[Array, " features"]:
    """Each feature's share of the impurity removed. All are zero if no split gains anything."""
    check_tree(model)
    dtype = callers_float()
    return x64(lambda: importances_of(model).astype(dtype))()
