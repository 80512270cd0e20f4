import base64
import json
import uuid
from datetime import UTC, datetime

import jsonpatch
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builtins import Builtins

from nika.language.values import Bytes

NOW_NS = 1_700_000_000 * 10**9
call = Builtins(now_ns=NOW_NS)
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "a"]),
    lambda children: st.lists(children, max_size=4) | st.dictionaries(st.sampled_from(["a", "b/c", "~", ""]), children),
    max_leaves=8,
)


def test_assert_fails_unless_condition_is_true():
    assert call("assert", condition=True) is True
    assert call.get_error("assert", condition=False, message="too few") == "NIKA-BUILTIN-ASSERT-001: too few"
    assert "must be a boolean" in call.get_error("assert", condition="false")


def test_validate_reports_errors_and_fails_on_invalid_schema():
    schema = {"properties": {"on": {"type": "string"}}}
    assert call("validate", data="on: no", format="yaml", schema=json.dumps(schema)) == {"valid": True, "errors": []}
    report = call("validate", data={"on": 1}, schema=schema)
    assert report["valid"] is False
    assert ".on" in report["errors"][0]
    assert "VALIDATE-001" in call.get_error("validate", data=1, schema={"type": "whole"})
    assert "VALIDATE-001" in call.get_error("validate", data=1, schema="{")
    assert "VALIDATE-002" in call.get_error("validate", data="a: [", format="yaml", schema={})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(JSON_VALUES, JSON_VALUES)
def test_diff_patch_transforms_before_into_after(before, after):
    patch = call("json_diff", before={"x": before}, after={"x": after})
    assert json.dumps(jsonpatch.apply_patch({"x": before}, patch)["x"], sort_keys=True) == json.dumps(
        after, sort_keys=True
    )


def test_one_insertion_is_one_change():
    assert call("json_diff", before=[1, 2, 3], after=[1, 9, 2, 3]) == [{"op": "add", "path": "/1", "value": 9}]
    assert call("json_diff", before={"a": 1}, after={"a": 1.0}) == []
    assert "JSON_DIFF-001" in call.get_error("json_diff", before=Bytes(b""), after=1)


def test_merge_patch_removes_nulls_without_mutating_arguments():
    target = {"a": {"b": 1, "c": 2}, "d": [1], "e": None}
    merged = call("json_merge_patch", target=target, patch={"a": {"b": None}, "d": {"x": None, "y": [None]}})
    assert merged == {"a": {"c": 2}, "d": {"y": [None]}, "e": None}
    assert target["a"] == {"b": 1, "c": 2}
    assert "JSON_MERGE_PATCH-001" in call.get_error("json_merge_patch", target=[], patch={})


def test_uuid_follows_version_clock_and_seed():
    time_based, random = uuid.UUID(call("uuid")), uuid.UUID(call("uuid", version="v4"))
    assert (time_based.version, random.version, time_based.int >> 80) == (7, 4, NOW_NS // 10**6)
    assert call("uuid") != call("uuid")
    first, same, other = (Builtins(seed=seed, now_ns=0)("uuid") for seed in (0, 0, 1))
    assert first == same != other
    assert first == str(uuid.UUID(first))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"op": "now"}, "2023-11-14T22:13:20Z"),
        ({"op": "now", "tz": "Asia/Tokyo"}, "2023-11-15T07:13:20+09:00"),
        ({"op": "now", "format": "%F %s 100%%"}, "2023-11-14 1700000000 100%"),
        ({"op": "add", "base": "2024-01-31", "duration": "1mo"}, "2024-02-29T00:00:00Z"),
        ({"op": "add", "base": "2024-01-01T00:00:00+02:00", "duration": "P1DT1.5H"}, "2024-01-02T01:30:00+02:00"),
        ({"op": "subtract", "base": "2024-01-08T00:00:00Z", "duration": "1 week, 30m"}, "2023-12-31T23:30:00Z"),
        (
            {"op": "add", "base": "2024-03-30T12:00", "duration": "1d", "tz": "Europe/Paris"},
            "2024-03-31T12:00:00+02:00",
        ),
        (
            {"op": "add", "base": "2024-03-30T12:00", "duration": "24h", "tz": "Europe/Paris"},
            "2024-03-31T13:00:00+02:00",
        ),
        ({"op": "format", "input": "2024-06-30T23:30:00Z", "format": "%-d %B", "tz": "Europe/Paris"}, "1 July"),
        ({"op": "parse", "input": "01/02/2024 9:05", "format": "%d/%m/%Y %R"}, "2024-02-01T09:05:00Z"),
        ({"op": "parse", "input": "1700000000", "format": "%s"}, "2023-11-14T22:13:20Z"),
        ({"op": "diff", "start": "2024-03-31", "end": "2024-04-01", "unit": "hours", "tz": "Europe/Paris"}, 23),
        ({"op": "diff", "start": "2024-03-31", "end": "2024-04-01", "unit": "days", "tz": "Europe/Paris"}, 1),
        ({"op": "parse", "input": "2024 9 GMT", "format": "%Y %H %Z", "tz": "Asia/Tokyo"}, "2024-01-01T18:00:00+09:00"),
        ({"op": "parse", "input": "2024 9Z", "format": "%Y %HZ", "tz": "Asia/Tokyo"}, "2024-01-01T18:00:00+09:00"),
        ({"op": "parse", "input": "2024 3 PM", "format": "%Y %I %p"}, "2024-01-01T15:00:00Z"),
        ({"op": "parse", "input": "20240102T030405,5+0100"}, "2024-01-02T03:04:05.500000+01:00"),
        ({"op": "diff", "start": "2024-01-01T00:01:30Z", "end": "2024-01-01T00:00:00Z", "unit": "minutes"}, -1),
    ],
)
def test_date_operation(args, expected):
    assert call("date", **args) == expected


def test_now_uses_system_clock_without_virtual_clock():
    before, reported = datetime.now(UTC), datetime.fromisoformat(Builtins()("date", op="now"))
    assert before <= reported <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        ({"op": "now", "tz": "Europe/Pariss"}, "Did you mean `Europe/Paris`?"),
        ({"op": "now", "tz": "../x"}, "not an IANA time zone"),
        ({"op": "now", "format": "YYYY-MM-DD"}, "no strftime field"),
        ({"op": "now", "format": "%Q"}, "`%Q`"),
        ({"op": "parse", "input": "01/02/2024"}, "not an ISO 8601 timestamp"),
        ({"op": "parse", "input": "31/02/2024", "format": "%d/%m/%Y"}, "does not match"),
        ({"op": "parse", "input": "3 May", "format": "%d %B"}, "no year"),
        ({"op": "parse", "input": "1701010112345"}, "not an ISO 8601 timestamp"),
        ({"op": "parse", "input": "2024-01-01-05:00"}, "not an ISO 8601 timestamp"),
        ({"op": "parse", "input": "2024-01-01T10.5"}, "not an ISO 8601 timestamp"),
        ({"op": "parse", "input": "2024 3 PM", "format": "%Y %H %p"}, "`%p` needs `%I`"),
        ({"op": "parse", "input": "2024 3", "format": "%Y %I"}, "`%I` needs `%p`"),
        ({"op": "parse", "input": "2024-05", "format": "%Y-%W"}, "`%W` needs `%a`"),
        ({"op": "parse", "input": "2024 9 CET", "format": "%Y %H %Z"}, "only UTC and GMT"),
        ({"op": "add", "base": "2024-01-01", "duration": "1M"}, "not a duration"),
        ({"op": "add", "base": "2024-01-01", "duration": "99999y"}, "outside the years"),
        ({"op": "add", "base": "2024-01-01"}, "needs `duration`"),
    ],
)
def test_invalid_or_ambiguous_date_is_rejected(args, expected_message):
    failure = call.get_error("date", **args)
    assert "DATE-001" in failure
    assert expected_message in failure


def test_hash_matches_known_digests():
    assert call("hash", content="abc") == "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85"
    sha256 = call("hash", content=Bytes(b"abc"), algo="sha256", encoding="base64")
    assert sha256 == "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="
    assert call("hash", content={"b": 1, "a": [2]}) == call("hash", content='{"a":[2],"b":1}')
    assert "HASH-001" in call.get_error("hash", content="abc", algo="md5")


def test_signing_accepts_every_key_format():
    key = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    public, signature = key.public_key(), key.sign(b"abc").hex()
    for text in (
        key.private_bytes_raw().hex(),
        base64.b64encode(key.private_bytes_raw()).decode(),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
    ):
        assert call("hash", op="sign", content="abc", key=text) == signature
    for text in (
        public.public_bytes_raw().hex(),
        base64.b64encode(public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).decode(),
        public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
    ):
        assert call("hash", op="verify", content="abc", public_key=text, signature=signature) is True
        assert call("hash", op="verify", content="abd", public_key=text, signature=signature) is False
        assert call("hash", op="verify", content="abc", public_key=text, signature="not hex") is False
    failure = call.get_error("hash", op="sign", content="abc", key="hunter2")
    assert "HASH-001" in failure
    assert "hunter2" not in failure
