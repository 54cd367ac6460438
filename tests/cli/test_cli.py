import csv
import gzip
import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import jaxml

pytest.importorskip("duckdb")

DATA = Path(__file__).parents[2] / "data"
ROWS = [
    [
        str(i + 1),
        f"{i * 7 % 10 + 0.5}" if i % 9 else "",
        ["Zürich", "Köln"][i % 2],
        f"2024-01-{i % 28 + 1:02}",
        ["=1+1", "été"][i % 2],
    ]
    for i in range(40)
]
CLEAN = "\n".join(map(",".join, [["id", "größe", "town", "day", "label"], *ROWS])) + "\n"
DECIMAL_COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def workbook(table):
    """With a title, and labels that stay text although they look like formulas."""
    openpyxl = pytest.importorskip("openpyxl")
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ["Report"],
        [],
        list(table),
        *table.astype(object).where(table.notna(), None).to_numpy().tolist(),
    ):
        book.active.append(row)
    for cell in book.active["E"]:
        cell.data_type = "s"
    book.save(content)
    return content.getvalue()


@pytest.fixture(autouse=True)
def _a_clean_file(run):
    Path("clean.csv").write_text(CLEAN, "utf-8")


def cells(run, name, *options):
    """Every value that the file is read as, by way of a model that depends on them all."""
    status, _, notes = run("fit", name, "--model", "logistic", "-o", "m", *options)
    assert status == 0, notes
    return run("show", "m")[1] + run("predict", "m", name, "--proba", *options)[1]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", CLEAN.replace(",", ";").encode(), []),
        ("a.tsv", CLEAN.replace(",", "\t").replace("\n", "\r\n").encode(), []),
        ("[a]*.csv", CLEAN.encode("utf-8-sig"), []),
        ("a.csv", CLEAN.replace(",", ", ").encode(), []),
        ("a.csv", CLEAN.replace(",,", ",NA,", 2).replace(",,", ",?,").encode(), []),
        ("a.csv", CLEAN.replace("\n", "\n\n", 3).encode(), []),
        ("a.csv", f"sep=;\n{CLEAN.replace(',', ';')}".encode(), []),
        (
            "a.txt",
            CLEAN.replace(",,", ",NA,").replace(",", "   ").encode(),
            ["--sep", "whitespace"],
        ),
        ("a.csv.gz", gzip.compress(CLEAN.encode()), []),
        ("a.parquet", pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).to_parquet(), []),
        ("a.csv", f"Report\n{CLEAN}".encode(), []),
        ("a.csv", f"Report,,,,\n\n,,,,\n{CLEAN}".encode(), []),
        ("a.csv", f"Sales, by town\n\n{DECIMAL_COMMAS}".encode(), []),
        ("a.csv", f"a,long,report,title\n{CLEAN}".encode(), ["--skip-rows", 1]),
        ("a.csv", CLEAN.replace(",,", ",-,").encode(), []),
        ("a.csv", CLEAN.replace(".5,", ".５ m²,").encode(), []),  # noqa: RUF001
        ("a.xlsx", workbook(pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])), []),
        ("a.csv", CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        ("a.csv", CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
    ids=range(19),
)
def test_files_as_people_save_them(run, name, content, options):
    Path(name).write_bytes(content)
    assert cells(run, name, *options) == cells(run, "clean.csv")
    if options:
        status, _, message = run("fit", name, "-o", "m")
        assert status == 1 and options[0] in message and message.count("\n") == 1


@pytest.mark.parametrize("model", ["forest", "tree", "logistic"])
def test_from_a_file_to_predictions(run, model):
    Path("train.csv").write_text(CLEAN + "41,1.5,Köln,2024-01-01,\n", "utf-8")
    notes = run("fit", "train.csv", "--model", model, "-o", "m")[2]
    assert "classification" in notes and "free text: 'id'" in notes and "no 'label': 41" in notes
    Path("new.csv").write_text(
        "day,extra,town,größe\n2024-02-01,1,Köln,\n2024-02-01,2,Zürich,3\n", "utf-8"
    )
    rows = list(csv.reader(io.StringIO(run("predict", "m", "new.csv", "--proba")[1])))
    assert [row[0] for row in rows] == ["prediction", "été", "'=1+1"] and float(rows[1][2]) > 0.5
    assert "1.0000" in run("evaluate", "m", "clean.csv")[1]
    assert "town" in run("show", "m")[1]
    assert "input for each column: größe, town, day" in run("export", "m", "-o", "m.onnx")[2]


def test_regression_settings_and_onnx(run):
    assert (
        "regression" in run("fit", DATA / "diabetes.csv", "--set", "n_estimators=3", "-o", "m")[2]
    )
    assert len(jaxml.load("m")) == 3 and "R²" in run("evaluate", "m", DATA / "diabetes.csv")[1]
    assert run("export", "m", "-o", "m.onnx")[0] == 0
    X = pd.read_csv(DATA / "diabetes.csv").iloc[:, :-1]
    (found,) = onnxruntime.InferenceSession("m.onnx").run(None, {"X": X.to_numpy()})
    np.testing.assert_allclose(found[:, 0], jaxml.load("m").predict(X), rtol=1e-5)


def test_a_model_saved_from_python(run):
    frame = pd.DataFrame({"code": pd.Categorical([7, 8]), "flag": [True, False]})
    jaxml.save(jaxml.DecisionTreeClassifier().fit(frame, [False, True]), "m")
    frame.assign(y=[False, True]).to_csv("a.csv", index=False)
    assert run("predict", "m", "a.csv")[1].split() == ["prediction", "False", "True"]
    assert "1.0000" in run("evaluate", "m", "a.csv")[1]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["compare", "absent.csv"], "no file at absent.csv"),
        (["compare", "clean.csv", "--target", "nope"], "no column 'nope'"),
        (["fit", "typo.csv", "-o", "m"], "row 2 below the header has '7.5x'"),
        (["fit", "clean.csv", "--drop", "label", "-o", "m"], "leaves out the target"),
        (["fit", "clean.csv", "--thousands", "ab", "-o", "m"], "--thousands"),
        (["fit", "clean.csv", "-o", "clean.csv"], "is the input"),
        (["show", "clean.csv"], "not a jaxml model"),
    ],
)
def test_mistakes_get_one_line(run, args, cause):
    Path("typo.csv").write_text(CLEAN.replace("7.5", "7.5x", 1), "utf-8")
    status, output, message = run(*args)
    assert (status, output, message.count("\n")) == (1, "", 1) and cause in message


def test_compare_with_a_report(run):
    status, output, _ = run("compare", DATA / "iris.csv", "--report", "plots")
    assert status == 0 and len(list(Path("plots").glob("*.png"))) == 7
    rows = [
        line.split()
        for line in output.split("\n")
        if line.startswith(("tree,", "softmax", "forest,"))
    ]
    assert "Scores on unseen rows" in Path("plots/report.html").read_text("utf-8")
    assert len(rows) == 4 and all(float(row[-7]) > 0.9 for row in rows)
    assert "unlimited" in output and "  setosa\n" in output and "compilation" in output


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupt_is_clean(tmp_path):
    command = [
        sys.executable,
        "-m",
        "jaxml",
        "fit",
        DATA / "iris.csv",
        "--set",
        "n_estimators=99999",
        "-o",
        tmp_path / "m",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Fitting"))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130 and not (tmp_path / "m").exists()


def test_a_class_that_is_never_out_of_bag_is_scored_on_held_out_rows(run):
    r = np.random.default_rng(0)
    pd.DataFrame({"x": r.random(600), "y": np.arange(600) % 30 == 0}).to_csv(
        "rare.csv", index=False
    )
    status, out, _ = run("fit", "rare.csv", "-o", "m", "--set", "class_weight=balanced")
    assert status == 0 and "cross-validation" in out
    assert float(out.split("): ")[1][:5]) <= 29 / 30
