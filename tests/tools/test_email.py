"""`nika:notify` with `channel: email`, against a real SMTP server on loopback."""

import email
import email.policy
import socket
import ssl
import subprocess
from contextlib import ExitStack

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from support.project import WORKFLOW_FILE

import nika

WORKFLOW = """
    nika: mail
    inputs: {user: {type: string, default: ops+nika}, text: {type: string, default: "Done"}}
    permits: {tools: ["nika:notify"], net: {http: [example.com]}}
    tasks:
      send:
        invoke:
          tool: nika:notify
          args: {channel: email, target: "${{ inputs.user }}@example.com", message: "${{ inputs.text }}"}
"""


class Mailbox:
    def __init__(self):
        self.envelopes, self.reply = [], "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return self.reply


def authenticate(server, session, envelope, mechanism, credentials):
    return AuthResult(success=(credentials.login, credentials.password) == (b"bot", b"p@ss"), handled=False)


@pytest.fixture
def start_server(monkeypatch):
    def start(prefix="smtp://", **options):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        controller = Controller(Mailbox(), hostname="127.0.0.1", port=port, server_hostname="test", **options)
        controller.start()
        servers.callback(controller.stop)
        monkeypatch.setenv("NIKA_SMTP_URL", f"{prefix}127.0.0.1:{port}")
        monkeypatch.setenv("NIKA_SMTP_FROM", "Nika <nika@example.com>")
        return controller.handler

    with ExitStack() as servers:
        yield start


@pytest.fixture
def tls_context(tmp_path):
    path = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", path, "-out", path], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("text", ["Terminé\nBcc: x@other.test\n.\nend", "=?utf-8?q?a=0ABcc:_x@other.test?=", ""])
def test_message_stays_text(project, start_server, text):
    mailbox = start_server()
    assert project.run(WORKFLOW, inputs={"text": text}).state == "success"
    (envelope,) = mailbox.envelopes
    message = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.mail_from, envelope.rcpt_tos) == ("nika@example.com", ["ops+nika@example.com"])
    assert message.get_content().splitlines() == (text.splitlines() or [""])
    assert "Bcc" not in message


@pytest.mark.parametrize("user", ["a@other.test,b", "a\r\nRCPT TO:<b", "a%other.test"])
def test_second_recipient_is_refused(project, start_server, user):
    mailbox = start_server()
    assert project.run(WORKFLOW, inputs={"user": user}).error["code"] == "NIKA-BUILTIN-NOTIFY-001"
    assert not mailbox.envelopes


def test_domain_outside_permits_is_refused(project, start_server):
    mailbox = start_server()
    workflow = WORKFLOW.replace("@example.com", "").replace("ops+nika", "ops@example.com")
    assert project.run(workflow, inputs={"user": "a@other.test"}).error["code"] == "NIKA-SEC-004"
    assert not mailbox.envelopes


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [("@example.com", "@other.test", "NIKA-AUTH-008"), ("email", "sms", "NIKA-BUILTIN-NOTIFY-001")],
)
def test_check_refuses_other_domain_and_sms(project, old, new, code):
    project.write_workflow(WORKFLOW.replace(old, new))
    assert [error.code for error in nika.check(WORKFLOW_FILE, cwd=project.root).errors] == [code]


@pytest.mark.parametrize(("reply", "is_transient"), [("451 later", True), ("550 never", False)])
def test_rejection_is_typed(project, start_server, reply, is_transient):
    start_server().reply = reply
    error = project.run(WORKFLOW).error
    assert (error["code"], error["transient"]) == ("NIKA-BUILTIN-NOTIFY-002", is_transient)


def test_login_needs_verified_certificate(project, start_server, tls_context, tmp_path, monkeypatch):
    options = {"ssl_context": tls_context, "authenticator": authenticate, "auth_require_tls": False}
    mailbox = start_server("smtps://bot:p%40ss@", **options)
    assert "CERTIFICATE_VERIFY_FAILED" in project.run(WORKFLOW).error["message"]
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    assert project.run().state == "success"
    assert len(mailbox.envelopes) == 1


def test_missing_server_is_named(project, monkeypatch):
    monkeypatch.delenv("NIKA_SMTP_URL", raising=False)
    assert "NIKA_SMTP_URL" in project.run(WORKFLOW).error["message"]


def test_remote_server_must_offer_starttls(project, start_server, tls_context, tmp_path, monkeypatch):
    monkeypatch.setattr("nika.tools.fetch.smtp.is_loopback", lambda host: False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    start_server("smtp://bot:p%40ss@")
    assert "STARTTLS" in project.run(WORKFLOW).error["message"]
    start_server("smtp://bot:p%40ss@", tls_context=tls_context, require_starttls=True, authenticator=authenticate)
    assert project.run().state == "success"
