"""Arithmetic, hashing and array operations that give the same bits on every device."""

from jaxml._numerics import exact
from jaxml._numerics.arrays import count, level_bit, round_up, scattered, sort, stable_order, take
from jaxml._numerics.exact import (
    SMALLEST_NORMAL,
    bit_length,
    divide,
    exponent,
    first_largest,
    fixed_point_power,
    flushed,
    from_key,
    log,
    midpoint,
    on_normal_grid,
    order_key,
    ordered_sum,
    power_of_two,
    product,
    range_power,
    running_sum,
    segment_sum,
    signed_key,
    sum_tree,
    to_float,
    to_integer,
    widen,
)
from jaxml._numerics.hashing import Shuffle, as_key, derive, folded_seeds, seed_of, uniform
from jaxml._numerics.scope import (
    AnyArray,
    KeepsPrecision,
    callers_float,
    derived_from,
    differentiable,
    held_fixed,
    is_traced,
    namespace,
    without_derivative,
    x64,
)
