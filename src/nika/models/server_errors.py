"""Reads the error that a model server reports, in a status or inside a stream, and classifies it.

Structured fields decide wherever a server sends them. The wording is only a fallback, because it misleads: Gemini's
per-minute limit tells the user to check their billing details.
"""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from nika.http.client import parse_retry_after
from nika.language.values import to_json
from nika.models.failures import FailureKind

_CONTEXT_OVERFLOW = (
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.*exceeds|exceeded model token limit|reduce the length of the messages"
)
_NO_CREDIT = r"insufficient[ _](quota|balance)|current quota, please check your plan|credit balance is too low"
_UNKNOWN_MODEL = r"invalid model\b|not a valid model|model not exist|unknown model"
_MALFORMED_CALL = r"(error parsing|failed to parse) tool call"
_INVALID_KEY = r"api key not valid|valid api key|incorrect api key"
_DELAY_IN_TEXT = r"(?:try again|retry) (?:in|after) (?:(\d{1,6})m)?(\d{1,6}(?:\.\d+)?) ?(ms|s)"
_QUOTA_CODES = frozenset({"insufficient_quota", "billing_hard_limit_reached", "exceeded_current_quota_error"})
# The status that an error inside a 200 stream stands for, by its `code` or `type`. Any other `invalid…` is a 400.
_STATUS_BY_CODE = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "resource_exhausted", *_QUOTA_CODES), 429),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded", "slow_down", "unavailable"), 503),
    **dict.fromkeys(("not_found_error", "model_not_found"), 404),
    **dict.fromkeys(("context_length_exceeded", "content_filter", "bio_policy", "misalignment_policy_violation"), 400),
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "request_too_large": 413,
}


class ServerError(Struct, frozen=True, kw_only=True):
    """An error as a model server reported it."""

    status: int  # the HTTP status, or the one that an error inside a stream stands for
    message: str
    kind: FailureKind | None
    delay_seconds: float | None  # how long the server asks the client to wait
    rejected_output: str  # the model's tool call, if the server rejected that

    @property
    def transient(self) -> bool:
        """Whether the same request could succeed later."""
        if self.kind:
            return self.kind in (FailureKind.RATE_LIMITED, FailureKind.OVERLOADED, FailureKind.MALFORMED_CALL)
        return self.status in (408, 425) or (self.status >= 500 and self.status != 501)


def parse_server_error(body: Any, status: int | None, headers: Mapping[str, str]) -> ServerError:
    """Return the error in the decoded `body`. `status` is None for an error inside a response with status 200."""
    fields, message = _find_error_fields(body), _extract_message(body)
    codes = [value.lower() for key in ("code", "type", "status") if isinstance(value := fields.get(key), str)]
    status = status or _infer_status(fields, codes)
    details_json = to_json(fields.get("details")).decode()  # Google's typed details
    delay_seconds = _parse_delay(headers, details_json, message)
    if _QUOTA_CODES.intersection(codes) or re.search(r'"quotaId":"[^"]*PerDay', details_json):
        kind: FailureKind | None = FailureKind.QUOTA_EXHAUSTED
    elif status == 429:
        kind = _classify_rate_limit(message, is_temporary=delay_seconds is not None or "PerMinute" in details_json)
    else:
        kind = _classify_error(status, codes, message)
    rejected_output = str(fields.get("failed_generation") or "")
    return ServerError(
        status=status, message=message, kind=kind, delay_seconds=delay_seconds, rejected_output=rejected_output
    )


def _find_error_fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        return _find_error_fields(body[0])
    if not isinstance(body, dict):
        return {}
    return body["error"] if isinstance(body.get("error"), dict) else body


def _extract_message(body: Any) -> str:
    """Return the message in an error's `body`, which every server nests in its own way."""
    if isinstance(body, list) and len(body) == 1:
        return _extract_message(body[0])
    if isinstance(body, dict) and "loc" not in body:  # with `loc`, the field's name is part of the message
        if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):
            return str(metadata["raw"])  # OpenRouter's own message is only "Provider returned error"
        for key in ("error", "message", "detail"):
            if body.get(key):
                return _extract_message(body[key])
    return body if isinstance(body, str) else to_json(body).decode()


def _infer_status(fields: dict[str, Any], codes: list[str]) -> int:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", str(fields.get(key))):
            return int(fields[key])
    default_status = 400 if any(code.startswith(("invalid", "image_")) for code in codes) else 500
    return next((_STATUS_BY_CODE[code] for code in codes if code in _STATUS_BY_CODE), default_status)


def _parse_delay(headers: Mapping[str, str], details_json: str, message: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if (delay_seconds := parse_retry_after(headers)) is not None:
        return delay_seconds
    if retry_delay := re.search(r'"retryDelay":"(\d{1,9}(?:\.\d+)?)s"', details_json):
        return float(retry_delay[1])
    if stated := re.search(_DELAY_IN_TEXT, message, re.IGNORECASE):
        return 60 * int(stated[1] or 0) + float(stated[2]) / (1000 if stated[3] == "ms" else 1)
    return None


def _classify_rate_limit(message: str, *, is_temporary: bool) -> FailureKind:
    if message.startswith("Request too large"):  # larger than a whole minute's tokens, so no wait helps
        return FailureKind.CONTEXT_OVERFLOW
    if not is_temporary and re.search(_NO_CREDIT, message, re.IGNORECASE):
        return FailureKind.QUOTA_EXHAUSTED
    return FailureKind.RATE_LIMITED


def _classify_error(status: int, codes: list[str], message: str) -> FailureKind | None:
    text = " ".join([*codes, message[:4000].lower()])
    if "tool_use_failed" in codes or re.search(_MALFORMED_CALL, text):
        return FailureKind.MALFORMED_CALL
    if status == 413 or re.search(_CONTEXT_OVERFLOW, text):
        return FailureKind.CONTEXT_OVERFLOW
    if status == 402 or re.search(_NO_CREDIT, text):
        return FailureKind.QUOTA_EXHAUSTED
    is_moderation = "flagged" in text or "moderation" in text  # OpenRouter reports it as a 403
    if status == 401 or (status == 403 and not is_moderation) or re.search(_INVALID_KEY, text):
        return FailureKind.UNAUTHORIZED
    if status == 404 or "model_not_found" in codes or re.search(_UNKNOWN_MODEL, text):
        return FailureKind.UNKNOWN_MODEL
    return FailureKind.OVERLOADED if status in (503, 529) else None
