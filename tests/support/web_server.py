"""A loopback web server that records its requests, and the context that a tool needs to reach it."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from nika.language.permits import Permits
from nika.project.settings import load_project
from nika.tools.context import EffectContext, create_standalone_context

LOOPBACK_PERMITS = Permits(hosts=("127.0.0.1",))


def run_with_context(
    directory, action, permits=LOOPBACK_PERMITS, register_secret=lambda value: None, config=None, **grant
):
    """Return `await action(context)`, and then close the run's resources."""

    async def main():
        project = load_project(str(directory), config and str(config))
        context = create_standalone_context(project, EffectContext(permits=permits, **grant), register_secret)
        try:
            return await action(context)
        finally:
            await context.resources.aclose()

    return asyncio.run(main())


class RecordingServer(ThreadingHTTPServer):
    def __init__(self, tls=None, address=("127.0.0.1", 0)):
        super().__init__(address, _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://{address[0]}:{self.server_port}"
        self.pages, self.requests, self.closing = {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def add_page(self, path, body="", content_type="text/html", status=200, delay=0, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"Content-Type": content_type}
        self.pages[path] = (status, headers, body.encode() if isinstance(body, str) else body, delay)
        return self.url + path

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # several tests disconnect early on purpose


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_page(self):
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=request_body)
        )
        status, headers, body, delay = self.server.pages.get(self.path, (404, {}, b"", 0))
        self.server.closing.wait(delay)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = send_page

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with RecordingServer() as server:
        yield server


@pytest.fixture
def other_site():
    with RecordingServer() as server:
        yield server


@pytest.fixture
def names(monkeypatch):
    """Replaces DNS with the table `addresses`, from name to addresses, and records each lookup."""
    import socket

    table, original_getaddrinfo = SimpleNamespace(addresses={}, asked=[]), socket.getaddrinfo

    def resolve_host(host, port, *args, **options):
        table.asked.append(host)
        if host == "127.0.0.1":
            return original_getaddrinfo(host, port, *args, **options)
        if host not in table.addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, 0, 0, "", (address, port)) for address in table.addresses[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    return table
