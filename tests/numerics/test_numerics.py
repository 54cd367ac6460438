import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxml._numerics import exact, hashing


@pytest.fixture(autouse=True)
def _wide():
    with jax.enable_x64(True):
        yield


def test_log_is_accurate():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 999), 1 + np.linspace(-0.5, 1, 999)])
    assert_allclose(jax.jit(exact.log)(x), np.log(x), rtol=2e-15)


def test_products_and_quotients_round_as_they_do_unfused():
    a, b, c = np.random.default_rng(0).normal(size=(3, 999))
    cleared = ((a * b).view(np.int64) & -2).view(np.float64)
    assert_array_equal(jax.jit(lambda a, b, c: exact.product(a, b) + c)(a, b, c), cleared + c)
    assert_array_equal(jax.jit(exact.divide)(a, 49.0), a / 49)
    assert_array_equal(jax.jit(lambda a: exact.divide(a, jnp.float64(49)))(a), a / 49)
    twice = jax.jit(lambda a, b, c: exact.divide(exact.divide(a, b), c))
    assert_array_equal(twice(a, b, c), a / b / c)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_keys_order_as_the_values_do(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.array([-np.inf, -1, -tiny, -0.0, 0.0, tiny, 2 * tiny, 1, np.inf, np.nan, -np.nan], dtype)
    keys = np.asarray(exact.order_key(jnp.asarray(x)))
    assert_array_equal(np.unique(keys, return_inverse=True)[1], [0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 8])


@pytest.mark.parametrize("n", [1, 2, 5, 54])
def test_permutations_are_whole_and_pairs_are_uniform(n):
    seeds = hashing.derive(jnp.uint64(0), jnp.arange(20_000))
    orders = np.asarray(
        jax.vmap(lambda s: hashing.Shuffle.of(s, jnp.int32(n)).at(jnp.arange(n)))(seeds)
    )
    assert (np.sort(orders) == np.arange(n)).all()
    if n == 5:
        pairs = np.unique(orders[:, :2], axis=0, return_counts=True)[1]
        assert_allclose(pairs, np.full(20, 1000), rtol=0.15)


@pytest.mark.parametrize("n", [1, 2, 3, 7, 26, 100])
def test_the_sum_tree_adds_as_ordered_sum_does(n):
    terms = np.random.default_rng(n).lognormal(0, 9, n)
    leaves, parents = exact.sum_tree(n)
    slots = np.zeros(len(parents))
    for slot, total in zip(leaves, terms, strict=True):
        while slot > 1:
            slots[slot], total, slot = total, total + slots[slot ^ 1], parents[slot]
    assert total == exact.ordered_sum(terms)
