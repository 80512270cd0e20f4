"""The branches of a worker process for macOS, run on this system with `sys.platform` replaced."""

import os
import socket
import subprocess
import sys

from nika.tools.workers import child

AS_MACOS = """
import ctypes, runpy, sys
sys.platform = "darwin"
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
HANDLER = """
import os, resource
def handle_request(request):
    os.write(0, str(resource.getrlimit(resource.RLIMIT_AS)[0]).encode())
    return sum(range(2**62))
"""


def test_worker_on_macos_sets_no_address_space_limit_and_exits_with_the_engine(tmp_path):
    (tmp_path / "handler.py").write_text(HANDLER)
    engine_socket, worker_socket = socket.socketpair()
    liveness_read_fd, liveness_write_fd = os.pipe()
    argv = [sys.executable, "-c", AS_MACOS, child.__file__, str(2**32), tmp_path / "handler.py"]
    with engine_socket, worker_socket, subprocess.Popen(argv, stdin=worker_socket, stdout=liveness_read_fd) as worker:
        try:
            engine_socket.settimeout(60)
            engine_socket.send(child.LENGTH_PREFIX.pack(0))
            assert int(engine_socket.recv(32)) != 2**32
            os.close(liveness_write_fd)
            assert worker.wait(60)
        finally:
            worker.kill()
            os.close(liveness_read_fd)
