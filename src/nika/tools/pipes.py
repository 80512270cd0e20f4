"""The standard streams of a process, and the loop that serves them until the process and its descendants end."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from subprocess import Popen
from typing import Self

from nika.errors import NikaError
from nika.language.resource_limits import ResourceLimits
from nika.security.sandbox.interface import SpawnedProcess
from nika.security.sandbox.resource_monitor import ResourceMonitor

MAX_OUTPUT_BYTES = 64 * 2**20  # bytes of stdout and stderr together
_DRAIN_TIMEOUT_SECONDS = 0.25  # for a background child that still holds the pipes to finish printing
_POLL_INTERVAL_SECONDS = 0.01
_READ_SIZE = 2**16


class OutputCounter:
    """The number of bytes printed so far, for another thread to read."""

    byte_count = 0


class ProcessPipes:
    """A context manager that owns the standard streams of one process.

    Args:
        stdin: The bytes to send, or None for /dev/null.
        merge_stderr: Whether stderr shares the pipe of stdout.
        counter: Is updated as output arrives.
    """

    def __init__(self, stdin: bytes | None, *, merge_stderr: bool, counter: OutputCounter) -> None:
        self._stdin = stdin
        self._unsent = memoryview(stdin or b"")
        self._merge_stderr = merge_stderr
        self._counter = counter
        self._owned_fds: set[int] = set()
        self._buffers: dict[int, bytearray] = {}  # by the read end: stdout, then stderr
        self._open_outputs: set[int] = set()
        self._poller = select.poll()
        self._stop_fd: int | None = None
        self._exit_fd: int | None = None
        self._is_stopped = False

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.push(self)
            self.child_stdin_fd = self._create_input()
            self.child_stdout_fd = self._create_output()
            self.child_stderr_fd = self.child_stdout_fd if self._merge_stderr else self._create_output()
            on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        while self._owned_fds:
            os.close(self._owned_fds.pop())

    def communicate(
        self, process: SpawnedProcess, limits: ResourceLimits, stop_fd: int, grace_seconds: float
    ) -> tuple[bytes, bytes]:
        """Serve `process` until it exits or `stop_fd` becomes readable, then terminate all that it started.

        Args:
            grace_seconds: The delay between SIGTERM and SIGKILL.

        Returns:
            Its stdout and its stderr.

        Raises:
            NikaError: NIKA-EXEC-003, if it printed more than MAX_OUTPUT_BYTES; NIKA-EXEC-005, if it exceeded `limits`.
        """
        try:
            self._watch_process(process, stop_fd)
            self._serve_process(process, ResourceMonitor(limits, process.groups, process.wrapper_count), grace_seconds)
        finally:
            process.groups.send_signal(signal.SIGKILL)
            process.child.kill()
            process.child.wait()
        if self._counter.byte_count > MAX_OUTPUT_BYTES:
            raise NikaError(
                "NIKA-EXEC-003",
                f"the program printed more than {MAX_OUTPUT_BYTES // 2**20} MiB, so it was stopped. "
                "Have it write to a file inside `permits.fs.write`, or print less.",
            )
        stdout, *stderr = map(bytes, self._buffers.values())
        if not self._is_stopped:
            process.require_started(stderr[0] if stderr else stdout)
        return stdout, b"".join(stderr)

    def _create_input(self) -> int:
        if self._stdin is None:
            null_fd = os.open(os.devnull, os.O_RDWR)
            self._owned_fds.add(null_fd)
            return null_fd
        read_fd, write_fd = os.pipe()
        self._owned_fds |= {read_fd, write_fd}
        os.set_blocking(write_fd, False)
        self._poller.register(write_fd, select.POLLOUT)
        return read_fd

    def _create_output(self) -> int:
        read_fd, write_fd = os.pipe()
        self._owned_fds |= {read_fd, write_fd}
        self._buffers[read_fd] = bytearray()
        self._open_outputs.add(read_fd)
        self._poller.register(read_fd, select.POLLIN)
        return write_fd

    def _close_descriptor(self, fd: int) -> None:
        self._owned_fds.remove(fd)
        os.close(fd)

    def _watch_process(self, process: SpawnedProcess, stop_fd: int) -> None:
        for fd in {self.child_stdin_fd, self.child_stdout_fd, self.child_stderr_fd}:
            self._close_descriptor(fd)
        self._stop_fd = stop_fd
        self._poller.register(stop_fd, select.POLLIN)
        # A thread waits for the exit, because macOS and some builds of Python have no `pidfd_open`.
        self._exit_fd, exit_write_fd = os.pipe()
        self._owned_fds.add(self._exit_fd)
        self._poller.register(self._exit_fd, select.POLLIN)
        threading.Thread(target=_signal_exit, args=(process.child, exit_write_fd), name="nika-wait").start()

    def _serve_process(self, process: SpawnedProcess, monitor: ResourceMonitor, grace_seconds: float) -> None:
        child, groups = process.child, process.groups
        while not self._is_stopped and child.returncode is None:
            monitor.enforce_limits()
            self._poll_streams(monitor.get_seconds_until_sample())
        self._poll_while(self._is_expecting_output, _DRAIN_TIMEOUT_SECONDS)
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            if groups.send_signal(signal_number):
                self._poll_while(lambda: child.poll() is None or groups.has_running_process(), grace_seconds)
        while self._is_expecting_output() and self._poll_streams(0):  # what is still buffered in the pipes
            pass

    def _is_expecting_output(self) -> bool:
        return bool(self._open_outputs) and not self._is_stopped

    def _poll_while(self, condition: Callable[[], bool], timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while condition() and time.monotonic() < deadline:
            self._poll_streams(_POLL_INTERVAL_SECONDS)

    def _poll_streams(self, timeout_seconds: float) -> bool:
        """Serve the descriptors that are ready, and return whether there were any."""
        events = self._poller.poll(timeout_seconds * 1000)
        for fd, _ in events:
            if fd in self._open_outputs:
                self._read_output(fd)
            elif fd in (self._stop_fd, self._exit_fd):
                self._poller.unregister(fd)
                self._is_stopped |= fd == self._stop_fd
            else:
                self._write_input(fd)
        return bool(events)

    def _read_output(self, fd: int) -> None:
        data = os.read(fd, _READ_SIZE)
        self._counter.byte_count += len(data)
        if not data or self._counter.byte_count > MAX_OUTPUT_BYTES:
            self._poller.unregister(fd)
            self._open_outputs.remove(fd)
            self._is_stopped |= bool(data)
        else:
            self._buffers[fd] += data

    def _write_input(self, fd: int) -> None:
        try:
            self._unsent = self._unsent[os.write(fd, self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a program need not read all of its input
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._poller.unregister(fd)
            self._close_descriptor(fd)


def _signal_exit(child: Popen[bytes], exit_write_fd: int) -> None:
    child.wait()
    os.close(exit_write_fd)
