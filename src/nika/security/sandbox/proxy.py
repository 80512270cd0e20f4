"""The loopback proxy through which a confined process connects to the hosts of `permits.net.http`.

It resolves names itself and connects only to permitted addresses. It never decrypts TLS.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from nika.errors import NikaError
from nika.language.hosts import canonicalize_host
from nika.language.permits import Permits
from nika.security.network_guard import resolve_permitted_addresses
from nika.security.sandbox.interface import EgressRecord

_MAX_RECORDS = 1000
_MAX_HOST_LENGTH = 253
_CONNECT_TIMEOUT_SECONDS = 5  # for each address but the last
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_DROPPED_HEADERS = (b"host:", b"connection:", b"proxy-connection:", b"proxy-authorization:")


class _ProxyRequest(NamedTuple):
    host: str
    port: int
    upstream_head: bytes  # the request line and headers to forward; empty for a CONNECT tunnel


class EgressProxy:
    """An async context manager that serves one process under `permits`, on the loopback port `port`."""

    def __init__(self, permits: Permits) -> None:
        self._permits = permits
        self._records: dict[tuple[str, int, str], EgressRecord] = {}
        self._connections: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept_connection, "127.0.0.1", 0)
        self.port: int = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    @property
    def records(self) -> list[EgressRecord]:
        """One record for each host, port and decision."""
        return list(self._records.values())

    def build_environment(self) -> dict[str, str]:
        """Return the environment variables that direct programs to this proxy."""
        url = f"http://127.0.0.1:{self.port}"
        # A loopback host that no permit names can only be the task's own listener, to which it connects directly.
        direct_hosts = [host for host in _LOOPBACK_HOSTS if canonicalize_host(host) not in self._permits.named_hosts]
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct_hosts)}
        return {**variables, **{name.upper(): value for name, value in variables.items()}, "NODE_USE_ENV_PROXY": "1"}

    def _accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve_connection(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    def _record_decision(self, host: str, port: int, decision: str, **details: str) -> EgressRecord:
        if len(self._records) >= _MAX_RECORDS and (host, port, decision) not in self._records:
            host, port = "*", 0
        initial = {"host": host, "port": port, "decision": decision, **details, "connections": 0, "bytes": 0}
        record = self._records.setdefault((host, port, decision), initial)
        record["connections"] += 1
        return record

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            host, port, upstream_head = _parse_request(await reader.readuntil(b"\r\n\r\n"))
        except ValueError, OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError:
            return _send_error(writer, "400 Bad Request", "Expected CONNECT, or a request for an http:// URL.")
        try:
            addresses = await resolve_permitted_addresses(host, port, self._permits)
            upstream_reader, upstream_writer = await _connect_upstream(addresses, port)
        except NikaError as error:
            self._record_decision(host, port, "deny", code=error.code, reason=error.message)
            return _send_error(writer, "403 Forbidden", str(error))
        except OSError as error:
            self._record_decision(host, port, "unreachable", reason=f"`{host}` port {port} cannot be reached: {error}.")
            return _send_error(writer, "502 Bad Gateway", f"{host} cannot be reached: {error}")
        record = self._record_decision(host, port, "allow")
        record["bytes"] += len(upstream_head)
        upstream_writer.write(upstream_head)
        if not upstream_head:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        upload = asyncio.create_task(_relay_stream(reader, upstream_writer, record))
        try:
            await _relay_stream(upstream_reader, writer, record)
        finally:
            upload.cancel()
            upstream_writer.close()


def _parse_request(head: bytes) -> _ProxyRequest:
    """Parse a request line and headers. Raises ValueError."""
    request_line, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, version = request_line.decode("ascii").split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not url.hostname or len(url.hostname) > _MAX_HOST_LENGTH or url.scheme not in ("", "http"):
        raise ValueError(target)
    host = canonicalize_host(url.hostname)
    if method == "CONNECT":
        return _ProxyRequest(host, url.port or 443, b"")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    # One request per connection, because the client's next request may be for another host.
    first_lines = f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\nConnection: close".encode()
    forwarded = [header for header in headers if not header.lower().startswith(_DROPPED_HEADERS)]
    return _ProxyRequest(host, url.port or 80, b"\r\n".join([first_lines, *forwarded, b"", b""]))


def _send_error(writer: asyncio.StreamWriter, status: str, reason: str) -> None:
    body = f"{reason}\n".encode()
    writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)


async def _connect_upstream(addresses: list[str], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses[:-1]:
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_TIMEOUT_SECONDS)
    return await asyncio.open_connection(addresses[-1], port)


async def _relay_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, record: EgressRecord) -> None:
    with suppress(OSError):
        while data := await reader.read(2**16):
            record["bytes"] += len(data)
            writer.write(data)
            await writer.drain()
        writer.write_eof()
