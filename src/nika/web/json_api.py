"""Request parsing and JSON responses. Every error has the same shape, and its code determines the HTTP status."""

from binascii import b2a_base64
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from nika.application.preparation import InvalidWorkflowError
from nika.errors import NikaError, RefusedError, UsageError

MAX_BODY_BYTES = 8 << 20
_RETRY_AFTER_SECONDS = 30
type JsonObject = dict[str, Any]

_STATUS_BY_ERROR_CODE = {
    "NIKA-WEB-001": 401,
    "NIKA-TRIGGER-002": 401,
    "NIKA-WEB-002": 403,
    "NIKA-WORKSPACE-001": 403,
    "NIKA-WORKSPACE-002": 404,
    "NIKA-USAGE-002": 404,
    "NIKA-TRIGGER-001": 404,
    "NIKA-WEB-004": 409,
    "NIKA-WEB-005": 409,
    "NIKA-CHANGES-001": 409,
    "NIKA-CHANGES-002": 409,
    "NIKA-TRACE-004": 409,
    "NIKA-TRACE-005": 409,
    "NIKA-TRACE-001": 500,
    "NIKA-WORKSPACE-003": 503,
    "NIKA-TRIGGER-003": 503,
    "NIKA-TEMPORAL-001": 503,
    "NIKA-TEMPORAL-002": 503,
}
_encode_json = msgspec.json.Encoder(enc_hook=lambda binary: b2a_base64(binary.data, newline=False).decode()).encode


class Query(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The query parameters that every request accepts."""

    token: str = ""


class PageQuery(Query, frozen=True, kw_only=True):
    """The query parameters of a paginated request."""

    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0
    limit: Annotated[int, Meta(ge=0, le=500)] = 50

    def select_page[T](self, rows: Sequence[T]) -> Sequence[T]:
        """Return the requested slice of `rows`."""
        return rows[self.offset : self.offset + self.limit]

    def serialize_page[T](self, key: str, rows: Sequence[T], serialize_row: Callable[[T], Any]) -> JsonObject:
        """Return the requested slice of `rows` under `key`, and the number of all rows under `total`."""
        return {key: [serialize_row(row) for row in self.select_page(rows)], "total": len(rows)}


def build_json_response(body: Any, status: int = 200) -> Response:
    """Return `body` as JSON, with bytes in base64."""
    return Response(_encode_json(body), status, media_type="application/json")


def build_error_response(error: NikaError, status: int | None = None) -> Response:
    """Return the response for `error`. Without `status`, its code or its class determines the status."""
    body: JsonObject = {"code": error.code, "message": error.message.encode(errors="replace").decode()}
    if isinstance(error, InvalidWorkflowError):
        body["findings"] = error.report.to_json()["errors"]
    response = build_json_response({"error": body}, status or _get_status(error))
    if response.status_code == 401:
        response.headers["www-authenticate"] = "Bearer"
    elif response.status_code == 503:
        response.headers["retry-after"] = str(_RETRY_AFTER_SECONDS)
    return response


def _get_status(error: NikaError) -> int:
    if status := error.details.get("status") or _STATUS_BY_ERROR_CODE.get(error.code):
        return int(status)
    if isinstance(error, UsageError):
        return 400
    return 422 if isinstance(error, RefusedError) else 500


def parse_query[T](request: Request, query_type: type[T]) -> T:
    """Return the query parameters as a `query_type`, or raise UsageError."""
    try:
        return msgspec.convert(dict(request.query_params), query_type, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError("NIKA-WEB-003", f"the query is invalid: {error}.") from None


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the body, or raise UsageError as soon as it is known to be longer than `max_bytes`."""
    data = bytearray()
    if int(request.headers.get("content-length", 0)) <= max_bytes:
        async for chunk in request.stream():
            data += chunk
            if len(data) > max_bytes:
                break
        else:
            return bytes(data)
    raise UsageError("NIKA-WEB-003", f"the body exceeds {max_bytes:,} bytes.", details={"status": 413})


async def parse_body[T](request: Request, body_type: type[T]) -> T:
    """Return the JSON body as a `body_type`, or raise UsageError. An empty body is an empty object."""
    data = await read_body(request, MAX_BODY_BYTES)
    try:
        return msgspec.json.decode(data.decode("utf-8-sig") or "{}", type=body_type)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise UsageError("NIKA-WEB-003", f"the body is not the JSON that this request expects: {error}.") from None
