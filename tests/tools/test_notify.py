# ruff: noqa: F401, F811 (imported fixtures)
import json

import pytest
from support.web_server import other_site, run_with_context, site

from nika.errors import NikaError
from nika.language.permits import Permits
from nika.tools.fetch.notify import send_notification


@pytest.fixture
def send_and_capture(site, tmp_path):
    def call(**args):
        target = site.add_page("/hook", status=204)
        assert (
            run_with_context(tmp_path, lambda context: send_notification({"target": target, **args}, context)) is None
        )
        return json.loads(site.requests[-1].body)

    return call


def get_error(directory, target, hosts=("127.0.0.1",), **args):
    with pytest.raises(NikaError) as caught:
        run_with_context(
            directory,
            lambda context: send_notification({"target": target, "message": "m", **args}, context),
            Permits(hosts=hosts),
        )
    return caught.value


def test_webhook_receives_message_severity_and_data(send_and_capture):
    assert send_and_capture(message='a "b"\n') == {"message": 'a "b"\n', "severity": "info"}
    assert send_and_capture(message="m", severity="warning", data=[0]) == {
        "message": "m",
        "severity": "warning",
        "data": [0],
    }


def test_chat_message_escapes_mentions_and_markup(send_and_capture):
    slack = send_and_capture(channel="slack", message="<!channel> a&b", severity="critical", data={"n": 1})
    assert (slack["text"], slack["mrkdwn"]) == ('critical: &lt;!channel&gt; a&amp;b\n{"n":1}', False)
    discord = send_and_capture(channel="discord", message="@everyone [x](y)")
    assert (discord["content"], discord["allowed_mentions"]) == (r"@everyone \[x\](y)", {"parse": []})


def test_overlong_discord_message_is_rejected(tmp_path, site):
    assert "2,000" in get_error(tmp_path, site.url, channel="discord", message="x" * 2001).message


def test_delivery_error_is_typed_and_omits_webhook_path(tmp_path, site):
    error = get_error(tmp_path, site.add_page("/T0KEN", status=503, Retry_After="2"))
    assert (error.code, error.transient, error.details["retry_after_secs"]) == ("NIKA-BUILTIN-NOTIFY-002", True, 2)
    assert "T0KEN" not in error.message


def test_redirect_to_get_is_not_a_delivery(tmp_path, site):
    assert (
        get_error(tmp_path, site.add_page("/", status=302, Location=site.add_page("/login"))).details["status_code"]
        == 302
    )


def test_wildcard_permit_excludes_loopback(tmp_path, site):
    assert get_error(tmp_path, site.add_page("/"), hosts=("*",)).code == "NIKA-SEC-005"
    assert not site.requests
