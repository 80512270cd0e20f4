"""Enforces network permits at the moment of connection.

A name can resolve differently on each lookup, so a caller connects to the addresses returned here and never to
the name.
"""

import asyncio
import socket

from nika.errors import NikaError
from nika.language.hosts import get_blocked_host_reason, is_loopback, is_public_address
from nika.language.permits import Permits

# Services that a crafted HTTP request could control. No permit opens their ports.
BLOCKED_PORTS = {
    22: "SSH",
    23: "Telnet",
    25: "SMTP",
    445: "SMB",
    465: "SMTP",
    587: "SMTP",
    1433: "SQL Server",
    1521: "Oracle",
    2375: "Docker",
    2376: "Docker",
    2379: "etcd",
    2380: "etcd",
    3306: "MySQL",
    3389: "remote desktop",
    5432: "PostgreSQL",
    6379: "Redis",
    6443: "Kubernetes",
    10250: "Kubernetes",
    11211: "Memcached",
    27017: "MongoDB",
}


def require_permitted_host(host: str, permits: Permits) -> None:
    """Check the canonical `host` without a DNS lookup. Raises NIKA-SEC-005 if blocked, NIKA-SEC-004 if not granted."""
    if reason := get_blocked_host_reason(host, permits.named_hosts):
        raise NikaError("NIKA-SEC-005", reason)
    if not permits.allows_host(host):
        raise NikaError(
            "NIKA-SEC-004", f"`{host}` is outside this task's permits. To allow it, add it to `permits.net.http`."
        )


async def resolve_permitted_addresses(host: str, port: int, permits: Permits) -> list[str]:
    """Return the addresses at which to connect to the canonical `host`.

    A denied host is never resolved, because the DNS query itself could leak data.

    Raises:
        NikaError: `host`, `port` or one of the addresses is not permitted.
        socket.gaierror: `host` has no address.
    """
    require_permitted_host(host, permits)
    if port in BLOCKED_PORTS:
        raise NikaError(
            "NIKA-SEC-005", f"port {port} of `{host}` belongs to {BLOCKED_PORTS[port]}; no permit opens it."
        )
    try:
        address_infos = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "Not a valid host name") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in address_infos))
    is_allowed = is_loopback if is_loopback(host) else is_public_address
    for address in addresses:
        if not is_allowed(address):
            raise NikaError(
                "NIKA-SEC-005",
                f"`{host}` resolves to {address}, and a name may not lead to a private or local address. "
                "For a service on this machine, use `localhost` or `127.0.0.1` and list it in `permits.net.http`.",
            )
    return addresses
