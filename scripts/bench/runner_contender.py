"""One contender's durable runs. Arguments: cyclops|dbos MODEL_URL DATABASE_URL

It prints the CPU for a run, and the median time from submitting one to its first tool call.
"""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

MODEL, WARM_UP, RUNS = "bench-t2-n1-d0", 20, 100
Run = Callable[[str], Awaitable[object]]

first_calls: list[float] = []


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    if a == 0:
        first_calls.append(time.perf_counter())
    return a + b


@asynccontextmanager
async def cyclops(url: str, database: str) -> AsyncIterator[Run]:
    from cyclops import Agent, AgentConfig, tool
    from cyclops.memory import open_store
    from cyclops.runner import Runner

    config, tools = AgentConfig(model=f"openai/{MODEL}", api_base=url, api_key="x"), [tool(add)]
    agents = {"main": lambda session: Agent(config, tools, session=session)}
    async with Runner(agents, open_store(database)) as runner:

        async def run(id: str) -> object:
            return (await runner.run(id, "Go.")).content

        yield run


@asynccontextmanager
async def dbos(url: str, database: str) -> AsyncIterator[Run]:
    from dbos import DBOS, SetWorkflowID
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    DBOS(config={"name": "bench", "system_database_url": database, "log_level": "ERROR"})
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="x"))
    agent = Agent(model, name="main", tools=[DBOS.step()(add)], capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def workflow(prompt: str) -> Any:
        return (await agent.run(prompt)).output

    async def run(id: str) -> object:
        with SetWorkflowID(id):  # Started directly, which is quicker than through a queue.
            handle = await DBOS.start_workflow_async(workflow, "Go.")
        return await handle.get_result()

    DBOS.launch()
    yield run
    DBOS.destroy()


async def main(name: str, url: str, database: str) -> None:
    async with {"cyclops": cyclops, "dbos": dbos}[name](url, database) as run:
        for number in range(WARM_UP):
            assert await run(f"warm-{number}") == "done"
        first_calls.clear()
        submitted, cpu = [], time.process_time()
        for number in range(RUNS):
            submitted.append(time.perf_counter())
            await run(f"run-{number}")
        cpu = time.process_time() - cpu
    waits = [called - began for began, called in zip(submitted, first_calls, strict=True)]
    print(json.dumps({"cpu_ms": cpu / RUNS * 1e3, "start_ms": statistics.median(waits) * 1e3}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
