"""Counter-based randomness: integer functions of a seed, equal on every device and version."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive(seed: Array, counter: Array | int) -> UInt[Array, "*shape"]:
    """Output number `counter` of the SplitMix64 stream that starts at `seed`."""
    h = seed.astype(jnp.uint64) + jnp.asarray(counter + 1).astype(jnp.uint64) * _GOLDEN
    h = (h ^ (h >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> 27)) * np.uint64(0x94D049BB133111EB)
    return h ^ (h >> 31)


def seed_of(key: Array) -> UInt[Array, ""]:
    """The seed that a JAX random key, typed or raw, stands for."""
    seed = jnp.uint64(0)
    for word in jax.random.key_data(as_key(key)):
        seed = derive(seed, word.astype(jnp.uint64))
    return seed


def uniform(seed: UInt[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A number in [0, 1)."""
    return (seed >> 11).astype(jnp.int64).astype(jnp.float64) * 2.0**-53


def permute(seed: UInt[Array, ""], index: Int[Array, "*shape"], n: Array) -> Int[Array, "*shape"]:
    """Element `index` of a random permutation of range(n), without making the others.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway. The first round always
    swaps, which makes every element exactly uniform.
    """

    def shuffle(turn: Array, x: Array) -> Array:
        h = derive(seed, turn)
        partner = (((h >> 32) * n.astype(jnp.uint64)) >> 32).astype(jnp.int32) - x
        partner = jnp.where(partner < 0, partner + n, partner)
        coin = (jnp.maximum(x, partner) + 1).astype(jnp.uint64) * _GOLDEN * (h | 1)
        return jnp.where((coin >> 63 == 1) | (turn == 0), partner, x)

    return jax.lax.fori_loop(0, 8, shuffle, index.astype(jnp.int32), unroll=True)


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
