"""The MCP server through which an assistant works in one project directory."""
