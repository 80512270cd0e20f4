# ruff: noqa: F401, F811 (imported fixtures)
"""The `response` and `redirects` arguments of `nika:fetch`, and the classes of its failures."""

import hashlib
import ssl
import subprocess

import pytest
from pyreqwest.http import Url
from support.web_server import RecordingServer, run_with_context, site

from nika.errors import NikaError
from nika.tools.fetch import exchange
from nika.tools.fetch.link_headers import parse_links
from nika.tools.fetch.notify import build_webhook_payload
from nika.tools.fetch.tool import fetch_url

TLS_RESPONSE = {"accept": ["2xx"], "tls": True}


@pytest.fixture
def fetch(tmp_path):
    return lambda url, **args: run_with_context(tmp_path, lambda context: fetch_url({"url": url, **args}, context))


@pytest.fixture
def get_error(fetch):
    def call(url, **args):
        with pytest.raises(NikaError) as caught:
            fetch(url, **args)
        return caught.value

    return call


@pytest.fixture
def tls_site(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -set_serial 0x80ff -subj /O=Test/CN=site"
    names = "subjectAltName=IP:127.0.0.1,DNS:*.site.test,email:a@site.test"
    command = ["openssl", "req", *options.split(), "-addext", names, "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with RecordingServer(context) as server:
        server.certificate = certificate
        server.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).hexdigest()
        yield server


@pytest.mark.parametrize(("status", "accept"), [(404, [200, 404]), (418, ["4xx"]), (999, ["5xx"])])
def test_accepted_status_is_data(fetch, site, status, accept):
    url = site.add_page("/a?key=1", "no", "text/plain", status)
    assert fetch(url, response={"accept": accept}) == {"status_code": status, "url": f"{site.url}/a", "body": "no"}


def test_accept_replaces_the_default(get_error, site):
    error = get_error(site.add_page("/"), response={"accept": ["4xx"]})
    assert error.details == {"failure": "status", "status_code": 200, "accepted": ["4xx"]}


def test_extraction_failure_has_the_status(get_error, site):
    error = get_error(site.add_page("/", "<p>", status=404), response={"accept": [404]}, mode="jq", jq=".")
    assert error.details == {"failure": "extract", "status_code": 404, "accepted": [404]}


@pytest.mark.parametrize(("status", "failure"), [(200, "too_large"), (500, "status")])
def test_status_is_judged_before_the_body(get_error, site, monkeypatch, status, failure):
    monkeypatch.setattr(exchange, "MAX_BODY_BYTES", 4)
    assert get_error(site.add_page("/", "12345", status=status)).details["failure"] == failure


def test_hops_list_each_response(fetch, site):
    site.add_page("/b?x=1", "end", "text/plain")
    hops = fetch(site.add_page("/a", status=302, Location="/b?x=1"), redirects={})["hops"]
    assert [(hop["url"], hop["status_code"], hop["location"]) for hop in hops] == [
        (f"{site.url}/a", 302, "/b?x=1"),
        (f"{site.url}/b?x=1", 200, None),
    ]


def test_unfollowed_location_has_no_userinfo(fetch, site):
    url = site.add_page("/", status=302, Location="https://user:password@site.test/x")
    output = fetch(url, redirects={"follow": False}, response={"accept": ["3xx"]})
    assert output["hops"][0]["location"] == "https://site.test/x"


@pytest.mark.parametrize(
    ("redirects", "expected"), [({}, {"stopped": "loop", "first_hop": 0}), ({"max": 0}, {"stopped": "limit", "max": 0})]
)
def test_loop_and_limit_are_distinguished(get_error, site, redirects, expected):
    site.add_page("/b", status=302, Location="/a#fragment")
    details = get_error(site.add_page("/a", status=302, Location="/b"), redirects=redirects).details["redirects"]
    del details["hops"]
    assert details == expected


def test_denied_hop_is_named_by_its_host(get_error, site):
    error = get_error(site.add_page("/", status=302, Location="http://localhost:1/private?key=1"), redirects={})
    assert error.details["redirects"]["hops"][0]["location"] == "localhost"


def test_headers_are_listed_without_credentials(fetch, site):
    url = site.add_page("/items?key=1", Set_Cookie="session=1", Link='<?page=2>; rel="next"')
    output = fetch(url, response={"accept": [200], "headers": True})
    assert {"name": "set-cookie", "value": "[redacted]"} in output["headers"]
    assert [(link["href"], link["rel"]) for link in output["links"]] == [(f"{site.url}/items?page=2", ["next"])]
    assert "headers_left_out" not in output


def test_link_field_is_parsed_past_a_malformed_member():
    field = """broken, </a,b>; REL="Next last"; rel=up; title*=UTF-8'de'n%c3%a4chste; x="1,\\"2"; anchor=#top"""
    assert list(parse_links(field, Url("https://site.test/p"))) == [
        {
            "href": "https://site.test/a,b",
            "rel": ["next", "last"],
            "anchor": "https://site.test/p#top",
            "type": None,
            "hreflang": None,
            "title": "nächste",
            "params": {"x": '1,"2'},
        }
    ]


@pytest.mark.parametrize(("status", "failure"), [(202, "challenge"), (503, "status")])
def test_bot_challenge_is_a_permanent_failure(get_error, site, status, failure):
    error = get_error(site.add_page("/", status=status, x_amzn_waf_action="other, CAPTCHA"))
    assert (error.details["failure"], error.details["challenge"]["value"], error.transient) == (
        failure,
        "captcha",
        False,
    )


@pytest.mark.parametrize(("headers", "is_transient"), [({}, False), ({"Idempotency-Key": "1"}, True)])
def test_failed_post_is_transient_only_with_an_idempotency_key(get_error, site, headers, is_transient):
    assert get_error(site.add_page("/", status=503), method="POST", headers=headers).transient is is_transient


def test_legacy_text_is_decoded_as_windows_1252(fetch, site):
    assert fetch(site.add_page("/", b"caf\xe9", "text/csv")) == "café"


def test_tls_session_is_reported(fetch, tls_site, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls_site.certificate))
    output = fetch(tls_site.add_page("/", "ok", "text/plain"), response=TLS_RESPONSE)
    certificate = output["tls"]["certificate"]
    assert (output["body"], output["tls"]["version"]) == ("ok", "1.3")
    assert certificate["subject"] == [{"type": "O", "value": "Test"}, {"type": "CN", "value": "site"}]
    assert certificate["san"] == [{"type": "ip", "value": "127.0.0.1"}, {"type": "dns", "value": "*.site.test"}]
    assert (certificate["serial"], certificate["san_left_out"]) == ("80ff", 1)


def test_failed_handshake_reports_the_certificate(get_error, tls_site):
    details = get_error(tls_site.add_page("/"), response=TLS_RESPONSE).details
    assert (details["failure"], details["certificate"]["fingerprint_sha256"]) == ("tls", tls_site.fingerprint)
    assert tls_site.requests == []


def test_tls_is_null_over_http(fetch, site):
    assert fetch(site.add_page("/"), response=TLS_RESPONSE)["tls"] is None


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("https://hooks.slack.com/services/a/b", {"text": "[warn] &lt;a_b&gt;", "mrkdwn": False}),
        ("https://discord.com/api/webhooks/1/a", {"content": r"\[warn\] \<a\_b\>", "allowed_mentions": {"parse": []}}),
        ("https://discord.com/api/webhooks/1/a/slack", {"message": "<a_b>", "severity": "warn"}),
    ],
)
def test_webhook_payload_fits_its_receiver(target, expected):
    assert build_webhook_payload({"message": "<a_b>", "severity": "warn"}, Url(target)) == expected
