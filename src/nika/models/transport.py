"""One authenticated HTTP request to a model server."""

from collections.abc import Callable

from nika.catalog.providers import Provider
from nika.http.client import HttpClient, HttpError, Response
from nika.models.call_errors import build_call_error, build_status_error, build_transport_error
from nika.models.endpoints import list_key_variables, parse_origin_and_host, read_api_key
from nika.models.failures import FailureKind
from nika.models.protocols.registry import load_protocol

MAX_REPLY_BYTES = 32 * 2**20
_MAX_STREAM_BYTES = 256 * 2**20  # a stream wraps each token in a few hundred bytes


async def post_json(
    provider: Provider,
    model: str,
    url: str,
    headers: dict[str, str],
    body: bytes,
    http: HttpClient,
    *,
    has_task_timeout: bool,
    on_chunk: Callable[[bytes], object] | None = None,
) -> Response:
    """POST the JSON `body` to `url`, and return the response. Its body is empty if `on_chunk` received it as a stream.

    The provider's idle timeout applies unless the task has its own `timeout:`.

    Raises:
        NikaError: NIKA-INFER-001, for anything but a complete response with a 2xx status.
    """
    try:
        response = await http.request(
            "POST",
            url,
            headers=headers,
            body=body,
            timeout=None if has_task_timeout else provider.idle_timeout_seconds,
            max_bytes=_MAX_STREAM_BYTES if on_chunk else MAX_REPLY_BYTES,
            on_chunk=on_chunk,
        )
    except HttpError as error:
        raise build_transport_error(provider, model, url, error) from None
    if not 200 <= response.status < 300:
        raise build_status_error(provider, model, url, response)
    return response


def build_headers(provider: Provider, model: str, url: str) -> dict[str, str]:
    """Return the headers of a request to `url`, or raise NIKA-INFER-001 if its address or key is missing or invalid."""
    is_default_origin = parse_origin_and_host(url)[0] == parse_origin_and_host(provider.url)[0]
    if provider.origin_variable and is_default_origin:
        message = f"there is no address for {provider.title}. Set {provider.origin_variable} to your resource's URL."
        raise build_call_error(model, message, unbilled=True, kind=FailureKind.UNREACHABLE)
    key = read_api_key(provider, url)
    if not key and provider.key_variables and is_default_origin:
        message = f"there is no key for {provider.title}. Set {provider.key_variables[0]}."
        raise build_call_error(model, message, unbilled=True, kind=FailureKind.UNAUTHORIZED)
    if not (key.isascii() and key.isprintable()):
        variables = " or ".join(list_key_variables(provider, url))
        message = f"the key in {variables} has characters that are not printable ASCII. Copy it again."
        raise build_call_error(model, message, unbilled=True, kind=FailureKind.UNAUTHORIZED)
    return {"content-type": "application/json", **load_protocol(provider.protocol).build_headers(provider, key)}
