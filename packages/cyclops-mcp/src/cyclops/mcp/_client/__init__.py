"""Connecting to MCP servers and using their tools."""
