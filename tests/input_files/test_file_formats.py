import csv
import datetime
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.core.errors import InputError
from foldstack.io import raw_table
from foldstack.io.column_types import ColumnType
from foldstack.io.raw_table import read_table
from foldstack.io.schema import infer_and_convert
from foldstack.io.sources import Source
from foldstack.io.text import as_text, match_columns

CLEAN = "id,city,x\n1,Zürich,0.5\n2,São Paulo,\n3,None,7\n"
CELLS = {"id": ["1", "2", "3"], "city": ["Zürich", "São Paulo", "None"], "x": ["0.5", "", "7"]}


def read(folder, content):
    (folder / "train.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Source(folder / "train.csv"))


FORMS = {
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")},
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " ; ")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r", "\r\n", "\r\r\n", ",\n", ",,,\n")},
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,\nExported,2024-01-05,\n,,\n" + CLEAN,
    "title over semicolons": "Sales, by city\n" + CLEAN.replace(",", ";"),
    "comment": "# made by a script\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n2", "\n\n,,\n   \n2") + ",,\n\n",
    "separator after rows only": "id,city,x\n1,Zürich,0.5,\n2,São Paulo,,\n3,None,7,\n",
    "separator after header only": CLEAN.replace("x\n", "x,\n"),
    "padded quotes": '"id", "city", "x"\n1, "Zürich", 0.5\n2, "São Paulo",\n3, "None", 7\n',
    "index": ",id,city,x\n9,1,Zürich,0.5\n4,2,São Paulo,\n0,3,None,7\n",
    "index twice": ",Unnamed: 0,id,city,x\n0,0,1,Zürich,0.5\n1,1,2,São Paulo,\n2,2,3,None,7\n",
    "total": CLEAN + "Total,,7.5\n",
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cells(tmp_path, form):
    table = read(tmp_path, FORMS[form])
    assert {name: as_text(table[name]).tolist() for name in table} == CELLS


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("id;y\n1;0,5\n2;1,5\n", {"id": ["1", "2"], "y": ["0,5", "1,5"]}),
        ("y\n0,5\n1,5\n", {"y": ["0,5", "1,5"]}),
        ('y\n"a,b"\nc;d\n', {"y": ["a,b", "c;d"]}),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", {"id": ["1", "2"], "tags": ["a;b;c", "d;e;f"]}),
        ("id,0,1\n7,0.5,0.5\n", {"id": ["7"], "0": ["0.5"], "1": ["0.5"]}),
        ("Exported,2024-01-05\n\nid,y\n007,a\n", {"id": ["007"], "y": ["a"]}),
        ("Keys,Answers\nid,y\n1,0\n2,1\n3,0\n", {"id": ["1", "2", "3"], "y": ["0", "1", "0"]}),
        ('id,t\n1,"a\n\nb, ""c"""\n2,5" disk\n', {"id": ["1", "2"], "t": ['a\n\nb, "c"', '5" disk']}),
        ("kind,x\nPart,1\nTotal,2\n", {"kind": ["Part", "Total"], "x": ["1", "2"]}),
        ("id,t\n1,Ñandú\n2,año\n", {"id": ["1", "2"], "t": ["Ñandú", "año"]}),
        ("id,도시\n1,서울\n".encode("cp949"), {"id": ["1"], "도시": ["서울"]}),
    ],
)
def test_files_that_invite_a_wrong_guess(tmp_path, content, cells):
    assert read(tmp_path, content).to_dict("list") == cells


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n , \n", "is empty"),
        ("id,x\n", "no rows"),
        ("id,x,x \n1,2,3\n", "'x' twice, as columns 2 and 3"),
        ("id,x\n1,2,3\n4,5\n6,7\n", "line 2"),
        ("id,x\n1,2,3\n4,5,6\n", "data row 1: '3' is in column 3"),
        ('id,t,x\n1,"a\nb",2\n\n3,4\n5,6,7\n8,9,0\n', "line 5"),
        ("id,x,y\n1,2,3\n4,5", "line 3"),
        ('id,t\n1,"open\n2,b\n3,c\n', "line 2: a double quote"),
        ('id,t\n1,a\n2,"open\n3,"b"\n4,c\n', "line 3: a double quote"),
        (b"PK\x03\x04rest", "as CSV"),
        (bytes(range(256)), "as CSV"),
    ],
)
def test_broken_files_are_refused_by_name_and_place(tmp_path, content, message):
    with pytest.raises(InputError, match=f"train.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize(("opens", "closes"), [(0, 5), (20, 220), (100, 299)])
def test_bare_quotes_swallow_no_rows(tmp_path, separator, opens, closes):
    notes = ["plain"] * 300
    notes[opens], notes[closes] = '"it starts', 'a screen of 24"'
    lines = [["id", "note", "y"], *([str(row), note, "1"] for row, note in enumerate(notes))]
    assert read(tmp_path, "\n".join(map(separator.join, lines))).note.tolist() == notes


@pytest.mark.parametrize("notes", [['"never closed', "b", "c"], ["a", '"one', '"two" words'], ['"a', 'b"', "c"]])
def test_a_tsv_need_not_close_its_quotes(tmp_path, notes):
    content = "id\tnote\ty\n" + "".join(f"{row}\t{note}\t1\n" for row, note in enumerate(notes))
    assert read(tmp_path, content).note.tolist() == notes


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "café thé élève déjà"),
        ("cp1252", "não sim ação"),
        ("cp1251", "кошка собака"),
        ("shift_jis", "ねこ いぬ"),
        ("shift_jis", "東京 大阪 京都"),
        ("gbk", "北京 上海 广州"),
        ("big5", "正面 負面"),
        ("cp949", "서울 부산"),
        ("cp949", "남 여"),
        ("utf-8", "кошка ねこ ☃☃☃ §§¶"),
    ],
)
def test_code_pages_are_detected(tmp_path, encoding, words):
    cells = words.split() * 50
    content = "id,x,word\n" + "".join(f"{row},{row / 7},{word}\n" for row, word in enumerate(cells))
    assert read(tmp_path, content.encode(encoding)).word.tolist() == cells


def test_too_many_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(raw_table, "MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="3 columns; the limit is 2"):
        read(tmp_path, CLEAN)


def test_a_cell_longer_than_a_block(tmp_path):
    assert len(read(tmp_path, f'id,t\n1,"{"word, " * 600_000}"\n2,b\n').t[0]) == 3_600_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_a_large_file_whose_only_accent_comes_last(tmp_path, encoding):
    table = read(tmp_path, ("id,city\n" + "1,Bonn\n" * 1_500_000 + "2,Zürich\n").encode(encoding))
    assert list(table) == ["id", "city"] and table.city.iloc[-1] == "Zürich"


def test_parquet_gives_the_values_of_the_csv(tmp_path):
    table = pd.DataFrame(
        {
            "day": [datetime.date(2024, 1, 31), None],
            "moment": pd.to_datetime(["2024-01-31 10:00+02:00", None]),
            "flag": [True, None],
            "level": pd.Categorical(["a", None]),
            "code": pd.array([2**60 + 1, None], "Int64"),
            "x": [1.5, float("inf")],
        },
        index=pd.RangeIndex(5, 7, name="id"),
    )
    table.to_parquet(tmp_path / "test.parquet")
    files = {"test.parquet": read_table(Source(tmp_path / "test.parquet")), "train.csv": read(tmp_path, table.to_csv())}
    schema, (stored, written) = infer_and_convert(list(files.items()), ["id", *table])
    pd.testing.assert_frame_equal(stored, written)
    assert (schema.types["day"], schema.types["code"]) == (ColumnType.DATE, ColumnType.STRING)


def test_typed_ids_are_spelled_as_in_a_csv():
    assert as_text(pd.Series([12345678901.0, 1.5, None])).tolist() == ["12345678901", "1.5", ""]


def test_headers_match_loosely_only_when_that_is_unambiguous():
    table = pd.DataFrame(columns=["SALE PRICE", "a b", "a_b", "X"])
    assert list(match_columns(table, ["SalePrice", "A B", "x", "X"])) == ["SalePrice", "a b", "a_b", "X"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.lists(st.text('ab1 ,;|\t"\né.', max_size=6), min_size=2, max_size=2), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\r\n", "\n"]),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, separator, line_end):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows([["id", "a", "b"], *rows])
    assert read(tmp_path_factory.getbasetemp(), text.getvalue()).to_numpy().tolist() == rows
