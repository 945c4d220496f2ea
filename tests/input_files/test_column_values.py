import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.core import serialization
from foldstack.core.errors import InputError
from foldstack.io.column_types import ColumnType
from foldstack.io.schema import infer_and_convert, to_numbers

NAN = float("nan")
MEASURES = [f"{number}.25" for number in range(40)]
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def cells(**columns):
    return pd.DataFrame(columns, dtype="string[pyarrow]")


def convert(*files):
    """Column x of train and, if given, test."""
    tables = [file if isinstance(file, pd.DataFrame) else cells(x=file) for file in files]
    _, typed = infer_and_convert(list(zip(["train.csv", "test.csv"], tables, strict=False)), tables[0].columns)
    return [table.x.tolist() for table in typed]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ([" 1.5 ", "", "-2e3", "+4", "inf", "-Infinity"], [1.5, NAN, -2000, 4, NAN, NAN]),
        (["1", "NA", "n/a", "None", "?", "#DIV/0!", "—"], [1, *[NAN] * 6]),
        (["1,5", "1,234", "1.234,5", "NULL", "inf"], [1.5, 1.234, 1234.5, NAN, NAN]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234.567", "1.234", "12"], [1234567, 1234, 12]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1 234,5", "1\u202f234", "1'234"], [1234.5, 1234, 1234]),
        (["$1,200.50", "-€3", "(4.5)", "6-", "−7", "50%", "１２"], [1200.5, -3, -4.5, -6, -7, 0.5, 12]),
        (["TRUE", "True", "false", "", "1"], [1, 1, 0, NAN, 1]),
        (["01", "02", "12"], [1, 2, 12]),
    ],
)
def test_numbers(written, values):
    np.testing.assert_array_equal(convert(written)[0], values)


@pytest.mark.parametrize(
    "written",
    [
        ["007", "7", "07"],
        ["12345678901234567890", "12345678901234567891"],
        ["None", "NA", "EU"],
        ["None", "NA"],
        ["1", "2", "3+"],
        ["1.2.10", "1.3.11"],
        ["1,2,3", "4,5"],
        ["2024-02-30", "2024-13-01"],
        ["AA", "Aa", "aa"],
        ["xYz", "xyz"],
        [*map(str, range(60)), *(f"PC {number}" for number in range(20))],
    ],
)
def test_codes_and_words_stay_as_written(written):
    assert convert(written) == [written]


def test_the_file_or_the_other_file_says_what_a_mark_means():
    assert convert(cells(x=["1.234"], other=["0,05"])) == [[1234]]
    assert convert(cells(x=["1,234"], other=["0,05"])) == [[1.234]]
    assert convert(["1500", "7"], ["1.234"]) == [[1500, 7], [1234]]
    assert convert(["1.5"], ["1,234"]) == [[1.5], [1.234]]
    assert to_numbers(cells(x=["1,234"], other=["-2,5"]), "x", "train.csv") == [1.234]


def saved_with(separator, **columns):
    table = cells(**columns)
    table.attrs["separator"] = separator
    return table


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("lists", [["1,2", "3"], ["0,1", "12,40"]])
def test_lists_of_codes_do_not_rescale_another_column(separator, lists):
    table = saved_with(separator, x=["1.143", "12.286"], tags=lists)
    assert convert(table, table) == [[1.143, 12.286]] * 2
    assert to_numbers(table, "x", "train.csv").tolist() == [1.143, 12.286]


def test_what_may_be_a_list_means_decimal_commas_only_between_semicolons():
    assert convert(saved_with(",", x=["1,143"], tags=["1,2"])) == [[1143]]
    assert convert(saved_with(";", x=["1,143"], length=["1,2"])) == [[1.143]]
    assert convert(saved_with(";", x=["1.143"] * 20, length=[f"{n},5" for n in range(20)])) == [[1143] * 20]


@pytest.mark.parametrize("spelling", ["%d-%b-%y", "%m/%d/%y %H:%M", "%d.%m.%y"])
@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("x", 1945, 2002), ("x", 1922, 2003), ("x", 1995, 2055), ("x", 2040, 2060), ("DateOfBirth", 1950, 1965)],
)
def test_two_digit_years_stay_together(name, first, last, spelling):
    days = pd.to_datetime([f"{year}-03-25" for year in range(first, last + 1)])
    table = cells(**{name: days.strftime(spelling)})
    schema, (typed,) = infer_and_convert([("train.csv", table)], [name])
    assert typed[name].tolist() == days.tolist()
    assert schema.convert(table[:1], "new.csv")[name][0] == days[0]
    assert schema.convert(cells(**{name: ["25 March 2066"]}), "new.csv")[name][0].year == 2066


@pytest.mark.parametrize(
    ("declared", "written", "values"),
    [
        ("string", ["1", "2.50"], ["1", "2.50"]),
        ("number", ["007", "7", "few"], [7, 7, NAN]),
        ("decimal comma", ["1.234", "1,234"], [1234, 1.234]),
        ("date", ["20240131", "soon"], [pd.Timestamp("2024-01-31"), pd.NaT]),
        ("month first", ["01/02/2024"], [pd.Timestamp("2024-01-02")]),
        ("%d%m%Y %Hh", ["01022024 07h", ""], [pd.Timestamp("2024-02-01 07:00"), pd.NaT]),
    ],
)
def test_a_declared_type_holds_for_new_rows_too(declared, written, values):
    schema, (typed,) = infer_and_convert([("train.csv", cells(x=written))], ["x"], {"x": declared})
    assert typed.x.equals(pd.Series(values, dtype=typed.x.dtype))
    assert serialization.loads(serialization.dumps(schema)).convert(cells(x=written), "new.csv").equals(typed)


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-25 17:05:00", "2024-03-25T17:05", "2024/3/25 17:05", "25/03/2024 17:05", "3/25/24 5:05 PM",
        "25.03.2024 17:05:00", "25-Mar-24 17:05", "March 25th, 2024 5:05pm", "Mon, 25 Mar 2024 17:05:00 GMT",
        "2024-03-25T22:35:00.000+05:30", "2024-03-25T17:05:00Z", "2024년 3월 25일 17:05",
        "2024-03-25 17:05:00 EDT", "25.03.2024 17:05 CEST", "2024-03-25 17:05 America/New_York",
    ],
)  # fmt: skip
def test_dates(written):
    assert convert([written, "", "n/a", "9999-12-31"]) == [[pd.Timestamp("2024-03-25 17:05"), pd.NaT, pd.NaT, pd.NaT]]


def test_each_file_has_its_own_day_order_or_borrows_one():
    def days(*files):
        return [[f"{day:%m-%d}" for day in file] for file in convert(*files)]

    assert days(["01/02/2024"], ["13/02/2024"]) == [["02-01"], ["02-13"]]
    assert days(["01/02/2024", "01/13/2024"], ["01/02/2024", "13/02/2024"]) == [["01-02", "01-13"], ["02-01", "02-13"]]
    assert days(["01.02.2024"]) == [["02-01"]]
    assert days(["2024-01-20", "2024-02-01"], ["01/01/2024"]) == [["01-20", "02-01"], ["01-01"]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([["01/01/2024", "01/02/2024"]], "train.csv, data row 2, .* 2024-02-01 or 2024-01-02"),
        ([["13/01/2024", "01/13/2024", "01/02/2024"]], "train.csv, data row 3"),
        ([["1,234"]], "1234.0 or 1.234"),
        ([["1", "2"], ["3", "abc"]], "test.csv, data row 2, column 'x': 'abc' is not a number"),
        ([["45292"], ["2024-01-01"]], "train.csv, .*'45292' is not a date"),
        ([["2024-01-01"], ["soon"]], "test.csv, .* not a date"),
        ([[*MEASURES, "about 3"]], "train.csv, data row 41"),
        ([[*MEASURES * 200, *["error"] * 20]], "20 such cells"),
        ([[f"{number} kg" for number in MEASURES], MEASURES], "train.csv, .* holds numbers in test.csv"),
        ([cells(x=["1"], price=["1"]), cells(x=["1"], prize=["1"])], "test.csv lacks the feature 'price'.*'prize'"),
    ],
)
def test_refusals_give_the_place(files, message):
    with pytest.raises(InputError, match=message):
        convert(*files)


def test_categories_take_the_commonest_spelling_in_train():
    train, test = convert(
        ["male", "Male", "Male", "São Paulo", "it's"], [" MALE.", "sa\u0303o\u00a0paulo", "it’s", "new", ""]
    )
    assert train == ["Male", "Male", "Male", "São Paulo", "it's"]
    assert test == ["Male", "São Paulo", "it's", "new", pd.NA]


def test_a_column_that_train_leaves_blank_takes_its_kind_from_test():
    assert convert(["", ""], ["a"])[1] == ["a"]
    assert convert(["NA", ""], ["2"])[1] == [2]


def test_a_stored_schema_reads_one_new_row():
    train = cells(day=["13/01/2024", "02/01/2024"], size=["1,5", "2"], code=["007", "7"], city=["Bonn", "Ulm"])
    schema = serialization.loads(serialization.dumps(infer_and_convert([("train.csv", train)], train.columns)[0]))
    assert list(schema.types.values()) == [ColumnType.DATE, ColumnType.NUMBER, ColumnType.STRING, ColumnType.STRING]
    row = schema.convert(cells(CITY=["BONN"], day=["03/04/2024"], size=["1,250"], code=["7"]), "new.csv")
    assert row.iloc[0].tolist() == [pd.Timestamp("2024-04-03"), 1.25, "7", "Bonn"]
    blank = schema.convert(cells(**dict.fromkeys(train, [""])), "new.csv")
    assert blank.isna().all(axis=None) and blank.dtypes.equals(row.dtypes) and row.day.dtype == "datetime64[ns]"


def test_typed_columns_can_be_edited_in_place():
    table = cells(x=["1"], day=["2024-01-01"])
    _, (typed,) = infer_and_convert([("train.csv", table)], table.columns)
    typed.loc[0, "x"], typed.loc[0, "day"] = 2.0, pd.NaT
    assert typed.x[0] == 2


@quick
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_grouping_gives_the_same_numbers(cents, marks):
    written = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert convert(written) == [[amount / 100 for amount in cents]]


@quick
@given(
    st.lists(st.dates(datetime.date(1995, 1, 1), datetime.date(2044, 1, 1))),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y/%m/%d", "%d %B %Y", "%b %d, %Y", "%m-%d-%Y"]),
)
def test_any_spelling_gives_the_same_dates(days, spelling):
    days = [*days, datetime.date(2024, 1, 31)]
    assert convert([day.strftime(spelling) for day in days]) == [list(map(pd.Timestamp, days))]
