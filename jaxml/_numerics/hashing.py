"""Counter-based randomness: integer functions of a seed, equal on every device and version."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt
from numpy.typing import NDArray

from jaxml._numerics.scope import AnyArray, namespace

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@np.errstate(over="ignore")
def derive(seed: Any, counter: Any) -> UInt[AnyArray, "*shape"]:
    """Output number `counter` of the SplitMix64 stream from `seed`. Takes NumPy arrays too."""
    if isinstance(counter, int):
        h = seed + np.uint64((counter + 1) * int(_GOLDEN) % 2**64)
    else:
        h = seed + (counter + 1).astype("uint64") * _GOLDEN
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        h ^= h >> shift
        h *= np.uint64(factor)
    h ^= h >> 31
    return h


def seed_of(key: Array) -> UInt[Array, ""]:
    """The seed that a JAX random key, typed or raw, stands for."""
    seed = jnp.uint64(0)
    for word in jax.random.key_data(as_key(key)):
        seed = derive(seed, word.astype(jnp.uint64))
    return seed


def folded_seeds(key: UInt[NDArray, "2"], numbers: UInt[NDArray, " n"]) -> UInt[NDArray, " n"]:
    """`seed_of(fold_in(key, number))` for a raw Threefry key, in NumPy, which compiles nothing."""
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)
    a, b = np.full(len(numbers), keys[0]), numbers + keys[1]
    for turn in range(1, 6):
        for rotation in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + turn
    return derive(derive(np.uint64(0), a.astype(np.uint64)), b.astype(np.uint64))


def uniform(seed: UInt[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A number in [0, 1)."""
    return (seed >> 11).astype(jnp.int64).astype(jnp.float64) * 2.0**-53


class Shuffle(NamedTuple):
    """A random permutation of range(n), of which any element is found without the others.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway. The first round always
    swaps, which makes every element exactly uniform.
    """

    n: Int[Array, ""]
    sums: Int[Array, " rounds"]
    """Of two partners."""
    multipliers: UInt[Array, " rounds"]
    """They toss the partners' coin."""

    @classmethod
    @np.errstate(over="ignore")
    def of(cls, seed: UInt[Array, ""], n: Int[Array, ""]) -> "Shuffle":
        hashes = derive(seed[..., None], np.arange(8))
        sums = ((hashes >> 32) * n.astype(jnp.uint64)) >> 32
        return cls(n, sums.astype(jnp.int32), _GOLDEN * (hashes | 1))

    def at(self, index: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        xp, x = namespace(self, index), index.astype(jnp.int32)
        for turn in range(self.sums.shape[-1]):
            total, multiplier = self.sums[..., turn], self.multipliers[..., turn]
            partner = total - x
            partner += self.n & (partner >> 31)
            coin = (xp.maximum(x, partner) + 1).astype("uint32").astype("uint64") * multiplier
            x = xp.where(coin >> 63 == 1, partner, x) if turn else partner
        return x


def as_key(key: Array) -> Array:
    """A typed key, from a typed or a raw one."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype == jnp.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key, impl="threefry2x32")
    if dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key) or shape != ():
        raise ValueError(
            f"key must be a single JAX random key, such as jax.random.key(0), not {key!r}."
        )
    return key
