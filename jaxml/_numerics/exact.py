"""Float64 arithmetic that gives the same bits on every device.

Compilers fuse `a * b + c`, merge `(a / b) / c`, turn a division by a broadcast value into a
product, reorder reductions, flush subnormals on some devices and bring their own `log`. Each
function here closes one of those gaps. Those that the host needs take NumPy arrays too.
"""

import functools
import math
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._numerics.arrays import take
from jaxml._numerics.scope import derived_from, namespace

SMALLEST_NORMAL = 2.0**-1022
MISSING_KEY = 2**63 - 1

only_for_cpu: ContextVar[bool] = ContextVar("only_for_cpu", default=False)
"""Set while code is traced that no other device will run."""


def _reinterpret(x: Any, dtype: type) -> Any:
    return (
        x.view(dtype)
        if isinstance(x, np.ndarray | np.generic)
        else lax.bitcast_convert_type(x, dtype)
    )


def _bits(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    return _reinterpret(x, np.int64)


def _from_bits(bits: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    return _reinterpret(bits, np.float64)


def _without_last_bit(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return _from_bits(_bits(x) & -2)


_rounded = jax.custom_jvp(_without_last_bit)
_rounded.defjvps(lambda tangent, result, x: tangent)


def product(a: Array | float, b: Array) -> Array:
    """`a * b`, safe to add to: clearing the last bit keeps the two operations from fusing."""
    return (_without_last_bit if namespace(a, b) is np else _rounded)(a * b)


def divide(a: Array, b: Array) -> Array:
    """`a / b`, correctly rounded whatever surrounds it, and with 0 / 0 = 0."""
    # A divisor that depends on `a` cannot be replaced by its reciprocal, and a quotient behind a
    # selection cannot be merged with the next division.
    xp = namespace(a, b)
    keep = xp.isnan(a) | ((a == 0) & (b == 0))
    return xp.where(keep, a, a / xp.where(keep, 1.0, b))


def _flush(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return namespace(x).where(abs(x) < SMALLEST_NORMAL, x * 0.0, x)


_flush_traced = jax.custom_jvp(_flush)
_flush_traced.defjvps(lambda tangent, result, x: tangent)


def flushed(x: Float[Array, "*shape"], may_fuse: bool = False) -> Float[Array, "*shape"]:
    """With zero for a subnormal number, as on a CPU. A GPU and NumPy would keep it.

    Even a CPU keeps a plain product that it fuses with the next addition, as one that `may_fuse`.
    """
    if only_for_cpu.get() and not may_fuse:
        return x
    return (_flush if namespace(x) is np else _flush_traced)(x)


@np.errstate(over="ignore", invalid="ignore")
def on_normal_grid(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Cut to a multiple of 2 ** -1020, so that no difference or half of one is subnormal.

    That changes no number above 1e-291.
    """
    xp = namespace(x)
    return xp.where(abs(x) < 2.0**-968, xp.trunc(x * 2.0**1020) * 2.0**-1020, x)


def ordered_sum(x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """Sum over the last axis, pairwise in a fixed order."""
    n = x.shape[-1]
    if n == 1:
        return x[..., 0]
    half = n // 2
    pairs = ordered_sum(x[..., :half] + x[..., half : 2 * half])
    return pairs + x[..., -1] if n % 2 else pairs


@functools.lru_cache(maxsize=64)
def sum_tree(n: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The additions of `ordered_sum` as a tree: each term's slot, and each slot's parent.

    The total is slot 1, and slot `s` is added to slot `s ^ 1`.
    """
    parents = [0, 0]

    def halves(slot: int) -> tuple[int, int]:
        parents.extend([slot, slot])
        return len(parents) - 2, len(parents) - 1

    def terms(n: int, slot: int) -> list[int]:
        if n == 1:
            return [slot]
        slot, *last = halves(slot) if n % 2 else (slot,)
        firsts, seconds = zip(*map(halves, terms(n // 2, slot)), strict=True)
        return [*firsts, *seconds, *last]

    return np.array(terms(n, 1), np.int32), np.array(parents, np.int32)


def exponent(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """floor(log2 |x|), and -1023 for zero."""
    return ((_bits(x) >> 52) & 0x7FF) - 1023


def power_of_two(power: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    """2 ** power, limited to the range in which its reciprocal is normal too."""
    return _from_bits((namespace(power).clip(power, -1022, 1022) + 1023) << 52)


def bit_length(n: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    return np.frexp(n)[1] if isinstance(n, np.ndarray) else 32 - lax.clz(n.astype(jnp.int32))


def fixed_point_power(peak: Float[Array, "*shape"], count: Int[Array, "..."]) -> Array:
    """The power of two that lets `count` terms of size up to `peak` be summed in an int64."""
    return 61 - bit_length(count) - exponent(peak)


def segment_sum(
    x: Float[Array, " n"], segment: Int[Array, " n"], n_segments: int
) -> Float[Array, " segments"]:
    """Sums that depend on neither the order of the terms nor on terms that are zero.

    A term of segment `n_segments` is left out.
    """

    def reduce(operation: np.ufunc, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            by_segment = jax.ops.segment_sum if operation is np.add else jax.ops.segment_max
            return by_segment(values, segment, n_segments)
        operation.at(result := np.zeros(n_segments + 1, values.dtype), segment, values)
        return result[:-1]

    x = namespace(x).where(segment < n_segments, x, 0.0)
    peak = _from_bits(reduce(np.maximum, _bits(abs(x))))
    power = fixed_point_power(peak, reduce(np.add, (x != 0).astype("int32")))
    terms = (x * take(power_of_two(power), segment)).astype("int64")
    total = reduce(np.add, terms) * power_of_two(-power)
    return derived_from(partial(jax.ops.segment_sum, num_segments=n_segments), total, x, segment)


def running_sum(x: Float[Array, " n"]) -> Float[Array, " n"]:
    """`cumsum` of terms that are not negative, which depends on no order of addition.

    Each term is split into two integers, so that small sums keep their precision.
    """
    power = fixed_point_power(x.max(keepdims=True), (x > 0).sum(keepdims=True))
    scaled = x * power_of_two(power)
    whole = namespace(x).floor(scaled)
    high, low = (part.astype("int64").cumsum() for part in (whole, (scaled - whole) * 2.0**32))
    return (high + low * 2.0**-32) * power_of_two(-power)


def atanh_tail(s: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """atanh(s) - s, to full precision for |s| < 0.18."""
    square = s * s
    series = jnp.full_like(s, 1 / 21)
    for odd in range(19, 1, -2):
        series = product(series, square) + 1 / odd
    return product(product(series, square), s)


def log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Natural logarithm of a positive number. Zero gives a finite value, so 0 log 0 = 0."""
    power = exponent(x * math.sqrt(2))
    mantissa = x * power_of_two(-power)
    s = (mantissa - 1) / (mantissa + 1)
    return product(math.log(2), power.astype(jnp.float64)) + 2 * (s + atanh_tail(s))


def to_float(x: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A non-negative int64 as a float64. With AVX2, only an unsigned conversion is vectorised."""
    return x.astype(jnp.uint64).astype(jnp.float64)


def to_integer(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The whole part of a float64's size, if under 2 ** 63, in a way that AVX2 can vectorise."""
    mantissa = _bits(x) << 11 | -(2**63)
    return lax.shift_right_logical(mantissa, 63 - exponent(x))


def widen(x: Array) -> Float[Array, "*shape"]:
    """Convert to float64, keeping the float32 subnormals that XLA:CPU would flush."""
    if x.dtype != jnp.float32 or isinstance(x, np.ndarray):
        return x.astype("float64")
    bits = lax.bitcast_convert_type(x, jnp.int32)
    size = bits & 0x7FFFFFFF
    subnormal = jnp.where(bits < 0, -size, size).astype(jnp.float64) * 2.0**-149
    return jnp.where(size < 0x800000, subnormal, x.astype(jnp.float64))


def signed_key(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """An integer that orders as the float64 `x` does, subnormals included, with -0.0 as 0.0."""
    bits = _bits(x)
    return namespace(bits).where(bits < 0, -(2**63) - bits, bits)


def from_key(key: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    return _from_bits(namespace(key).where(key < 0, -(2**63) - key, key))


def largest(x: Float[Array, " n"]) -> Float[Array, ""]:
    """`x.max()`, among integers: XLA:CPU hands long reductions of floats to a library."""
    return from_key(signed_key(x).max())


def first_largest(x: Float[Array, " n"]) -> Int[Array, ""]:
    """`x.argmax()`, by way of `largest`."""
    index = jnp.arange(x.size, dtype=jnp.int32)
    return jnp.where(x == largest(x), index, x.size - 1).min()


def order_key(x: Array) -> Int[Array, "*shape"]:
    """`signed_key` of any number, with every NaN as `MISSING_KEY`, above all the rest."""
    return namespace(x).where(x != x, MISSING_KEY, signed_key(widen(x)))


def between(low: Array, high: Array, fraction: Array | float) -> Array:
    """The point that far from `low` to `high`, or `low` if it rounds out of [low, high)."""

    xp = namespace(low, high)

    def part(share: Array | float, x: Array) -> Array:
        # Only some devices flush subnormals, so flush everything near them on all.
        term = share * xp.where(abs(x) < 2.0**-900, 0.0, x)
        return from_key(signed_key(term))

    point = part(1 - fraction, low) + part(fraction, high)
    key = order_key(point)
    return xp.where((signed_key(low) <= key) & (key < signed_key(high)), point, low)


def midpoint(low: Array, high: Array) -> Array:
    return flushed(low + flushed(0.5 * (high - low), may_fuse=True))


def range_power(low: Float[Array, " n"], high: Float[Array, " n"]) -> Int[Array, ""]:
    """The `exponent` of the widest range, or zero if all are empty."""
    widest = largest(high - low)
    return jnp.where(widest > 0, exponent(widest), 0)
