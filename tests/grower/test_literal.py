"""Literal ranks order as their values do, and give the extra-trees of ordinary ranks."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from oracles import assert_same

import jaxml
from jaxml._grower import MAX_ROWS, literal
from jaxml._host import column_ranks, job
from jaxml._host.ranking import suits_literal_ranks
from jaxml._numerics import x64

SMALLEST, LARGEST = np.nextafter(np.float32([2.0**-32, 2.0**32]), np.float32(1))


def of_every_size(r, n):
    sizes = np.append(2 ** r.uniform(-31.9, 31.9, n), [SMALLEST, LARGEST, 1]).astype(np.float32)
    return np.unique([*sizes, *-sizes, np.float32(0)])


@x64
def test_literal_ranks_keep_the_order_and_the_values():
    values = of_every_size(np.random.default_rng(0), 5000)
    ranks = literal.literal_rank(values)
    assert literal.have_literal_ranks(values) and (np.diff(ranks) > 0).all()
    assert literal.is_literal(ranks).all() and not literal.is_literal(MAX_ROWS)
    assert ranks.max() < literal.LITERAL_MISSING
    assert_array_equal(literal.literal_value(jnp.asarray(ranks)), values)
    assert np.ptp(literal.literal_rank(np.float32([0.0, -0.0]))) == 0


@x64
def test_the_last_literal_rank_is_the_one_at_or_just_below_a_point():
    values = of_every_size(np.random.default_rng(1), 2000).astype(float)[1:-1]
    near = [values * (1 + change) for change in (0, 2e-16, -2e-16, 3e-8, -3e-8, 7e-8, -7e-8)]
    points = np.concatenate([*near, [1e-11, -1e-11, 1e-26, -1e-26, 2.0**-32, -(2.0**-32)]])
    rank = literal.last_literal(jnp.asarray(points))
    assert (literal.literal_value(rank) <= points).all()
    assert (literal.literal_value(rank + 1) > points).all()


@pytest.mark.parametrize("cell", [2.0**32, -(2.0**32), 2.0**-32, -1e-40, 1e300, 0.1, 2**24 + 1])
def test_one_cell_without_a_literal_rank_leaves_the_table_its_ordinary_ranks(cell):
    X = np.random.default_rng(0).standard_normal((30_000, 3), np.float32).astype(float)
    X[:3, 0] = np.nan, 0, LARGEST
    assert suits_literal_ranks(X)
    X[-2, 1] = cell
    assert not suits_literal_ranks(X)


def test_columns_of_few_values_keep_their_narrow_ranks():
    X = np.random.default_rng(0).standard_normal((2000, 9), np.float32)
    assert suits_literal_ranks(jnp.asarray(X)) and suits_literal_ranks((X * 1e5).astype(int))
    for table in X.round(1), X > 0, scipy.sparse.csr_array(X):
        assert not suits_literal_ranks(table)


def awkward_table(r, n_rows):
    """Columns of neighbouring floats, of every size, of few values, and with gaps."""
    X = r.standard_normal((n_rows, 8), np.float32)
    z = X[:, 0] + X[:, 1] * X[:, 2] + r.normal(size=n_rows)
    X[:, 3] = r.choice(of_every_size(r, 50), n_rows)
    X[:, 4] = 1 + 2.0**-23 * r.integers(0, 9, n_rows)
    X[:, 5] = r.choice([-SMALLEST, -0.0, 0.0, SMALLEST], n_rows)
    X[:, 6:] *= 2 ** r.uniform(-8, 28, (n_rows, 2))
    X[r.random(X.shape) < [0, 0.3, 0, 0.1, 0, 0, 0, 0]] = np.nan
    return X, z


@pytest.mark.parametrize(
    ("n_classes", "rules"),
    [
        (2, {}),
        (30, {"min_samples_leaf": 2, "bootstrap": True}),
        pytest.param(0, {}, marks=pytest.mark.slow),
        pytest.param(3, {"categorical_features": [5]}, marks=pytest.mark.slow),
        pytest.param(0, {"criterion": "absolute_error"}, marks=pytest.mark.slow),
    ],
)
def test_literal_ranks_give_the_trees_of_ordinary_ones(n_classes, rules, monkeypatch):
    kind = jaxml.ExtraTreesClassifier if n_classes else jaxml.ExtraTreesRegressor
    for seed, (n_rows, n_drawn) in enumerate([(1500, 2), (1500, 5), (200, 8)]):
        X, z = awkward_table(r := np.random.default_rng(seed), n_rows)
        if "categorical_features" in rules:
            X[:, 5] = r.integers(0, 5, n_rows)
        y = z.argsort().argsort() * n_classes // n_rows if n_classes else z
        model = kind(4, max_features=n_drawn, random_state=seed, device="cpu", **rules)
        with monkeypatch.context() as patch:
            patch.setattr(job, "suits_literal_ranks", lambda X: False)
            expected = model.fit(X, y).model_.trees
        with monkeypatch.context() as patch:
            patch.delattr(column_ranks, "_counting_ways")
            assert_same(model.fit(X.astype("fd"[seed % 2]), y).model_.trees, expected)
