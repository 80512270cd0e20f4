"""Binary data and JSON that resembles its tag stay distinct."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builtins import Builtins

from nika.language.values import Bytes, from_stored_json, to_json, to_sorted_json, to_stored_json

call = Builtins()
BINARY = Bytes(b"abc")
LOOKALIKE = {"$nika:bytes": "YWJj"}  # the same text as the tag of BINARY
OTHER_LOOKALIKE = {"$nika:bytes": "eHl6"}

texts = st.sampled_from(["$nika:bytes", "YWJj", "", "{", "{ ", "{\t", '{"$nika:bytes":"YWJj"}', "\\", "é"])
values = st.recursive(
    texts | st.binary(max_size=3).map(Bytes) | st.sampled_from([None, 1, BINARY, LOOKALIKE]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(texts, children, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(values)
def test_stored_json_round_trips_and_shows_no_escape(value):
    stored = to_stored_json(value)
    assert from_stored_json(stored) == value
    assert json.loads(stored) == json.loads(to_json(value))


def test_hash_input_is_the_same_as_in_earlier_releases():
    assert to_sorted_json([BINARY, LOOKALIKE]) == b'[{"$nika:bytes":"YWJj"},{"$nika:bytes":"YWJj"}]'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a":{"$nika:bytes":"YWJj"}}', {"a": BINARY}),
        ('{"$nika:bytes":"not base64"}', {"$nika:bytes": "not base64"}),
        ('{"$nika:bytes":"YWJj","b":1}', {**LOOKALIKE, "b": 1}),
    ],
)
def test_text_stored_by_earlier_releases_is_decoded(text, expected):
    assert from_stored_json(text) == expected


def test_jq_restores_only_the_binary_data_of_its_input():
    assert call("jq", expression="reverse", input=[BINARY, OTHER_LOOKALIKE]) == [OTHER_LOOKALIKE, BINARY]


def test_jq_refuses_a_result_that_could_be_either():
    assert "ambiguous" in call.get_error("jq", expression="reverse", input=[BINARY, LOOKALIKE])


def test_data_tools_treat_a_lookalike_as_json():
    assert call("convert", input=[LOOKALIKE], source="json", to="csv") == "$nika:bytes\nYWJj\n"
    assert call("validate", data=LOOKALIKE, schema={"type": "object"})["valid"]
    assert call("json_diff", before=LOOKALIKE, after={}) == [{"op": "remove", "path": "/$nika:bytes"}]
