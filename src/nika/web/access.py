"""Access control for the server.

The token is sent in a header and never in a cookie, which a browser would also send to every other port of this host.
The Host check blocks DNS rebinding, and the Origin check blocks requests from other pages. A webhook needs
neither: it has a secret of its own, and arrives through a proxy under any host name.
"""

import re
from collections.abc import Sequence
from hmac import compare_digest
from urllib.parse import urlsplit

from msgspec import Struct
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nika.errors import NikaError, UsageError
from nika.web.json_api import build_error_response

HOOKS_PATH = "/hooks"
LOOPBACK_HOSTS = frozenset(("127.0.0.1", "localhost", "::1"))
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"  # the browser itself refuses to parse text as markup
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


class AccessPolicy(Struct, frozen=True):
    """What a request must have.

    Attributes:
        token: The bearer token for `/api`.
        hosts: The accepted host names, on any port, so that a tunnel works.
        origins: The accepted origins besides the server's own.
    """

    token: str
    hosts: frozenset[str]
    origins: frozenset[str]

    def find_violation(self, request: HTTPConnection) -> NikaError | None:
        """Return the error with which to reject `request`, or None if it is allowed."""
        headers, path = request.headers, request.scope["path"]
        if path.startswith(f"{HOOKS_PATH}/"):
            return None
        if path == "/api" or path.startswith("/api/"):
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            token = credentials if scheme.lower() == "bearer" else request.query_params.get("token", "")
            if not compare_digest(token.encode(), self.token.encode()):
                return NikaError("NIKA-WEB-001", "the token is missing or invalid. `nika serve` prints it at startup.")
        host, origin = headers.get("host", ""), headers.get("origin")
        if _parse_host_name(host) not in self.hosts:
            return NikaError("NIKA-WEB-002", "this server does not accept that Host header. See `--origin`.")
        if origin is not None and origin != f"http://{host}" and origin not in self.origins:
            return NikaError("NIKA-WEB-002", "pages of other origins may not use this server. See `--origin`.")
        return None


def build_access_policy(token: str, host: str, origins: Sequence[str]) -> AccessPolicy:
    """Return the policy for a server that listens on `host` and is also reached at the URLs in `origins`.

    Raises:
        UsageError: An origin is not an HTTP or HTTPS URL without a path.
    """
    allowed_hosts, allowed_origins = {*LOOPBACK_HOSTS, host.lower()}, set()
    for origin in origins:
        match = re.fullmatch(r"(https?)://([^/?#\s]+)/?", origin.lower())
        if not (match and (host_name := _parse_host_name(match[2]))):
            raise UsageError("NIKA-USAGE-001", f"--origin expects a URL with no path, but got `{origin}`.")
        scheme, authority = match.groups()
        default_port = ":443" if scheme == "https" else ":80"  # browsers omit it
        allowed_hosts.add(host_name)
        allowed_origins.add(f"{scheme}://{authority.removesuffix(default_port)}")
    return AccessPolicy(token, frozenset(allowed_hosts), frozenset(allowed_origins))


def _parse_host_name(authority: str) -> str | None:
    try:
        return None if "@" in authority else urlsplit(f"//{authority}").hostname
    except ValueError:
        return None


class AccessMiddleware:
    """Enforces an `AccessPolicy`, and adds the security headers to every response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        violation = self._policy.find_violation(HTTPConnection(scope))
        handler = build_error_response(violation) if violation else self._app
        await handler(scope, receive, send_with_headers)
