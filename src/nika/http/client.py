"""The HTTP client that model calls and `nika:fetch` share.

It follows no redirect, keeps no cookie and never repeats a request that was sent. Every body has a size limit,
counted after decompression. An error never holds the URL, which may hold a secret.
"""

import asyncio
import atexit
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, timedelta
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from pyreqwest import exceptions
from pyreqwest.client import Client, ClientBuilder, SyncClientBuilder
from pyreqwest.http import HeaderMap, Url
from pyreqwest.proxy import ProxyBuilder

from nika.catalog.version import VERSION

if TYPE_CHECKING:
    from pyreqwest.request import StreamRequest

MAX_BYTES = 32 * 2**20
USER_AGENT = f"nika-py/{VERSION}"
_MAX_CLIENTS = 64
_READ_AHEAD_BYTES = 2**20  # the library reads this much of a body without waking the event loop
_ADDRESS_CONNECT_TIMEOUT = timedelta(seconds=3)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_HTTP_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")

type Headers = Mapping[str, str] | Sequence[tuple[str, str]]
type ChunkCallback = Callable[[bytes], object]
type HttpErrorKind = Literal["invalid", "connect", "tls", "timeout", "transport", "too_large"]


class HttpError(Exception):
    """No complete response arrived. An error status is a response, not an HttpError.

    `head` is the response without its body, if only the body failed.
    """

    def __init__(self, kind: HttpErrorKind, reason: str, head: Response | None = None) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.head = head

    @property
    def may_have_been_sent(self) -> bool:
        """Whether the server may have received the request."""
        return self.kind not in ("invalid", "connect", "tls")

    @property
    def transient(self) -> bool:
        return self.kind in ("connect", "timeout", "transport")


class Response(Struct, frozen=True, dict=True):
    """A complete response, of any status."""

    status: int
    body: bytes
    _header_map: HeaderMap
    head_time: float = 0  # when the headers arrived, by `time.monotonic`

    def with_body(self, body: bytes) -> Response:
        """Return a copy that has `body`."""
        return Response(self.status, body, self._header_map, self.head_time)

    def list_header_fields(self) -> tuple[list[tuple[str, str]], int]:
        """Return each header's lowercase name and value, and the number that are omitted for not being ASCII."""
        fields: list[tuple[str, str]] = []
        for name in dict.fromkeys(self._header_map):
            with suppress(ValueError):
                fields += [(name, value) for value in self._header_map.getall(name)]
        return fields, len(self._header_map) - len(fields)

    @cached_property
    def headers(self) -> dict[str, str]:
        """The headers by lowercase name. Repeats are joined with commas, and a value that is not ASCII is omitted."""
        return _join_headers(self._header_map)

    @property
    def media_type(self) -> str:
        """The `Content-Type` in lowercase, without its parameters. It is empty if the header is absent."""
        return _get_media_type(self._header_map)


class _Route(Struct, frozen=True):
    """The settings that distinguish one connection pool from another."""

    is_https: bool
    bypasses_proxy: bool
    host: str = ""
    address: str = ""
    is_last_address: bool = True  # no other address is left to try
    proxy: str = ""  # overrides the environment's proxy


class HttpClient:
    """The connections of one run. Nothing is set up before the first request."""

    def __init__(self) -> None:
        self._clients: dict[_Route, Client] = {}

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Headers = (),
        body: bytes | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_BYTES,
        addresses: Sequence[str] | None = None,
        proxy: str | None = None,
        on_chunk: ChunkCallback | None = None,
    ) -> Response:
        """Send one request. `timeout`, in seconds, covers all of it; None means no timeout.

        With `addresses`, only those are used for the URL's host, in order and never through a proxy.
        With `proxy`, the request goes through that one. Otherwise the environment decides, except for loopback.
        With `on_chunk`, a 2xx body that is not one JSON document goes there as it arrives instead of into the
        response, and `timeout` applies to each chunk.

        Raises:
            HttpError: No complete response arrived.
        """
        target = _parse_url(url)
        last_error = HttpError("connect", "the host has no address")
        try:
            async with asyncio.timeout(timeout) as deadline:
                consume_chunk = on_chunk and partial(_consume_and_extend, on_chunk, deadline, timeout)
                for route in _list_routes(target, addresses, proxy):
                    request = self._build_request(route, method, target, headers, body, is_streamed=bool(on_chunk))
                    try:
                        return await _send_request(request, max_bytes, consume_chunk)
                    except exceptions.PyreqwestError as error:
                        last_error = _translate_error(error)
                        if last_error.kind != "connect":
                            break
        except TimeoutError:
            raise HttpError("timeout", f"no answer within {timeout:g} s") from None
        raise last_error

    def _build_request(
        self, route: _Route, method: str, target: Url, headers: Headers, body: bytes | None, *, is_streamed: bool
    ) -> StreamRequest:
        try:
            builder = self._get_client(route).request(method, target).headers(headers)
            if body is not None:
                builder = builder.body_bytes(body)
            return builder.streamed_read_buffer_limit(0 if is_streamed else _READ_AHEAD_BYTES).build_streamed()
        except (exceptions.PyreqwestError, ValueError) as error:
            # After the colon comes the invalid value, which may be a secret.
            raise HttpError("invalid", _get_root_cause(error).partition(":")[0]) from None

    def _get_client(self, route: _Route) -> Client:
        client = self._clients.pop(route, None) or _build_client(route)
        self._clients[route] = client
        if len(self._clients) > _MAX_CLIENTS:
            # Dropped, not closed: its requests in flight finish, and its sockets close after them.
            del self._clients[next(iter(self._clients))]
        return client

    async def aclose(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()


@lru_cache(maxsize=64)  # a provider's endpoint is parsed for every call
def _parse_url(url: str) -> Url:
    try:
        target = Url(url)
    except ValueError as error:
        raise HttpError("invalid", f"the URL is not valid ({error})") from None
    if target.scheme not in ("http", "https"):
        raise HttpError("invalid", "the URL must start with http:// or https://")
    return target


def _list_routes(target: Url, addresses: Sequence[str] | None, proxy: str | None) -> list[_Route]:
    """Return the routes to try, in order."""
    is_https, host = target.scheme == "https", target.host_str or ""
    if addresses is not None:
        return [
            _Route(is_https, bypasses_proxy=True, host=host, address=address, is_last_address=address == addresses[-1])
            for address in addresses
        ]
    if proxy:
        return [_Route(is_https, bypasses_proxy=False, proxy=proxy)]
    return [_Route(is_https, bypasses_proxy=host in _LOOPBACK_HOSTS)]


def _consume_and_extend(
    on_chunk: ChunkCallback, deadline: asyncio.Timeout, timeout: float | None, chunk: bytes
) -> None:
    """Pass `chunk` to `on_chunk`, and restart the timeout."""
    on_chunk(chunk)
    if timeout is not None:
        deadline.reschedule(asyncio.get_running_loop().time() + timeout)


async def _send_request(request: StreamRequest, max_bytes: int, on_chunk: ChunkCallback | None) -> Response:
    """Send `request` and read its body, into `on_chunk` if there is one and the response is a 2xx stream."""
    async with request as response:
        chunks: list[bytes] = []
        consume_chunk: ChunkCallback = chunks.append
        if on_chunk and 200 <= response.status < 300 and _get_media_type(response.headers) != "application/json":
            consume_chunk = on_chunk
        reader, byte_count = response.body_reader, 0
        head = Response(response.status, b"", response.headers, time.monotonic())
        try:
            while (chunk := await reader.read_chunk()) is not None:
                byte_count += len(chunk)
                if byte_count > max_bytes:
                    raise HttpError("too_large", f"the body is larger than {max_bytes:,} bytes", head)
                consume_chunk(bytes(chunk))
        except exceptions.PyreqwestError as error:
            raise HttpError("transport", _get_root_cause(error), head) from None
        return head.with_body(b"".join(chunks))


def _build_client(route: _Route) -> Client:
    _register_exit_drain()
    builder = ClientBuilder().runtime_multithreaded(False).follow_redirects(False).user_agent(USER_AGENT)
    if route.bypasses_proxy:
        builder = builder.no_proxy()
    if route.proxy:
        try:
            builder = builder.no_proxy().proxy(ProxyBuilder.all(route.proxy))
        except ValueError:
            raise HttpError("invalid", "the proxy's URL is not valid") from None
    if route.address:
        builder = builder.resolve(route.host, route.address, 0)
    if not route.is_last_address:
        builder = builder.connect_timeout(_ADDRESS_CONNECT_TIMEOUT)
    proxies = (
        [] if route.bypasses_proxy else [route.proxy, *(os.environ.get(name, "") for name in _HTTP_PROXY_VARIABLES)]
    )
    if not route.is_https and not any("https:" in proxy.lower() for proxy in proxies):
        # This client never uses TLS, and this is the library's only way to skip loading the system's certificates.
        builder = builder.danger_accept_invalid_certs(True)
    return builder.build()


@cache
def _register_exit_drain() -> None:
    """Keep the interpreter from ending while the library's one thread is inside it, which aborts the process.

    That thread enters Python to wake the event loop, and may not have left when the woken program exits. So the exit
    waits for one more job on it: a blocking request, which is refused there before any socket is opened.
    """
    owner_pid = os.getpid()

    @atexit.register
    def drain_thread() -> None:
        if os.getpid() == owner_pid:  # a forked child has no such thread
            builder = SyncClientBuilder().runtime_multithreaded(False).https_only(True).no_proxy()
            with suppress(exceptions.BuilderError):
                builder.danger_accept_invalid_certs(True).build().get("http://unsent.invalid").build().send()


def _get_media_type(headers: HeaderMap) -> str:
    try:
        return headers["content-type"].partition(";")[0].strip().lower()
    except KeyError, ValueError:  # absent, or not ASCII
        return ""


def _join_headers(headers: HeaderMap) -> dict[str, str]:
    joined: dict[str, str] = {}
    for name in headers:
        with suppress(ValueError):  # the library cannot return a value that is not ASCII
            joined[name] = ", ".join(headers.getall(name))
    return joined


def _get_root_cause(error: Exception) -> str:
    """Return the innermost cause's message. The outer ones quote the URL."""
    causes = getattr(error, "details", {}).get("causes")
    return str(causes[-1]["message"] if causes else getattr(error, "message", error)).partition(" for url")[0]


def _translate_error(error: exceptions.PyreqwestError) -> HttpError:
    reason = _get_root_cause(error)
    if not isinstance(error, exceptions.ConnectError | exceptions.ConnectTimeoutError):
        return HttpError("transport", reason)
    is_tls_error = any(marker in reason.lower() for marker in ("certificate", "tls", "corrupt message", "fatal alert"))
    return HttpError("tls" if is_tls_error else "connect", reason)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds from `Retry-After`, a number or a date; None if it is absent or invalid."""
    value = headers.get("retry-after", "").strip()
    if not value:
        return None
    if value.replace(".", "", 1).isdecimal() and len(value) < 20:
        return float(value)
    from email.utils import parsedate_to_datetime

    try:
        retry_time = parsedate_to_datetime(value)
    except ValueError, OverflowError:
        return None
    return max(0.0, retry_time.replace(tzinfo=retry_time.tzinfo or UTC).timestamp() - time.time())
