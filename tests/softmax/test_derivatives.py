"""Probabilities as targets, and derivatives of the optimum against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from numpy.testing import assert_allclose

from jaxml import softmax

pytestmark = pytest.mark.usefixtures("unoptimised")


def table(k, n=60):
    r = np.random.default_rng(k)
    X = r.normal(size=(n, 3))
    return X, scipy.special.softmax(X @ r.normal(size=(3, k)) + r.normal(size=(n, k)), axis=1)


@pytest.mark.parametrize(("k", "ratio"), [(2, 0.5), (3, 0.0)])
def test_probabilities_and_first_derivatives(k, ratio):
    X, P = table(k)
    point = X, P, np.linspace(0.5, 2, len(X)), np.array(2.0)
    r = np.random.default_rng(0)
    direction = tuple(r.normal(size=a.shape) * a for a in point)

    def fitted(X, P, w, alpha):
        model, info = softmax.fit(X, P, k, sample_weight=w, alpha=alpha, l1_ratio=ratio, tol=1e-10)
        return jnp.concatenate([model.coef.ravel(), model.intercept, info.loss[None]])

    with jax.enable_x64(True):
        if not ratio:
            coef, intercept, _ = np.split(fitted(*point), [3 * k, 4 * k])
            pull = (P - scipy.special.softmax(X @ coef.reshape(k, 3).T + intercept, axis=1)).T
            assert_allclose((pull * point[2] @ X).ravel(), 2 * coef, atol=1e-6)
        ahead, behind = (
            fitted(*(a + s * d for a, d in zip(point, direction, strict=True)))
            for s in (1e-3, -1e-3)
        )
        assert_allclose(jax.jvp(fitted, point, direction)[1], (ahead - behind) / 2e-3, atol=2e-5)


@pytest.mark.slow
def test_second_derivatives_in_32_bits():
    X, P = table(3)

    def loss(alpha):
        model, _ = softmax.fit(X, P.argmax(1), 3, alpha=alpha, tol=1e-10)
        return softmax.predict(model, X[:1])[0, 0]

    with jax.enable_x64(True):
        values = np.array([loss(alpha) for alpha in (1.98, 2, 2.02)])
    expected = np.diff(values, 2)[0] / 0.02**2
    assert jax.jit(jax.grad(jax.grad(loss)))(2.0) == pytest.approx(expected, rel=2e-3)


def test_the_solvers_path_has_no_derivative():
    X, P = table(3)
    with jax.enable_x64(True):
        info, change = jax.jvp(lambda a: softmax.fit(X, P, 3, alpha=a)[1], (1.0,), (1.0,))
        assert np.isnan(change.loss_curve[: info.n_iter]).all()
        assert change.loss_curve[-1] == change.loss > 0
    with pytest.raises(ValueError, match="default solver"):
        jax.grad(lambda a: softmax.fit(X, P, 3, alpha=a, optimizer=optax.sgd(0.1))[1].loss)(1.0)


@pytest.mark.parametrize("change", [lambda P: 2 * P, lambda P: P[:, :2], lambda P: 2 * P - 1 / 3])
def test_bad_probabilities_are_refused(change):
    X, P = table(3)
    with pytest.raises(ValueError, match="probabilities"):
        softmax.fit(X, change(P), 3)
