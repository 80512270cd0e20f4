"""The YAML profile of workflows, and the looser YAML of data files."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.errors import NikaError
from nika.language.findings import Span
from nika.language.yaml_data import load_yaml_data
from nika.language.yaml_parser import load_yaml, parse_yaml
from nika.language.yaml_tree import find_span

STRINGS = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\\ud83\x85\u2028😀\"'"), max_size=12)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | STRINGS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(STRINGS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[Yes, No, on, off, y]", ["Yes", "No", "on", "off", "y"]),
        ("[3:22, 2027-01-02, 1_000, 0b1, 1.2.3]", ["3:22", "2027-01-02", "1_000", "0b1", "1.2.3"]),
        ("[010, 0o10, 0x1F, -3, 1e3, .5]", [10, 8, 31, -3, 1000.0, 0.5]),
        ("[True, FALSE, ~, null, 'true', \"1\"]", [True, False, None, None, "true", "1"]),
        ("[!!str 5, !!float 5, !!int '5']", ["5", 5.0, 5]),
        ("on: 1\n'<<': 2", {"on": 1, "<<": 2}),
        ("\ufeffa: |\r\n  x\r\n  y\r\n", {"a": "x\ny\n"}),
        ("a: one\u2028 two\x85", {"a": "one\u2028 two\x85"}),
        (r"""["\ud83d\ude00", '\ud83d\ude00', "\\ud83d\\ude00"]""", ["😀", r"\ud83d\ude00", r"\ud83d\ude00"]),
        ("", None),
    ],
)
def test_scalars_resolve_as_in_yaml_1_2(source, expected):
    assert repr(load_yaml(source)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "code", "line"),
    [
        ("a: 1\nb: &x 2", "NIKA-YAML-001", 2),
        ("a: *x", "NIKA-YAML-002", 1),
        ("a:\n  <<: {b: 1}", "NIKA-YAML-003", 2),
        ("a: 1\nb: 2\na: 3", "NIKA-YAML-004", 3),
        ("a: !!python/name:os.system x", "NIKA-YAML-006", 1),
        ("1: a", "NIKA-YAML-007", 1),
        ("a: {{ b }}", "NIKA-YAML-007", 1),
        ("a: .nan", "NIKA-YAML-008", 1),
        ("a: 1e999", "NIKA-YAML-008", 1),
        ("a: " + "9" * 5000, "NIKA-YAML-008", 1),
        ("[" * 65 + "]" * 65, "NIKA-YAML-009", 1),
        ("[" * 50_000 + "]" * 50_000, "NIKA-YAML-009", 1),
        ("- " * 50_000, "NIKA-YAML-009", 1),
        ("a:\n\tb: 1", "NIKA-PARSE-001", 2),
        ("a: 1\nb: \x00", "NIKA-PARSE-001", 2),
        ('a: "\\ud83d"', "NIKA-PARSE-001", 1),
        ("a: 1\n---\nb: 2", "NIKA-PARSE-001", 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_profile_violation_is_reported_with_its_line(source, code, line):
    assert (code, line) in [(finding.code, finding.span.line) for finding in parse_yaml(source)[1]]


def test_load_yaml_raises_the_first_finding():
    with pytest.raises(NikaError, match="line 2, column 1: The key `a` is already on line 1"):
        load_yaml("a: 1\na: 2")


def test_span_is_that_of_the_deepest_existing_node():
    root, _ = parse_yaml("é😀: 1\nargs:\n  list: [x, yy]\n")
    assert find_span(root, "args", "list", 1) == Span(3, 13, 3, 15)
    assert find_span(root, "args", "list", key=True) == Span(3, 3, 3, 7)
    assert find_span(root, "args", "absent") == Span(2, 1, 2, 5)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(JSON_VALUES, st.booleans(), st.sampled_from([None, 2, "\t"]))
def test_any_json_document_round_trips(value, ascii_only, indent):
    source = json.dumps([value], ensure_ascii=ascii_only, indent=indent)
    assert repr(load_yaml(source)) == repr([value])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"a1 \n\t:-[]{},#&*!|>'\"\\?%@é\u2028\ufeff", ": ", "- ", "---", "\\ud83d"])).map("".join)
)
def test_arbitrary_text_gives_a_tree_or_a_finding_within_bounds(text):
    root, findings = parse_yaml(text)
    assert root is not None or findings
    assert all(1 <= finding.span.line <= text.count("\n") + 1 for finding in findings)


def test_data_file_may_use_aliases_merge_keys_and_numeric_keys():
    data = load_yaml_data("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\n200: *a\n1.10: ok")
    assert data["c"] == {"x": 3, "y": 1, "z": 2}
    assert data["200"] == {"x": 1, "y": 1}
    assert data["1.10"] == "ok"


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("a: &a [*a]", "009"),
        ("a: *b", "002"),
        ("<<: 1", "003"),
        ("1: a\n'1': b", "004"),
        ("- &n0 " + "x" * 9999 + "".join(f"\n- &n{n + 1} [*n{n}, *n{n}]" for n in range(40)), "010"),
    ],
    ids=lambda value: value[:10],
)
def test_invalid_or_oversized_data_expansion_raises(source, code):
    with pytest.raises(NikaError, match=f"NIKA-YAML-{code}"):
        load_yaml_data(source)
