"""The errors of a failed model call. Each is one line that names the cause and the fix, and holds no API key."""

import re
from typing import TYPE_CHECKING, Any

from nika.catalog.providers import Provider
from nika.errors import NikaError
from nika.http.client import HttpError, Response
from nika.language.external_json import decode_external_json
from nika.models.endpoints import list_api_keys, list_key_variables, parse_origin_and_host
from nika.models.failures import FailureKind
from nika.models.protocols.registry import load_protocol

if TYPE_CHECKING:
    from nika.models.server_errors import ServerError

_NO_TOOL_SUPPORT = r"(?i)not support tool|tool (use|calling)`? is not supported|support tool use"
_MAX_QUOTED_CHARACTERS = 500


def build_call_error(
    model: str,
    message: str,
    *,
    transient: bool = False,
    unbilled: bool = False,
    kind: FailureKind | None = None,
    **details: Any,
) -> NikaError:
    """Return NIKA-INFER-001 for a call to `model`."""
    if kind:
        details["failure"] = kind.value
    return NikaError("NIKA-INFER-001", f"{model}: {message}", transient=transient, details=details, unbilled=unbilled)


def sanitize_server_text(model: str, text: str) -> str:
    """Return a server's `text` as one short printable line, without the API keys of the model's provider."""
    for api_key in list_api_keys(model):
        text = text.replace(api_key, "***")
    line = "".join(filter(str.isprintable, " ".join(text[:4000].split())))
    return line.rstrip(".") if len(line) <= _MAX_QUOTED_CHARACTERS else f"{line[:_MAX_QUOTED_CHARACTERS]}…"


def build_transport_error(provider: Provider, model: str, url: str, error: HttpError) -> NikaError:
    """Return the error for a request to `url` that got no complete response."""
    origin, reason = parse_origin_and_host(url)[0], sanitize_server_text(model, error.reason)
    variables = load_protocol(provider.protocol).describe_url_variables(provider)
    details: dict[str, Any] = {}
    match error.kind:
        case "invalid":
            message = f"{variables} cannot be used: {reason}."
        case "connect" if provider.is_local:
            message = f"{provider.title} is not running at {origin} ({reason}). "
            message += f"Start it with `{provider.start_command}`, or set {variables}."
        case "connect":
            message = f"cannot reach {origin} ({reason}). Check the network, any proxy, and {variables}."
        case "tls":
            message = f"no secure connection to {origin} ({reason}). For a private authority, set SSL_CERT_FILE."
        case "timeout":
            message = f"{origin} was silent for {provider.idle_timeout_seconds:g} s, "
            message += 'the limit for a task with no `timeout:` (408). Give the task one, such as `timeout: "30m"`.'
            details["status_code"] = 408
        case "too_large":
            message = f"the reply is refused: {reason}. Set `max_tokens`."
        case "transport":
            message = f"the connection to {origin} broke before the reply was complete ({reason})."
    unbilled = not error.may_have_been_sent
    kind = FailureKind.UNREACHABLE if unbilled else None
    return build_call_error(model, message, transient=error.transient, unbilled=unbilled, kind=kind, **details)


def build_status_error(provider: Provider, model: str, url: str, response: Response) -> NikaError:
    """Return the error for a `response` whose status is not 2xx."""
    from nika.models.server_errors import parse_server_error

    try:
        body = decode_external_json(response.body)
    except ValueError, RecursionError:
        body = response.body.decode(errors="replace")
    error = parse_server_error(body, response.status, response.headers)
    return _build_server_error(provider, model, url, error, f"answered HTTP {response.status}", unbilled=True)


def build_reported_error(provider: Provider, model: str, url: str, body: Any, *, has_output: bool) -> NikaError:
    """Return the error for the `body` of an error inside a 200 response. `has_output`: the model had begun."""
    from nika.models.server_errors import parse_server_error

    error = parse_server_error(body, None, {})
    unbilled = not has_output and error.kind not in (None, FailureKind.MALFORMED_CALL)
    return _build_server_error(provider, model, url, error, "reported an error", unbilled=unbilled)


def _build_server_error(
    provider: Provider, model: str, url: str, error: ServerError, event: str, *, unbilled: bool
) -> NikaError:
    # Providers quote part of the key in a 401.
    server_text = "the key is missing or wrong" if error.status == 401 else sanitize_server_text(model, error.message)
    lacks_tools = bool(re.search(_NO_TOOL_SUPPORT, server_text))
    advice = "Choose a model that can call tools." if lacks_tools else _describe_fix(provider, model, url, error)
    details: dict[str, Any] = {"status_code": error.status, "provider_message": server_text}
    if error.delay_seconds is not None:
        details["retry_after_secs"] = error.delay_seconds
        advice = f"It asks for a wait of {error.delay_seconds:.0f}s. {advice}"
    if error.rejected_output:
        details["rejected_characters"] = len(error.rejected_output)
    message = f"{parse_origin_and_host(url)[0]} {event}{server_text and ': '}{server_text}. {advice}".rstrip()
    transient = error.transient and not lacks_tools
    return build_call_error(model, message, transient=transient, unbilled=unbilled, kind=error.kind, **details)


def _describe_fix(provider: Provider, model: str, url: str, error: ServerError) -> str:
    protocol = load_protocol(provider.protocol)
    match error.kind:
        case FailureKind.UNAUTHORIZED if error.status != 403:
            return f"Set {' or '.join(list_key_variables(provider, url))}."
        case FailureKind.CONTEXT_OVERFLOW:
            return "Shorten the prompt, lower `max_tokens`, or use a model with a larger context."
        case FailureKind.QUOTA_EXHAUSTED:
            return "Check the account's credit and daily quota."
        case FailureKind.UNKNOWN_MODEL if re.search("(?i)model|deployment", error.message):
            return protocol.describe_missing_model_fix(model.partition("/")[2])
        case FailureKind.RATE_LIMITED:
            return f"`limits.{provider.name}` in nika.yaml sets a rate limit."
        case _ if error.status in (404, 405) or error.status < 400:
            variables = protocol.describe_url_variables(provider)
            return f"Check {variables}: the endpoint is used as written, and redirects are not followed."
        case _:
            return "The error may be temporary." if error.transient else ""
