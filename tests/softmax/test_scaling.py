import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import LogisticRegression
from jaxml._host import solver_table
from jaxml._solver import Dense, find_scaling


@pytest.mark.parametrize(("n_rows", "room"), [(1, 64), (301, 320), (4099, 4101), (8192, 8192)])
@pytest.mark.parametrize("order", "CF")
def test_a_host_table_is_scaled_as_a_traced_one(n_rows, room, order, monkeypatch):
    monkeypatch.setattr(solver_table, "_CELLS_IN_CACHE", 1)
    monkeypatch.setattr(solver_table, "_CELLS_PER_TASK", 9000)
    r = np.random.default_rng(n_rows)
    X = np.array(
        r.normal(size=(n_rows, 5)) * [1, 1e-6, 0, 3600, 1] + [0, 0, 7, 2e9, 0], order=order
    )
    weight = np.pad(r.uniform(1, 2, n_rows), (0, room - n_rows))
    X[n_rows // 3, 4], weight[1:2] = 1e9, 0
    table = solver_table.HostTable(X, (room, 8), np.float64)
    assert_array_equal(np.array(table.extent())[:, :5], [X.min(0), X.max(0)])
    (centre, scale), tameness = table.standardise(weight, True)
    assert_array_equal(table.values[:n_rows, :5], (X - centre[:5]) * scale[:5])
    assert np.abs(table.values).max() <= 1 + 1e-15 and not scale[[2, 5, 6, 7]].any()
    assert np.flatnonzero(tameness < 1).tolist() == [n_rows // 3] * (n_rows > 1)
    with jax.enable_x64(True):
        found = jax.jit(lambda X, w: find_scaling(Dense(X), w, True))(jnp.array(X), weight[:n_rows])
    ours = centre[:5], scale[:5], tameness[:n_rows]
    for theirs, own in zip(jax.tree.leaves(found), ours, strict=True):
        assert_allclose(own, theirs, rtol=1e-7)


@pytest.mark.parametrize("change", [None, "offset", "large", "small", "constant", "huge cell"])
def test_only_columns_that_are_as_good_without_go_unscaled(change):
    X = np.random.default_rng(0).normal(size=(640, 3)) * [1, 5, 0]
    huge = X[:, 0] + 500 * (np.arange(640) == 9)
    columns = {"offset": X[:, 0] + 9, "large": X[:, 0] * 1e5, "small": X[:, 0] / 1e5}
    X[:, 0] = (columns | {"constant": 1, "huge cell": huge, None: X[:, 0]})[change]
    table = solver_table.HostTable(X, (640, 3), np.float64)
    (centre, scale), _ = table.standardise(np.ones(640), True)
    assert_array_equal(table.values, (X - centre) * scale)
    assert (scale.tolist() == [1, 1, 0]) == (change is None)


@pytest.mark.parametrize("cell", [np.nan, np.inf, -np.inf])
def test_a_bad_cell_is_refused_even_in_a_row_of_no_weight(cell):
    X = np.ones((4, 3))
    X[2, 1] = cell
    with pytest.raises(ValueError, match="Column 1 of X contains NaN or infinity"):
        LogisticRegression().fit(X, [0, 1, 0, 1], [1, 1, 0, 1])


def test_a_row_of_no_weight_does_not_hide_an_offset():
    X, weight = np.random.default_rng(0).normal(size=(640, 2)) * [0, 1] + [1, 0], np.ones(640)
    X[5, 0], weight[5] = 10, 0
    model = LogisticRegression().fit(X, X[:, 1] > 1, weight)
    assert model.coef_[0, 0] == 0 and model.coef_[0, 1] > 1
