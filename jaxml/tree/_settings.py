"""A tree's settings, divided into those that are traced and those that shape the program."""

from dataclasses import dataclass
from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._arrays.forms import Form
from jaxml.criteria import Criterion

UNLIMITED = 2**31 - 1


class Rules(NamedTuple):
    """Traced settings: changing one compiles nothing."""

    max_depth: Int[Array, ""]
    min_samples_split: Int[Array, ""]
    min_samples_leaf: Int[Array, ""]
    min_weight_fraction_leaf: Float[Array, ""]
    min_impurity_decrease: Float[Array, ""]
    columns: Int[Array, " features"]
    """The first `n_columns` are the ones that trees may use."""
    n_columns: Int[Array, ""]
    n_pool: Int[Array, ""]
    """How many of them each tree draws."""
    n_drawn: Int[Array, ""]
    """How many of its tree's columns each node draws."""
    shuffle: Bool[Array, ""]
    """If false, every node takes the columns in order."""


@dataclass(frozen=True)
class Style:
    """Static settings."""

    criterion: Criterion
    form: Form
    max_drawn: int
    """An upper bound on `Rules.n_drawn`."""
    random_cuts: bool = False
    first_seen: bool = False
