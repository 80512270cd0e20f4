"""The session with one MCP server, which lasts for a run.

The SDK's client must be entered and exited by the same asyncio task. A dedicated task does that, so cancelling a caller
aborts neither the start-up nor the connection. A lost connection fails the calls in flight, which are never resent from
here. The next call opens a new connection. Only a call that the server refused for an expired session is resent, since
it never ran.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import Implementation

from nika.catalog.formatting import format_suggestion
from nika.catalog.version import VERSION
from nika.errors import NikaError
from nika.language.permits import Permits
from nika.models.messages import ToolDefinition
from nika.tools.mcp.config import ServerConfig
from nika.tools.mcp.content import convert_result, validate_arguments
from nika.tools.mcp.remote import HttpTransport
from nika.tools.mcp.stdio import StdioTransport

START_TIMEOUT_SECONDS = 120  # `npx` and `uvx` may have to download the server first
CALL_TIMEOUT_SECONDS = 600
CLOSE_TIMEOUT_SECONDS = 8
MAX_TOOL_PAGES = 1000

# Unless the application has set up logging, the SDK's tracebacks would go to the terminal, unmasked.
for _logger_name in ("mcp", "client"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


class _SessionExpiredError(NikaError):
    """The server no longer has the session, and did not run the request."""


class Session:
    def __init__(
        self, name: str, server: ServerConfig, permits: Permits, register_secret: Callable[[str], None]
    ) -> None:
        self._name, self._server, self._permits, self._register_secret = name, server, permits, register_secret
        self._connections: list[_Connection] = []

    async def list_tools(self, *, has_task_timeout: bool) -> list[ToolDefinition]:
        """Return the server's tool definitions. `has_task_timeout` disables the default timeouts."""
        return list((await self._get_connection(has_task_timeout)).tools.values())

    async def call_tool(self, name: str, args: dict[str, Any], *, has_task_timeout: bool) -> Any:
        """Validate `args`, call the tool `name`, and return its output."""
        try:
            return await self._call_tool_once(name, args, has_task_timeout)
        except _SessionExpiredError:
            return await self._call_tool_once(name, args, has_task_timeout)

    async def _call_tool_once(self, name: str, args: dict[str, Any], has_task_timeout: bool) -> Any:
        connection = await self._get_connection(has_task_timeout)
        if name not in connection.tools:  # a server may add tools at any time
            async with connection.guard_request("NIKA-MCP-001", "did not list its tools", has_task_timeout):
                await connection.refresh_tools()
        if name not in connection.tools:
            raise NikaError(
                "NIKA-INVOKE-001",
                f"the MCP server `{self._name}` has no tool `{name}`.{format_suggestion(name, connection.tools)}",
            )
        arguments, tool = validate_arguments(connection.tools[name], args), name.partition("/")[2]
        async with connection.guard_request("NIKA-MCP-002", f"failed in a call to `{tool}`", has_task_timeout):
            result = await connection.client.call_tool(tool, arguments)
        return convert_result(name, result)

    async def aclose(self) -> None:
        """Close every connection, and wait until each has ended."""
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.owner_task for connection in self._connections])

    async def _get_connection(self, has_task_timeout: bool) -> _Connection:
        if not self._connections or self._connections[-1].needs_replacement:
            transport = (
                StdioTransport(self._server, self._permits)
                if self._server.command
                else HttpTransport(self._name, self._server, self._register_secret)
            )
            self._connections = [
                *(existing for existing in self._connections if not existing.owner_task.done()),
                _Connection(self._name, transport),
            ]
        connection = self._connections[-1]
        if not connection.startup_finished.is_set():
            async with connection.guard_request("NIKA-MCP-001", "did not start", has_task_timeout):
                await connection.startup_finished.wait()
        if connection.failure:
            raise NikaError.from_record(connection.failure.to_record())
        return connection


class _Connection:
    client: Client

    def __init__(self, name: str, transport: StdioTransport | HttpTransport) -> None:
        self._name, self._transport = name, transport
        self._closing = asyncio.Event()
        self._close_timeout: asyncio.Timeout | None = None
        self._is_expired = False
        self._pending_request_count = 0
        self.tools: dict[str, ToolDefinition] = {}
        self.startup_finished = asyncio.Event()  # set once it is ready or has failed
        self.failure: NikaError | None = None
        self.owner_task = asyncio.create_task(self._run_connection())

    @property
    def needs_replacement(self) -> bool:
        """Whether the next call needs a new connection."""
        if self.failure:  # a fan-out must not restart a broken program for each item
            return self.failure.transient
        return self.startup_finished.is_set() and (
            self._is_expired or self._closing.is_set() or self._transport.is_closed or self.owner_task.done()
        )

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        if not self.startup_finished.is_set():
            self.owner_task.cancel()
        elif self._close_timeout and not self.owner_task.done():
            self._close_timeout.reschedule(asyncio.get_running_loop().time() + CLOSE_TIMEOUT_SECONDS)

    async def refresh_tools(self) -> None:
        tools, cursor = {}, None
        for _ in range(MAX_TOOL_PAGES):
            page = await self.client.list_tools(cursor=cursor)
            for tool in page.tools:
                name = f"mcp:{self._name}/{tool.name}"
                tools[name] = ToolDefinition(name, tool.description or tool.title or "", tool.input_schema)
            if not (cursor := page.next_cursor):
                self.tools = tools
                return
        raise ValueError(f"its list of tools has more than {MAX_TOOL_PAGES:,} pages")

    @asynccontextmanager
    async def guard_request(self, code: str, summary: str, has_task_timeout: bool) -> AsyncIterator[None]:
        """Apply the default timeout, and convert a failure to NikaError with `code` and `summary`."""
        timeout_seconds = CALL_TIMEOUT_SECONDS if self.startup_finished.is_set() else START_TIMEOUT_SECONDS
        self._pending_request_count += 1
        try:
            async with asyncio.timeout(None if has_task_timeout else timeout_seconds) as deadline:
                yield
        except SessionNotFoundError:
            self._is_expired = True
            message = f"the MCP server `{self._name}` {summary}: it no longer has the session."
            raise _SessionExpiredError(code, message, transient=True) from None
        except Exception as error:
            if deadline.expired():
                cause = f"no response within {timeout_seconds:g} s; the task's `timeout:` replaces that limit"
                raise self._build_error(code, summary, cause, transient=True, is_disconnected=True) from None
            is_disconnected = isinstance(error, ConnectionClosedError)
            if is_disconnected and error.__cause__ is None:  # with a cause, only one HTTP request failed
                self.close()
            raise self._convert_error(code, summary, error, is_disconnected) from None
        finally:
            self._pending_request_count -= 1
            if self._is_expired and not self._pending_request_count:  # closing earlier would abort the other calls
                self.close()

    async def _run_connection(self) -> None:
        info = Implementation(name="nika", version=VERSION)
        client = Client(self._transport.open(), client_info=info, cache=None)
        try:
            async with asyncio.timeout(None) as self._close_timeout, client as self.client:
                await self.refresh_tools()
                self.startup_finished.set()
                await self._closing.wait()
        except Exception as error:
            if not self.startup_finished.is_set():
                summary = "did not start" if isinstance(self._transport, StdioTransport) else "cannot be reached"
                self.failure = self._convert_error("NIKA-MCP-001", summary, error, is_disconnected=True)
                self.failure.transient &= isinstance(self._transport, HttpTransport)
        finally:
            if not self.startup_finished.is_set() and not self.failure:
                self.failure = self._build_error(
                    "NIKA-MCP-001", "did not start", "the run ended", transient=True, is_disconnected=False
                )
            self.startup_finished.set()

    def _convert_error(self, code: str, summary: str, error: BaseException, is_disconnected: bool) -> NikaError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, NikaError):
            return error
        cause, transient, details = self._transport.describe_error(error)
        return self._build_error(
            code, summary, cause, transient=transient, is_disconnected=is_disconnected, details=details
        )

    def _build_error(
        self,
        code: str,
        summary: str,
        cause: str,
        *,
        transient: bool,
        is_disconnected: bool,
        details: dict[str, Any] | None = None,
    ) -> NikaError:
        message = f"the MCP server `{self._name}` {summary}: {cause.rstrip('.')}."
        if (
            is_disconnected
            and isinstance(self._transport, StdioTransport)
            and (output_tail := self._transport.get_output_tail())
        ):
            message += f" Its last output:\n{output_tail}"
        return NikaError(code, message, transient=transient, details=details)
