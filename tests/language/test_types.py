"""Types: parsing, subtyping, value checks and conversion to JSON Schema."""

import pytest

from nika.errors import NikaError
from nika.language.schema_examples import generate_example
from nika.language.schemas import find_violations
from nika.language.type_parser import parse_type
from nika.language.types import find_type_mismatch, is_assignable, to_json_schema
from nika.language.values import Bytes
from nika.language.yaml_parser import load_yaml


def load_type(text):
    return parse_type(load_yaml(text))


TYPE_EXAMPLES = [
    ("integer", [3, 3.0], [True, 3.5, "3", None]),
    ("number", [3, 0.5], [False]),
    ("bool", [False], [0]),
    ("null", [None], [""]),
    ("uri", ["https://example.com/a"], ["example.com", "http://a b"]),
    ("duration", ["1h30m", "2.5s"], ["30", "2d"]),
    ("timestamp", ["2024-02-29T10:00:00Z", "2024-01-01T10:00:00.5+02:00"], ["2023-02-29T10:00:00Z", "2024-01-01"]),
    ("{integer: {min: 0, max: 5}}", [0, 5], [-1, 6]),
    ("{string: {min_len: 2, max_len: 3}}", ["éé"], ["é", "abcd"]),
    ("{enum: [a, b]}", ["b"], ["c", ["a"]]),
    ("{union: [string, null]}", ["", None], [1]),
    ("{map: {array: integer}}", [{}, {"a": [1]}], [[], {"a": [1, "2"]}]),
    ("{object: {a: string, b: {optional: string}}}", [{"a": ""}], [{}, {"a": "", "b": None}, {"a": "", "c": 1}]),
    ("{object: {a: string}, additional: true}", [{"a": "", "c": 1}], [{"c": 1}]),
]


@pytest.mark.parametrize(("text", "valid", "invalid"), TYPE_EXAMPLES, ids=[text for text, _, _ in TYPE_EXAMPLES])
def test_type_and_its_schema_accept_the_same_values(text, valid, invalid):
    type_ = load_type(text)
    schema = to_json_schema(type_)
    assert [value for value in (*valid, *invalid) if find_type_mismatch(value, type_) is None] == valid
    assert [value for value in (*valid, *invalid) if not find_violations(value, schema)] == valid
    assert find_type_mismatch(generate_example(schema), type_) is None


def test_bytes_type_accepts_binary_and_base64():
    assert [find_type_mismatch(value, load_type("bytes")) is None for value in (Bytes(b"\xff"), "aGk=", "hi!")] == [
        True,
        True,
        False,
    ]


def test_mismatch_names_its_path_and_never_quotes_a_string():
    mismatch = find_type_mismatch({"rows": [1, "hunter2"]}, load_type("{object: {rows: {array: integer}}}"))
    assert mismatch == "at `.rows[1]`: expected integer, got a string of 7 character(s)"


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("boolean", "`bool`"),
        ("strng", "Did you mean `string`?"),
        ("{optional: string}", "union"),
        ("{type: object}", "JSON Schema"),
        ("{array: string, map: string}", "exactly one"),
        ("{union: [string]}", "two or more"),
        ("{enum: [a, a]}", "twice"),
        ("{enum: [1]}", "strings"),
        ("{integer: {min: 2, max: 1}}", "above"),
        ("{number: {min: true}}", "a number"),
        ("{string: {max_len: -1}}", "non-negative integer"),
        ("[string]", "not a list"),
    ],
)
def test_invalid_type_error_suggests_a_fix(text, expected_text):
    with pytest.raises(NikaError, match="TYPE-001") as raised:
        load_type(text)
    assert expected_text in raised.value.message


def test_union_drops_subtypes_of_other_members():
    assert load_type("{union: [integer, {union: [number, {integer: {min: 1}}]}]}") == load_type("number")


@pytest.mark.parametrize(
    ("subtype", "supertype"),
    [
        ("integer", "number"),
        ("{integer: {min: 1, max: 2}}", "{number: {min: 0}}"),
        ("{enum: [a]}", "{enum: [a, b]}"),
        ("uri", "string"),
        ("{string: {pattern: a}}", "string"),
        ("{array: integer}", "{array: {union: [number, null]}}"),
        ("{object: {a: string}}", "{object: {a: {optional: string}}}"),
        ("{object: {a: string, b: bool}}", "{object: {a: string}, additional: true}"),
        ("{object: {a: string}}", "{map: string}"),
    ],
)
def test_subtype_is_assignable_in_one_direction_only(subtype, supertype):
    assert is_assignable(load_type(subtype), load_type(supertype))
    assert not is_assignable(load_type(supertype), load_type(subtype))


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        (r"^\w+\s\d$", "żółć\u00a0٣", "a-b 1"),
        (r"^[^\W_]+$", "é1", "a_"),
        (r"^[\S]\S\D$", "é☃x", "a\u2003x"),
        (r"b.[+?]\x41", "ab-?Az", "b\n?A"),
        (r"^(?:a+)+$", "aa", "a" * 100 + "!"),
        (r"^\w{1,200}$", "é" * 200, "é" * 201),
    ],
    ids=range(6),
)
def test_pattern_is_unanchored_unicode_aware_and_linear(pattern, valid, invalid):
    type_ = parse_type({"string": {"pattern": pattern}})
    assert find_type_mismatch(valid, type_) is None
    assert find_type_mismatch(invalid, type_)


@pytest.mark.parametrize(
    "pattern",
    [r"(a)\1", "(?<!a)b", "(?P<n>a)", "(?i)a", "a*?", "a{2}+", r"\bx", r"[\p{L}]", r"\x{41}", "(a", "a" * 513],
)
def test_pattern_outside_the_dialect_raises(pattern):
    with pytest.raises(NikaError, match="TYPE-006"):
        parse_type({"string": {"pattern": pattern}})
