"""Serving tools to MCP hosts."""
