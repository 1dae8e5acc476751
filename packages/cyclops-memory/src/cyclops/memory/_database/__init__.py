"""Connections to SQLite and PostgreSQL, and running SQL off the event loop."""
