"""Requests, notifications, MCP servers and Python functions."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-BUILTIN-FETCH-001",
        "network_error",
        "A request failed, was answered with a status outside 2xx, or its response cannot be read in the `mode`.",
        "The message names the cause. Connection failures, 408, 429 and 5xx are transient, so `retry:` repeats them; "
        "`details.status_code` has the status.",
    ),
    Code(
        "NIKA-BUILTIN-FETCH-002",
        "validation_error",
        "A request names a connection that nika.yaml does not declare, or has arguments that do not go with one.",
        "Give `connection` a declared name and `path` a leading `/`, and leave out `url` and `traverse`.",
    ),
    Code(
        "NIKA-BUILTIN-NOTIFY-001",
        "validation_error",
        "The channel is `sms`, or an email has no valid recipient, sender or SMTP server.",
        "For `email`, give one address as `target`, and set NIKA_SMTP_URL and NIKA_SMTP_FROM.",
    ),
    Code(
        "NIKA-BUILTIN-NOTIFY-002",
        "network_error",
        "The notification was not delivered, or the receiver did not accept it.",
        "Check the `target`. Connection failures, 408, 429 and 5xx are transient, so `retry:` repeats them.",
    ),
    Code(
        "NIKA-MCP-001",
        "tool_error",
        "An MCP server is not configured, or could not be started or reached.",
        "Declare it in `.nika/mcp_servers.json` or `.mcp.json`, and set the variables that its entry uses. "
        "For a program, the message ends with what it wrote to standard error.",
    ),
    Code(
        "NIKA-MCP-002",
        "tool_error",
        "An MCP tool or a Python function reported an error, or its server was lost during the call.",
        "The message includes the tool's own error text. A lost server is started again by the next call, so `retry:` "
        "can recover from that.",
    ),
)
