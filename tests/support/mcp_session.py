"""A synchronous wrapper around the official MCP client, connected to a real `nika mcp` over pipes."""

import os
import sys
import textwrap
from contextlib import contextmanager

import pexpect
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters


class McpSession:
    def __init__(self, portal, client, notifications):
        self.portal, self.client, self.notifications = portal, client, notifications

    def call_unchecked(self, tool, /, **arguments):
        """Return the SDK's result, whether or not it is an error."""
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert "NIKA-IMPL" not in result.content[0].text, result.content[0].text
        return result

    def call_tool(self, tool, /, **arguments):
        """Return the structured content, or else the text, of a call that must succeed."""
        result = self.call_unchecked(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content or result.content[0].text

    def expect_error(self, tool, /, **arguments):
        """Return the message of a call that must fail."""
        result = self.call_unchecked(tool, **arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text

    def write_workflow(self, path, content):
        return self.call_tool("write_workflow", path=path, content=textwrap.dedent(content).lstrip("\n"))

    def list_tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}


@contextmanager
def open_mcp_session(root, *flags, mode="auto", env=None):
    """Start `nika mcp` in `root`. Its process ID is written to the file `pid` beside `root`."""
    notifications = []

    async def record_notification(message):
        notifications.append(message)

    command = ["-c", 'echo $$ > ../pid; exec "$@"', "sh", sys.executable, "-m", "nika", "mcp", *flags]
    server = StdioServerParameters(command="sh", args=command, cwd=root, env={**os.environ, **(env or {})})
    client = Client(server, mode=mode, message_handler=record_notification, cache=None)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield McpSession(portal, client, notifications)
    assert not [message for message in notifications if isinstance(message, Exception)], "stdout had non-protocol data"


def run_approve_command(root, path, reply="y", before_reply=lambda: None):
    """Run `nika approve` on a terminal. Return its output up to the prompt, and its exit status."""
    arguments, env = ["-m", "nika", "approve", path], {**os.environ, "NO_COLOR": "1"}
    with pexpect.spawn(sys.executable, arguments, cwd=str(root), env=env, encoding="utf-8", timeout=60) as terminal:
        terminal.expect_exact("[y/N]")
        output = terminal.before
        before_reply()
        terminal.sendline(reply)
        terminal.expect(pexpect.EOF)
        return output, terminal.wait()
