"""Cyclops on its LiteLLM transport."""

from adapters import on_cyclops
from adapters.on_cyclops import build, run, stream, wrap
from cyclops.core import AgentConfig

__all__ = ["build", "connect", "run", "stream", "wrap"]


def connect(url: str, name: str) -> AgentConfig:
    return on_cyclops.connect(url, name).model_copy(update={"transport": "litellm"})
