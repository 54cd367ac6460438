import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest

import jaxml
from jaxml import display

matplotlib.use("agg")


def text_of(X, y, **options):
    return display.format_tree(
        jaxml.DecisionTreeClassifier().fit(pd.DataFrame(X), list(y)), **options
    )


def test_worked_value():
    X = {"width": [0.1, 0.2, 0.3, 0.5, 0.5, 0.5], "length": [0.7, 0.8, 0.9, 0.7, 0.7, 0.8]}
    expected = (
        "width <= 0.4000\n  a\nwidth > 0.4000\n  length <= 0.7500\n    b\n  length > 0.7500\n    c"
    )
    assert text_of(X, "aaabbc") == expected


@pytest.mark.parametrize(
    ("x", "first_line"),
    [
        ([1e-5, 2e-5], "x <= 0.000015"),
        ([1.00001, 1.00002], "x <= 1.000015"),
        (np.float32([0.1, 0.2]), "x <= 0.1500"),
        ([1_700_000_000, 1_700_000_001], "x <= 1700000000.5000"),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), "x <= 2024-01-01 12:00:00"),
        (["a\nb", "c"], r"x in {a\nb}"),
        ([1, np.nan], "x is not missing"),
    ],
)
def test_cuts_are_stated_truly(x, first_line):
    lines = text_of({"x": x}, "ba").split("\n")
    assert lines[0] == first_line and len(lines) == 4


def test_missing_values_and_merged_leaves():
    assert text_of({"x": [0, np.nan, 1, 1, 1]}, "aabbb").startswith("x <= 0.5000 or missing\n")
    assert text_of({"x": [0, 1, 1, 1]}, "aaab", merge_leaves=True) == "a"


def test_counts_and_a_depth_limit():
    assert text_of({"x": [0, 1, 2, 3]}, "aabc", max_depth=1, counts=True).split("\n") == [
        "all rows  [4 rows: a 50%, b 25%, c 25%]",
        "x <= 1.5000  [2 rows: a 100%]",
        "  a",
        "x > 1.5000  [2 rows: b 50%, c 50%]",
        "  b ...",
    ]


def test_plots_show_the_numbers_and_keep_names_as_text():
    X = pd.DataFrame({r"$\bad{$": np.arange(40.0), "_b": np.arange(40) % 3})
    y = np.where(np.arange(40) > 24, "$x^$", "no")
    tree, forest = (
        jaxml.DecisionTreeClassifier().fit(X, y),
        jaxml.RandomForestClassifier(5).fit(X, y),
    )
    logistic, split = jaxml.LogisticRegression().fit(X, y), (X, X, y, y)
    axes = [
        display.plot_tree(tree),
        display.plot_importances({"_tree": tree, "forest": forest}),
        display.plot_accuracy_by_forest_size(forest, X, y),
        display.plot_loss_curve(logistic),
        display.plot_softmax_weights(logistic),
        display.plot_pruning_path(tree, *split),
        display.plot_accuracy_by_depth(tree, *split),
    ]
    for ax in axes:
        ax.figure.canvas.draw()
    assert [bar.get_width() for bar in axes[1].containers[0]] == [1, 0]
    assert axes[2].lines[0].get_ydata()[-1] == forest.score(X, y)
    assert list(axes[5].lines[0].get_ydata()) == [25 / 40, 1]
    matplotlib.pyplot.close("all")


def test_boxes_of_category_splits_do_not_overlap():
    r = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            f"A very long column name {j}": r.choice(
                [f"WIDE level number {k}" for k in range(12)], 900
            )
            for j in range(3)
        }
    )
    model = jaxml.DecisionTreeClassifier(max_depth=4).fit(X, r.integers(2, size=900))
    ax = jaxml.display.plot_tree(model)
    ax.figure.canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert len(boxes) == 15 + 14
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_shap_plot_names_its_class_and_its_levels():
    X = pd.DataFrame({"sex": ["f", "m"] * 30})
    attribution = jaxml.explain.shap_values(
        jaxml.DecisionTreeClassifier().fit(X, ["yes", "no"] * 30), X
    )
    for label, sign in (None, 1), ("no", -1):
        ax = jaxml.display.plot_shap(attribution, X, label=label)
        assert ax.get_xlabel().endswith(f"class {label or 'yes'}")
        assert [tick.get_text() for tick in ax.get_yticklabels()] == ["sex = f", "sex = m"]
        assert (ax.collections[0].get_offsets()[:, 0] == 0.5 * sign).all()
