"""Numbers and dates as people write them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxml
from jaxml._data import learn_columns

K = np.arange(1, 121)
WIDE = {code: code + 0xFEE0 for code in b"0123456789.$"}


def read(cells):
    columns, table = learn_columns(pd.DataFrame({"x": cells, "other": 1.0}), "from_dtype")
    return columns, table[:, 0]


@pytest.mark.parametrize(
    "spell",
    [
        *(
            form.format
            for form in ("\uffe5{}", "\\{}", "R$ {}", "{}万円", "{} km/h", "{}m2", "{}°C", "{} €")
        ),
        lambda x: f"${x}".translate(WIDE),
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x:,.2f}",
        lambda x: f"{x:_.1f}".replace("_", "\u2019"),
        lambda x: f"{x:_.1f} kg".replace(".", ",").replace("_", "."),
        lambda x: f"{x} year{'s' * (x != 12.5)}",
    ],
)
def test_dressed_numbers_are_numbers_in_later_tables_too(spell, tmp_path):
    columns, found = read([spell(k * 12.5) for k in K.tolist()])
    assert_array_equal(found, K * 12.5)
    later = pd.DataFrame({"X": [spell(1250.0), None], "other": 1.0})
    assert_array_equal(columns.encode(later, "")[:, 0], [1250, np.nan])


def test_a_saved_model_remembers_the_marks_and_the_unit(tmp_path):
    X = pd.DataFrame({"x": [f"{k},5 kg" for k in K]})
    jaxml.save(jaxml.DecisionTreeRegressor().fit(X, K), tmp_path / "m")
    model = jaxml.load(tmp_path / "m")
    assert model.predict(pd.DataFrame({"x": ["7,500 kg", "7,5"]})).tolist() == [7, 7]
    with pytest.raises(ValueError, match=r"'x' had the unit 'kg'.*'7,5 lb'"):
        model.predict(pd.DataFrame({"x": ["7,5 lb"]}))


@pytest.mark.parametrize("mark", ["-", "\u2014", "不明", "n.a."])
@pytest.mark.parametrize("share", [0.02, 0.7])
def test_one_mark_is_a_gap(mark, share):
    is_gap = np.arange(120) < 120 * share
    with pytest.warns(UserWarning, match=f"'x' holds numbers, and '{mark}' is read as a gap"):
        columns, found = read(np.where(is_gap, mark, K.astype(str)))
    assert_array_equal(found, np.where(is_gap, np.nan, K))
    assert np.isnan(columns.encode(pd.DataFrame({"x": [mark], "other": 1}), "")[0, 0])


@pytest.mark.parametrize(
    ("spell", "cause"),
    [
        (lambda k: f"{k * 100:,}", "could be"),
        (lambda k: f"{k * 12:,}".replace(",", "."), "could be"),
        (lambda k: f"{k * 9}K" if k < 100 else f"{k // 50}M", "mixes units"),
        (lambda k: f"{k / 10}万円" if k % 3 else f"{k}円", "mixes units"),
        (lambda k: f"${k}" if k % 2 else f"€{k}", "mixes units"),
        (lambda k: f"{k}.5" if k > 1 else "<1", "row 1 has '<1'"),
        (lambda k: f"{k}.5" if k > 1 else "10²", "row 1 has '10²'"),
        (lambda k: f"{k % 12 + 1}/{k // 12 + 1}/2020", "day first"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused(spell, cause):
    with pytest.raises(ValueError, match=f"'x'.*{cause}.*categorical_features"):
        read(list(map(spell, K.tolist())))


@pytest.mark.parametrize(
    "levels",
    [
        [f"S{k}" for k in range(30)],
        [f"{row}{seat}" for row in range(1, 11) for seat in "ABK"],
        [f"{k}{end}" for k, end in enumerate(["th", "st", "nd", "rd", *["th"] * 20])],
        ["1K", "1LDK", "2DK"],
        ["18-24", "25-34", "45+"],
        ["1", "2", "3", "none"],
        ["1.5L", "2.0T"],
        [*map(str, range(1, 21)), "A", "B", "C", "C D"],
    ],
)
def test_codes_are_categories(levels):
    assert set(read(levels * 10)[0].levels[0]) == set(levels)


@given(
    st.dates(datetime.date(1700, 1, 1), datetime.date(2200, 1, 1)),
    st.sampled_from(
        [
            "{}年{}月{}日",
            "{}. {}. {}.",
            "{}/{:02}/{:02}",
            "{}년 {}월 {}일",
            "{}_{}_{}",
            "{}年{}月{}日(月)",
        ]
    ),
    st.booleans(),
)
def test_a_date_that_is_written_year_first(day, form, is_wide):
    text = form.format(day.year, day.month, day.day).translate(WIDE if is_wide else {})
    columns, found = read([text, f"{text} 12:30"])
    seconds = (day - datetime.date(1970, 1, 1)).total_seconds()
    assert columns.dates == (0,) and found.tolist() == [seconds, seconds + 45_000]


def test_a_column_that_is_left_out_is_shown_by_a_cell():
    with pytest.warns(UserWarning, match=r"'x' \(such as 'name 1'\)"):
        read([f"name {k}" for k in K])
