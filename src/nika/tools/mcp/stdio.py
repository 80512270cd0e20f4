"""The transport for an MCP server that is a child process.

The SDK's stdio transport passes on variables that the language forbids, buffers a line without limit, hangs when a dead
server's child keeps the pipe open, and leaves such children running.
"""

import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from nika.language.external_json import replace_lone_surrogates
from nika.language.permits import Permits
from nika.security.sandbox.process_groups import ProcessGroups
from nika.tools.mcp.config import MAX_REPLY_BYTES, ServerConfig
from nika.tools.process import GRACE_SECONDS, build_environment

EXIT_TIMEOUT_SECONDS = 1.0  # after its input is closed, before it is signalled
_TAIL_BYTES = 2000
_DRAIN_SECONDS = 0.2  # the exit status, the last reply and the last stderr output arrive separately


class StdioTransport(asyncio.SubprocessProtocol):
    def __init__(self, server: ServerConfig, permits: Permits) -> None:
        self._server, self._permits = server, permits
        self._inbox_writer, self._inbox = anyio.create_memory_object_stream[SessionMessage | Exception](float("inf"))
        self._line_buffer = bytearray()
        self._output_tail = b""
        self._exited = asyncio.Event()
        self._protocol_error = ""
        self.is_closed = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Start the server, and yield the streams for the SDK's client. On exit, terminate all of its processes."""
        server = self._server
        # The operator sets an entry's `env`, so it may include what a workflow may not, such as PYTHONPATH.
        environment = build_environment(self._permits, {}) | server.env
        outbox_writer, outbox = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        with outbox_writer, outbox, self._inbox_writer, self._inbox, closing(ProcessGroups()) as groups:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self, server.command, *server.args, cwd=server.cwd, env=environment, start_new_session=True
            )
            groups.add_group(process.get_pid(), is_session_leader=True)
            stdin = cast("asyncio.WriteTransport", process.get_pipe_transport(0))
            writer = asyncio.create_task(_write_messages(outbox, stdin))
            try:
                yield self._inbox, outbox_writer
            finally:
                try:
                    outbox_writer.close()
                    await writer
                    stdin.close()
                    await self._wait_for_exit()
                finally:
                    try:
                        await _terminate_groups(groups)
                        await self._wait_for_exit()
                    finally:
                        process.close()

    def describe_error(self, error: BaseException) -> tuple[str, bool, dict[str, Any]]:
        """Return the description of `error`, whether it is transient, and its details."""
        if isinstance(error, OSError):
            key = "cwd" if not os.path.isdir(self._server.cwd) else "command"
            return f"its `{key}`, {error.filename or self._server.command}: {error.strerror}", False, {}
        if isinstance(error, ConnectionClosedError):
            return self._protocol_error or self._describe_exit(), not self._protocol_error, {}
        return str(error) or type(error).__name__, False, {}

    def get_output_tail(self) -> str:
        """Return the end of the server's stderr, and of any stdout that was not JSON-RPC."""
        text = self._output_tail.decode(errors="replace")
        if len(self._output_tail) >= _TAIL_BYTES:  # a truncated secret would not be masked
            text = "".join(text.split("\n" if "\n" in text.strip() else None, 1)[1:])
        return text.strip()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast("asyncio.SubprocessTransport", transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._append_output(data)
            return
        *line_ends, remainder = data.split(b"\n")
        for line_end in line_ends:
            self._line_buffer += line_end
            self._receive_line(self._line_buffer.decode(errors="replace"))
            self._line_buffer.clear()
        self._line_buffer += remainder
        if len(self._line_buffer) > MAX_REPLY_BYTES:
            self._protocol_error = f"it sent a message of more than {MAX_REPLY_BYTES >> 20} MiB"
            self._line_buffer.clear()
            self._close_inbox()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != 2:
            self._schedule_close()

    def process_exited(self) -> None:
        self._exited.set()
        self._schedule_close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_inbox()

    async def _wait_for_exit(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_TIMEOUT_SECONDS):
                await self._exited.wait()

    def _schedule_close(self) -> None:
        self.is_closed = True
        asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._close_inbox)

    def _close_inbox(self) -> None:
        self.is_closed = True
        self._inbox_writer.close()

    def _describe_exit(self) -> str:
        status = self._process.get_returncode()
        if status is None:
            return "it closed its input or output"
        return f"it exited with status {status}" if status >= 0 else f"it was killed by signal {-status}"

    def _append_output(self, data: bytes) -> None:
        self._output_tail = (self._output_tail + data)[-_TAIL_BYTES:]

    def _receive_line(self, line: str) -> None:
        try:
            message = jsonrpc_message_adapter.validate_json(replace_lone_surrogates(line.encode()), by_name=False)
        except ValueError:
            if (error_reply := _build_parse_error(line)) is None:  # a banner or a stray print
                self._append_output(line.encode() + b"\n")
                return
            message = error_reply
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._inbox_writer.send_nowait(SessionMessage(message))


async def _terminate_groups(groups: ProcessGroups) -> None:
    """Send SIGTERM and then SIGKILL. If this is cancelled, closing `groups` still kills them."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        groups.send_signal(signal_number)
        for _ in range(int(GRACE_SECONDS / 0.01)):
            if not groups.has_running_process():
                return
            await asyncio.sleep(0.01)


def _build_parse_error(line: str) -> JSONRPCError | None:
    """Return an error for the call that the malformed `line` replies to, which would otherwise time out."""
    try:
        error = ErrorData(code=PARSE_ERROR, message="its reply is not valid JSON-RPC")
        reply = json.loads(line)
        return None if "method" in reply else JSONRPCError(jsonrpc=reply["jsonrpc"], id=reply["id"], error=error)
    except ValueError, TypeError, KeyError, RecursionError:
        return None


async def _write_messages(outbox: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport) -> None:
    async for outgoing in outbox:
        if not stdin.is_closing():
            stdin.write(outgoing.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
