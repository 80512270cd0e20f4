import asyncio
import gzip
import socket
import ssl
import subprocess
import sys

import pytest
from support.model_server import reserve_closed_url

from nika.http.client import HttpClient, HttpError

OK_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def run_with_server(run_client, *parts, delay=0, tls=None):
    """Run `run_client(http, port)` on a server that sends `parts`. Return its result and the requests."""
    received = []

    async def handle_connection(reader, writer):
        received.append((await reader.readuntil(b"\r\n\r\n")).decode())
        for part in parts:
            await asyncio.sleep(delay)
            writer.write(part.replace(b"\r\n", b"\r\nConnection: close\r\n", part.startswith(b"HTTP")))
        writer.close()

    async def main():
        http = HttpClient()
        async with await asyncio.start_server(handle_connection, "127.0.0.1", 0, ssl=tls) as server:
            try:
                return await run_client(http, server.sockets[0].getsockname()[1])
            except HttpError as error:
                return error
            finally:
                await http.aclose()

    return asyncio.run(main()), received


def build_get(url="http://127.0.0.1:{}/", **options):
    return lambda http, port: http.request("GET", url.format(port), **options)


def test_redirect_is_not_followed():
    head = b"HTTP/1.1 302 Found\r\nLocation: /next\r\nVary: a\r\nVary: b\r\nX-Name: caf\xc3\xa9\r\n\r\n"
    response, received = run_with_server(build_get(), head)
    assert (response.status, response.headers["location"], response.headers["vary"]) == (302, "/next", "a, b")
    assert len(received) == 1


def test_size_limit_applies_after_decompression():
    reply = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(100_000))
    assert run_with_server(build_get(max_bytes=100_000), reply)[0].body == bytes(100_000)
    assert run_with_server(build_get(max_bytes=99_999), reply)[0].kind == "too_large"


def test_truncated_body_error_omits_the_url():
    error, _ = run_with_server(build_get("http://127.0.0.1:{}/?key=hunter2"), OK_RESPONSE[:-1])
    assert (error.kind, error.may_have_been_sent, "hunter2" in error.reason) == ("transport", True, False)


def test_cookie_is_not_sent_back():
    async def run_client(http, port):
        for _ in range(2):
            await http.request("GET", f"http://127.0.0.1:{port}/")

    _, received = run_with_server(run_client, b"HTTP/1.1 200 OK\r\nSet-Cookie: session=1\r\n\r\n")
    assert "cookie" not in received[1].lower()


def test_sent_request_is_not_repeated_when_the_connection_closes():
    error, received = run_with_server(lambda http, port: http.request("POST", f"http://127.0.0.1:{port}/", body=b"{}"))
    assert (error.kind, error.may_have_been_sent) == ("transport", True)
    assert len(received) == 1


def test_invalid_header_error_omits_its_value():
    error, received = run_with_server(build_get(headers={"authorization": "hunter2\nmore"}), OK_RESPONSE)
    assert (error.kind, "hunter2" in error.reason, received) == ("invalid", False, [])


def test_stream_timeout_applies_to_each_chunk():
    chunks = []
    response, _ = run_with_server(
        build_get(timeout=0.5, on_chunk=chunks.append), b"HTTP/1.1 200 OK\r\n\r\n", *[b"."] * 14, delay=0.05
    )
    assert (response.status, b"".join(chunks)) == (200, b"." * 14)


def test_pinned_addresses_are_tried_in_order_without_a_proxy(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", reserve_closed_url())

    async def run_client(http, port):
        with socket.socket() as closed_socket:
            closed_socket.bind(("127.0.0.2", port))
            return await http.request("GET", f"http://pinned.test:{port}/", addresses=["127.0.0.2", "127.0.0.1"])

    response, received = run_with_server(run_client, OK_RESPONSE)
    assert response.body == b"ok"
    assert "Host: pinned.test:" in received[0]


def test_requests_in_flight_survive_client_eviction():
    async def run_client(http, port):
        urls = (f"http://host{number}.test:{port}/" for number in range(80))
        return await asyncio.gather(*(http.request("GET", url, addresses=["127.0.0.1"]) for url in urls))

    assert [response.body for response in run_with_server(run_client, OK_RESPONSE, delay=0.05)[0]] == [b"ok"] * 80


def test_environment_proxy_is_used_except_for_loopback(monkeypatch):
    async def run_client(http, port):
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        await http.request("GET", "http://remote.test/a")
        await http.request("GET", f"http://127.0.0.1:{port}/b")
        await http.request("GET", "http://remote.test/c", proxy=f"http://127.0.0.1:{port}")

    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert [line.split()[1] for line in run_with_server(run_client, OK_RESPONSE)[1]] == [
        "http://remote.test/a",
        "/b",
        "http://remote.test/c",
    ]


@pytest.mark.parametrize("trusted", [False, True])
def test_certificates_are_verified_even_after_a_plain_request(tmp_path, monkeypatch, trusted):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    async def run_client(http, port):
        with pytest.raises(HttpError):
            await http.request("GET", reserve_closed_url())
        return await http.request("GET", f"https://127.0.0.1:{port}/")

    result, _ = run_with_server(run_client, OK_RESPONSE, tls=context)
    if trusted:
        assert result.body == b"ok"
    else:
        assert (result.kind, result.transient) == ("tls", False)


SLOW_CALLBACK_PROGRAM = """
import asyncio, sys, threading, time
from nika.http.client import HttpClient

async def main():
    loop = asyncio.get_running_loop()
    schedule = loop.call_soon_threadsafe

    def schedule_and_sleep(*args, **options):
        handle = schedule(*args, **options)
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.005)
        return handle

    loop.call_soon_threadsafe = schedule_and_sleep
    http = HttpClient()
    await http.request("GET", sys.argv[1])
    await http.aclose()

asyncio.run(main())
"""


def test_process_exits_cleanly_directly_after_a_request(model):
    process = subprocess.run([sys.executable, "-c", SLOW_CALLBACK_PROGRAM, model.url], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
