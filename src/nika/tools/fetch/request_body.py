"""Builds a request's headers and body. No argument value can inject a header or a multipart part."""

import os
import re
from typing import Any
from urllib.parse import urlencode

import msgspec

from nika.errors import NikaError
from nika.language.templates import format_as_text
from nika.language.values import Bytes
from nika.tools.context import ToolContext
from nika.tools.fetch.limits import FETCH_ERROR_CODE, MAX_BODY_BYTES
from nika.tools.files.content import read_bytes

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# These could route the request to an unchecked host, or smuggle a second request in its body.
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "upgrade")
_PARAMETER_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


async def build_headers_and_body(args: dict[str, Any], context: ToolContext) -> tuple[dict[str, str], bytes | None]:
    """Return the headers and the body for the arguments of `nika:fetch`."""
    headers = dict(_validate_header(name, format_as_text(value)) for name, value in args.get("headers", {}).items())
    body = args.get("body")
    if "form" in args:
        fields = {name: format_as_text(value) for name, value in args["form"].items()}
        content_type, data = "application/x-www-form-urlencoded", urlencode(fields).encode()
    elif "multipart" in args:
        content_type, data = await _encode_multipart(args["multipart"], context)
    elif isinstance(body, Bytes):
        content_type, data = "application/octet-stream", body.data
    elif isinstance(body, str):
        content_type, data = "text/plain; charset=utf-8", body.encode()
    elif body is not None:
        content_type, data = "application/json", encode_json_body(body)
    else:
        return headers, None
    return {"content-type": content_type} | headers, data


def encode_json_body(value: Any) -> bytes:
    """Encode `value` as JSON. Raises NIKA-VAR-007 if it contains `Bytes`."""
    try:
        return msgspec.json.encode(value)
    except TypeError:
        raise NikaError(
            "NIKA-VAR-007",
            "binary data cannot be part of a JSON body. Send it as a fetch's whole `body`, or as a file.",
        ) from None


def _validate_header(name: str, value: str) -> tuple[str, str]:
    if not _HEADER_NAME.fullmatch(name):
        raise NikaError(FETCH_ERROR_CODE, f"{name!r} is not a valid header name.")
    if name.lower() in _RESERVED_HEADERS:
        raise NikaError(FETCH_ERROR_CODE, f"the `{name}` header is set by the engine. Remove it.")
    if _CONTROL_CHARACTER.search(value):
        raise NikaError(
            FETCH_ERROR_CODE, f"the value of the `{name}` header contains a line break or another control character."
        )
    if not value.isascii():  # the HTTP client cannot send it
        raise NikaError(
            FETCH_ERROR_CODE,
            f"the value of the `{name}` header is not ASCII. Encode it as the server expects: "
            "with nika:jq, `@uri` percent-encodes text and `@base64` encodes it as base64.",
        )
    return name.lower(), value.strip(" \t")


async def _encode_multipart(parts: list[dict[str, str]], context: ToolContext) -> tuple[str, bytes]:
    from mimetypes import guess_type

    boundary, chunks, remaining_bytes = os.urandom(16).hex(), [], MAX_BODY_BYTES
    for part in parts:
        part_headers = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="{part["name"].translate(_PARAMETER_ESCAPES)}"'
        )
        if "path" in part:
            data = await read_bytes(part["path"], context)
            filename = part.get("filename", os.path.basename(part["path"]))
            content_type, compression = guess_type(filename)
            content_type = (
                part.get("content_type") or (None if compression else content_type) or "application/octet-stream"
            )
            _, content_type = _validate_header("Content-Type", content_type)
            part_headers += f'; filename="{filename.translate(_PARAMETER_ESCAPES)}"\r\nContent-Type: {content_type}'
        else:
            data = part["value"].encode()
        if (remaining_bytes := remaining_bytes - len(data)) < 0:
            raise NikaError(
                FETCH_ERROR_CODE, f"the parts of `multipart` add up to more than {MAX_BODY_BYTES >> 20} MiB."
            )
        chunks += [f"{part_headers}\r\n\r\n".encode(), data, b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", b"".join([*chunks, f"--{boundary}--\r\n".encode()])
