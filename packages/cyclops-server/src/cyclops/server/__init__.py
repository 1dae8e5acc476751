"""Agents over HTTP: AG-UI, the AI SDK's stream, and a web UI with an inbox for approvals."""

from cyclops.server._app import create_app
from cyclops.server._runs.client import Client
from cyclops.server._runs.permissions import owner_decides

__all__ = ["Client", "create_app", "owner_decides"]
