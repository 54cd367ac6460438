"""What the command says of a model, and its report."""

import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import jaxml

pytest.importorskip("duckdb")
FEW = "--set", "n_estimators=30", "-o", "m"


def rare(seed=0, n=1500):
    r = np.random.default_rng(seed)
    table = pd.DataFrame(r.random((n, 3)), columns=list("abc"))
    return table.assign(y=np.where(r.random(n) < 0.01 + 0.35 * table.a**6, "fraud", "ok"))


def figure(output, name):
    return float(re.search(rf"(?m)^{re.escape(name)} +(-?[\d.]+)$", output)[1])


def test_scores_are_scikit_learns(run):
    rare().to_csv("a.csv", index=False)
    (test := rare(1)).to_csv("b.csv", index=False)
    assert "AUC" in run("fit", "a.csv", *FEW, "--set", "min_samples_leaf=2")[1]
    status, output, notes = run("evaluate", "m", "b.csv", "--metric", "f1")
    model, X = jaxml.load("m"), test[["a", "b", "c"]]
    is_own, share, said = (
        test.y == "fraud",
        model.predict_proba(X)[:, 0],
        model.predict(X) == "fraud",
    )
    assert status == 0 and "flatters" not in notes
    assert figure(output, "AUC") == pytest.approx(metrics.roc_auc_score(is_own, share), abs=1e-4)
    assert figure(output, "f1 of 'fraud'") == pytest.approx(
        metrics.f1_score(is_own, said), abs=1e-4
    )
    rates = (
        f"{score(is_own, said):.3f}" for score in (metrics.precision_score, metrics.recall_score)
    )
    assert ["fraud", str(is_own.sum()), *rates] in map(str.split, output.splitlines())
    assert "flatters" in run("evaluate", "m", "a.csv")[2]
    for metric, cause in ("r2", "is for numbers"), ("auc", "roc_auc"):
        assert cause in run("fit", "a.csv", "-o", "n", "--metric", metric)[2]


def test_tuning_finds_a_rare_class(run):
    rare().to_csv("a.csv", index=False)
    output = run("fit", "a.csv", "--model", "tree", "--tune", "-o", "m")[1]
    assert "for balanced_accuracy" in output and figure(output, "balanced accuracy") > 0.7
    output = run("fit", "a.csv", "--model", "tree", "--tune", "--metric", "roc_auc", "-o", "m")[1]
    assert "for roc_auc" in output and re.search(r"roc_auc on unseen.* guess scores 0\.500", output)


@pytest.mark.parametrize("model", ["forest", "tree", pytest.param("auto", marks=pytest.mark.slow)])
def test_groups_are_scored_as_unseen(run, model):
    r, patient = np.random.default_rng(0), np.arange(400) // 8
    noise = r.normal(size=(50, 3))[patient]
    pd.DataFrame({"patient": patient, "a": noise[:, 0], "b": noise[:, 1], "y": noise[:, 2]}).to_csv(
        "a.csv", index=False
    )
    status, output, _ = run("fit", "a.csv", "--model", model, "--groups", "patient", "-o", "m")
    assert status == 0 and float(re.search(r"by whole groups\): (-?\d+\.\d+)", output)[1]) < 0.3
    assert jaxml.load("m").feature_names_in_.tolist() == ["a", "b"]
    status, output, notes = run("predict", "m", "a.csv", "--interval", "0.8")
    if model == "tree":
        assert "--interval needs" in notes
    else:
        found = pd.read_csv(io.StringIO(output))
        assert (found.lower < found.prediction).all() and (found.prediction < found.upper).all()
    assert ("calibration: slope" in run("show", "m")[1]) == (model == "auto")


def test_a_leak_through_gaps(run):
    r = np.random.default_rng(0)
    saved, other = r.random((2, 600)) < 0.4
    boat, cabin = (np.where(has, r.choice(list("pqrstu"), 600), "") for has in (saved, other))
    pd.DataFrame({"boat": boat, "cabin": cabin, "y": saved ^ (r.random(600) < 0.03)}).to_csv(
        "a.csv", index=False
    )
    notes = run("fit", "a.csv", *FEW)[2]
    assert "gaps in 'boat'" in notes and "--drop 'cabin'" not in notes


@pytest.mark.parametrize("n_classes", [2, 3])
def test_explanations_name_their_class(run, n_classes):
    table = pd.DataFrame(
        {"base": list("pqr") * 20, "y": ["b", "a", "c" if n_classes > 2 else "a"] * 20}
    )
    table.to_csv("a.csv", index=False)
    run("fit", "a.csv", *FEW)
    found = pd.read_csv(io.StringIO(run("explain", "m", "a.csv")[1]))
    assert found["class"].tolist() == (table.y.tolist() if n_classes > 2 else ["b"] * 60)
    assert_allclose(found.base_ + found.base, found["class"] == table.y, atol=1e-9)


def test_a_tree_for_a_committee(run):
    x = np.arange(40) / 10
    y = np.where(x > 2.45, "high", np.where(np.arange(40) == 3, "high", "low"))
    pd.DataFrame({"x": np.where(x > 3.55, np.nan, x), "y": y}).to_csv("a.csv", index=False)
    run("fit", "a.csv", "--model", "tree", "--set", "min_samples_leaf=5", "-o", "m")
    assert run("show", "m")[1].splitlines()[-5:] == [
        "all rows  [40 rows; high: 40%, low: 60%]",
        "x <= 2.45  [25 rows; high: 4%, low: 96%]",
        "  low",
        "x > 2.45 or missing  [15 rows; high: 100%]",
        "  high",
    ]
    assert run("show", "m", "--depth", 0)[1].endswith("60%]\nlow ...\n")


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += f" {data.strip()}"

    def score(self, name):
        return float(re.search(rf"{name} +(-?[\d.]+)", self.text)[1])


def noise(seed, n=300):
    r = np.random.default_rng(seed)
    return pd.DataFrame({"a": r.random(n), "b": r.random(n), "y": r.integers(2, size=n)})


def test_a_report_never_passes_training_rows_for_unseen_ones(run):
    noise(0).to_csv("a.csv", index=False)
    run("fit", "a.csv", *FEW)
    noise(0).sample(200, random_state=0).to_parquet("part.parquet")
    pd.concat([noise(0), noise(1, 100)]).to_csv("mixed.csv", index=False)
    for file, words in ("part.parquet", "training file"), ("mixed.csv", "none of these 100 rows"):
        assert run("report", "m", file)[0] == 0
        assert words in Page().text and Page().score("accuracy") < 0.65

    jaxml.save(jaxml.DecisionTreeClassifier().fit(noise(0)[["a", "b"]], noise(0).y), "m")
    run("report", "m", "a.csv")
    assert "held out from a copy" in Page().text and Page().score("accuracy") < 0.7
    run("report", "m", "part.parquet")
    assert Page().score("accuracy") == 1 and "unseen" not in Page().text


@pytest.mark.parametrize(
    ("model", "has_classes"),
    [("tree", True), ("forest", False), pytest.param("logistic", True, marks=pytest.mark.slow)],
)
def test_a_report_stands_alone_and_keeps_text_as_text(run, model, has_classes):
    r, attack = np.random.default_rng(0), "<script>$x$</script>"
    day, town = r.integers(900, size=300), r.choice(["東京", attack], 300)
    y = day / 300 + (town == attack) + r.normal(size=300) / 5
    table = {
        "日付": np.datetime64("1972-01-01") + day,
        attack: town,
        "name": [f"n{i}" for i in range(300)],
    }
    labels = np.array(["低", attack, "高"])[np.digitize(y, [1.5, 2.5])]
    pd.DataFrame(table | {"</title>": labels if has_classes else y}).to_csv("a.csv", index=False)
    run("fit", "a.csv", "--model", model, "-o", "m")
    assert run("report", "m", "a.csv", "-o", "report.html")[::2] == (0, "Wrote report.html\n")
    page = Page()
    assert "script" not in page.tags and all(link.startswith(("#", "data:")) for link in page.links)
    expected = ["ROC curve", "Confusion matrix"] if has_classes else ["Residuals"]
    for words in *expected, f"{attack} = 東京", "1972-01-0", "1973", "Not used: name", "SHAP value":
        assert words in page.text
    assert ("The tree" in page.text) == (model == "tree")
