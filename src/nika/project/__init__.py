"""A project's settings, its MCP servers, and the user's trust in them."""
