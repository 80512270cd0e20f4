"""nika:read_table, on each way that people save a table. The workbooks in documents/ were written by LibreOffice."""

import zipfile
from pathlib import Path

import pytest
import xlsxwriter
from support.builtins import Builtins

from nika.errors import NikaError

call_on_samples = Builtins(Path(__file__).parent / "documents")
SALES = [{"Customer": "Zoé", "Amount": "12"}, {"Customer": "007", "Amount": "3"}]
SALES_CSV = "Customer,Amount\nZoé,12\n007,3\n"
ORDERS = [
    {"Region": "Zürich", "Code": "00123", "Price": 1.1, "Count": 3, "Total": 3.3, "Due": "2027-03-31"},
    {"Region": "Zürich", "Code": "04500", "Price": 1234.5, "Count": 2, "Total": 2469, "Due": "2027-04-01"},
]


class Tables:
    def __init__(self, directory):
        self._directory, self._call = directory, Builtins(directory)

    def read(self, content, name="table.csv", **args):
        (self._directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self._call("read_table", path=name, **args)

    def read_column(self, cells, column_type, **args):
        text = "".join(f"{index}\t{cell}\n" for index, cell in enumerate(cells))
        return [row["value"] for row in self.read(f"id\tVALUE\n{text}", types={"value": column_type}, **args)]


@pytest.fixture
def tables(tmp_path):
    return Tables(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        SALES_CSV,
        SALES_CSV.encode("utf-16"),
        SALES_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        *(SALES_CSV.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        f"Sales\n{SALES_CSV}",
        f"Sales,\n,\n{SALES_CSV}",
        f"Sales\nExported on 2027-01-08\n\n{SALES_CSV}",
        "Sales, March\n\n" + SALES_CSV.replace(",", ";"),
        "Account;12\nPeriod;March\n\n;Customer;Amount\n;Zoé;12\n;007;3\n",
        ",Sales,\n,Customer,Amount\n,Zoé,12\n,007,3\n",
        '{"Customer": "Zoé", "Amount": "12"}\r\n\r\n{"Customer": "007", "Amount": "3"}',
    ],
)
def test_each_way_of_saving_gives_the_same_rows(tables, content):
    assert tables.read(content) == SALES


def test_encoding_is_applied(tables):
    assert tables.read(SALES_CSV.encode("cp1252"), encoding="cp1252") == SALES


def test_header_row_selects_the_header(tables):
    assert tables.read(f"Sales, March\n\n{SALES_CSV}", header_row=3) == SALES


def test_names_in_types_identify_the_header(tables):
    assert tables.read(f"Sales, March\n\n{SALES_CSV}", types={"Amount": "string"}) == SALES


@pytest.mark.parametrize(
    ("content", "args", "expected_message"),
    [
        (SALES_CSV.encode("cp1252"), {}, "Set `encoding`"),
        (f"Sales, March\n\n{SALES_CSV}", {}, "could be row 1 or row 3. Set `header_row`"),
        (f"Account,12\nPeriod,March\n\n{SALES_CSV}", {}, "could be row 1 or row 4"),
        ("name\nSmith,Ann\nJones,Bo\n", {}, "line 2 of the CSV has 2 cell"),
        ("amount\n1,5\n2,5\n", {}, "line 2 of the CSV has 2 cell"),
        ("a,b\n1,2\nA note\n", {}, "line 3 of the CSV has 1 cell"),
        ("a,,c\n1,2,3\n", {}, "column 2 has no name"),
        (SALES_CSV, {"header_row": 9}, "`header_row` is 9"),
        (SALES_CSV, {"sheet": "Sales"}, "not a workbook"),
        (SALES_CSV, {"types": {"amont": "number"}}, "no column `amont`. The columns are: `Customer`, `Amount`"),
        (SALES_CSV, {"types": {"customer": "number"}}, "row 2, column `Customer`: `Zoé` is not a number"),
        ('{"a": 1}\n{a}\n', {}, "line 2 is not JSON"),
        ('{"a": true}\n', {"types": {"a": "number"}}, "`true` is not a number"),
        ('{"a": 1.234}\n', {"types": {"a": "integer"}}, "`1.234` is not an integer"),
    ],
)
def test_unclear_table_is_an_error_that_names_the_cause(tables, content, args, expected_message):
    with pytest.raises(NikaError, match=expected_message):
        tables.read(content, **args)


@pytest.mark.parametrize(
    ("column_type", "cells", "expected"),
    [
        ("number", ["1,234.50", "1.234,50", "1 234,5", "1'234.5", "1\u202f234,50\xa0€", "$1,234.50"], [1234.5] * 6),
        ("number", ["(12.00)", "12-", "\u221212", "-$12", "EUR -12", "-1.2e1"], [-12] * 6),
        ("number", ["12%", ".12", "0,120", " "], [0.12, 0.12, 0.12, None]),
        ("number", ["1,234", "2,5"], [1.234, 2.5]),
        ("number", ["1,234", "2.5", "12,34,567"], [1234, 2.5, 1234567]),
        ("integer", ["1,234", "007", "3.0", "12345678901234567890"], [1234, 7, 3, 12345678901234567890]),
        ("date", ["2027-03-04", "2027/3/4", "20270304", "04.03.27", "2027-03-04T10:00:00Z"], ["2027-03-04"] * 5),
        ("date", ["4 March 2027", "Thu, Mar 4th, 2027", "04-Mar-27", "4. März 2027"], ["2027-03-04"] * 4),
        ("date", ["03/04/2027", "3/31/2027 9:00 AM"], ["2027-03-04", "2027-03-31"]),
        ("date", ["03/04/2027", "31/3/2027"], ["2027-04-03", "2027-03-31"]),
        ("bool", ["TRUE", "yes", "1", "No", "FALSCH", ""], [True, True, True, False, False, None]),
    ],
)
def test_usual_spellings_are_converted(tables, column_type, cells, expected):
    assert tables.read_column(cells, column_type) == expected


@pytest.mark.parametrize(
    ("column_type", "cells", "expected_message"),
    [
        ("number", ["5", "1,234"], "row 3, column `VALUE`: `1,234` could be 1234 .* or 1.234"),
        ("number", ["1.5", "2,5", "1,234"], "Set `decimal_separator`"),
        ("number", ["1,23,4"], "is not a number"),
        ("number", ["1e999"], "is not a number"),
        ("integer", ["2.5"], "is not an integer"),
        ("date", ["01/02/2027"], "could be 2027-02-01 .* or 2027-01-02 .* Set `date_order`"),
        ("date", ["2027-02-30"], "is not a date"),
    ],
)
def test_ambiguous_or_invalid_cell_is_an_error(tables, column_type, cells, expected_message):
    with pytest.raises(NikaError, match=expected_message):
        tables.read_column(cells, column_type)


@pytest.mark.parametrize(("last_row", "expected"), [("Total,0.3", [0.1, 0.2]), ("Total,5", [0.1, 0.2, 5])])
def test_last_row_is_left_out_only_if_it_is_the_total(tables, last_row, expected):
    rows = tables.read(f"name,amount\nAcme,0.1\nGlobex,0.2\n{last_row}\n", types={"amount": "number"})
    assert [row["amount"] for row in rows] == expected


@pytest.mark.parametrize(
    "text",
    [
        "name,amount\nShell,50\nTotal,50\n",
        "name,due,amount\nShell,2027-03-01,50\nBP,2027-03-02,30\nTotal,2027-03-03,80\n",
        "name,amount\nTotal,50\nBP,30\nTotal,80\n",
        "name,due,amount\nShell,2027-03-01,0.33\nBP,2027-03-02,0.33\nTotal,,0.67\n",
    ],
    ids=["one addend", "complete row", "repeated label", "rounded sum"],
)
def test_last_row_that_could_be_a_total_or_data_needs_total_row(tables, text):
    types = {"amount": "number"}
    with pytest.raises(NikaError, match="`Total`, could be a total or data"):
        tables.read(text, types=types)
    assert tables.read(text, types=types, total_row=False)[-1]["name"] == "Total"
    assert tables.read(text, types=types, total_row=True)[-1]["name"] != "Total"


@pytest.mark.parametrize(
    ("column_type", "cells", "options"),
    [
        ("date", ["03/31/2027", "04/01/2027"], {"date_order": "dmy"}),
        ("integer", ["1.234"], {"decimal_separator": "."}),
        ("number", ["2.5", "1.250"], {"decimal_separator": ","}),
    ],
)
def test_cell_that_contradicts_the_given_convention_is_an_error(tables, column_type, cells, options):
    with pytest.raises(NikaError, match=f"under `{next(iter(options))}"):
        tables.read_column(cells, column_type, **options)


def test_changing_one_row_changes_no_other(tables):
    first, second = tables.read(SALES_CSV)
    first["Note"] = first.pop("Customer")
    assert list(second.items()) == list(SALES[1].items())


def test_decimal_separator_settles_an_ambiguous_number(tables):
    assert tables.read_column(["1,234"], "number", decimal_separator=",") == [1.234]


def test_date_order_settles_an_ambiguous_date(tables):
    assert tables.read_column(["01/02/2027"], "date", date_order="mdy") == ["2027-01-02"]


@pytest.mark.parametrize("name", ["orders.xlsx", "orders.ods"])
def test_workbook_keeps_merged_cells_formula_values_dates_and_leading_zeros(name):
    assert call_on_samples("read_table", path=name, sheet="orders") == ORDERS


@pytest.mark.parametrize("name", ["orders.xlsx", "orders.ods"])
def test_failed_formula_is_not_an_empty_cell(name):
    assert call_on_samples("read_table", path=name, sheet=2) == [{"Note": "007", "Ratio": "#DIV/0!"}]


def test_csv_export_has_the_values_of_its_workbook():
    types = {"Price": "number", "Count": "integer", "Total": "number", "Due": "date"}
    assert call_on_samples("read_table", path="orders.csv", encoding="cp1252", types=types)[0] == ORDERS[0]


@pytest.mark.parametrize(
    ("name", "args", "expected_message"),
    [
        ("orders.xlsx", {}, "Set `sheet` to one of: Orders, Notes"),
        ("orders.xlsx", {"sheet": "Sales"}, "has no sheet `Sales`"),
        ("orders.xls", {}, "Save it as docx, pptx or xlsx"),
        ("report.pdf", {}, "is a document, not a table"),
    ],
)
def test_unreadable_workbook_names_the_cause(name, args, expected_message):
    assert expected_message in call_on_samples.get_error("read_table", path=name, **args)


def test_formula_without_a_stored_value_is_an_error(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "new.xlsx") as workbook:
        workbook.add_worksheet().write_formula("B2", "=1+1", None, "")
    assert b"<v></v>" in zipfile.ZipFile(tmp_path / "new.xlsx").read("xl/worksheets/sheet1.xml")
    assert "no stored value, in cell B2" in Builtins(tmp_path).get_error("read_table", path="new.xlsx")
