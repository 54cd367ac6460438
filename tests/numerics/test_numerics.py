import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import criteria
from jaxml._grower import blank_for, grow_tree, rank, rank_on_host, resolve
from jaxml._numerics import exact, hashing
from jaxml._runtime import round_up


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
    orders = np.asarray(jax.vmap(lambda s: hashing.permute(s, jnp.arange(n), jnp.int32(n)))(seeds))
    assert (np.sort(orders) == np.arange(n)).all()
    if n == 5:
        pairs = np.unique(orders[:, :2], axis=0, return_counts=True)[1]
        assert_allclose(pairs, np.full(20, 1000), rtol=0.15)


def test_round_up():
    assert [round_up(n, 8) for n in (1, 8, 9, 16, 17)] == [8, 8, 16, 16, 32]
    assert [round_up(n, 8, steps=4) for n in (17, 20, 21, 32, 33)] == [20, 20, 24, 32, 40]


def test_host_and_device_rank_alike():
    r = np.random.default_rng(0)
    X = np.column_stack([r.normal(size=64).round(1), r.integers(-5, 5, 64), r.integers(0, 4, 64)])
    X[::7, [0, 2]] = np.nan
    host, device = rank_on_host(X, ((2, 4),), X.shape), rank(jnp.asarray(X), ((2, 4),), True)
    assert_array_equal(host.ranks, device.ranks)
    assert_array_equal(host.n_values, device.n_values)
    for j, n in enumerate(host.n_values[:2]):
        assert_array_equal(host.values[j, :n], device.values[j, :n])


@pytest.mark.parametrize(
    ("criterion", "d", "options"),
    [
        (criteria.Gini(20), 600, {"tie_break": "first_seen"}),
        (criteria.SquaredError(), 600, {"splitter": "random"}),
        (criteria.Gini(2), 20, {}),
    ],
    ids=["classes", "numbers", "presorted"],
)
def test_native_loops_copy_no_large_array(criterion, d, options):
    """One such copy in a loop would make growth quadratic."""
    n, cpu = 300_000, jax.devices("cpu")[0]
    X = jax.ShapeDtypeStruct((n, d), jnp.float32)
    table = jax.eval_shape(lambda X: rank(X, ((0, 600),), True), X)
    y = np.zeros(n, np.int32) if criterion != criteria.SquaredError() else np.zeros((n, 1))
    rules, _, style = resolve(criterion, "looped", n, range(d), d, shuffle=True, **options)

    def fit(table, y, weight):
        return grow_tree(table, y, weight, jnp.uint64(0), rules, style, blank_for(table, y, style))

    with jax.default_device(cpu):
        text = jax.jit(fit).lower(table, y, np.ones(n)).compile().as_text()
    outer = re.search(r"to_apply=(%unpack\S*), frontend_attributes=.*small_call", text)[1]
    bodies = re.split(r"\n(?=%|ENTRY)", text)
    inner = "".join(b for b in bodies if not b.startswith(("ENTRY", f"{outer} ")))
    shapes = re.findall(r"= \w+\[([\d,]+)\]\S* copy\(", inner)
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) < 500
    if jax.__version_info__ < (0, 12, 2):
        return
    # On entering the call a copy is made only once, but a large one now has the call interpreted.
    entry = next(body for body in bodies if body.startswith(f"{outer} "))
    for bits, shape in re.findall(r"= [a-z]+(\d*)\[([\d,]+)\]\S* copy\(", entry):
        assert math.prod(map(int, shape.split(","))) * int(bits or 8) // 8 < 2**20
