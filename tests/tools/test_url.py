"""`nika:url`. Nothing here makes a request."""

import pytest
from support.builtins import Builtins

call = Builtins()
LOOKALIKE = "ex\u0430mple.com"  # with a Cyrillic letter


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTPS:Shop.Example.co.uk:443/a/b/", {"registrable_domain": "example.co.uk", "port": None, "path_depth": 2}),
        ("https://u:p@ex%61mple.com./a//b", {"host": "example.com.", "has_userinfo": True, "path_depth": 3}),
        (f"https://{LOOKALIKE}", {"host": LOOKALIKE, "mixed_scripts": True, "confusable_skeleton": "exarnple.corn"}),
        ("https://xn--fa-hia.de", {"host": "xn--fa-hia.de", "unicode_host": "faß.de"}),
        ("https://пример.com", {"mixed_scripts": False}),
        ("https://a.公司.cn", {"public_suffix": "xn--55qx5d.cn"}),
        ("https://日本のコーヒー1.jp", {"mixed_scripts": False}),
        ("https://alice.github.io", {"public_suffix": "github.io", "registrable_domain": "alice.github.io"}),
        ("https://www.ck", {"public_suffix": "ck", "registrable_domain": "www.ck"}),
        ("https://localhost", {"public_suffix": "localhost", "registrable_domain": None}),
        ("https://example..com", {"public_suffix": None, "shortener": False}),
        ("https://www.bit.ly/x", {"shortener": True}),
        ("http://0300.0250.0x1.01", {"host": "192.168.1.1", "ip_literal": "v4"}),
        ("foo://[2001:DB8:0::1]", {"ascii_host": "[2001:db8::1]", "ip_literal": "v6"}),
        ("market://Details?id=x", {"host": "Details", "ascii_host": None, "path_depth": 0}),
        ("mailto:a@example.com", {"host": None, "path_depth": None, "shortener": None}),
        ("file://localhost/x", {"host": "", "mixed_scripts": None}),
        ("file://server.example.com/x", {"ascii_host": "server.example.com", "public_suffix": None}),
    ],
)
def test_members(url, expected):
    output = call("url", url=url)
    assert {name: output[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("url", "names", "expected"),
    [
        ("https://examp1e.co.uk", ["other.com", "EXAMPLE", "example"], {"name": "EXAMPLE", "distance": 0}),
        ("https://ca.com", ["abc.com"], {"name": "abc.com", "distance": 2}),
    ],
)
def test_closest_name(url, names, expected):
    assert call("url", url=url, compare_to=names)["closest"] == expected


def test_error_does_not_quote_the_password():
    error = call.get_error("url", url="https://user:hunter2@example.com:99999")
    assert error.startswith("NIKA-BUILTIN-URL-001")
    assert "hunter2" not in error


@pytest.mark.parametrize("name", ["", "example.com.", "https://example.com", "example.123", "10.0.0.1", 1])
def test_invalid_name_is_refused(name):
    assert call.get_error("url", url="https://example.com", compare_to=[name]).startswith("NIKA-BUILTIN-URL-002")
