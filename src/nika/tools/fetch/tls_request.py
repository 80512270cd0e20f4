"""One HTTPS request that also reports its TLS session, for `response.tls`.

The shared HTTP client does not expose certificates, so this request uses httpx2, on a connection of its own. It has
the same guarantees: the certificate is verified, only the checked addresses are used, and the body's size is limited.
"""

import ssl
from collections.abc import Sequence
from time import monotonic
from typing import Any

import httpx2
from pyreqwest.http import HeaderMap, Url

from nika.http.client import USER_AGENT, HttpError, Response
from nika.tools.fetch.certificates import describe_certificate
from nika.tools.fetch.limits import MAX_BODY_BYTES

_ADDRESS_CONNECT_TIMEOUT_SECONDS = 3  # while another address is left to try


class _RecordingContext(ssl.SSLContext):
    """Keeps its last TLS connection, whose certificate stays readable after a failed handshake."""

    connection: ssl.SSLObject | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        self.connection = super().wrap_bio(*args, **options)
        return self.connection


class TlsRequest:
    """A request to `url`. `tls` is `{version, certificate}` once a response has started."""

    def __init__(self, method: str, url: Url, headers: dict[str, str], body: bytes | None) -> None:
        self._method, self._url, self._body = method, url, body
        self._headers = {"user-agent": USER_AGENT, "host": url.origin_ascii.removeprefix("https://")} | headers
        self._context = _RecordingContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.load_default_certs()
        self.tls: dict[str, Any] | None = None

    def describe_certificate(self) -> dict[str, Any] | None:
        """Return the certificate that the server presented, verified or not, or None if it presented none."""
        chain = self._context.connection.get_unverified_chain() if self._context.connection else None
        return describe_certificate(chain[0]) if chain else None

    async def send(self, *, addresses: Sequence[str] = (), proxy: str | None = None) -> Response:
        """Send the request through `proxy`, or else to the first of `addresses` that connects. Raises HttpError."""
        url = httpx2.URL(str(self._url))
        if proxy:
            return await self._send_to(url, proxy)
        for address in addresses[:-1]:
            try:
                return await self._send_to(url.copy_with(host=address), None, _ADDRESS_CONNECT_TIMEOUT_SECONDS)
            except HttpError as error:
                if error.kind != "connect":
                    raise
        return await self._send_to(url.copy_with(host=addresses[-1]), None)

    async def _send_to(self, url: httpx2.URL, proxy: str | None, connect_timeout: float | None = None) -> Response:
        client = httpx2.AsyncClient(
            verify=self._context, proxy=proxy, trust_env=False, timeout=httpx2.Timeout(None, connect=connect_timeout)
        )
        extensions = {} if proxy else {"sni_hostname": (self._url.host_str or "").strip("[]")}
        try:
            async with (
                client,
                client.stream(
                    self._method, url, headers=self._headers, content=self._body, extensions=extensions
                ) as response,
            ):
                return await self._read_response(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise HttpError("tls" if self._context.connection else "connect", _describe_error(error)) from None
        except httpx2.HTTPError as error:
            raise HttpError("transport", _describe_error(error)) from None

    async def _read_response(self, response: httpx2.Response) -> Response:
        assert self._context.connection
        version = (self._context.connection.version() or "").removeprefix("TLSv")
        self.tls = {"version": version, "certificate": self.describe_certificate()}
        fields = [(name, value) for name, value in response.headers.multi_items() if value.isascii()]
        head = Response(response.status_code, b"", HeaderMap(fields), monotonic())
        body = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HttpError("too_large", f"the body is larger than {MAX_BODY_BYTES:,} bytes", head)
        except httpx2.HTTPError as error:
            raise HttpError("transport", _describe_error(error), head) from None
        return head.with_body(bytes(body))


def _describe_error(error: Exception) -> str:
    return str(error) or type(error).__name__
