import csv
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builtins import Builtins

from nika.language.values import Bytes

call = Builtins()
PEOPLE = [{"name": "Zoé", "note": "a, b; c"}, {"name": "Li", "note": 'two\n"lines"'}]
CANONICAL_CSV = 'name,note\nZoé,"a, b; c"\nLi,"two\n""lines"""\n'


def parse_csv(text, **args):
    return call("convert", input=text, source="csv", to="json", **args)


def format_csv(value, **args):
    return call("convert", input=value, source="json", to="csv", **args)


def build_csv(delimiter):
    return f'name{delimiter}note\nZoé{delimiter}"a, b; c"\nLi{delimiter}"two\n""lines"""\n'


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r").rstrip(),
        *map(build_csv, (";", "\t", "|", ", ")),
        "sep=:\n" + build_csv(":"),
        "\n;\n" + build_csv(";").replace("\nLi", "\n;\n  \nLi") + ";\n\n",
        'name,note,,\nZoé,"a, b; c",,\nLi,"two\n""lines""",,\n',
        '" name","note "\n' + CANONICAL_CSV.partition("\n")[2],
    ],
)
def test_csv_dialects_parse_to_same_rows(text):
    assert parse_csv(text) == PEOPLE


def test_detected_delimiter_fits_every_row():
    assert parse_csv("item;price, in euros\ntea;3\n") == [{"item": "tea", "price, in euros": "3"}]
    assert parse_csv("a;b,c\n1;2,3\n", delimiter=";") == [{"a": "1", "b,c": "2,3"}]
    assert parse_csv("note\na; b\n") == [{"note": "a; b"}]


def test_cells_stay_strings_and_header_is_optional():
    assert parse_csv("zip,ok\n007,true\n") == [{"zip": "007", "ok": "true"}]
    assert parse_csv("1;2\n3;4\n", has_header=False) == [["1", "2"], ["3", "4"]]
    assert parse_csv("") == parse_csv("a,b\n") == []
    assert parse_csv("a\n" + "x" * 200_000) == [{"a": "x" * 200_000}]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a;b,c\n1;2,3\n", "Set `delimiter`"),
        ("a,b\n1,2\n3,4,5\n", "line 3 of the CSV has 3 cell(s), but line 1 has 2"),
        ("a,b\n1,2\n\n3\n", "line 4 of the CSV has 1 cell(s)"),
        ("Report\na,b\n1,2\n", "if it is a title"),
        ("Report\na;b\n1;2\n", "if it is a title"),
        ("Report,\na,b\n1,2\n", "if it is a title"),
        ("a,a\n1,2\n", "two columns `a`"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 of the CSV has a quoted cell"),
        ("a\0,\0b\0", "UTF-16"),
    ],
)
def test_ambiguous_csv_reports_cause(text, expected_message):
    failure = call.get_error("convert", input=text, source="csv", to="json")
    assert "CONVERT-002" in failure
    assert expected_message in failure


def test_csv_output():
    assert format_csv(PEOPLE) == CANONICAL_CSV
    assert format_csv([{"a": True, "b": None}, {"c": [1, 2]}]) == 'a,b,c\ntrue,,\n,,"[1,2]"\n'
    assert format_csv('[{"a": 1, "b": 2}]', delimiter=";", bom=True, has_header=False) == "\ufeff1;2\n"
    assert format_csv([]) == ""


def test_formula_like_strings_are_escaped():
    cells = ["=1+1", " @x", "+1", "-1+A1", "\tx", "-5", -5, "a=b"]
    guarded = ["'=1+1", "' @x", "'+1", "'-1+A1", "'\tx", "-5", "-5", "a=b"]
    assert [*csv.reader(io.StringIO(format_csv([cells])))] == [guarded]
    assert format_csv([{"=key": "x;=1"}]) == '\'=key\n"x;=1"\n'
    assert format_csv([["=1+1"]], formula_guard=False) == "=1+1\n"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text(' ,;|\t"\nab=', max_size=5), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_round_trips(notes, delimiter):
    table = [{"id": str(index), "note": note} for index, note in enumerate(notes)]
    assert parse_csv(format_csv(table, delimiter=delimiter, formula_guard=False)) == table


@pytest.mark.parametrize("text", ["wait...", "wait...\n", "...", "a\n...\n", "a\n\n", "😀"])
def test_top_level_yaml_string_keeps_its_ending(text):
    assert yaml.safe_load(call("convert", input=json.dumps(text), source="json", to="yaml")) == text


def test_yaml_is_read_as_1_2():
    text = "\ufeffon: [Yes, no, 3:22, 2030-01-01, 1e3]\r\n"
    assert call("convert", input=text, source="yaml", to="json") == {"on": ["Yes", "no", "3:22", "2030-01-01", 1000]}


def test_yaml_data_allows_merge_keys_and_numeric_keys():
    text = "base: &base {a: 1}\n200: {<<: *base, b: 2}\n"
    assert call("convert", input=text, source="yaml", to="json") == {"base": {"a": 1}, "200": {"a": 1, "b": 2}}
    assert call("validate", data=text, format="yaml", schema={"required": ["200"]})["valid"]


AMBIGUOUS_YAML_STRINGS = st.sampled_from(
    ["no", "y", "1e3", "0o7", "012", "3:22", "null", "~", ".inf", "<<", "a\nb\n", " \n", "${{ x }}"]
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text()
        | AMBIGUOUS_YAML_STRINGS,
        lambda children: (
            st.lists(children, max_size=3) | st.dictionaries(st.text() | AMBIGUOUS_YAML_STRINGS, children, max_size=3)
        ),
        max_leaves=6,
    )
)
def test_yaml_output_is_equal_in_1_1_and_1_2(value):
    text = call("convert", input=[value, value], source="json", to="yaml")
    assert call("convert", input=text, source="yaml", to="json") == yaml.safe_load(text) == [value, value]


def test_toml_input_and_output():
    assert call("convert", input="a = 1\rb = 2\r", source="toml", to="json") == {"a": 1, "b": 2}
    value = {"day": "2030-01-31", "tool": {"n": 1.5}}
    assert call("convert", input="day = 2030-01-31\n[tool]\nn = 1.5\n", source="toml", to="json") == value
    assert call("convert", input=value, source="json", to="toml") == 'day = "2030-01-31"\n\n[tool]\nn = 1.5\n'


@pytest.mark.parametrize(
    ("value", "source", "to", "expected_message"),
    [
        ("{}", "json", "json", "CONVERT-001"),
        ('{\n"a": 1,\n}', "json", "yaml", "line 2: JSON allows no comma"),
        ('{"a": 1,}', "json", "yaml", "no comma before a closing bracket"),
        ("// note\n{}", "json", "yaml", "JSON has no comments"),
        ("{'a': 1}", "json", "yaml", "straight double quotes"),
        ("{}\n{}\n", "json", "yaml", "line 2: a second document"),
        *(
            (f"```{format_name}\nx\n```\n", format_name, "yaml", "Markdown fence")
            for format_name in ("json", "toml", "csv")
        ),
        ("o:\n  a:\xa0true\n", "yaml", "json", "no-break space"),
        ("a =\xa01", "toml", "json", "no-break space"),
        ('// note\n{"a": 1}', "yaml", "json", "A comment starts with `#`"),
        ("[1, NaN]", "json", "yaml", "`NaN` is not a number"),
        ("[" * 100_000, "json", "yaml", "nested too deeply"),
        ("a: 1\na: 2", "yaml", "json", "line 2"),
        ("a = nan", "toml", "json", "`nan`"),
        ({"a": [None]}, "json", "toml", "no null"),
        ([1], "json", "toml", "is an object"),
        ([1], "json", "csv", "list of objects"),
        ([[1]], "csv", "json", "must be a string"),
        (Bytes(b"a,b"), "csv", "json", "binary"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_input_reports_cause(value, source, to, expected_message):
    assert expected_message in call.get_error("convert", input=value, source=source, to=to)


@pytest.mark.parametrize(
    ("source", "text", "expected_message"),
    [
        ("json", '[{"a": 1, "b": 2, "a": 3}]', "the key 'a' twice"),
        ("json", "[1e400]", "`1e400` is not a number"),
        ("json", '["\\ud800"]', "half of a character"),
        ("toml", "a = 0x" + "9" * 5000, "too many digits"),
    ],
    ids=lambda value: value[:20],
)
def test_unrepresentable_value_is_rejected(source, text, expected_message):
    failure = call.get_error("convert", input=text, source=source, to="yaml")
    assert "CONVERT-002" in failure
    assert expected_message in failure
