"""The `connections` of `nika.yaml`: APIs that a workflow calls with a credential that it never holds."""

import os
import re
from typing import Any, Literal

from msgspec import Struct

from nika.language.globs import is_within
from nika.language.hosts import get_url_host, is_loopback
from nika.language.model import Secret
from nika.language.parser.blocks import Block, Key
from nika.language.parser.node_parsers import Boolean, MapOf, OneOf, String

_HEADER_NAME_PATTERN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_BASE_URL_PATTERN = r"(https?)://(\[::1\]|[^\s/\\@?#:\[\]]+)(:\d{1,5})?(/[^\s\\?#]*)?"
# These would change where a request goes, whom it seems to come from, or how its response is encoded.
_TRANSPORT_HEADERS = frozenset(
    {
        *("host", "forwarded", "x-forwarded", "via", "accept-encoding"),
        *("x-real-ip", "true-client-ip", "x-client-ip", "cf-connecting-ip", "fastly-client-ip", "x-cluster-client-ip"),
        *("x-original-url", "x-rewrite-url", "x-original-host", "x-host"),
        *("x-http-method-override", "x-http-method", "x-method-override"),
        *("connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"),
    }
)


class Presentation(Struct, frozen=True):
    """The header that carries a credential, as `SCHEME CREDENTIAL` if there is a `scheme`."""

    header: str
    scheme: str = ""


class Connection(Struct, frozen=True, kw_only=True):
    """One entry of `connections`."""

    base_url: str  # without a trailing slash
    credential: Secret  # a file's path starts at the directory of `nika.yaml`
    http: Presentation | None = None
    mcp: Presentation | None = None
    headers: dict[str, str] = {}
    reads_private: bool = True
    on_echo: Literal["mask", "fail"] = "mask"

    @property
    def host(self) -> str:
        return get_url_host(self.base_url)

    def format_route(self) -> str:
        """Return where the credential is stored and where it is sent."""
        return f"{self.credential.source} {self.credential.key} → {self.base_url}"

    def build_headers(self, presentation: Presentation, credential: str) -> dict[str, str]:
        """Return the headers of each request, by lowercase name."""
        value = f"{presentation.scheme} {credential}" if presentation.scheme else credential
        return {name.lower(): text for name, text in (*self.headers.items(), (presentation.header, value))}

    def reserves_header(self, name: str) -> bool:
        """Return whether only the connection or the HTTP client may set the header `name`."""
        own_names = (*self.headers, *([self.http.header] if self.http else ()))
        return _is_transport_header(name) or _normalize_header(name) in map(_normalize_header, own_names)

    def shares_origin(self, url: str) -> bool:
        """Return whether `url` starts with the scheme, host and port of `base_url`, written the same way."""
        return url.lower().split("/")[:3] == self.base_url.lower().split("/")[:3]

    def contains_path(self, path: str) -> bool:
        """Return whether `base_url` followed by `path` is still below `base_url`, as a URL parser resolves it."""
        base_path = "/" + self.base_url.partition("://")[2].partition("/")[2]
        base_segments = _resolve_segments(base_path.rstrip("/"))
        segments = _resolve_segments(base_path.rstrip("/") + path)
        return path.startswith("/") and segments[: len(base_segments)] == base_segments

    def find_credential_file(self, config_directory: str) -> str | None:
        """Return the real path of the credential, or None if it is in the environment."""
        is_file = self.credential.source == "file"
        return os.path.realpath(os.path.join(config_directory, self.credential.key)) if is_file else None

    def has_external_credential(self, config_directory: str) -> bool:
        """Return whether the credential is a file that a symbolic link puts outside `config_directory`."""
        path = self.find_credential_file(config_directory)
        return path is not None and not is_within(path, config_directory)


def build_connections_parser() -> MapOf:
    """Return the parser of `connections`."""
    presentation_keys = {
        "header": Key(String("a header's name", _HEADER_NAME_PATTERN), "The header to send it in.", required=True),
        "scheme": Key(String("one word", r"[!-~]+"), "A word to put before it, such as `Bearer`."),
    }
    credential_keys = {
        "source": Key(OneOf("env", "file"), "Where the credential is stored.", required=True),
        "key": Key(String(), "The name of the environment variable."),
        "path": Key(String(), "The path of the file, relative to this one."),
    }
    credential = Block(credential_keys, one_of=("key", "path"), build=_build_credential)
    keys = {
        "base_url": Key(String(), "The `https` URL that each request's `path` is appended to.", required=True),
        "credential": Key(credential, "The API's key or token.", required=True),
        "http": Key(Block(presentation_keys, build=Presentation), "How `nika:fetch` sends the credential."),
        "mcp": Key(Block(presentation_keys, build=Presentation), "How it is sent to a remote MCP server."),
        "headers": Key(MapOf(String("printable ASCII text", r"[ -~]*")), "Further headers of each request."),
        "reads_private": Key(Boolean(), "Whether responses are private data. The default is true."),
        "on_echo": Key(OneOf("mask", "fail"), "What happens to a response that contains the credential."),
    }
    return MapOf(Block(keys, build=_build_connection))


def _build_credential(source: Literal["env", "file"], key: str | None = None, path: str | None = None) -> Secret:
    location = key if source == "env" else path
    if not location:
        raise ValueError("`source: env` takes `key`, and `source: file` takes `path`")
    if source == "file" and (location.startswith(("/", "~")) or ".." in location.split("/")):
        raise ValueError(f"`path` must be relative and have no `..`, and is `{location}`")
    return Secret(source, location)


def _build_connection(base_url: str, **fields: Any) -> Connection:
    connection = Connection(base_url=base_url.rstrip("/"), **fields)
    _validate_base_url(connection)
    presentations = [presentation for presentation in (connection.http, connection.mcp) if presentation]
    if not presentations:
        raise ValueError("`http` or `mcp` must name the header that carries the credential")
    credential_headers = [_normalize_header(presentation.header) for presentation in presentations]
    for name in (*connection.headers, *credential_headers):
        if _is_transport_header(name) or not re.fullmatch(_HEADER_NAME_PATTERN, name):
            raise ValueError(f"`{name}` is not a header that a connection can set")
    for name, value in connection.headers.items():
        if _normalize_header(name) in credential_headers:
            raise ValueError(f"`{name}` carries the credential, so it cannot be in `headers` too")
        if "${{" in value:
            raise ValueError(f"`headers.{name}` must be literal text, and has an expression")
    return connection


def _validate_base_url(connection: Connection) -> None:
    match = re.fullmatch(_BASE_URL_PATTERN, connection.base_url)
    if not match or "${{" in connection.base_url:
        raise ValueError("`base_url` must be a literal URL without a user name, a query or a fragment")
    host = connection.host
    is_domain_name = not host.rpartition(".")[2].isdigit() and not host.endswith(".localhost")
    if not is_loopback(host) and not (match[1] == "https" and is_domain_name):
        raise ValueError(f"`base_url` must be `https://` and a domain name, or loopback, and is `{match[0]}`")


def _normalize_header(name: str) -> str:
    return name.lower().replace("_", "-")


def _is_transport_header(name: str) -> bool:
    name = _normalize_header(name)
    return name in _TRANSPORT_HEADERS or name.startswith("x-forwarded-")


def _resolve_segments(path: str) -> list[str]:
    """Return the segments of a URL's `path` after `.` and `..` are resolved, in each spelling that WHATWG accepts."""
    segments: list[str] = []
    path = re.sub(r"[\t\n\r]|[\x00- ]+\Z", "", path)
    for segment in re.split(r"[/\\]", re.split("[?#]", path)[0])[1:]:
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del segments[-1:]
        elif dots != ".":
            segments.append(segment)
    return segments
