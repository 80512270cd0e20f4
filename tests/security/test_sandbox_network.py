"""Which sockets and processes a confined process can access. Every target here is the test's own."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.processes import check_output, needs_sandbox, needs_srt, parametrize_backend, run_command

pytestmark = needs_sandbox
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


class EchoHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.paths.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"got " + self.path.encode() + body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler) as server:
        server.paths = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def build_python_command(code):
    return [sys.executable, "-S", "-c", f"from socket import *\n{code}"]


@needs_curl
@parametrize_backend
@pytest.mark.parametrize("tunnel", [[], ["--proxytunnel"]])
def test_permitted_host_is_reachable_through_proxy(tmp_path, server, sandbox, tunnel):
    argv = ["curl", "-sS", *tunnel, "-d", "!", f"{server.url}/a?b=c"]
    result = run_command(tmp_path, argv, sandbox=sandbox, hosts=["127.0.0.1"])
    assert result.stdout == b"got /a?b=c!"
    (record,) = result.egress
    assert (record["host"], record["port"], record["decision"]) == ("127.0.0.1", server.server_port, "allow")
    assert record["connections"] == 1
    assert record["bytes"] > 100


@needs_curl
@pytest.mark.parametrize(
    "flags, hosts, advice",
    [
        ([], [], "add the host to `permits.net.http`"),
        (["--noproxy", ""], ["localhost"], "`permits.net.http`"),
        (["--noproxy", "", "--proxytunnel"], ["localhost"], "`permits.net.http`"),
        (["--noproxy", "*"], ["127.0.0.1"], "only through the proxy"),
    ],
)
def test_other_connections_are_denied_with_advice(tmp_path, server, flags, hosts, advice):
    result = run_command(tmp_path, ["curl", "-fsS", *flags, server.url], hosts=hosts)
    assert result.exit_code
    assert not server.paths
    assert advice in result.advice


def test_proxy_answers_malformed_request_with_400(tmp_path):
    code = (
        "import os\n"
        "s = create_connection(('127.0.0.1', int(os.environ['http_proxy'].rpartition(':')[2])))\n"
        "s.sendall(b'GET /nowhere\\xff\\r\\n\\r\\n'); print(s.recv(12).decode())"
    )
    assert check_output(tmp_path, build_python_command(code), hosts=["localhost"]) == "HTTP/1.1 400\n"


def test_socket_cannot_be_unbound_from_loopback(tmp_path):
    code = "s = socket(); key = SOL_SOCKET, SO_BINDTODEVICE; print(s.getsockopt(*key, 16)); s.setsockopt(*key, b'')"
    result = run_command(tmp_path, build_python_command(code), hosts=["localhost"])
    assert result.stdout == b"b'lo\\x00'\n"
    assert b"PermissionError" in result.stderr


@parametrize_backend
@pytest.mark.parametrize("hosts", [[], ["127.0.0.1"]])
def test_process_reaches_no_listener_of_another_program(tmp_path_factory, server, sandbox, hosts):
    root = tmp_path_factory.mktemp("s")
    abstract_name = f"\0nika-test-{os.getpid()}"
    code = f"""
def send_datagram(family, address):
    client = socket(family, SOCK_DGRAM); client.connect(address); client.send(b'x'); client.send(b'x')
for attempt in (
    lambda: create_connection({server.server_address}),
    lambda: socket().connect(('0.0.0.0', {server.server_port})),
    lambda: socket(AF_INET6).connect(('::ffff:127.0.0.1', {server.server_port})),
    lambda: socket().sendto(b'GET / HTTP/1.0\\r\\n\\r\\n', MSG_FASTOPEN, {server.server_address}),
    lambda: socket(AF_UNIX).connect('control'),
    lambda: socket(AF_UNIX).connect({abstract_name!r}),
    lambda: socketpair()[0].connect('control'),
    lambda: send_datagram(AF_INET, ('127.0.0.1', int(input()))),
):
    try:
        print('allowed', attempt())
    except OSError:
        pass
a, b = socketpair(); a.send(b'paired'); print(b.recv(9).decode())
"""
    with (
        socket.create_server(str(root / "control"), family=socket.AF_UNIX),
        socket.create_server(abstract_name, family=socket.AF_UNIX),
        socket.socket(type=socket.SOCK_DGRAM) as datagram_server,
    ):
        datagram_server.bind(("127.0.0.1", 0))
        options = {"hosts": hosts, "read": ["./**"], "write": ["./**"], "stdin": str(datagram_server.getsockname()[1])}
        assert check_output(root, build_python_command(code), sandbox=sandbox, **options) == "paired\n"
    assert not server.paths


@pytest.mark.parametrize(
    "call",
    [
        "socket(AF_INET, SOCK_DGRAM)",
        "socket(AF_UNIX, SOCK_DGRAM)",
        "socket(AF_INET, SOCK_STREAM, 262)",
        "socket(AF_PACKET, SOCK_RAW)",
        "socketpair(type=SOCK_DGRAM)",
    ],
)
def test_socket_types_that_cannot_be_confined_are_denied(tmp_path, call):
    assert b"PermissionError" in run_command(tmp_path, build_python_command(call)).stderr


@parametrize_backend
@pytest.mark.parametrize("hosts", [[], ["example.test"]])
def test_process_reaches_its_own_http_server(tmp_path, sandbox, hosts):
    (tmp_path / "page").write_text("served")
    code = (
        "import http.server as http, threading, urllib.request\n"
        "server = http.HTTPServer(('', 0), http.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=server.serve_forever, daemon=True).start()\n"
        "print(urllib.request.urlopen(f'http://localhost:{server.server_port}/page').read().decode())"
    )
    assert check_output(tmp_path, build_python_command(code), sandbox=sandbox, hosts=hosts, read=["./**"]) == "served\n"


@pytest.mark.parametrize(
    "family, address",
    [
        ("AF_INET", "('127.0.0.1', 0)"),
        ("AF_UNIX", "'relative'"),
        ("AF_UNIX", "os.path.abspath('absolute')"),
        ("AF_UNIX", "os.environ['TMPDIR'] + '/socket'"),
        ("AF_UNIX", "f'\\0nika-test-{os.getpid()}'"),
    ],
)
def test_own_listener_accepts_connections_until_it_is_closed(tmp_path_factory, family, address):
    code = f"""
import os
server = create_server({address}, family={family}); address = server.getsockname()
client = socket({family}); client.connect(address); client.send(b'sent'); client.close()
print(server.accept()[0].makefile().read())
server.close(); print(os.strerror(socket({family}).connect_ex(address)))
"""
    output = check_output(tmp_path_factory.mktemp("s"), build_python_command(code), write=["./**"])
    assert output == "sent\nConnection refused\n"


def test_free_port_can_be_bound_again_and_polled_with_one_socket(tmp_path):
    code = """
with socket() as probe:
    probe.bind(('127.0.0.1', 0)); address = probe.getsockname()
client = socket(); print(bool(client.connect_ex(address)))
server = socket(); server.bind(address); server.listen()
print(bool(client.connect_ex(address)))
"""
    assert check_output(tmp_path, build_python_command(code)) == "True\nFalse\n"


def test_connection_that_waits_for_the_backlog_blocks_no_other_call(tmp_path):
    code = """
import os, threading
os.chdir(os.environ['TMPDIR']); server = create_server('socket', family=AF_UNIX, backlog=0)
clients = [threading.Thread(target=socket(AF_UNIX).connect, args=['socket']) for _ in range(4)]
for client in clients: client.start()
for client in clients: open('file', 'w'); server.accept()
print('accepted')
"""
    assert check_output(tmp_path, build_python_command(code)) == "accepted\n"


def test_port_of_another_program_cannot_be_shared(tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        result = run_command(tmp_path, build_python_command(f"create_server({other.getsockname()}, reuse_port=True)"))
    assert b"Address already in use" in result.stderr


def test_address_that_another_program_takes_over_is_unreachable(tmp_path_factory):
    root = tmp_path_factory.mktemp("s")
    code = """
import os, time
create_server('socket', family=AF_UNIX).close(); os.unlink('socket')
with create_server(('127.0.0.1', 0)) as server: address = server.getsockname()
open('port', 'w').write(str(address[1])); print(flush=True)
while not os.path.exists('socket'): time.sleep(0.01)
print(bool(socket().connect_ex(address)), bool(socket(AF_UNIX).connect_ex('socket')))
"""
    with ExitStack() as stack:

        def take_addresses(output_size):
            if output_size == 1:
                stack.enter_context(socket.create_server(("127.0.0.1", int((root / "port").read_text()))))
                stack.enter_context(socket.create_server(str(root / "new"), family=socket.AF_UNIX))
                (root / "new").rename(root / "socket")

        output = check_output(root, build_python_command(code), write=["./**"], on_output=take_addresses)
    assert output == "\nTrue True\n"


@pytest.mark.parametrize("name, write", [("socket", []), ("nika.yaml", ["./**"]), (".env", ["./**"])])
def test_unix_socket_is_bound_only_at_a_writable_path(tmp_path, name, write):
    result = run_command(tmp_path, build_python_command(f"socket(AF_UNIX).bind({name!r})"), write=write)
    assert f"did not let it write `./{name}`" in result.advice
    assert not os.listdir(tmp_path)


def test_advice_names_the_unix_socket_of_another_program(tmp_path_factory):
    root = tmp_path_factory.mktemp("s")
    with socket.create_server(str(root / "control"), family=socket.AF_UNIX):
        advice = run_command(root, build_python_command("socket(AF_UNIX).connect('control')")).advice
    assert f"`{root}/control`, on which another program listens" in advice


@needs_srt
def test_advice_under_srt_names_unix_sockets_for_forkserver(tmp_path):
    code = "import multiprocessing; multiprocessing.get_context('forkserver').Pool(1)"
    assert "denies Unix sockets" in run_command(tmp_path, build_python_command(code), sandbox="srt").advice


def test_process_cannot_signal_or_adopt_another_process(tmp_path):
    from nika.security.sandbox.linux import landlock

    with subprocess.Popen(["sleep", "600"], start_new_session=True) as other:
        try:
            run_command(tmp_path, build_python_command(f"import os; os.setpgid({other.pid}, 0)"))
            if landlock.get_abi_version() >= landlock.SIGNAL_SCOPE_ABI:
                assert run_command(tmp_path, f"kill {other.pid}").exit_code
            assert other.poll() is None
        finally:
            other.kill()
