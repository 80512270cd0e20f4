"""`nika:notify` with `channel: email`.

The permits decide who may receive a message: they must admit the recipient's domain. The SMTP server is the operator's
own, like a model provider's endpoint, so it comes from the environment and no workflow can choose it.
"""

import os
import re
import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from nika.catalog.tools.network import CHANNEL_ERROR_CODE, EMAIL_ADDRESS_PATTERN
from nika.errors import NikaError
from nika.language.hosts import canonicalize_host, is_loopback
from nika.security.network_guard import require_permitted_host
from nika.tools.context import ToolContext
from nika.tools.fetch.limits import DEFAULT_TIMEOUT_SECONDS
from nika.tools.offloading import run_shielded

_URL_VARIABLE, _SENDER_VARIABLE = "NIKA_SMTP_URL", "NIKA_SMTP_FROM"
_DEFAULT_PORTS = {"smtp": 587, "smtps": 465}
_MAX_SUBJECT_LENGTH = 120


class _Server(Struct, frozen=True):
    host: str
    port: int
    has_implicit_tls: bool
    user_name: str
    password: str


async def send_email(recipient: str, text: str, context: ToolContext) -> None:
    """Send `text` as plain text to the valid address `recipient`. Its first line is also the subject."""
    require_permitted_host(canonicalize_host(recipient.rpartition("@")[2]), context.effect.permits)
    server = _read_server()
    message = _build_message(_read_sender(), recipient, text)
    try:
        await run_shielded(_transmit_message, server, message, recipient)
    except OSError as error:  # which includes every error of smtplib
        raise _build_delivery_error(server, error) from None


def _read_server() -> _Server:
    with suppress(ValueError):
        url = urlsplit(os.environ.get(_URL_VARIABLE, "").strip())
        user_name, password = unquote(url.username or ""), unquote(url.password or "")
        if url.scheme in _DEFAULT_PORTS and url.hostname and (user_name + password).isascii():
            port = url.port or _DEFAULT_PORTS[url.scheme]
            return _Server(url.hostname, port, url.scheme == "smtps", user_name, password)
    message = f"email needs the variable {_URL_VARIABLE}, as `smtp://USER:PASSWORD@HOST:587` or `smtps://…`, in ASCII."
    raise NikaError(CHANNEL_ERROR_CODE, message)


def _read_sender() -> str:
    sender = os.environ.get(_SENDER_VARIABLE, "").strip()
    if not sender.isprintable() or not re.fullmatch(EMAIL_ADDRESS_PATTERN, parseaddr(sender)[1]):
        raise NikaError(CHANNEL_ERROR_CODE, f"email needs the variable {_SENDER_VARIABLE}, with the sender's address.")
    return sender


def _build_message(sender: str, recipient: str, text: str) -> EmailMessage:
    first_line = next(iter(text.strip().splitlines()), "")
    subject = "".join(character if character.isprintable() else " " for character in first_line[:_MAX_SUBJECT_LENGTH])
    message = EmailMessage()
    message["From"], message["To"] = sender, recipient
    message["Subject"] = subject.replace("=?", "= ?")  # the library would decode an encoded word, line breaks included
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain=parseaddr(sender)[1].rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text, cte="quoted-printable")
    return message


def _transmit_message(server: _Server, message: EmailMessage, recipient: str) -> None:
    tls = ssl.create_default_context()
    address = (server.host, server.port, "localhost")
    if server.has_implicit_tls:
        client: smtplib.SMTP = smtplib.SMTP_SSL(*address, timeout=DEFAULT_TIMEOUT_SECONDS, context=tls)
    else:
        client = smtplib.SMTP(*address, timeout=DEFAULT_TIMEOUT_SECONDS)
    with closing(client):
        if not server.has_implicit_tls and not is_loopback(server.host):
            client.starttls(context=tls)
        if server.user_name:
            client.login(server.user_name, server.password)
        client.send_message(message, to_addrs=[recipient])
        with suppress(OSError):  # the server has accepted the message
            client.quit()


def _build_delivery_error(server: _Server, error: OSError) -> NikaError:
    reply: bytes | str
    match error:
        case smtplib.SMTPRecipientsRefused():
            status, reply = next(iter(error.recipients.values()))
        case smtplib.SMTPResponseException():
            status, reply = error.smtp_code, error.smtp_error
        case _:
            is_transient = not isinstance(error, ssl.SSLError | smtplib.SMTPNotSupportedError)
            message = f"the SMTP server {server.host}:{server.port} did not take the message: {error}"
            return NikaError("NIKA-BUILTIN-NOTIFY-002", message, transient=is_transient)
    reply_text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    message = f"the SMTP server {server.host}:{server.port} answered {status}: {reply_text[:400]}"
    return NikaError("NIKA-BUILTIN-NOTIFY-002", message, transient=400 <= status < 500, details={"status_code": status})
