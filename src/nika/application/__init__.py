"""The application service, through which the command line, Python, the web server and the MCP server use the engine."""
