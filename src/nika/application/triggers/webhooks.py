"""Authenticates a webhook's request, and turns it into a payload. Header names are in lower case."""

import hmac
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from nika.errors import NikaError, UsageError
from nika.language.external_json import decode_external_json
from nika.project.triggers import Webhook
from nika.storage.deliveries import Payload

_SIGNATURE_HEADER = "x-hub-signature-256"
_KEY_HEADERS = ("x-github-delivery", "idempotency-key")
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie", "x-hub-signature", _SIGNATURE_HEADER)
_MAX_KEY_LENGTH = 255
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def authenticate_request(webhook: Webhook, headers: Mapping[str, str], body: bytes) -> None:
    """Raise NikaError unless `body` is signed with the webhook's secret, or the secret is the bearer token."""
    secret = os.fsencode(_read_secret(webhook))
    expected_signature = b"sha256=" + hmac.digest(secret, body, "sha256").hex().encode()
    signature = headers.get(_SIGNATURE_HEADER, "").encode("latin-1").lower()
    scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
    has_signature = hmac.compare_digest(signature, expected_signature)
    has_token = scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), secret)
    if not (secret and (has_signature or has_token)):
        raise NikaError(
            "NIKA-TRIGGER-002",
            "the request has neither a valid `X-Hub-Signature-256` nor the webhook's secret as its bearer token.",
        )


def find_delivery_key(headers: Mapping[str, str]) -> str | None:
    """Return the ID by which the sender marks a repeated request, or raise UsageError if it is too long."""
    for name in _KEY_HEADERS:
        if len(key := headers.get(name, "")) > _MAX_KEY_LENGTH:
            raise UsageError("NIKA-WEB-003", f"the header `{name}` must have at most {_MAX_KEY_LENGTH} characters.")
        if key:
            return key
    return None


def build_webhook_payload(
    webhook: Webhook, headers: Mapping[str, str], query: Mapping[str, str], body: bytes
) -> Payload:
    """Return the payload of an authenticated request, without its credentials. Raises as `parse_body` does."""
    secret = _read_secret(webhook)
    public_headers = {
        name: value for name, value in headers.items() if name not in _CREDENTIAL_HEADERS and secret not in value
    }
    return Payload(
        values={
            "body": parse_body(body, headers.get("content-type", "")),
            "headers": public_headers,
            "query": {name: value for name, value in query.items() if secret not in value},
        }
    )


def parse_body(body: bytes, content_type: str) -> Any:
    """Return JSON as its value, a form as an object, and other text as a string. An empty body is an empty object.

    Raises:
        UsageError: `body` is not what `content_type` declares, or is not UTF-8.
    """
    body, media_type = body.removeprefix(_BYTE_ORDER_MARK), content_type.partition(";")[0].strip().lower()
    try:
        if not body.strip():
            return {}
        if media_type.endswith(("/json", "+json")):
            return decode_external_json(body)
        if media_type == "multipart/form-data":
            return _build_form(_parse_multipart(body, content_type))
        if (value := _find_json_collection(body)) is not None:  # `curl -d` declares JSON as a form
            return value
        if media_type == "application/x-www-form-urlencoded":
            return _build_form(parse_qsl(body.decode(), keep_blank_values=True, errors="strict"))
        return body.decode()
    except (ValueError, RecursionError) as error:
        raise UsageError("NIKA-WEB-003", f"the body is not valid {media_type or 'text'} in UTF-8: {error}.") from None


def _read_secret(webhook: Webhook) -> str:
    return os.environ.get(webhook.secret_env, "").strip()


def _find_json_collection(text: str | bytes) -> Any:
    """Return the object or the list that `text` holds as JSON, or None."""
    try:
        value = decode_external_json(text)
    except msgspec.DecodeError:
        return None
    return value if isinstance(value, dict | list) else None


def _parse_multipart(body: bytes, content_type: str) -> list[tuple[str, str]]:
    """Return the name and the text of each field. Uploaded files are left out."""
    from email import message_from_bytes

    message = message_from_bytes(b"Content-Type: %s\r\n\r\n%s" % (content_type.encode("latin-1"), body))
    if not message.is_multipart():
        raise ValueError("it has no part with the declared boundary")
    fields = []
    for part in message.walk():
        name, content = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if isinstance(name, str) and isinstance(content, bytes) and part.get_filename() is None:
            fields.append((name, content.decode()))
    return fields


def _build_form(fields: list[tuple[str, str]]) -> Any:
    """Return `fields` as an object, with a list for a repeated name. GitHub sends its JSON as a lone `payload`."""
    if len(fields) == 1 and fields[0][0] == "payload" and (value := _find_json_collection(fields[0][1])) is not None:
        return value
    values_by_name: dict[str, list[str]] = {}
    for name, text in fields:
        values_by_name.setdefault(name, []).append(text)
    return {name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()}
