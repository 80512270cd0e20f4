"""JSON Schema validation, and example generation."""

import socket

import pytest

from nika.language.schema_examples import generate_example
from nika.language.schemas import find_schema_error, find_violations


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_schema_never_causes_a_request(keyword):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert "Nothing is fetched" in find_schema_error(
            {keyword: f"http://127.0.0.1:{server.getsockname()[1]}/s.json"}
        )
        with pytest.raises(BlockingIOError):
            server.accept()


def test_schema_never_reads_a_file(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    assert find_schema_error({"$ref": (tmp_path / "other.json").as_uri()})


def test_schema_error_names_its_path_and_cause():
    assert "`.properties.a.type`" in find_schema_error({"properties": {"a": {"type": "objet"}}})
    assert "Lookaround" in find_schema_error({"pattern": "(?=a)"})


def test_schema_pattern_never_backtracks():
    assert find_violations("a" * 100 + "!", {"pattern": "^(a+)+$"})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "minItems": 3, "uniqueItems": True, "items": {"type": "string", "maxLength": 2}},
        {"type": "array", "maxItems": 0},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "minimum": 7, "multipleOf": 5},
        {"type": "integer", "maximum": -3, "default": "invalid"},
        {"type": "string", "minLength": 30},
        {"type": "string", "pattern": "^[A-Z]{2}-\\d$", "examples": ["AB-1"]},
        {"allOf": [{"properties": {"a": {"const": 1}}, "required": ["a"]}, {"type": "object", "required": ["b"]}]},
        {
            "type": "object",
            "required": ["children"],
            "properties": {"children": {"type": "array", "items": {"$ref": "#"}}},
        },
        {"$defs": {"when": {"type": "string", "format": "date"}}, "oneOf": [{"$ref": "#/$defs/when"}, {"const": 1}]},
    ],
)
def test_generated_example_satisfies_its_schema(schema):
    assert find_violations(generate_example(schema), schema) == []


def test_violation_does_not_quote_a_long_value():
    assert find_violations(["x" * 5000], {"items": {"type": "integer"}}) == [
        "at `[0]`: the value does not meet the schema's `type`"
    ]
