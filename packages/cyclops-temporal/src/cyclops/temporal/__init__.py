"""Run agents across machines: `run_worker` serves them, and `AgentClient` calls them."""

from cyclops.temporal._client import AgentClient
from cyclops.temporal._worker import run_worker

__all__ = ["AgentClient", "run_worker"]
