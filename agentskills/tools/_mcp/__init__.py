"""A client for MCP servers. Only `connection` and what it imports need the SDK."""
