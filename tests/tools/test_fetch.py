# ruff: noqa: F401, F811 (imported fixtures)
import email
import email.policy
import gzip
import json
import socket
import ssl
import subprocess
from urllib.parse import parse_qs

import pytest
from support.web_server import RecordingServer, names, other_site, run_with_context, site

from nika.errors import NikaError
from nika.language.permits import Permits
from nika.language.values import Bytes
from nika.tools.fetch import exchange
from nika.tools.fetch.tool import fetch_url as fetch_tool

FETCH_ERROR_CODE = "NIKA-BUILTIN-FETCH-001"


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def fetch(tmp_path):
    def call(url, run_options=None, **args):
        return run_with_context(
            tmp_path, lambda context: fetch_tool({"url": url, **args}, context), **(run_options or {})
        )

    return call


@pytest.fixture
def fetch_error(fetch):
    def call(url, run_options=None, **args):
        with pytest.raises(NikaError) as caught:
            fetch(url, run_options, **args)
        return caught.value

    return call


def permit_hosts(*hosts, **other_permits):
    return {"permits": Permits(hosts=hosts, **other_permits)}


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"])
def test_method_and_headers_are_sent(fetch, site, method):
    output = fetch(site.add_page("/", "ok", "text/plain"), method=method, headers={"X-Count": 3, "X-On": True})
    (request,) = site.requests
    assert (request.method, request.headers["x-count"], request.headers["x-on"]) == (method, "3", "true")
    assert output == ("" if method == "HEAD" else "ok")


@pytest.mark.parametrize(
    ("body", "content_type", "expected_body"),
    [
        ({"a": [1, "é"]}, "application/json", '{"a":[1,"é"]}'.encode()),
        (False, "application/json", b"false"),
        ("é", "text/plain; charset=utf-8", "é".encode()),
        (Bytes(b"\x00\xff"), "application/octet-stream", b"\x00\xff"),
    ],
)
def test_content_type_follows_body_type(fetch, site, body, content_type, expected_body):
    fetch(site.add_page("/"), method="POST", body=body)
    assert (site.requests[0].headers["content-type"], site.requests[0].body) == (content_type, expected_body)


def test_explicit_content_type_overrides_default(fetch, site):
    fetch(site.add_page("/"), method="POST", body="<a/>", headers={"Content-Type": "application/xml"})
    assert site.requests[0].headers.get_all("content-type") == ["application/xml"]


def test_bytes_inside_json_are_refused(fetch_error, site):
    assert fetch_error(site.add_page("/"), method="POST", body={"a": Bytes(b"x")}).code == "NIKA-VAR-007"


def test_form_fields_are_escaped(fetch, site):
    fetch(site.add_page("/"), method="POST", form={"q": "a&admin=1 é", "n": 2, "on": False})
    assert parse_qs(site.requests[0].body.decode()) == {"q": ["a&admin=1 é"], "n": ["2"], "on": ["false"]}


def test_multipart_sends_text_and_files(fetch, site, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89\r\n\x00")
    parts = [{"name": 'x"\r\nEvil: 1', "value": "é\r\n--"}, {"name": "file", "path": "./a.png"}]
    fetch(site.add_page("/"), permit_hosts("127.0.0.1", read=("./a.png",)), method="POST", multipart=parts)
    (request,) = site.requests
    mime_headers = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    text, file = email.message_from_bytes(mime_headers + request.body, policy=email.policy.HTTP).iter_parts()
    assert (text.keys(), text.get_payload(decode=True)) == (["Content-Disposition"], "é\r\n--".encode())
    assert (file.get_filename(), file.get_content_type(), file.get_content()) == ("a.png", "image/png", b"\x89\r\n\x00")


def test_upload_respects_read_permit_and_size_limit(fetch_error, site, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "private").write_text("x")
    (tmp_path / "in/link").symlink_to("../private")
    with open(tmp_path / "in/big", "wb") as file:
        file.truncate(33 << 20)

    def upload(path):
        run_options = permit_hosts("127.0.0.1", read=("./in/**",))
        return fetch_error(site.url, run_options, method="POST", multipart=[{"name": "f", "path": path}])

    assert upload("in/link").code == "NIKA-SEC-004"
    assert "32 MiB" in upload("in/big").message
    assert "no file" in upload("in/none").message
    assert not site.requests


@pytest.mark.parametrize("headers", [{"a": "1\r\nb: 2"}, {"a": "1\n"}, {"a: 1\r\nb": "2"}, {"Host": "elsewhere.test"}])
def test_header_injection_and_host_override_are_rejected(fetch_error, site, headers):
    assert fetch_error(site.add_page("/"), headers=headers).code == FETCH_ERROR_CODE
    assert not site.requests


def test_non_ascii_header_value_is_refused_with_advice(fetch_error, site):
    error = fetch_error(site.add_page("/"), headers={"x-title": "Zoë"})
    assert "the value of the `x-title` header is not ASCII" in error.message
    assert "`@uri`" in error.message
    assert site.requests == []


@pytest.mark.parametrize(("status", "transient"), [(304, False), (404, False), (408, True), (429, True), (503, True)])
def test_non_2xx_status_fails(fetch_error, site, status, transient):
    error = fetch_error(site.add_page("/a?key=k3y", status=status))
    assert (error.code, error.transient) == (FETCH_ERROR_CODE, transient)
    assert error.details == {"failure": "status", "status_code": status}
    assert "k3y" not in error.message


def test_error_includes_response_body_and_retry_after(fetch_error, site):
    error = fetch_error(site.add_page("/", '{"error": "slow down"}', "application/json", 429, Retry_After="7"))
    assert "slow down" in error.message
    assert error.details["retry_after_secs"] == 7


def test_long_error_body_is_truncated_at_word_boundary(fetch_error, site):
    assert "sk-" not in fetch_error(site.add_page("/", "a " * 195 + "sk-" + "9" * 40, "text/plain", 400)).message


@pytest.mark.parametrize("url", ["example.test/a", "ftp://example.test/", "http://", "http://a b/"])
def test_non_http_url_is_rejected(fetch_error, url):
    assert fetch_error(url).code == FETCH_ERROR_CODE


def test_connection_failure_is_transient(fetch_error):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        error = fetch_error(f"http://127.0.0.1:{reserved.getsockname()[1]}/")
    assert error.transient
    assert "refused" in error.message


def test_task_timeout_replaces_default_timeout(fetch, fetch_error, site, monkeypatch):
    monkeypatch.setattr(exchange, "DEFAULT_TIMEOUT_SECONDS", 0.05)
    error = fetch_error(site.add_page("/never", delay=60))
    assert error.transient
    assert "`timeout:`" in error.message
    assert fetch(site.add_page("/slow", "late", "text/plain", delay=0.2), {"has_task_timeout": True}) == "late"


def test_size_limit_applies_after_decompression(fetch, fetch_error, site):
    assert fetch(site.add_page("/", gzip.compress(b"small"), "text/plain", Content_Encoding="gzip")) == "small"
    error = fetch_error(site.add_page("/", gzip.compress(bytes(33 << 20), 1), "text/plain", Content_Encoding="gzip"))
    assert "larger than" in error.message
    assert not error.transient


@pytest.mark.parametrize(("status", "method"), [(301, "GET"), (302, "GET"), (303, "GET"), (307, "POST"), (308, "POST")])
def test_same_origin_redirect_keeps_credentials(fetch, site, status, method):
    site.add_page("/b", "there", "text/plain")
    url = site.add_page("/a", status=status, Location="b#part")
    assert fetch(url, method="POST", body="x", headers={"x-api-key": "k"}) == "there"
    last = site.requests[-1]
    assert (last.method, last.body, last.headers["x-api-key"]) == (method, b"x" if method == "POST" else b"", "k")


def test_cross_origin_redirect_drops_credentials_permanently(fetch, site, other_site):
    url = site.add_page("/", status=302, Location=other_site.add_page("/", status=302, Location=site.add_page("/back")))
    fetch(url.replace("//", "//me:pw@"), headers={"X-Api-Key": "k", "Cookie": "c", "Accept": "a/b"})
    assert site.requests[0].headers["authorization"] == "Basic bWU6cHc="
    for request in (other_site.requests[0], site.requests[1]):
        assert [request.headers[name] for name in ("x-api-key", "cookie", "authorization")] == [None] * 3
        assert request.headers["accept"] == "a/b"


def test_body_is_not_sent_to_another_origin(fetch_error, site, other_site):
    url = site.add_page("/", status=307, Location=other_site.add_page("/"))
    assert "another origin" in fetch_error(url, method="POST", form={"password": "p"}).message
    assert not other_site.requests


def test_redirect_count_is_limited(fetch_error, site):
    urls = [site.add_page(f"/{index}", status=302, Location=f"/{index + 1}") for index in range(11)]
    assert "more than 10" in fetch_error(urls[0]).message
    assert len(site.requests) == 11


@pytest.mark.parametrize("location", [None, "/café"])
def test_unreadable_location_header_is_reported(fetch_error, site, location):
    assert "`Location`" in fetch_error(site.add_page("/", status=302, Location=location)).message


@pytest.mark.parametrize(
    ("host", "code"),
    [("elsewhere.test", "NIKA-SEC-004"), ("localhost", "NIKA-SEC-005"), ("rebound.test", "NIKA-SEC-005")],
)
def test_each_redirect_is_checked_against_permits_and_addresses(fetch_error, site, other_site, names, host, code):
    names.addresses = dict.fromkeys(["elsewhere.test", "localhost", "rebound.test"], ("127.0.0.1",))
    url = site.add_page("/", status=302, Location=f"http://{host}:{other_site.server_port}/")
    assert fetch_error(url, permit_hosts("127.0.0.1", "rebound.test")).code == code
    assert not other_site.requests


@pytest.mark.parametrize("host", ["127.0.0.1", "2130706433", "0x7f.1", "api.test@127.0.0.1", "１２７.０.０.１"])
def test_wildcard_permit_excludes_every_loopback_notation(fetch_error, site, host):
    assert fetch_error(f"http://{host}:{site.server_port}/", permit_hosts("*")).code == "NIKA-SEC-005"
    assert not site.requests


def test_connection_uses_checked_address(fetch, names):
    # The system would answer 127.0.0.1, where this port is bound and closed.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with RecordingServer(address=("127.0.0.2", closed.getsockname()[1])) as pinned:
            pinned.add_page("/", "pinned", "text/plain")
            names.addresses["localhost"] = ["127.0.0.2"]
            assert fetch(f"http://localhost:{pinned.server_port}/", permit_hosts("localhost")) == "pinned"


def test_unresolvable_host_is_reported(fetch_error, names):
    assert "no address was found for `typo.test`" in fetch_error("http://typo.test/", permit_hosts("typo.test")).message


def test_code_is_refused_on_any_hop_unless_lifted(fetch, fetch_error, site):
    url = site.add_page("/latest", status=302, Location=site.add_page("/install.SH?v=1", "echo", "text/plain"))
    assert fetch_error(url).code == "NIKA-SEC-004"
    assert site.paths == ["/latest"]
    assert fetch(url, {"code_is_data": True}) == "echo"


def test_self_signed_certificate_requires_system_trust(fetch, fetch_error, tmp_path, monkeypatch):
    pem = tmp_path / "site.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-addext", "basicConstraints=CA:FALSE", "-keyout", tmp_path / "key.pem", "-out", pem]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, tmp_path / "key.pem")
    with RecordingServer(tls) as secure:
        error = fetch_error(secure.add_page("/", "trusted", "text/plain"))
        assert "certificate" in error.message
        assert not error.transient
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert fetch(secure.url) == "trusted"


class TestProxy:
    @pytest.fixture(autouse=True)
    def proxy(self, other_site, names, monkeypatch):
        monkeypatch.setenv("HTTP_PROXY", other_site.url)
        other_site.add_page("http://api.test/a", json.dumps("proxied"), "application/json")
        return other_site

    def test_host_resolved_only_by_proxy_is_reached(self, fetch):
        assert fetch("http://api.test/a", permit_hosts("api.test")) == '"proxied"'

    def test_permits_and_blocked_addresses_still_apply(self, fetch_error, proxy, names):
        assert fetch_error("http://api.test/a", permit_hosts("other.test")).code == "NIKA-SEC-004"
        names.addresses["api.test"] = ["127.0.0.1"]
        assert fetch_error("http://api.test/a", permit_hosts("api.test")).code == "NIKA-SEC-005"
        assert not proxy.requests

    def test_loopback_and_no_proxy_hosts_bypass_proxy(self, fetch, fetch_error, site, proxy, monkeypatch):
        monkeypatch.setenv("NO_PROXY", ".test")
        assert fetch(site.add_page("/", "direct", "text/plain")) == "direct"
        assert "no address" in fetch_error("http://api.test/a", permit_hosts("api.test")).message
        assert not proxy.requests


class TestTraverse:
    def test_crawl_is_breadth_first_same_origin_and_obeys_robots(self, fetch, site, other_site):
        site.add_page("/robots.txt", "User-agent: *\nDisallow: /private\nAllow: /private/open", "text/plain")
        links = ["/a", "/a#x", "/", "/private/x", other_site.add_page("/"), "/gone", "/away", "/x.js", "/private/open"]
        mime_headers = "<title>Home</title><style>#add{color:#FF0000}</style><h1>Hi</h1><img src=l.png>"
        root = site.add_page("/", mime_headers + "".join(f'<a href="{link}"></a>' for link in links))
        site.add_page("/a", "<a href=deep>on</a><img src=l.png>")
        site.add_page("/away", status=302, Location=other_site.url)
        site.add_page("/private/open", b"\xff\x00", "image/png")
        site.add_page("/deep", "word " * 2000)
        crawl = fetch(root, traverse={"max_pages": 25})
        pages = {page["url"].removeprefix(site.url): page for page in crawl["pages"]}
        assert list(pages) == ["/", "/a", "/gone", "/away", "/x.js", "/private/open", "/deep"]
        assert (pages["/"]["title"], pages["/"]["headings"], len(pages["/deep"]["text"])) == ("Home", ["Hi"], 4000)
        assert pages["/gone"] == {"url": f"{site.url}/gone", "status": 404}
        assert "one origin" in pages["/away"]["error"]
        assert "NIKA-SEC-004" in pages["/x.js"]["error"]
        assert (crawl["page_count"], crawl["assets"]) == (7, {"images": [f"{site.url}/l.png"], "colors": ["#ff0000"]})
        assert not other_site.requests
        assert "/private/x" not in site.paths

    def test_max_pages_bounds_the_requests(self, fetch, site):
        root = site.add_page("/", "".join(f"<a href=/{n}></a>" for n in range(50)))
        assert fetch(root, traverse={"max_pages": 3})["page_count"] == 3
        assert site.paths == ["/robots.txt", "/", "/0", "/1"]

    def test_disallowed_root_fails_unless_robots_are_ignored(self, fetch, fetch_error, site):
        site.add_page("/robots.txt", "\ufeffuser-agent: *\r\ndisallow: /\r\n", "text/plain")
        assert "robots.txt" in fetch_error(site.add_page("/"), traverse={"max_pages": 1}).message
        assert fetch(site.url, traverse={"max_pages": 1, "respect_robots": False})["page_count"] == 1
        assert site.paths == ["/robots.txt", "/"]

    def test_unreachable_robots_file_disallows_the_crawl(self, fetch_error, site):
        site.add_page("/robots.txt", status=503)
        error = fetch_error(site.add_page("/"), traverse={"max_pages": 1})
        assert "robots.txt" in error.message
        assert error.transient
        assert site.paths == ["/robots.txt"]

    def test_redirected_root_is_crawled_without_credentials(self, fetch, site, other_site):
        root = site.add_page("/", status=301, Location=other_site.add_page("/", "<a href=/a></a>"))
        fetch(root, traverse={"max_pages": 5}, headers={"x-api-key": "k"})
        assert other_site.paths == ["/robots.txt", "/", "/a"]
        assert not any(request.headers["x-api-key"] for request in other_site.requests)
