"""Creates the listening socket, and runs the server until it is told to shut down."""

import gc
import logging
import os
import signal
import socket

import uvicorn

from nika.application.service import WorkflowService
from nika.application.triggers.server import TriggerServer
from nika.errors import UsageError
from nika.web.access import AccessPolicy
from nika.web.app import create_app

_REQUEST_SHUTDOWN_TIMEOUT_SECONDS = 3


def create_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or raise UsageError."""
    if not host or not 0 <= port <= 65535:
        raise UsageError("NIKA-USAGE-001", "--host expects an address, and --port a number from 0 to 65535.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise UsageError(
            "NIKA-USAGE-001", f"cannot listen on {host}, port {port}: {cause}. `--port 0` selects a free port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def run_server(
    service: WorkflowService, triggers: TriggerServer, policy: AccessPolicy, listener: socket.socket
) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP. `service` is closed before this returns or the signal is re-raised."""
    config = uvicorn.Config(
        create_app(service, triggers, policy),
        loop="asyncio",
        ws="none",
        lifespan="on",
        log_level=logging.ERROR if os.environ.get("NIKA_DEBUG") else logging.CRITICAL,  # the client gets each error
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_REQUEST_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: setattr(server, "should_exit", True))
    gc.freeze()
    # A finished run is a reference cycle, and the command line's higher thresholds would let those accumulate.
    gc.set_threshold(10_000, 5, 5)
    server.run([listener])
