"""Tools from the owner's MCP servers. Only `connection` and `transports` import the SDK."""
