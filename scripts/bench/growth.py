"""How costs grow with their input: ten times the size should cost about ten times the CPU."""

import asyncio
import base64
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from cyclops import Agent, AgentConfig, get_model, tool
from cyclops.core import ApprovalRequired, ImageContent, UserMessage
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.memory import open_store
from cyclops.toolkit import BaseTool

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.model_server import ModelServer, call_delta, chunk, say, stream

Work = Callable[[], Awaitable[object]]
FOLDER = tempfile.TemporaryDirectory()
STORE = open_store(f"sqlite:///{FOLDER.name}/agents.db")


def partial_output(server: ModelServer, kilobytes: int) -> Work:
    text = json.dumps([{"name": "x" * 30, "city": "y" * 47} for _ in range(kilobytes * 10)])
    server.default = say(*(text[i : i + 4] for i in range(0, len(text), 4)))

    async def work() -> None:
        async for _ in Agent(server.config()).astream_output("Go.", list[dict[str, str]]):
            pass

    return work


def turn_with_images(server: ModelServer, count: int) -> Work:
    server.default, agent = "Fine.", Agent(server.config())
    for _ in range(count):
        image = ImageContent(
            data=base64.b64encode(os.urandom(50_000)).decode(), mime_type="image/png"
        )
        agent.state.messages += [
            UserMessage(content=[image]),
            {"role": "assistant", "content": "Seen."},
        ]
    return lambda: agent.arun("And?")


def deltas_that_repeat_the_name(server: ModelServer, count: int) -> Work:
    pieces = ['{"text": "', *["abc}"] * count, '"}']
    reply = stream(*(chunk(tool_calls=[call_delta("note", each, index=0)]) for each in pieces))
    server.default = lambda request: reply if len(request["messages"]) == 1 else "Done."
    return lambda: Agent(server.config()).arun("Go.")


async def wait(number: int) -> int:
    await asyncio.sleep(number % 20 / 1000)
    return number


def agent_that_calls(called: BaseTool, arguments: list[dict[str, object]]) -> Agent:
    model = ScriptedModel([tool_call(called.name, **values) for values in arguments], "Done.")
    config = AgentConfig(model="test", stream_fn=model)
    return Agent(config, [called], session=STORE.session(uuid.uuid4().hex))


def parallel_tools_with_session(_: ModelServer, count: int) -> Work:
    return lambda: agent_that_calls(tool(wait), [{"number": n} for n in range(count)]).arun("Go.")


def parallel_sub_agents_with_session(_: ModelServer, count: int) -> Work:
    def work() -> Awaitable[str]:
        config = AgentConfig(model="test", stream_fn=ScriptedModel(*["Done."] * count))
        helper = Agent(config).as_tool("helper", "Helps.")
        return agent_that_calls(helper, [{"task": "Go."}] * count).arun("Go.")

    return work


def rounds_through_stream_fn(_: ModelServer, count: int) -> Work:
    def work() -> Awaitable[str]:
        model = ScriptedModel(*(tool_call("wait", number=20 * n) for n in range(count)), "Done.")
        config = AgentConfig(model="test", stream_fn=model, max_iterations=count + 1)
        return Agent(config, [wait]).arun("Go.")

    return work


def rounds_with_compaction(_: ModelServer, count: int) -> Work:
    def work() -> Awaitable[str]:
        script = ScriptedModel(*(tool_call("wait", number=20 * n) for n in range(count)), "Done.")
        model = get_model("acme", "large", adapter=script, context_window=1_000_000)
        config = AgentConfig(model=model, compaction=True, max_iterations=count + 1)
        return Agent(config, [wait]).arun("Go.")

    return work


def decisions_one_at_a_time(_: ModelServer, count: int) -> Work:
    guarded = tool(wait, requires_approval=True)

    async def work() -> None:
        agent = agent_that_calls(guarded, [{"number": 20 * n} for n in range(count)])
        with contextlib.suppress(ApprovalRequired):
            await agent.arun("Go.")
        for call in agent.state.pending_approvals:
            with contextlib.suppress(ApprovalRequired):
                await agent.aresume({call.id: True})

    return work


def page_of_sessions(_: ModelServer, count: int) -> Work:
    store = open_store("sqlite:///:memory:")

    async def work() -> None:
        if not await store.list_sessions(limit=1):
            for number in range(count):
                await store.session(str(number)).append(0, "{}", "")
        await store.list_sessions(limit=20)

    return work


CASES = {
    partial_output: 10,
    turn_with_images: 50,
    deltas_that_repeat_the_name: 2000,
    parallel_tools_with_session: 100,
    parallel_sub_agents_with_session: 50,
    rounds_through_stream_fn: 100,
    rounds_with_compaction: 100,
    decisions_one_at_a_time: 20,
    page_of_sessions: 1000,
}


async def cpu_ms(work: Work, server: ModelServer, times: int) -> float:
    """The mean of `times`. A scripted server has threads of its own, which must not count."""
    in_thread, in_process = time.thread_time(), time.process_time()
    for _ in range(times):
        await work()
    in_thread, in_process = time.thread_time() - in_thread, time.process_time() - in_process
    return (in_thread if server.requests else in_process) / times * 1e3


async def main(names: list[str]) -> None:
    for case, size in CASES.items():
        if case.__name__ in names or not names:
            with ModelServer() as first, ModelServer() as second:
                little, much = case(first, size), case(second, size * 10)
                # The small case runs ten times, so that both meet the garbage collector as often.
                samples = [
                    (await cpu_ms(little, first, 10), await cpu_ms(much, second, 1))
                    for _ in range(7)
                ]
            small, large = map(statistics.median, zip(*samples, strict=True))
            figures = f"{small:.1f} ms at {size}, and {large / small:.1f} times that at {size * 10}"
            print(f"{case.__name__}: {figures}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
