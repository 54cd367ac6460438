"""Numbers near the least normal one give the same tree whether a device flushes them or not."""

import jax
import numpy as np
import pytest
from oracles import assert_same
from subnormals import keeping_subnormals

import jaxml
from jaxml import criteria, tree
from jaxml.criteria import AbsoluteError

RANDOM = np.random.default_rng(0)
X, Y, W = RANDOM.random((12, 2)), RANDOM.random(12), RANDOM.uniform(0.5, 2, 12)
SIZES = 1e-320, 1e-308, 3e-307, 1e-305, 1e-300, 1e-293, 1e-158, 1e-154, 3e-153
CASES = [
    *((size * Y, W) for size in SIZES),
    (1e-292 + 1e-306 * Y, W),
    (np.where(Y > 0.6, Y, 1e-310 * Y), W),
    *((Y, np.where(np.arange(12) % 6, light * W, 1)) for light in (1e-155, 1e-160, 3e-308)),
    (1e100 * Y, np.where(np.arange(12) % 6, 1e-300 * W, 1e10)),
]


def test_the_stand_in_keeps_what_the_cpu_flushes():
    tiny = np.float64(1e-160)
    assert keeping_subnormals(lambda x: x * x, tiny)(tiny) == 1e-320
    with jax.enable_x64(True):
        assert jax.jit(lambda x: x * x)(jax.device_put(tiny, jax.devices("cpu")[0])) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "criterion", [criteria.SquaredError(), criteria.Poisson(), AbsoluteError()], ids=str
)
def test_the_same_tree_on_every_device(criterion):
    def fit(y, weight):
        model = tree.fit(X, y, criterion, sample_weight=weight)
        if criterion != criteria.SquaredError():  # What follows growth ignores the criterion.
            return model, model.impurity
        pruned = tree.prune_reduced_error(model, X[::-1], y, sample_weight=weight)
        return model, pruned, tree.prune_critical_value(model, 0.5), tree.feature_importances(model)

    unflushed = keeping_subnormals(fit, Y, W)
    with jax.enable_x64(True):
        flushed = jax.jit(fit)
        for y, weight in CASES:
            (*ours, array), (*theirs, same) = flushed(y, weight), unflushed(y, weight)
            for one, other in zip(ours, theirs, strict=True):
                assert_same(one, other)
            assert np.asarray(array).tobytes() == same.tobytes()


def test_tiny_targets_keep_their_tree_and_subnormal_ones_are_zero():
    usual, tiny, subnormal = (
        jaxml.DecisionTreeRegressor().fit(X, size * Y).tree_ for size in (1, 2.0**-990, 1e-310)
    )
    np.testing.assert_array_equal(tiny.threshold, usual.threshold)
    np.testing.assert_allclose(tiny.value * 2.0**990, usual.value, atol=1e-8)
    assert subnormal.value.tolist() == [[[0.0]]]
