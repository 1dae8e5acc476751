"""The MCP servers that an agent uses, and signing in to them."""
