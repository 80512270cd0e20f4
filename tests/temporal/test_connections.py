"""Namespaces, TLS and API keys. The development server has no TLS, so a gateway on loopback terminates it."""

import asyncio
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
from support.model_server import reserve_closed_url
from support.project import WORKFLOW_FILE

SINGLE_CALL_WORKFLOW = (
    "nika: one\ntasks: {ask: {infer: {model: openai/m, prompt: hi}}}\noutputs: {said: '${{ tasks.ask.output }}'}"
)
API_KEY = "tacosiesta2021"
# HTTP/2 compresses headers, and gives these letters the five-bit codes from zero up.
API_KEY_BITS = "".join(f"{'012aceiost'.index(letter):05b}" for letter in API_KEY)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A certificate and its key, for the gateway and its clients alike."""
    directory = tmp_path_factory.mktemp("tls")
    certificate, key = str(directory / "certificate.pem"), str(directory / "key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@contextmanager
def serve_tls(handle, pem, *, mutual=False):
    """Yield the address of a TLS server that passes each decrypted connection to `handle`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*pem)
    context.set_alpn_protocols(["h2"])
    if mutual:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(pem[0])
    listener, stopped = socket.create_server(("127.0.0.1", 0)), threading.Event()

    async def handle_connection(reader, writer):
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.transport.abort()

    async def serve():
        server = await asyncio.start_server(handle_connection, sock=listener, ssl=context)
        await asyncio.to_thread(stopped.wait)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
    finally:
        stopped.set()
        thread.join()


def build_proxy(port, received_streams):
    async def copy_stream(reader, writer, copied):
        while data := await reader.read(1 << 16):
            copied += data
            writer.write(data)
        writer.close()

    async def handle(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", port)
        received_streams.append(client_bytes := bytearray())
        await asyncio.gather(
            copy_stream(reader, upstream_writer, client_bytes), copy_stream(upstream_reader, writer, bytearray())
        )

    return handle


async def reject_requests(reader, writer):
    """Answer each request with gRPC's UNAUTHENTICATED."""

    def write_frame(kind, flags, stream, body=b""):
        writer.write(len(body).to_bytes(3) + bytes([kind, flags]) + stream + body)

    headers = {":status": "200", "content-type": "application/grpc", "grpc-status": "16", "grpc-message": "bad key"}
    block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in headers.items()).encode()
    await reader.readexactly(24)
    write_frame(4, 0, bytes(4))
    while header := await reader.readexactly(9):
        await reader.readexactly(int.from_bytes(header[:3]))
        if header[3:5] == b"\4\0":
            write_frame(4, 1, bytes(4))
        elif header[3] == 1:
            write_frame(1, 5, header[5:], block)


def test_run_uses_mutual_tls_api_key_namespace_and_task_queue(server, project, pem):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    assert not server.run_cli("operator", "namespace", "create", "--namespace", "shop").returncode
    received_streams, env = [], {**os.environ, "TEMPORAL_API_KEY": API_KEY}
    with serve_tls(build_proxy(server.port, received_streams), pem, mutual=True) as address:
        cluster_flags = ["--temporal", address, "--namespace", "shop", "--task-queue", "orders"]
        flags = [*cluster_flags, "--tls-ca", pem[0], "--tls-cert", pem[0], "--tls-key", pem[1]]
        for incomplete_flags in ([], ["--tls"], ["--tls-ca", pem[0]], flags[-4:]):
            completed = project.run_cli("run", WORKFLOW_FILE, *cluster_flags, *incomplete_flags)
            assert completed.returncode == 3, completed.stderr
            assert "NIKA-TEMPORAL-001" in completed.stderr, completed.stderr
        assert not received_streams
        workers = server.start_workers(2, *flags, env=env)
        completed = project.run_cli("run", WORKFLOW_FILE, *flags, env=env)
        for worker in workers:
            worker.kill()
    assert json.loads(completed.stdout) == {"said": "ok"}
    assert len(received_streams) == 3
    assert all(API_KEY_BITS in f"{int.from_bytes(client_bytes):b}" for client_bytes in received_streams)
    history = server.run_cli("workflow", "show", "-n", "shop", "-w", f"nika-{project.trace.stem}", "-o", "json").stdout
    assert '"orders"' in history
    assert API_KEY not in history + completed.stderr
    assert API_KEY.encode() not in project.read_stored_bytes()


def test_api_key_is_never_sent_unencrypted(server, project):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    completed = project.run_cli(
        "run", WORKFLOW_FILE, *server.format_flags(), env={**os.environ, "TEMPORAL_API_KEY": API_KEY}
    )
    assert completed.returncode == 3
    assert "TEMPORAL_API_KEY turns TLS on" in completed.stderr


@pytest.mark.parametrize("command", [["run", WORKFLOW_FILE], ["worker"]])
def test_rejected_key_and_unknown_namespace_are_reported(server, project, pem, command):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    with serve_tls(reject_requests, pem) as address:
        env = {**os.environ, "TEMPORAL_API_KEY": API_KEY, "SSL_CERT_FILE": pem[0]}
        completed = project.run_cli(*command, "--temporal", address, env=env)
    assert completed.returncode == 3
    assert "(bad key). Check TEMPORAL_API_KEY" in completed.stderr
    assert API_KEY not in completed.stderr
    completed = project.run_cli(*command, *server.format_flags(), "--namespace", "none")
    assert completed.returncode == 3
    assert "Check --namespace" in completed.stderr


@pytest.mark.parametrize("command", [["run", WORKFLOW_FILE], ["worker"]])
def test_unreachable_server_is_reported(project, command):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    address = reserve_closed_url().removeprefix("http://")
    completed = project.run_cli(*command, "--temporal", address)
    assert completed.returncode == 3
    assert "NIKA-TEMPORAL-001" in completed.stderr
    assert address in completed.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run", WORKFLOW_FILE, "--temporal", "7233"], "HOST:PORT"),
        (["run", WORKFLOW_FILE, "--task-queue", "q"], "goes with --temporal"),
        (["run"], "FILE"),
        (["run", "--temporal", "127.0.0.1:0", "--attach", "last", "--var", "a=1"], "only follows"),
        (["worker", "--temporal", "127.0.0.1:0", "--concurrency", "0"], "--concurrency"),
        (["worker", "--temporal", "CLOSED", "--tls-ca", "none.pem"], "cannot read none.pem"),
        (["worker", "--temporal", "CLOSED", "--tls-key", WORKFLOW_FILE], "go together"),
    ],
)
def test_invalid_flags_are_rejected(project, arguments, expected_message):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    completed = project.run_cli(
        *(reserve_closed_url().removeprefix("http://") if argument == "CLOSED" else argument for argument in arguments)
    )
    assert completed.returncode == 3
    assert expected_message in completed.stderr


def test_local_backend_does_not_import_temporal(project):
    project.write_workflow(SINGLE_CALL_WORKFLOW)
    completed = project.run_cli("run", WORKFLOW_FILE, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert completed.returncode == 0
    assert "nika.application.local_backend" in completed.stderr
    assert "temporalio" not in completed.stderr
    assert "nika.temporal" not in completed.stderr
