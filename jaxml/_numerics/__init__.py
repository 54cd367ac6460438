"""Arithmetic, hashing and array operations that give the same bits on every device."""

from jaxml._numerics import exact
from jaxml._numerics.exact import (
    MISSING_KEY,
    SMALLEST_NORMAL,
    bit_length,
    divide,
    exponent,
    first_largest,
    fixed_point_power,
    from_key,
    log,
    order_key,
    ordered_sum,
    power_of_two,
    product,
    segment_sum,
    signed_key,
    sum_tree,
    widen,
)
from jaxml._numerics.hashing import Shuffle, as_key, derive, seed_of, uniform
from jaxml._numerics.indexing import level_bit, take
from jaxml._numerics.scope import callers_float, differentiable, is_traced, namespace, x64
from jaxml._numerics.sorting import sort

__all__ = [
    "MISSING_KEY",
    "SMALLEST_NORMAL",
    "Shuffle",
    "as_key",
    "bit_length",
    "callers_float",
    "derive",
    "differentiable",
    "divide",
    "exact",
    "exponent",
    "first_largest",
    "fixed_point_power",
    "from_key",
    "is_traced",
    "level_bit",
    "log",
    "namespace",
    "order_key",
    "ordered_sum",
    "power_of_two",
    "product",
    "seed_of",
    "segment_sum",
    "signed_key",
    "sort",
    "sum_tree",
    "take",
    "uniform",
    "widen",
    "x64",
]
