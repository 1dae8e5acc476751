"""Pydantic AI in a DBOS workflow, on SQLite."""

import itertools
import tempfile
from collections.abc import Callable
from typing import Any

from dbos import DBOS
from pydantic_ai import Agent, Tool
from pydantic_ai.durable_exec.dbos import DBOSDurability

from adapters.on_pydantic_ai import *  # noqa: F403 (the models are the same)
from adapters.on_pydantic_ai import LIMITS

_folder, _ids = tempfile.TemporaryDirectory(), itertools.count()
_database = f"sqlite:///{_folder.name}/dbos.db"
DBOS(config={"name": "bench", "system_database_url": _database, "log_level": "ERROR"})
DBOS.launch()


def wrap(function: Callable[..., Any]) -> Any:
    return Tool(DBOS.step(name=f"tool-{next(_ids)}")(function))


def build(model: Any, tools: list[Any]) -> Any:
    name = f"bench-{next(_ids)}"
    agent = Agent(model, tools=tools, name=name, capabilities=[DBOSDurability()])

    @DBOS.workflow(name=name)
    async def workflow(prompt: str) -> str:
        return (await agent.run(prompt, usage_limits=LIMITS)).output

    return workflow


async def run(workflow: Any, prompt: str) -> str:
    return await workflow(prompt)
