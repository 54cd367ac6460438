import itertools
import types
import warnings
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from jaxml import LogisticRegression, softmax
from jaxml._host import solve as host
from jaxml._host import solver_table
from jaxml._runtime import programs
from jaxml._solver import lbfgs
from jaxml.estimators import _logistic

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def in_slices(monkeypatch):
    """Even a small table is solved piece by piece."""
    monkeypatch.setattr(solver_table, "_SHORT_FIT", 0)


def table(k, n=300):
    r = np.random.default_rng(k)
    X = r.normal(size=(n, 4)) * (r.random((n, 4)) < 0.7)
    return X, (X @ r.normal(size=(4, k)) + r.gumbel(size=(n, k))).argmax(1), r.uniform(0, 2, n)


def newton(X, y, w, alpha, intercept=True):
    """(coef, intercept) by Newton's method in float64, on standardised columns."""
    k, centre, scale = y.max() + 1, X.mean(0) * intercept, X.std(0)
    Z, free = (
        np.column_stack([(X - centre) / scale, np.full(len(X), float(intercept))]),
        slice(int(k == 2), k),
    )
    ridge, B = np.append(alpha / scale**2, 0), np.zeros((k, Z.shape[1]))
    for _ in range(40):
        P = scipy.special.softmax(Z @ B.T, axis=1)
        gradient = ((P - np.eye(k)[y]).T * w @ Z + ridge * B)[free]
        bend = (P[:, :, None] * (np.eye(k) - P[:, None]))[:, free, free]
        H = np.block([[Z.T * (w * pair) @ Z for pair in row] for row in bend.transpose(1, 2, 0)])
        H += np.diag(np.tile(ridge, len(gradient)))
        B[free] -= np.linalg.lstsq(H, gradient.ravel(), rcond=1e-12)[0].reshape(gradient.shape)
    coef = B[free, :-1] / scale
    return coef, B[free, -1] - coef @ centre


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("kind", ["dense", "sparse", "float32", "no intercept"])
def test_coefficients_match_newton(k, kind, monkeypatch):
    X, y, w = table(k)
    coef, intercept = newton(X, y, w, 2.0, kind != "no intercept")
    if kind == "float32":
        monkeypatch.setattr(solver_table, "_SPARE_WORK", 0)  # a small table is widened to float64
    given = {"sparse": scipy.sparse.csr_array(X), "float32": X.astype(np.float32)}.get(kind, X)
    model = LogisticRegression(C=0.5, fit_intercept=kind != "no intercept").fit(given, y, w)
    assert_allclose(model.coef_, coef, atol=1e-3)
    assert_allclose(model.intercept_, intercept, atol=1e-3)
    assert_allclose(model.predict_proba(given), model.predict_proba(X), atol=1e-6)


def test_raw_units_and_a_timestamp_reach_the_optimum():
    X, y, w = table(3)
    X = X * [1e5, 1e-2, 1, 3600] + [0, 0, 50, 1.7e9]
    coef, intercept = newton(X, y, w, 1.0)
    expected = scipy.special.softmax(X @ coef.T + intercept, axis=1)
    assert_allclose(LogisticRegression().fit(X, y, w).predict_proba(X), expected, atol=1e-3)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_huge_cell_hides_no_optimum(k, sparse):
    for seed, size in enumerate([3e3, 1e6, -1e6, 1e9, 1e12]):
        X, y, w = table(k)
        coef = newton(X[1:], y[1:], w[1:], 1.0)[0]
        # On its own class's side the row costs nothing. On another's it pins a coefficient.
        X[0, seed % 4] = size
        scores = np.pad(coef[:, seed % 4], (k - len(coef), 0)) * size
        fit = LogisticRegression().fit
        y[0], given = scores.argmax(), scipy.sparse.csr_array(X) if sparse else X
        assert_allclose(fit(given, y, w).coef_, coef, atol=5e-3)
        if k == 2:
            y[0], others = scores.argmin(), np.arange(4) != seed % 4
            pinned = newton(X[1:, others], y[1:], w[1:], 1.0)[0]
            assert_allclose(fit(given, y, w).coef_[:, others], pinned, atol=5e-3)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("core", [False, True])
def test_a_row_of_no_weight_is_absent_whatever_it_holds(core, sparse):
    X, y, w = table(3)
    w[0], (coef, _) = 0, newton(X[1:], y[1:], w[1:], 1.0)
    for cell in 1e37, -1e100, 1e305:
        X[0, 1] = cell
        given = scipy.sparse.csr_array(X) if sparse else X
        if core:
            found = softmax.fit(given, y, 3, alpha=1.0, sample_weight=w)[0].coef
        else:
            found = LogisticRegression().fit(given, y, w).coef_
        assert_allclose(found, coef, atol=5e-3)


@pytest.mark.parametrize(
    ("offset", "first_steps", "widths"),
    [(5, 0, [40]), (1e4, 0, [39]), (5, 3, [600, 40]), (5, 100, [600])],
)
def test_a_wide_table_is_solved_in_the_span_of_its_rows_unless_it_is_easy(
    offset, first_steps, widths, monkeypatch
):
    seen, fit = [], host._fit
    monkeypatch.setattr(host, "_fit", lambda *a: seen.append(a[0].inputs.X.shape[1]) or fit(*a))
    if first_steps:
        monkeypatch.setattr(host, "_USUAL_STEPS", 0)
        monkeypatch.setattr(host, "steps_as_dear_as_span", lambda *_: first_steps)
    r = np.random.default_rng(0)
    X, y, w = r.normal(offset, 1, (40, 600)), np.arange(40) % 3, r.uniform(0, 2, 40)
    model = LogisticRegression(C=0.01, tol=1e-7).fit(X, y, w)
    pull = (np.eye(3)[y] - model.predict_proba(X)).T * w
    assert_allclose(model.coef_, 0.01 * pull @ (X - offset + 5), atol=1e-6)
    assert_allclose(pull.sum(1), 0, atol=1e-5)
    assert seen == widths


def test_slices_change_nothing_and_report_progress(in_slices, monkeypatch, capsys):
    X, y, w = table(3)
    whole = LogisticRegression().fit(X, y, w)
    monkeypatch.setattr(solver_table, "_WORK_AT_ONCE", 1)
    monkeypatch.setattr(
        _logistic, "time", types.SimpleNamespace(monotonic=itertools.count().__next__)
    )
    sliced = LogisticRegression(verbose=1).fit(X, y, w)
    assert (sliced.coef_ == whole.coef_).all()
    assert all(
        f"after {n} steps" in text
        for text in [capsys.readouterr().err]
        for n in range(whole.n_iter_[0] + 1)
    )


@pytest.mark.parametrize("k", [2, 3])
def test_a_short_fit_is_one_call_and_gives_what_slices_do(k, monkeypatch):
    calls, call = [], programs.Program.__call__
    monkeypatch.setattr(programs.Program, "__call__", lambda *a: calls.append(a) or call(*a))
    at_once = LogisticRegression(device="cpu").fit(*table(k))
    assert len(calls) == 1
    sliced = LogisticRegression(device="cpu", max_iter=10**6).fit(*table(k))
    assert len(calls) > 3 and sliced.n_iter_ == at_once.n_iter_
    for name in "coef_", "intercept_", "loss_curve_":
        assert_allclose(getattr(at_once, name), getattr(sliced, name), atol=1e-10)


def test_blocks_wait_until_the_steps_have_cost_as_much(in_slices, monkeypatch):
    X, y, w = table(3)
    X[:, 1] = X[:, 0] + X[:, 1] / 50
    monkeypatch.setattr(lbfgs, "steps_as_dear_as_blocks", lambda *_: 3)
    assert_allclose(
        LogisticRegression(C=1e3).fit(X, y, w).coef_, newton(X, y, w, 1e-3)[0], rtol=0.01, atol=0.01
    )


def test_rare_events_and_rare_classes():
    X, y, w = np.tile([[0.0], [1.0]], (3, 1)), [0, 0, 1, 1, 2, 2], [1e7, 1e7, 1e7, 2e7, 2, 8]
    coef = LogisticRegression(C=np.inf).fit(X, y, w).coef_[:, 0]
    assert_allclose(coef - coef[0], np.log([1, 2, 4]), atol=2e-3)


@pytest.mark.parametrize(("k", "ratio"), [(2, 1.0), (3, 1.0), (3, 0.5)])
def test_l1_meets_the_optimality_conditions_with_exact_zeros(k, ratio):
    X, y, w = table(k)
    model = LogisticRegression(alpha=30, l1_ratio=ratio, tol=1e-8, max_iter=500).fit(X, y, w)
    coef = model.coef_
    pull = ((np.eye(k)[y] - model.predict_proba(X)).T * w @ X)[-len(coef) :] / 30 - (
        1 - ratio
    ) * coef
    assert 0 < (coef == 0).sum() < coef.size
    assert_allclose(pull[coef != 0], ratio * np.sign(coef[coef != 0]), atol=1e-5)
    assert np.abs(pull[coef == 0]).max() <= ratio + 1e-5


@pytest.mark.parametrize("k", [2, 3])
def test_plain_descent_follows_its_formula(k):
    X, y, _ = table(k)
    W, b, losses = np.zeros((4, k)), np.zeros(k), []
    for _ in range(50):
        P = scipy.special.softmax(X @ W + b, axis=1)
        losses.append(-np.log(P[np.arange(len(y)), y]).mean())
        W, b = W - X.T @ (P - np.eye(k)[y]) / len(y), b - (P - np.eye(k)[y]).mean(0)
    model = LogisticRegression(solver="gd", learning_rate=1.0, max_iter=50, tol=0, C=np.inf).fit(
        X, y
    )
    assert model.n_iter_[0] == 50 and model.loss_curve_[0] == pytest.approx(np.log(k))
    assert_allclose(model.loss_curve_, losses, rtol=1e-12)
    assert_allclose(model.coef_, W.T if k > 2 else [W[:, 1] - W[:, 0]], rtol=1e-10)


@pytest.mark.parametrize(
    ("settings", "sparse"),
    [
        ({"solver": "gd", "learning_rate": 1.0}, False),
        ({"solver": optax.lbfgs()}, False),
        ({"solver": optax.adam(optax.cosine_decay_schedule(0.05, 1500)), "batch_size": 64}, False),
        ({"solver": optax.adam(optax.cosine_decay_schedule(0.05, 1500)), "batch_size": 64}, True),
    ],
)
def test_optimisers_reach_the_same_optimum(settings, sparse):
    X, y, w = table(2)
    model = LogisticRegression(max_iter=300, tol=0, random_state=0, **settings)
    model.fit(scipy.sparse.csr_array(X) if sparse else X, y, w)
    assert_allclose(model.coef_, newton(X, y, w, 1.0)[0], atol=0.02)


def test_worked_values():
    for scores, shares in ([0, np.log(2)], [1 / 3, 2 / 3]), ([1000, 1000], [0.5, 0.5]):
        model = softmax.Softmax(jnp.zeros((2, 1)), jnp.array(scores, jnp.float32))
        assert_allclose(softmax.predict(model, [[0.0]]), [shares], rtol=1e-6)
    assert LogisticRegression().fit([[0.0], [1]], ["a", "a"]).predict([[5.0]]).tolist() == ["a"]


def test_warnings_say_why():
    X, y, _ = table(2)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        LogisticRegression(max_iter=1).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="separable"):
        LogisticRegression(C=np.inf).fit(X, X[:, 0] > 0)
    X[:, 3] = (y == 1) & (np.arange(len(y)) < 40)  # separates only some rows
    with pytest.warns(ConvergenceWarning, match="separable"):
        LogisticRegression(C=np.inf).fit(X, y)


def test_warm_start_resumes_and_tuning_compiles_nothing(compilations):
    X, y, _ = table(3)
    model = LogisticRegression(warm_start=True).fit(X, y)
    assert model.n_iter_[0] > 3 >= model.fit(X, y).n_iter_[0]
    compilations.clear()
    LogisticRegression(C=0.1, random_state=3, max_iter=500, l1_ratio=0.5).fit(X[9:], y[9:])
    LogisticRegression().fit(np.tile(X, 5)[:99], np.arange(99) % 4).predict(np.ones((7, 20)))
    assert not compilations


def test_nan_and_text_in_an_array_are_refused_by_column():
    for X, cause in ([[1.0], [np.nan]], "NaN.*dataframe.*SimpleImputer"), ([["a"], ["b"]], "text"):
        with pytest.raises(ValueError, match=f"Column 0 .*{cause}"):
            LogisticRegression().fit(X, [0, 1])


@pytest.mark.parametrize(("k", "wide"), [(2, True), (3, False)])
def test_gradients_through_the_fit_match_finite_differences(k, wide):
    X, y, w = table(k)

    def by_newton(alpha, w):
        coef, intercept = newton(X[:200], y[:200], w, alpha)
        scores = np.pad(X[200:] @ coef.T + intercept, ((0, 0), (int(k == 2), 0)))
        return -scipy.special.log_softmax(scores, axis=1)[np.arange(100), y[200:]].mean()

    def loss(alpha, w):
        model, _ = softmax.fit(X[:200], y[:200], k, alpha=alpha, sample_weight=w, tol=1e-7)
        return -jnp.log(softmax.predict(model, X[200:])[jnp.arange(100), y[200:]]).mean()

    w, step = w[:200], 1e-4 * np.eye(200)[5]
    with jax.enable_x64(wide), warnings.catch_warnings(action="error"):
        by_alpha, by_weight = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (0, None)))(
            jnp.array([3.0, 9.0]), jnp.asarray(w)
        )
    assert by_alpha[1] == pytest.approx(
        (by_newton(9.0001, w) - by_newton(8.9999, w)) / 2e-4, rel=1e-3
    )
    assert by_weight[0, 5] == pytest.approx(
        (by_newton(3, w + step) - by_newton(3, w - step)) / 2e-4, rel=1e-3
    )


def test_the_first_loss_is_that_of_the_class_shares():
    """The first coefficients are a constant, by which older versions of XLA multiply wrongly."""
    r = np.random.default_rng(0)
    X, y = r.normal(size=(1257, 64)), np.minimum(r.geometric(0.3, 1257), 10) - 1
    shares = np.bincount(y) / len(y)
    first = LogisticRegression().fit(X, y).loss_curve_[0]
    assert first == pytest.approx(-shares @ np.log(shares), rel=1e-12)


def test_a_large_table_is_rounded_only_where_that_moves_no_score(in_slices, monkeypatch):
    monkeypatch.setattr(solver_table, "_LARGE_TABLE", 1)
    types, solve = [], host.solve
    monkeypatch.setattr(host, "_prepare", lambda *_: None)
    monkeypatch.setattr(host, "solve", lambda *a: types.append(a[2].X.values.dtype) or solve(*a))
    X, y, w = table(3)
    for offset in 0, 1e7:
        assert_allclose(
            LogisticRegression().fit(X + offset, y, w).coef_, newton(X, y, w, 1.0)[0], atol=1e-3
        )
    assert types == [np.float32, np.float64]


@pytest.mark.parametrize("ratio", [0.0, 0.5])
def test_two_classes_get_the_same_model_from_a_program_of_their_own(ratio, monkeypatch):
    X, y, w = table(2)
    rules = {"alpha": 9, "l1_ratio": ratio, "tol": 1e-7, "warm_start": True}
    padded = LogisticRegression(**rules).fit(X, y, w)
    assert padded.fit(X, y, w).n_iter_[0] <= 2
    for name in "_SMALLEST", "_SMALL":
        monkeypatch.setattr(solver_table, name, solver_table.Sizes(64, 8, 2))
    own = LogisticRegression(**rules).fit(X, y, w)
    assert_allclose(own.coef_, padded.coef_, atol=1e-6)
    assert_allclose(own.intercept_, padded.intercept_, atol=1e-6)


def test_a_long_and_wide_table_reaches_the_optimum_from_the_programs_prepared(compilations):
    r = np.random.default_rng(0)
    X = r.normal(size=(4000, 250)).astype(np.float32)
    y = (X @ r.normal(size=250) + r.logistic(size=len(X)) > 0).astype(int)
    model = LogisticRegression(device="cpu").fit(X, y)
    assert_allclose(model.coef_, newton(X.astype(float), y, np.ones(len(y)), 1.0)[0], atol=2e-3)
    assert len(compilations) == 3


def test_a_float32_sparse_table_is_multiplied_in_float64(monkeypatch):
    monkeypatch.setattr(solver_table, "_LARGE_TABLE", 8)
    X, y, w = table(2)
    X = (X + np.array([0, 0, 0, 300])).astype(np.float32)
    model = LogisticRegression().fit(scipy.sparse.csr_array(X), y, w)
    assert_allclose(model.coef_, newton(X.astype(float), y, w, 1.0)[0], atol=1e-3)


@pytest.mark.parametrize("ratio", [0.0, 0.5])
def test_a_program_for_many_columns_meets_the_optimality_conditions(ratio):
    r = np.random.default_rng(0)
    X, y = r.normal(size=(200, 50)), r.integers(3, size=200)
    model = LogisticRegression(alpha=8, l1_ratio=ratio, tol=1e-8, max_iter=500).fit(X, y)
    coef, pull = model.coef_, (np.eye(3)[y] - model.predict_proba(X)).T @ X / 8
    assert (coef == 0).any() == bool(ratio)
    assert_allclose(
        pull[coef != 0], ((1 - ratio) * coef + ratio * np.sign(coef))[coef != 0], atol=1e-5
    )


def test_steps_that_are_tried_before_the_span_build_no_blocks(monkeypatch):
    widths, curvature_at = set(), lbfgs.curvature_at

    def noting(objective, scores, blocks, **more):
        widths.add((objective.X.shape[1] >= 600, blocks))
        return curvature_at(objective, scores, blocks, **more)

    monkeypatch.setattr(lbfgs, "curvature_at", noting)
    monkeypatch.setattr(programs, "_loaded", OrderedDict())
    monkeypatch.setenv("JAXML_CACHE_DIR", "")
    monkeypatch.setattr(host, "steps_as_dear_as_span", lambda *_: 20)
    r = np.random.default_rng(0)
    X = r.normal(size=(40, 40)) * 0.7 ** np.arange(40) @ r.normal(size=(40, 600))
    LogisticRegression(device="cpu").fit(X, np.arange(40) % 2)
    assert widths == {(True, False), (False, True)}


def test_columns_that_are_not_centred_cost_an_l1_fit_no_steps():
    r = np.random.default_rng(0)
    X = 1.0 * (r.random((1000, 500)) < 0.1)
    y = X[:, :20] @ r.normal(size=20) + r.logistic(size=len(X)) / 2 > 0
    raw, centred = (LogisticRegression(l1_ratio=1, C=0.2).fit(a, y) for a in (X, X - X.mean(0)))
    assert raw.n_iter_[0] <= centred.n_iter_[0] + 1
