"""LangChain's create_agent, with LangGraph's SQLite checkpointer."""

import itertools
import tempfile
from typing import Any

import aiosqlite
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from adapters import MAX_ROUNDS
from adapters.on_langchain import *  # noqa: F403 (the models and tools are the same)

_folder, _ids = tempfile.TemporaryDirectory(), itertools.count()


def build(model: Any, tools: list[Any]) -> Any:
    connection = aiosqlite.connect(f"{_folder.name}/{next(_ids)}.db")
    return create_agent(model, tools, checkpointer=AsyncSqliteSaver(connection))


async def run(agent: Any, prompt: str) -> str:
    config = {"recursion_limit": MAX_ROUNDS, "configurable": {"thread_id": str(next(_ids))}}
    # By default a step may start before the last one is saved.
    state = await agent.ainvoke({"messages": [("user", prompt)]}, config, durability="sync")
    return state["messages"][-1].text
