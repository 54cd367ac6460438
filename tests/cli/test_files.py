"""Ordinary files are read as clean ones are, or get a message that names the flag to pass."""

import io
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.base
from numpy.testing import assert_allclose, assert_array_equal

import jaxml

_table = pytest.importorskip("jaxml.cli._table")
pytest.importorskip("duckdb", reason="needs duckdb")

STEP = np.arange(90)
LABELS = np.where(STEP < 45, "early", "late")
TREE = "--model", "tree", "-o", "m"


def write(name="a.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


def fitted(run, *flags, file="a.csv"):
    status, _, notes = run("fit", file, *TREE, *flags)
    assert status == 0, notes
    return jaxml.load("m")


def refusal(run, *flags):
    status, _, message = run("fit", "a.csv", *TREE, *flags)
    assert status == 1 and not Path("m").exists()
    return message


def predicted(run, file, *flags):
    status, output, notes = run("predict", "m", file, *flags)
    assert status == 0, notes
    return pd.read_csv(io.StringIO(output), dtype=str, keep_default_na=False)


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d-%m-%y", "%Y/%m/%d"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%Y-%m-%dT%H:%M:%S+00:00"),
    ],
)
def test_dates_are_dates_and_a_short_file_is_read_alike(run, form):
    days = pd.date_range("2009-01-01", periods=90)
    write(day=days.strftime(form), y=LABELS)
    middle = (days[44].timestamp() + days[45].timestamp()) / 2
    assert fitted(run).tree_.threshold[0] == middle
    write("b.csv", day=pd.to_datetime(["2009-01-03", "2009-03-01"]).strftime(form), other=1)
    assert predicted(run, "b.csv").prediction.tolist() == ["early", "late"]


def test_an_unsettled_order_and_a_stray_date_are_not_guessed(run):
    write(day=[f"{i % 12 + 1}/{i // 12 + 1}/2020" for i in STEP], y=LABELS)
    assert "'day'" in (message := refusal(run)) and "--date-format" in message
    fitted(run, "--date-format", "%d/%m/%Y")
    write("b.csv", day=["1/1/2020", "1/13/2020"], other=1)
    assert "'1/13/2020'" in run("predict", "m", "b.csv")[2]


@pytest.mark.parametrize(
    ("spell", "flags"),
    [
        ("{:.1f}%".format, []),
        ("€{:.0f}".format, []),
        (lambda x: f"({-x:.0f})" if x < 0 else f"{x:.0f}", []),
        (lambda x: f"$ ({-x:.2f})" if x < 0 else f"$ {x:.2f}", []),
        ("{:.0f},-".format, []),
        ("${:,.2f}".format, []),
        ("${:,.0f}".format, ["--thousands", ","]),
        (lambda x: f"{x:_.0f}".replace("_", "."), ["--thousands", "."]),
        (lambda x: f"{x:,.0f}".replace(",", "\xa0"), []),
        (lambda x: f"{x:_.2f} €".replace(".", ",").replace("_", "."), []),
    ],
)
def test_numbers_as_spreadsheets_show_them(run, spell, flags):
    write(x=list(map(spell, STEP * 100.0 - 500)), y=LABELS)
    assert not flags or flags[0] in refusal(run)
    assert fitted(run, *flags).tree_.threshold[0] == 3950
    assert_array_equal(predicted(run, "a.csv").prediction, LABELS)


def test_mixed_units_are_refused(run):
    write(x=[f"{i}%" if i % 2 else i / 100 for i in STEP], y=LABELS)
    assert "mixes units" in refusal(run)


def test_text_that_only_looks_like_numbers_dates_or_gaps(run):
    codes = {
        "a": ["1_0", "10_", "1_00"],
        "b": ["1.2.10", "1.2.11", "2.1.10"],
        "c": [str(10**17 + i) for i in range(3)],
    }
    write(**{name: words * 30 for name, words in codes.items()}, y=["NA", "007", "EU"] * 30)
    assert "--missing" in run("fit", "a.csv", *TREE)[2]
    model = fitted(run, "--missing", "-")
    assert model.is_categorical_.all() and model.classes_.tolist() == ["007", "EU", "NA"]
    assert "1.0000" in run("evaluate", "m", "a.csv")[1]


@pytest.mark.parametrize("column", [[1, 2, 3], [True, False, False], ["é", "b", "c"]])
@pytest.mark.parametrize("flags", [[], ["--categorical", "x"]])
def test_csv_parquet_and_python_spell_levels_alike(run, column, flags):
    table = pd.DataFrame({"id": STEP, "x": column * 30, "y": ["p", "q", "q"] * 30})
    table.to_csv("a.csv", index=False)
    table.set_index(STEP[::-1]).to_parquet("a.parquet")
    for one, other in ("a.csv", "a.parquet"), ("a.parquet", "a.csv"):
        model = fitted(run, *flags, file=one)
        assert_array_equal(predicted(run, other).prediction, table.y)
        assert model.feature_names_in_.tolist() == ["x"] and model.score(table, table.y) == 1


@pytest.mark.parametrize(
    "row",
    [
        "{0},{0}.5,{1}",
        "{1},{1},{1}",
        "M,2020-01-{0:02},{1}",
        "{0},7,k{1}",
        "{0},2,3",
        "201{1},2011,2012",
    ],
)
def test_a_first_line_of_data_is_never_taken_as_names(run, row):
    Path("a.csv").write_text("".join(row.format(i % 28 + 1, i % 2) + "\n" for i in range(60)))
    assert "--no-header" in refusal(run)
    assert fitted(run, "--no-header").tree_.n_node_samples[0] == len(predicted(run, "a.csv")) == 60


def test_names_may_be_numbers(run):
    write(**{"2019": STEP / 2, "2020": STEP / 3, "y": LABELS})
    assert fitted(run).n_features_in_ == 2
    write(**{"2019": STEP / 2, "2020": STEP / 3, "2021": STEP % 2})
    assert fitted(run).feature_names_in_.tolist() == ["2019", "2020"]
    write(**{"400.5": STEP / 2, "401": STEP % 2})
    assert fitted(run, "--header").n_features_in_ == 1 and len(predicted(run, "a.csv")) == 90


def test_a_short_row_and_a_doubtful_separator_are_named(run):
    Path("a.csv").write_text("a,b,y\n\n1,2,p\n3,q\n")
    assert "Line 4" in refusal(run)
    Path("a.csv").write_text("a, cm;y\n1,5;p\n2,5;q\n")
    assert "--sep" in refusal(run)


def test_an_empty_row_is_not_learned_from_but_is_predicted(run):
    Path("a.csv").write_text("a,y\n1,p\n,\n2,q\n")
    assert fitted(run).tree_.n_node_samples[0] == 2 and len(predicted(run, "a.csv")) == 3


def test_twenty_thousand_columns_and_the_limit(run, monkeypatch):
    X = np.random.default_rng(0).integers(0, 9, (9, 20_000))
    pd.DataFrame(X).add_prefix("c").assign(y=list("aaaabbbbb")).to_csv("a.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(_table, "MAX_COLUMNS", 10_000)
        assert "20,001 columns" in refusal(run)
    assert fitted(run).n_features_in_ == 20_000


def test_from_a_raw_table_to_a_submission(run):
    r = np.random.default_rng(0)
    size, town = r.normal(size=300), r.choice(["north", "south"], 300)
    price = 10 * size + 9 * (town == "north") + r.normal(size=300)
    ids = [f"{i:05}" for i in r.permutation(300)]
    write(order_id=ids, size=size, town=town, tax=price / 5, price=price)
    _, scores, notes = run("fit", "a.csv", "--set", "n_estimators=20", "-o", "m")
    assert "--drop 'tax'" in notes and "--drop 'size'" not in notes and "'town' (2 levels)" in notes
    flags = "--drop", "tax", "--tune", "--set", "store_leaves=true", "--set", "n_estimators=20"
    _, scores, notes = run("fit", "a.csv", *flags, "-o", "m")
    model = jaxml.load("m")
    assert f"min_samples_leaf={model.min_samples_leaf}" in scores and "leak" not in notes
    twin = (
        sklearn.base.clone(model)
        .set_params(oob_score=True)
        .fit(pd.DataFrame({"size": size, "town": town}), price)
    )
    assert f"R² on unseen rows (out of bag): {twin.oob_score_:.3f}" in scores

    flags = "--keep", "order_id", "--quantile", "0.1", "--quantile", "0.9"
    shown = predicted(run, "a.csv", *flags)
    assert shown.columns.tolist() == ["order_id", "prediction", "quantile_0.1", "quantile_0.9"]
    for name in "out.csv", "out.parquet":
        assert run("predict", "m", "a.csv", *flags, "-o", name)[:2] == (0, "")
    saved = pd.read_parquet("out.parquet")
    assert shown.equals(pd.read_csv("out.csv", dtype=str)) and saved.order_id.tolist() == ids
    assert_allclose(saved.prediction, shown.prediction.astype(float))
    assert (saved["quantile_0.1"] < saved["quantile_0.9"]).mean() > 0.9

    run("explain", "m", "a.csv", "--keep", "order_id", "-o", "why.csv")
    why = pd.read_csv("why.csv", index_col="order_id")
    assert (
        why.columns.tolist() == ["base", "size", "town"]
        and np.abs(saved.prediction - why.sum(axis=1).to_numpy()).max() < 1e-9
    )


def test_fitting_a_forest_of_classes_and_predicting_do_not_wait_for_the_metrics(tmp_path):
    code = (
        "import sys, atexit; atexit.register(lambda: print('sklearn.metrics' in sys.modules)); "
        "import jaxml.__main__"
    )
    table, model = tmp_path / "table.csv", tmp_path / "model"
    table.write_text("x,y\n" + "".join(f"{i},{'ab'[i % 2]}\n" for i in range(20)))
    for line in ["fit", table, "-o", model], ["predict", model, table]:
        done = subprocess.run([sys.executable, "-c", code, *line], capture_output=True, text=True)
        assert not done.returncode and done.stdout.split()[-1] == "False", done.stderr


def test_the_version_does_not_wait_for_jax():
    code = (
        "import sys, atexit; atexit.register(lambda: print('jax' in sys.modules)); import "
        "jaxml.__main__"
    )
    done = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert done.stdout.split() == ["jaxml", jaxml.__version__, "False"]


@pytest.mark.parametrize("at", [0, 90])
def test_a_row_of_totals_is_dropped_and_named(run, at):
    rows = [[f"2020-01-{i % 28 + 1:02}", i % 7 + 1, i / 90, 3.5 * i + 1] for i in STEP]
    sums = np.sum([row[1:] for row in rows], 0)
    rows.insert(at, ["合計", sums[0], sums[1] / 90, round(sums[2])])
    pd.DataFrame(rows, columns=["day", "count", "rate", "sales"]).to_csv("a.csv", index=False)
    assert (
        f"row {at + 1} below the header, which totals the others: 合計"
        in run("fit", "a.csv", *TREE)[2]
    )
    assert jaxml.load("m").tree_.n_node_samples[0] == 90
    assert run("evaluate", "m", "a.csv")[1].split()[:2] == ["rows", "90"]


@pytest.mark.parametrize("layout", ["note", "mean", "subtotals"])
def test_the_rows_that_go_with_a_total_are_dropped_too(run, layout):
    rows = [[str(np.datetime64("2020-01-01") + i), i % 7 + 1, 3.5 * i + 1] for i in STEP]

    def row(title, part, add=np.sum):
        return [title, *add([own[1:] for own in part], 0)]

    total = row("Total", rows)
    rows = {
        "note": [*rows, total, ["Source: sales", None, None]],
        "mean": [*rows, total, row("Average", rows, np.mean)],
        "subtotals": [*rows[:30], row("A", rows[:30]), *rows[30:], row("B", rows[30:]), total],
    }[layout]
    pd.DataFrame(rows, columns=["day", "count", "sales"]).to_csv("a.csv", index=False)
    model = fitted(run)
    assert model.tree_.n_node_samples[0] == 90
    assert model.tree_.value[0].item() == pytest.approx(3.5 * STEP.mean() + 1)
    found = predicted(run, "a.csv", "--keep", "day")
    assert found.day.tolist() == [own[0] for own in rows]
    assert_allclose(found.prediction[:30].astype(float), 3.5 * STEP[:30] + 1)


def test_short_years_are_not_guessed(run):
    days = pd.date_range("2021-01-01", periods=90, freq="11D")
    write(day=days.strftime("%y/%m/%d"), y=LABELS)
    assert "'%y/%m/%d'" in refusal(run)
    write(day=pd.date_range("1950-01-13", periods=90, freq="200D").strftime("%d/%m/%y"), y=LABELS)
    assert "century" in refusal(run)
    write(day=["35/01/21", *days.strftime("%d/%m/%y")[1:]], y=LABELS)
    assert "'35/01/21'" in refusal(run)
    write(day=days.strftime("%d/%m/%y"), y=LABELS)
    assert fitted(run).tree_.threshold[0] == (days[44].timestamp() + days[45].timestamp()) / 2
    write("b.csv", day=["35/01/21"], other=1)
    assert "'35/01/21'" in run("predict", "m", "b.csv")[2]


def test_durations_do_not_depend_on_their_unit(run):
    pytest.importorskip("pyarrow")
    table = pd.DataFrame({"wait": pd.to_timedelta(STEP, "m").where(STEP != 3), "y": LABELS})
    for unit in "s", "ms", "ns":
        table.assign(wait=table.wait.dt.as_unit(unit)).to_parquet("a.parquet")
        assert fitted(run, file="a.parquet").tree_.threshold[0] == 44.5 * 60


def test_percentages_and_shares_are_not_mixed_up(run):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"x": STEP / 100, "y": LABELS}).to_excel("a.xlsx", index=False)
    write(x=[f"{i}%" for i in STEP], y=LABELS)
    fitted(run)
    assert "Save the sheet as CSV" in run("predict", "m", "a.xlsx")[2]
    fitted(run, file="a.xlsx")
    assert "had no unit when fitted" in run("predict", "m", "a.csv")[2]


def test_a_sign_that_may_mean_a_rise_or_a_loss_is_refused(run):
    write(x=STEP % 7, y=[f"▲{45 - i}" if i < 45 else i - 45 for i in STEP])
    assert "'▲45'" in refusal(run)


def test_a_large_last_row_is_no_total(run):
    write(a=[*STEP, 5000], b=[*STEP, 77], y=[*(STEP / 2), 2500.0])
    assert fitted(run).tree_.n_node_samples[0] == 91


def test_a_japanese_file(run):
    rent = [f"{5 + i / 10:.1f}万円" for i in STEP]
    days = [f"2020年{i // 28 + 1}月{i % 28 + 1}日" for i in STEP]
    table = pd.DataFrame(
        {"日付": days, "管理費": ["-", *(f"\\{i}0" for i in STEP[1:])], "家賃": rent}
    )
    table.to_csv("a.csv", index=False, encoding="cp932")
    assert "cp932" in refusal(run)
    notes = run("fit", "a.csv", *TREE, "--encoding", "cp932")[2]
    assert "Dates: '日付'" in notes and "'-' is a gap" in notes and "'家賃' (in 万円)" in notes
    found = predicted(run, "a.csv", "--encoding", "cp932").prediction.astype(float)
    assert_allclose(found, 5 + STEP / 10)
    table.assign(家賃="2億円").to_csv("b.csv", index=False)
    assert "had the unit '万円'" in run("evaluate", "m", "b.csv")[2]


def test_names_match_in_any_case_unless_two_do(run):
    write(AREA=STEP / 2, Id=STEP, ID=STEP % 3, PRICE=STEP + 0.5)
    fitted(run, "--target", "price", "--drop", "Id")
    assert "no column 'id'" in run("fit", "a.csv", *TREE, "--drop", "id")[2]
    write("b.csv", area=[20.0], id=[1])
    assert predicted(run, "b.csv", "--keep", "Area").values.tolist() == [["20.0", "40.5"]]


def test_sheets(run):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"x": [999, 1.036] * 45, "y": STEP % 2}).to_excel(
            book, sheet_name="Old", index=False
        )
        pd.DataFrame({"z": STEP / 2, "y": LABELS}).to_excel(book, sheet_name="New", index=False)
    assert fitted(run, file="a.xlsx").classes_.tolist() == [0, 1]
    assert fitted(run, "--sheet", "new", file="a.xlsx").feature_names_in_.tolist() == ["z"]
    assert "It has: Old, New" in run("fit", "a.xlsx", *TREE, "--sheet", "other")[2]
    Path("b.xlsx").write_text("x,y")
    assert "not a whole workbook" in run("fit", "b.xlsx", *TREE)[2]


def test_parquet_keeps_its_types(run):
    when = pd.Series(pd.date_range("2020-01-01", periods=90, unit="ns")) + pd.Timedelta(1)
    ids = [Decimal(10**22 + int(i)) for i in STEP]
    table = pd.DataFrame({"when": when, "key": ids, "KEY": STEP.astype("int8") % 2, "y": LABELS})
    table.to_parquet("a.parquet")
    fitted(run, "--drop", "key", file="a.parquet")
    table.assign(when=when.where(STEP > 0)).to_parquet("b.parquet")
    keep = "--keep", "key", "--keep", "when", "--keep", "KEY"
    shown = predicted(run, "b.parquet", *keep)
    assert_array_equal(shown.prediction[1:], LABELS[1:])
    assert shown.key.tolist() == list(map(str, ids))
    assert shown.when[:2].tolist() == ["", "2020-01-02 00:00:00.000000001"]
    assert "'KEY_2'" in run("predict", "m", "b.parquet", *keep, "-o", "c.parquet")[2]
    written = pd.read_parquet("c.parquet")
    assert written.key.tolist() == ids and written.when[1:].equals(when[1:])
    assert written.KEY_2.equals(table.KEY)


def test_a_very_long_cell(run):
    write(note=["w" * 200_000, *"z" * 89], x=STEP / 2, y=LABELS)
    fitted(run)
    assert len(predicted(run, "a.csv", "--keep", "note").note[0]) == 200_000
