import csv
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builtins import Builtins

SUFFIXES = ["csv", "tsv", "xlsx", "ods", "jsonl"]
TEXTS = [
    "=1+1",
    "'=1+1",
    "+49 30",
    "@x",
    "-5",
    "007",
    "1e3",
    "2027-01-08",
    "Zoé 😀",
    'a,"b";\n c',
    "<r>&</r>",
    " a  b ",
]


@pytest.fixture
def call(tmp_path):
    return Builtins(tmp_path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_text_reads_back_the_same(call, suffix):
    rows = [{"=name": text, "a|b": "x"} for text in TEXTS]
    assert call("read_table", path=call("write_table", path=f"out/table.{suffix}", rows=rows)) == rows


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_typed_values_read_back_the_same(call, suffix):
    rows = [{"n": 1.234, "i": 12345678901234567890, "b": True}, {"n": None, "i": -3, "b": False}]
    path = call("write_table", path=f"table.{suffix}", rows=rows)
    assert call("read_table", path=path, types={"n": "number", "i": "integer", "b": "bool"}) == rows


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(" ,;|\t\"\n'=-a1é", max_size=5), min_size=1, max_size=4), st.sampled_from(["csv", "tsv"]))
def test_any_text_round_trips_through_csv(tmp_path_factory, notes, suffix):
    call = Builtins(tmp_path_factory.getbasetemp())
    rows = [{"note": note, "id": str(index)} for index, note in enumerate(notes)]
    assert call("read_table", path=call("write_table", path=f"notes.{suffix}", rows=rows)) == rows


def test_csv_has_no_cell_that_a_spreadsheet_would_evaluate(call, tmp_path):
    call("write_table", path="table.csv", rows=[{"=a": "=1+1", "b": "@x", "c": -5}])
    assert list(csv.reader((tmp_path / "table.csv").read_text().splitlines())) == [
        ["'=a", "b", "c"],
        ["'=1+1", "'@x", "-5"],
    ]


def test_xlsx_has_no_formula(call, tmp_path):
    call("write_table", path="table.xlsx", rows=[{"a": "=1+1", "b": "{=1+1}"}])
    assert b"<f" not in zipfile.ZipFile(tmp_path / "table.xlsx").read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("rows", "expected"), [([{"a": 1, "b": 2, "c": 3}, {"a": 4}], "c,a\n3,1\n,4\n"), ([], "c,a\n")]
)
def test_columns_select_and_order(call, tmp_path, rows, expected):
    call("write_table", path="table.csv", rows=rows, columns=["c", "a"])
    assert (tmp_path / "table.csv").read_text() == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_rows_read_back_as_none(call, suffix):
    assert call("read_table", path=call("write_table", path=f"table.{suffix}", rows=[])) == []


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        ({"path": "table.txt", "rows": []}, "must end in one of .csv"),
        ({"path": "table.csv", "rows": [{"a": 1}], "columns": ["A"]}, "no row has the key `A`"),
        ({"path": "table.xlsx", "rows": [{"a": "x" * 40_000}]}, "row 2 has a cell of 40,000 characters"),
        ({"path": "../table.csv", "rows": []}, "NIKA-SEC-004"),
    ],
)
def test_invalid_table_is_refused(call, args, expected_message):
    assert expected_message in call.get_error("write_table", **args)
