"""Sends one request and follows its redirects, within the permits.

Each hop is checked before anything is sent: the permit, the blocked address ranges, and the addresses that its host
resolves to, which are then the only ones connected to. URLs are parsed by the HTTP client's own parser, so the host
that is checked is the host that is reached. The caller's headers and body go only to the origin that the caller named.
"""

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from enum import StrEnum, auto
from time import monotonic
from typing import Any

from msgspec import Struct
from pyreqwest.http import Url

from nika.catalog.tools.fetch_options import get_status_class
from nika.errors import NikaError
from nika.http.client import HttpClient, HttpError, Response, parse_retry_after
from nika.language.hosts import canonicalize_host, is_loopback
from nika.security.network_guard import resolve_permitted_addresses
from nika.tools.context import ToolContext
from nika.tools.fetch.document import Document
from nika.tools.fetch.limits import DEFAULT_TIMEOUT_SECONDS, MAX_BODY_BYTES, MAX_REDIRECTS

REDIRECT_STATUSES = (301, 302, 303, 307, 308)
# Any other header may be a credential: `x-api-key` is as much one as `authorization`.
_CROSS_ORIGIN_HEADERS = ("accept", "accept-language", "user-agent")
_EXCERPT_BYTES = 400


class Failure(StrEnum):
    """Why a request failed: the value of `details.failure`."""

    STATUS = auto()
    TIMEOUT = auto()
    DNS = auto()
    CONNECT = auto()
    TLS = auto()
    TOO_LARGE = auto()
    LOOP = auto()
    LIMIT = auto()
    EXTRACT = auto()
    CHALLENGE = auto()
    OTHER = auto()


_FAILURES_BY_ERROR_KIND = {
    "connect": Failure.CONNECT,
    "transport": Failure.CONNECT,
    "timeout": Failure.TIMEOUT,
    "tls": Failure.TLS,
    "too_large": Failure.TOO_LARGE,
}


class FetchResult(Struct, frozen=True):
    """One response, and the URL that it came from."""

    url: Url  # without a user name or password
    response: Response
    elapsed_ms: int  # until its headers arrived
    tls: dict[str, Any] | None = None
    body_error: NikaError | None = None  # deferred, since the status may make the body irrelevant

    def require_body(self) -> None:
        """Raise the error that kept the body from arriving, if there is one."""
        if self.body_error:
            raise self.body_error

    @property
    def is_success(self) -> bool:
        return 200 <= self.response.status < 300

    @property
    def redacted_url(self) -> str:
        return f"{self.url.origin_ascii}{self.url.path}"  # a query often contains a key

    @property
    def document(self) -> Document:
        self.require_body()
        return Document(str(self.url), self.response.headers.get("content-type", ""), self.response.body)


async def _allow_any_url(url: Url) -> None:
    pass


class Exchange:
    """The requests of one tool call. Its errors have the error code `code`.

    Attributes:
        results: Each response that the last `send_request` received, in order, even if it failed.
    """

    def __init__(
        self, context: ToolContext, code: str, url: str, headers: dict[str, str], *, reports_tls: bool = False
    ) -> None:
        self._context, self._code, self._headers, self._reports_tls = context, code, headers, reports_tls
        self.results: list[FetchResult] = []
        self.url = self._parse_http_url(url, None, "the URL")

    def build_error(self, failure: Failure, message: str, *, transient: bool = False, **details: Any) -> NikaError:
        """Return the error of a request that was attempted."""
        return NikaError(self._code, message, transient=transient, details={"failure": failure.value, **details})

    def mask_output(self, output: Any) -> Any:
        """Return the call's `output` as the workflow may see it."""
        return output

    @asynccontextmanager
    async def apply_timeout(self) -> AsyncIterator[None]:
        """Apply the default timeout, unless the task has its own."""
        try:
            async with asyncio.timeout(None if self._context.effect.has_task_timeout else DEFAULT_TIMEOUT_SECONDS):
                yield
        except TimeoutError:
            raise self.build_error(
                Failure.TIMEOUT,
                f"the request to {self.url.origin_ascii} was not finished within {DEFAULT_TIMEOUT_SECONDS:g} s. "
                "The task's `timeout:` replaces that limit.",
                transient=True,
            ) from None

    async def send_request(
        self,
        method: str,
        url: Url,
        body: bytes | None = None,
        *,
        check_url: Callable[[Url], Awaitable[None]] = _allow_any_url,
        redirect_statuses: tuple[int, ...] = REDIRECT_STATUSES,
        max_redirects: int = MAX_REDIRECTS,
    ) -> FetchResult:
        """Return the final response, whatever its status.

        Args:
            method: The HTTP method of the first request.
            url: The URL of the first request.
            body: The request body, which is never sent to another origin.
            check_url: Awaited before each request. It raises to deny that request.
            redirect_statuses: The statuses to follow.
            max_redirects: The number of redirects to follow before failing.
        """
        is_original_site, dropped_header = True, ""
        requests: list[tuple[str, Url]] = []  # with the method, since a POST may redirect to a GET of its own URL
        results: list[FetchResult] = []
        while True:
            self._check_redirect_chain(requests, (method, url), max_redirects)
            requests.append((method, url))
            await check_url(url)
            self.results = results  # `check_url` may have sent requests of its own
            route = await self._resolve_route(url)
            is_original_site = is_original_site and is_same_site(self.url, url)
            if body is not None and not is_original_site:
                raise self.build_error(
                    Failure.OTHER,
                    f"{self.url.origin_ascii} redirects to {url.origin_ascii}, and a request's body is never passed "
                    "on to another origin. If you trust that one, use its URL.",
                )
            headers = {
                name: value
                for name, value in self._headers.items()
                if (is_original_site or name in _CROSS_ORIGIN_HEADERS) and name != dropped_header
            }
            results.append(await self._send_once(method, url, headers, body, route))
            response = results[-1].response
            if response.status not in redirect_statuses:
                return results[-1]
            if "location" not in response.headers:  # the HTTP client drops a header that is not ASCII
                raise self.build_error(
                    Failure.OTHER,
                    f"{url.origin_ascii} redirects, but its `Location` header is missing or is not ASCII. "
                    "Use the final URL.",
                    status_code=response.status,
                )
            url = self._parse_http_url(response.headers["location"], url, f"the redirect from {url.origin_ascii}")
            if (response.status == 303 and method != "HEAD") or (response.status < 303 and method == "POST"):
                method, body, dropped_header = "GET", None, "content-type"

    def _check_redirect_chain(
        self, requests: list[tuple[str, Url]], next_request: tuple[str, Url], max_redirects: int
    ) -> None:
        if next_request in requests:
            raise self.build_error(
                Failure.LOOP,
                f"{self.url.origin_ascii} redirects in a loop.",
                redirects={"stopped": "loop", "first_hop": requests.index(next_request)},
            )
        if len(requests) > max_redirects:
            raise self.build_error(
                Failure.LIMIT,
                f"{self.url.origin_ascii} redirected more than {max_redirects} times.",
                redirects={"stopped": "limit", "max": max_redirects},
            )

    def build_status_error(self, result: FetchResult, subject: str) -> NikaError:
        """Return the error for a status that is not accepted. `subject` names the responder in the message."""
        status, retry_after = result.response.status, parse_retry_after(result.response.headers)
        return self.build_error(
            Failure.STATUS,
            f"{subject} answered HTTP {status}{_format_excerpt(result.response)}",
            transient=get_status_class(status) == "5xx" or status in (408, 429),
            status_code=status,
            **({} if retry_after is None else {"retry_after_secs": retry_after}),
        )

    def _parse_http_url(self, text: str, base: Url | None, description: str) -> Url:
        details = {"failure": Failure.OTHER.value} if self.results else None
        try:
            url = Url(text) if base is None else base.join(text)
        except ValueError as error:
            message = f"{description} is not a valid http:// or https:// address ({error})."
            raise NikaError(self._code, message, details=details) from None
        if url.scheme not in ("http", "https"):
            raise NikaError(self._code, f"{description} must start with http:// or https://.", details=details)
        return url.with_fragment(None)

    async def _resolve_route(self, url: Url) -> dict[str, Any]:
        """Check the host, and return the `proxy` or `addresses` argument for the HTTP client."""
        host, port = canonicalize_host(url.host_str or ""), url.port_or_known_default or 0
        proxy = _find_proxy(url.scheme, host, port)
        try:
            addresses = await resolve_permitted_addresses(host, port, self._context.effect.permits)
        except socket.gaierror as error:
            if proxy is None:
                raise self.build_error(
                    Failure.DNS,
                    f"no address was found for `{host}`: {error.strerror}.",
                    transient=error.errno == socket.EAI_AGAIN,
                ) from None
            addresses = []  # behind a proxy, often only the proxy can resolve outside names
        return {"proxy": proxy} if proxy else {"addresses": addresses}

    async def _send_once(
        self, method: str, url: Url, headers: dict[str, str], body: bytes | None, route: dict[str, Any]
    ) -> FetchResult:
        tls_request = body_error = None
        if self._reports_tls and url.scheme == "https":
            from nika.tools.fetch.tls_request import TlsRequest

            tls_request = TlsRequest(method, url, headers, body)
        http = self._context.resources.get_or_create(HttpClient, HttpClient)
        start_time = monotonic()
        try:
            response = await (
                tls_request.send(**route)
                if tls_request
                else http.request(method, str(url), headers=headers, body=body, max_bytes=MAX_BODY_BYTES, **route)
            )
        except HttpError as error:
            proxy_note = " through the proxy" if "proxy" in route else ""
            request_error = self.build_error(
                _FAILURES_BY_ERROR_KIND.get(error.kind, Failure.OTHER),
                f"the request to {url.origin_ascii}{proxy_note} failed: {error.reason}.",
                transient=error.transient,
            )
            if tls_request and error.kind == "tls":
                request_error.details["certificate"] = tls_request.describe_certificate()
            if error.head is None:
                raise request_error from None
            response, body_error = error.head, request_error
        return FetchResult(
            url.with_username("").with_password(None),
            response,
            round((response.head_time - start_time) * 1000),
            tls_request.tls if tls_request else None,
            body_error,
        )


def is_same_site(original_url: Url, url: Url) -> bool:
    """Return whether `url` has the origin of `original_url`, or is its upgrade from http to https."""
    is_upgrade = (original_url.scheme, original_url.port, url.scheme, url.port) == ("http", None, "https", None)
    return url.origin_ascii == original_url.origin_ascii or (is_upgrade and url.host_str == original_url.host_str)


def _find_proxy(scheme: str, host: str, port: int) -> str | None:
    variable_names = (f"{scheme}_proxy", "all_proxy")
    if is_loopback(host) or not any(name in os.environ or name.upper() in os.environ for name in variable_names):
        return None  # a proxy's loopback is not the one in the permit
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _format_excerpt(response: Response) -> str:
    """Return the start of an error body for a message. HTML is omitted, since its start explains nothing."""
    text = response.body[:_EXCERPT_BYTES].decode(errors="replace")
    if len(response.body) > _EXCERPT_BYTES:
        text = re.sub(r'[^\s"]*\Z', "", text) + "…"  # a truncated secret would not be masked
    is_readable = "html" not in response.headers.get("content-type", "") and "".join(text.split()).isprintable()
    return f": {text.strip()}" if is_readable and text.strip("… \r\n") else "."
