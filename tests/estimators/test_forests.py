import numpy as np
import pytest
import sklearn.ensemble
import sklearn.linear_model
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score

import jaxml
from jaxml import RandomForestClassifier as Classifier
from jaxml import RandomForestRegressor as Regressor

X, Y = datasets.make_friedman1(400, 6, noise=1, random_state=0)
LABELS = np.digitize(Y, [12, 17])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "data", ["iris", "wine", "breast_cancer", pytest.param("digits", marks=pytest.mark.slow)]
)
def test_accuracy_is_within_a_point_of_scikit_learns(data):
    X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    cv = StratifiedShuffleSplit(20, test_size=0.3, random_state=0)
    for kind in (
        sklearn.tree.DecisionTreeClassifier,
        sklearn.ensemble.RandomForestClassifier,
        sklearn.linear_model.LogisticRegression,
    ):
        ours, theirs = (
            cross_val_score(k(random_state=0), X, y, cv=cv).mean()
            for k in (getattr(jaxml, kind.__name__), kind)
        )
        assert ours >= theirs - 0.01, kind.__name__


def test_extra_trees_score_as_scikit_learns_do():
    ours, theirs = (
        m.ExtraTreesRegressor(random_state=0).fit(X[:300], Y[:300])
        for m in (jaxml, sklearn.ensemble)
    )
    assert ours.score(X[300:], Y[300:]) == pytest.approx(theirs.score(X[300:], Y[300:]), abs=0.02)


def test_voting_and_its_ties():
    model = Classifier(4, max_depth=3, voting="hard", tie_break="first_seen", random_state=0).fit(
        X, LABELS
    )
    votes = np.array([tree.predict(X) for tree in model.estimators_]).astype(int).T
    counts = np.eye(3)[votes].sum(1)
    assert_allclose(model.predict_proba(X), counts / 4)
    earliest = [
        next(v for v in row if count[v] == count.max())
        for row, count in zip(votes, counts, strict=True)
    ]
    assert_array_equal(model.predict(X), earliest)
    assert (earliest != counts.argmax(1)).any()
    assert_allclose(
        model.set_params(voting="soft").predict_proba(X), model.predict_trees(X).mean(0)
    )
    assert_allclose(model.feature_importances_, np.mean([t.feature_importances_ for t in model], 0))


def test_each_tree_can_draw_its_columns_once():
    model = Classifier(20, max_features=2, feature_sampling="tree", random_state=0).fit(X, LABELS)
    for tree, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        assert_array_equal(np.unique(tree.tree_.feature)[1:], columns)
    assert len(set(map(tuple, model.estimators_features_))) > 6


def test_a_node_draws_on_until_a_feature_varies():
    wide = np.pad(X[:, :1], ((0, 0), (9, 6)))
    assert Classifier(3, max_features=1, bootstrap=False).fit(wide, LABELS).score(wide, LABELS) == 1


def test_samples_weights_and_warm_start():
    weight = np.arange(400) % 4
    warm = Regressor(2, max_samples=0.5, warm_start=True, random_state=0).fit(X, Y, weight)
    warm.set_params(n_estimators=5).fit(X, Y, weight)
    assert_array_equal(
        warm.predict(X), Regressor(5, max_samples=0.5, random_state=0).fit(X, Y, weight).predict(X)
    )
    for tree, sample, counts in zip(
        warm, warm.estimators_samples_, warm.in_bag_counts_, strict=True
    ):
        assert len(sample) == counts.sum() == 150 and weight[sample].all()
        assert tree.tree_.value[0, 0, 0] == pytest.approx(Y[sample].mean())
    balanced = Classifier(3, class_weight="balanced_subsample").fit(X, LABELS)
    assert_allclose([tree.tree_.value[0, 0] for tree in balanced], 1 / 3)


def test_the_users_own_samples():
    blocks = [np.arange(0, 100), np.arange(100, 400)]
    model = Regressor(2, oob_score=True).fit(X, Y, indices=blocks)
    assert [tree.tree_.n_node_samples[0] for tree in model] == [100, 300]
    assert_allclose(model.oob_prediction_[:100], model[1].predict(X[:100]))


def test_out_of_bag_results_leave_out_rows_never_out_of_bag():
    with pytest.warns(UserWarning, match="never out of bag"):
        model, smaller = (
            Classifier(n, oob_score=True, random_state=0).fit(X, LABELS) for n in (5, 3)
        )
    out = (model.in_bag_counts_ == 0)[:, :, None]
    scored = out.any(0)[:, 0]
    expected = (model.predict_trees(X) * out).sum(0)[scored] / out.sum(0)[scored]
    assert_allclose(model.oob_decision_function_[scored], expected)
    assert np.isnan(model.oob_decision_function_[~scored]).all()
    assert model.oob_score_ == np.mean(expected.argmax(1) == LABELS[scored])
    assert model.oob_curve_[2] == smaller.oob_score_


def test_an_id_column_has_no_out_of_bag_importance():
    ids = np.column_stack([X[:, 3] > 0.5, np.random.default_rng(0).permutation(400)])
    model = Regressor(50, random_state=0).fit(ids, Y)
    flag, identifier = model.oob_permutation_importance(ids, Y)
    assert model.feature_importances_[1] > 0.5 and abs(identifier) < 0.15 < 0.4 < flag


def test_quantiles_follow_meinshausen():
    weight, levels = 1 + np.arange(400) % 3, [0, 0.1, 0.5, 0.93, 1]
    model = Regressor(7, min_samples_leaf=5, store_leaves=True, random_state=0).fit(X, Y, weight)
    order = np.argsort(Y)
    for row, found in zip(
        model.apply(X[:20] + 0.01), model.predict_quantiles(X[:20] + 0.01, levels), strict=True
    ):
        same = (model.apply(X) == row) * weight[:, None]
        share = (same / same.sum(0)).mean(1)[order]
        assert_array_equal(
            found, [Y[order][(share.cumsum() >= q - 1e-12) & (share > 0)][0] for q in levels]
        )


def test_folds_settings_and_sizes_share_one_program(compilations):
    Classifier(2).fit(X, LABELS)
    compilations.clear()
    for i in range(1, 6):
        Classifier(2 + i, max_depth=i, min_samples_leaf=i, max_features=i).fit(
            X[9 * i :], LABELS[9 * i :]
        )
    assert not compilations


@pytest.mark.parametrize("rare", [0.03, 0.11])
def test_no_out_of_bag_score_leaves_out_a_class(rare):
    y = np.arange(400) < 400 * rare
    model = Classifier(class_weight="balanced", oob_score=True, random_state=0)
    with pytest.warns(UserWarning, match="some class, so oob_score_ is NaN.*class_weight"):
        assert np.isnan(model.fit(X, y).oob_score_) and np.isnan(model.oob_curve_).all()
    with pytest.raises(ValueError, match="never out of bag"):
        model.oob_permutation_importance(X, y)
    assert (
        0.8 < model.set_params(class_weight="balanced_subsample").fit(X, y).oob_score_ <= 1 - rare
    )


def test_no_out_of_bag_score_leaves_out_most_of_the_weight():
    model, heavy = Regressor(20, oob_score=True, random_state=0), np.arange(400) < 10
    with pytest.warns(UserWarning, match="most of the weight"):
        assert np.isnan(model.fit(X, Y, 1 + 999 * heavy).oob_score_)
    with pytest.warns(UserWarning, match="most of the weight"):
        assert np.isnan(model.fit(X, Y, indices=[np.arange(300)] * 20).oob_score_)


@pytest.mark.parametrize("shape", [(400,), (400, 2)])
def test_an_out_of_bag_metric_gets_the_labels(shape):
    y, seen = np.broadcast_to(np.array(["x", "b", "k"])[LABELS].T, shape[::-1]).T, []
    Classifier(30, oob_score=lambda *pair: seen.append(pair) or 0, random_state=0).fit(X, y)
    assert_array_equal(seen[-1][0], y)
    assert (seen[-1][1] == y).mean() > 0.6
