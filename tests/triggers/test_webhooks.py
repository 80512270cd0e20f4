import json
import socket
from urllib.parse import urlencode, urlsplit

import pytest
from support.nika_server import NikaServer, get_error
from support.project import Project, wait_until
from support.triggers import ECHO_WORKFLOW, SECRET, list_outputs, post_webhook, sign_body

from nika.application.triggers.webhooks import parse_body
from nika.errors import UsageError

SETTINGS = """
    triggers:
      job: {workflow: job.nika, webhook: {secret_env: HOOK_SECRET}, inputs: {text: "${{ trigger.body.text }}"}}
      whole: {workflow: job.nika, webhook: {secret_env: HOOK_SECRET}, inputs: {text: "all ${{ trigger }}"}}
      small: {workflow: broken.nika, webhook: {secret_env: HOOK_SECRET, max_body_bytes: 100}, max_queued: 1}
      daily: {workflow: job.nika, schedule: "0 9 29 2 *"}
"""
BEARER = {"authorization": f"Bearer {SECRET}"}
FORM = "application/x-www-form-urlencoded"
MULTIPART_BODY = '--b\r\nContent-Disposition: form-data; name="text"\r\n\r\nété\r\n--b--\r\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("webhooks") / "project")
    for name, text in (("job.nika", ECHO_WORKFLOW), ("broken.nika", ECHO_WORKFLOW), ("nika.yaml", SETTINGS)):
        project.write(name, text)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        nika_server = NikaServer(project)
    nika_server.project = project
    yield nika_server
    nika_server.http.close()
    nika_server.stop()


def send_raw_request(server, head):
    """Return the status of the response to `head`, which no client library has normalized or completed."""
    with socket.create_connection(("127.0.0.1", urlsplit(server.origin).port), timeout=30) as connection:
        connection.sendall(head.encode())
        return int(connection.recv(4096).split()[1])


def wait_for_queues(server):
    wait_until(lambda: not any(trigger["unfinished"] for trigger in server.get("triggers")["triggers"][:2]))


def test_repeated_delivery_starts_nothing(server):
    first, second = (post_webhook(server.http, server.origin, "repeated", "id-1") for _ in range(2))
    wait_for_queues(server)

    assert (first.status_code, second.status_code) == (202, 200)
    assert first.json() == second.json()
    assert list_outputs(server.project).count("repeated") == 1


@pytest.mark.parametrize(
    "headers",
    [
        {},  # the client sends the API's token
        {"authorization": "Bearer"},
        {"authorization": "Bearer é".encode()},
        sign_body(b"{}", "another secret"),
        sign_body(b"another body"),
    ],
)
def test_wrong_credential_is_refused(server, headers):
    response = server.http.post(f"{server.origin}/hooks/job", content=b"{}", headers=headers)
    assert get_error(response) == (401, "NIKA-TRIGGER-002")


def test_secret_opens_nothing_else(server):
    assert server.http.get("triggers", headers=BEARER).status_code == 401
    assert server.http.post(f"{server.origin}/hooks/daily", headers=BEARER).status_code == 404


def test_secret_is_stored_nowhere(server):
    headers = {**BEARER, "x-token": SECRET, "x-event": "push"}
    server.http.post(f"{server.origin}/hooks/whole?token={SECRET}", json={}, headers=headers)
    wait_for_queues(server)

    assert '"x-event":"push"' in list_outputs(server.project)[-1]
    assert SECRET.encode() not in server.project.read_stored_bytes()


@pytest.mark.parametrize(
    ("request_line", "expected_status"),
    [("POST /hooks/whole", 202), ("GET /", 403), ("GET /api/server", 401), ("GET /hooks/../index.html", 404)],
)
def test_public_host_of_a_proxy_reaches_only_the_hooks(server, request_line, expected_status):
    head = f"{request_line} HTTP/1.1\r\nHost: hooks.example.com\r\nAuthorization: Bearer {SECRET}\r\n\r\n"
    assert send_raw_request(server, head) == expected_status


@pytest.mark.parametrize(
    "rest", ["Content-Length: 101\r\n\r\n", f"Transfer-Encoding: chunked\r\n\r\n65\r\n{'a' * 101}\r\n"]
)
def test_large_body_is_refused_before_it_has_been_sent_whole(server, rest):
    assert send_raw_request(server, f"POST /hooks/small HTTP/1.1\r\nHost: a\r\n{rest}") == 413


def test_full_queue_asks_the_sender_to_retry(server):
    server.project.write("broken.nika", "so that its queue does not drain")
    responses = [
        server.http.post(f"{server.origin}/hooks/small", headers={**BEARER, "idempotency-key": key}) for key in "aba"
    ]
    assert [response.status_code for response in responses] == [202, 503, 200]
    assert int(responses[1].headers["retry-after"]) > 0


def test_api_fires_a_trigger_and_lists_its_history(server):
    delivery_id = server.post("triggers/daily/fire").json()["delivery"]
    wait_until(lambda: server.get("triggers/daily/deliveries")["deliveries"][0]["state"] == "success")

    trigger = server.get("triggers")["triggers"][-1]
    assert trigger["last"]["id"] == delivery_id
    assert [time[4:] for time in trigger["next"]] == ["-02-29T09:00:00Z"] * 3
    assert get_error(server.post("triggers/unknown/fire")) == (404, "NIKA-TRIGGER-001")


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        ('\ufeff{"text": "été"}', "application/json; charset=utf-8", {"text": "été"}),
        ('["\\ud83d"]', "application/cloudevents+json", ["\ufffd"]),
        ('{"text": "a&b=c"}', FORM, {"text": "a&b=c"}),
        ("text=%C3%A9t%C3%A9&tag=a&tag=", FORM, {"text": "été", "tag": ["a", ""]}),
        (urlencode({"payload": json.dumps({"text": "a"})}), FORM, {"text": "a"}),
        (MULTIPART_BODY, "multipart/form-data; boundary=b", {"text": "été"}),
        ("12", "text/plain", "12"),
        ("", "application/json", {}),
    ],
)
def test_body_is_parsed_as_senders_write_it(body, content_type, expected):
    assert parse_body(body.encode(), content_type) == expected


@pytest.mark.parametrize(
    ("body", "content_type"),
    [(b"{", "application/json"), (b"[" * 500_000, "application/json"), (b"\xff", ""), (b"a", "multipart/form-data")],
    ids=["truncated", "nested", "binary", "no boundary"],
)
def test_malformed_body_is_refused(body, content_type):
    with pytest.raises(UsageError, match="the body is not valid"):
        parse_body(body, content_type)
