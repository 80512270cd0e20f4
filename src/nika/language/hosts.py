"""Checks on hosts and URLs that need no network access: canonical form, blocked addresses, and URLs of code."""

import re
from collections.abc import Container
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

_METADATA_HOSTS = frozenset(("metadata", "metadata.google.internal", "metadata.goog", "instance-data"))
_IPV4_PATTERN = r"(?:0x[0-9a-f]*|[0-9]+)(?:\.(?:0x[0-9a-f]*|[0-9]+)){0,3}"  # every form that inet_aton accepts
_NAT64_PREFIX = 0x64FF9B << 64  # the first 96 bits of 64:ff9b::/96
_GLOBAL_UNICAST_PREFIX = 0b001  # the first 3 bits of 2000::/3
_PROTOCOL_ASSIGNMENTS_PREFIX = 0xC00000  # the first 24 bits of 192.0.0.0/24
_CODE_EXTENSIONS = {
    "serialized executable": "pkl pickle dill joblib pt pth ckpt",
    "script or notebook": "py sh bash zsh ps1 bat cmd rb pl php js mjs ipynb",
    "executable binary": "exe dll so dylib wasm jar",
}


def _split_authority_and_path(url: str) -> tuple[str, str]:
    # As in browsers and the HTTP client, tabs and line breaks are dropped, and a backslash is a slash.
    url = re.sub(r"[\t\r\n]", "", url.strip()).replace("\\", "/")
    match = re.match(r"[A-Za-z][A-Za-z0-9+.-]*://+([^/?#]*)([^?#]*)", url)
    return (match[1], match[2]) if match else ("", "")


def _percent_decode(text: str) -> str:
    if "%" not in text:
        return text
    from urllib.parse import unquote

    return unquote(text)


def _parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    """Parse `host` in any form that a resolver accepts, such as `0x7f.1` or `2130706433`. None for a host name."""
    if ":" not in host and not re.fullmatch(_IPV4_PATTERN, host):
        return None
    from ipaddress import ip_address
    from socket import inet_aton

    try:
        return ip_address(host if ":" in host else inet_aton(re.sub(r"0x(?![0-9a-f])", "0", host)))
    except OSError, ValueError:
        return None


def canonicalize_host(host: str) -> str:
    """Return `host` in lower case and punycode, without brackets or a trailing dot; an IP address in standard form."""
    if not host.isascii():
        from unicodedata import normalize

        labels = normalize("NFKC", host).lower().replace("\u3002", ".").split(".")
        host = ".".join(label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels)
    host = host.lower().removeprefix("[").removesuffix("]").removesuffix(".")
    return str(_parse_ip_address(host) or host)


def get_url_host(url: str) -> str:
    """Return the canonical host of `url`, or an empty string if it has none."""
    authority, _ = _split_authority_and_path(url)
    host_and_port = authority.rpartition("@")[2]
    host = host_and_port.partition("]" if host_and_port.startswith("[") else ":")[0]
    return canonicalize_host(_percent_decode(host))


def is_public_address(address: str | IPv4Address | IPv6Address) -> bool:
    """Return whether `address` is on the public internet. For one that embeds an IPv4 address, that address decides."""
    from ipaddress import IPv4Address, IPv6Address, ip_address

    parsed = ip_address(address)
    bits = int(parsed)
    if isinstance(parsed, IPv6Address):
        nat64_address = IPv4Address(bits & 0xFFFFFFFF) if bits >> 32 == _NAT64_PREFIX else None
        if embedded_address := parsed.ipv4_mapped or parsed.sixtofour or nat64_address:
            return is_public_address(embedded_address)
        return bits >> 125 == _GLOBAL_UNICAST_PREFIX and parsed.is_global and parsed.teredo is None
    return parsed.is_global and not parsed.is_multicast and bits >> 8 != _PROTOCOL_ASSIGNMENTS_PREFIX


def is_loopback(host: str) -> bool:
    """Return whether the canonical `host` is one of the loopback literals that a permit may name."""
    return host in ("localhost", "::1") or (host.startswith("127.") and _parse_ip_address(host) is not None)


def get_blocked_host_reason(host: str, named_hosts: Container[str]) -> str | None:
    """Return why `host` is blocked even under a `*` permit, or None. No DNS query is made.

    Args:
        host: A host name or an IP address, in any spelling.
        named_hosts: The canonical hosts that the permits list. Listing a loopback literal unblocks it.
    """
    host = canonicalize_host(host)
    if is_loopback(host):
        if host in named_hosts:
            return None
        return f"`{host}` is this machine, which is reached only if `permits.net.http` names exactly `{host}`"
    if host.endswith(".localhost") or host in _METADATA_HOSTS:
        return f"`{host}` is a local or cloud metadata name, which no permit can open"
    if (address := _parse_ip_address(host)) and not is_public_address(address):
        return f"`{host}` is a private, link-local or reserved address, which no permit can open"
    return None


def classify_code_url(url: str) -> str | None:
    """Return the kind of code that the file extension of `url` indicates, or None for plain data."""
    from posixpath import basename, normpath

    _, path = _split_authority_and_path(url)
    file_name = basename(normpath(_percent_decode(path))).lower().partition(";")[0].rstrip(". ")
    suffixes = file_name.split(".")[1:]
    if not suffixes:
        return None
    is_shared_library = next((suffix for suffix in reversed(suffixes) if not suffix.isdigit()), None) == "so"
    extension = "so" if is_shared_library else suffixes[-1]  # libx.so.1.2 ends in a version
    return next((kind for kind, extensions in _CODE_EXTENSIONS.items() if extension in extensions.split()), None)
