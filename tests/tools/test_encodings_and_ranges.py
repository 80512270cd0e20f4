"""Line ranges of `nika:read`, binary content, digest formats and CSV columns."""

import hashlib
from base64 import b64encode

import pytest
from support.builtins import Builtins

from nika.language.values import Bytes

DATA = b"\x00\xff"


@pytest.mark.parametrize(
    ("line_range", "expected"),
    [
        ({"limit": 1}, "a\r\n"),
        ({"offset": 2, "limit": 1}, "b\fc\n"),
        ({"offset": 3, "limit": 10**30}, "d"),
        ({"offset": 10**30}, ""),
    ],
)
def test_read_returns_a_range_of_lines(tmp_path, line_range, expected):
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbfa\r\nb\fc\nd")
    assert Builtins(tmp_path)("read", path="log", **line_range) == expected


def test_write_decodes_a_binary_object(tmp_path):
    Builtins(tmp_path)("write", path="data", content={"bytes_base64": "AP8=", "len": 2})
    assert (tmp_path / "data").read_bytes() == DATA


@pytest.mark.parametrize(
    ("content", "content_encoding"),
    [("00FF", "hex"), ("AP8=", "base64"), ({"bytes_base64": "AP8=", "len": 2}, "base64"), (Bytes(DATA), "base64")],
)
def test_hash_digests_the_decoded_bytes(content, content_encoding):
    digest = Builtins()("hash", content=content, content_encoding=content_encoding, algo="sha256", encoding="oci")
    assert digest == f"sha256:{hashlib.sha256(DATA).hexdigest()}"


def test_hash_writes_subresource_integrity():
    expected = b64encode(hashlib.sha384(b"a").digest()).decode()
    assert Builtins()("hash", content="a", algo="sha384", encoding="sri") == f"sha384-{expected}"


@pytest.mark.parametrize(
    "args",
    [
        {"content": None},
        {"content": "a", "encoding": "sri"},
        {"content": "00 ff", "content_encoding": "hex"},
        {"content": "AP8", "content_encoding": "base64"},
        {"content": {"bytes_base64": "AP8=", "len": 3}, "content_encoding": "base64"},
    ],
)
def test_hash_refuses_invalid_content(args):
    assert Builtins().get_error("hash", **args).startswith("NIKA-BUILTIN-HASH-001")


@pytest.mark.parametrize(("rows", "expected"), [([], "z,y\n"), ([{"b": 1, "a": 2, "z": 3}], "z,y,a,b\n3,,2,1\n")])
def test_named_columns_come_first(rows, expected):
    assert Builtins()("convert", input=rows, source="json", to="csv", columns=["z", "y", "z"]) == expected
