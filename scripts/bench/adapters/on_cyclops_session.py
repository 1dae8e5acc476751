"""Cyclops as a service runs it: with a SQLite session."""

import itertools
import tempfile
from typing import Any

from adapters.on_cyclops import *  # noqa: F403 (everything but `build` is the same)
from cyclops.core import Agent, AgentConfig
from cyclops.memory import open_store

_folder, _ids = tempfile.TemporaryDirectory(), itertools.count()
_store = open_store(f"sqlite:///{_folder.name}/agents.db")


def build(config: AgentConfig, tools: list[Any]) -> Agent:
    return Agent(config, tools=tools, session=_store.session(str(next(_ids))))
