"""The transport for an MCP server that is reached over HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError, UserAuth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from nika.http.client import parse_retry_after
from nika.language.external_json import replace_lone_surrogates
from nika.language.hosts import get_url_host, is_loopback
from nika.tools.mcp.config import MAX_REPLY_BYTES, ServerConfig
from nika.tools.mcp.oauth import SignIn, TokenRegistrar

_AUTH_STATUSES = (401, 403)
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)


class _StatusError(httpx2.RequestError):
    """An HTTP error status. The SDK hides the status, but passes a RequestError on to the affected call."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"it answered HTTP {response.status_code}")
        self.response = response


class _MessageStream(httpx2.AsyncByteStream):
    """Limits the size of each message, and replaces the lone surrogates that the SDK's parser would reject."""

    def __init__(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._body = response.stream
        self._is_compressed = response.headers.get("content-encoding", "identity") != "identity"
        content_type = response.headers.get("content-type", "")
        self._is_event_stream = response.is_success and content_type.startswith("text/event-stream")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending = bytearray()  # an incomplete line of an event stream, or all of any other body
        async for chunk in self._body:
            if self._is_event_stream and self._is_compressed:  # the SDK limits each event after decompression
                yield chunk
                continue
            line_end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if self._is_event_stream else 0
            if line_end:
                yield replace_lone_surrogates(pending + chunk[:line_end])
                pending.clear()
            pending += chunk[line_end:]
            if len(pending) > MAX_REPLY_BYTES:
                raise httpx2.RequestError(f"it sent a message of more than {MAX_REPLY_BYTES >> 20} MiB")
        yield bytes(pending) if self._is_compressed else replace_lone_surrogates(pending)

    async def aclose(self) -> None:
        await self._body.aclose()


class HttpTransport:
    is_closed = False  # only a request can detect a lost connection

    def __init__(self, name: str, server: ServerConfig, register_secret: Callable[[str], None]) -> None:
        self._name, self._server, self._register_secret = name, server, register_secret
        self._auth: UserAuth | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Connect, and yield the read and write streams for the SDK's client."""
        url = self._server.url
        if self._server.supports_sign_in and (sign_in := SignIn(self._name, url)).exists:
            self._auth = await sign_in.load_auth()
        if self._server.type == "sse":
            async with sse_client(
                url, httpx_client_factory=self._create_http_client, max_sse_event_size=MAX_REPLY_BYTES
            ) as streams:
                yield streams
            return
        async with (
            self._create_http_client() as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=MAX_REPLY_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def describe_error(self, error: BaseException) -> tuple[str, bool, dict[str, Any]]:
        """Return the description of `error`, whether it is transient, and its details."""
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, AuthorizationRequiredError):
            return f"its sign-in has expired or lacks a permission; run `nika login {self._name}`", False, {}
        if isinstance(error, OAuthError):
            return f"its sign-in failed: {error}", isinstance(error, OAuthUnavailableError), {}
        if isinstance(error, _StatusError):
            status = error.response.status_code
            if status in _AUTH_STATUSES:
                login_advice = f"run `nika login {self._name}`, or " if self._server.supports_sign_in else ""
                return f"{error}; {login_advice}check the `headers` of its entry", False, {"status_code": status}
            retry_after = parse_retry_after(error.response.headers)
            return (
                str(error),
                True,
                {"status_code": status} | ({} if retry_after is None else {"retry_after_secs": retry_after}),
            )
        transient_errors = (
            httpx2.NetworkError | httpx2.TimeoutException | httpx2.RemoteProtocolError | httpx2.ProxyError
        )
        cause = f"{str(error) or type(error).__name__} (at {get_url_host(self._server.url)})"
        return cause, isinstance(error, transient_errors | ConnectionClosedError | SessionNotFoundError), {}

    def _create_http_client(self, *_: object, **__: object) -> httpx2.AsyncClient:
        is_local = is_loopback(get_url_host(self._server.url))
        limits = httpx2.Limits(max_connections=None)  # the workflow limits concurrency, and a slow call blocks no other
        return httpx2.AsyncClient(
            headers={"accept-encoding": "identity"} | {key.lower(): text for key, text in self._server.headers.items()},
            timeout=httpx2.Timeout(None, connect=30),
            limits=limits,
            # An explicit transport bypasses any proxy, whose loopback is another machine's.
            transport=httpx2.AsyncHTTPTransport(limits=limits) if is_local else None,
            auth=self._auth,
            event_hooks={
                "request": [TokenRegistrar(self._auth, self._register_secret)] if self._auth else [],
                "response": [partial(_check_response, is_signed_in=self._auth is not None)],
            },
        )


async def _check_response(response: httpx2.Response, *, is_signed_in: bool) -> None:
    status = response.status_code
    may_need_refresh = is_signed_in and status == 401  # the SDK's authentication handles it
    if status in _AUTH_STATUSES + _TRANSIENT_STATUSES and not may_need_refresh:
        raise _StatusError(response)
    response.stream = _MessageStream(response)
