"""How three costs grow with their input: ten times the size should cost about ten times the CPU."""

import asyncio
import base64
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from cyclops import Agent
from cyclops.core import ImageContent, UserMessage

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.model_server import ModelServer, call_delta, chunk, say, stream

Work = Callable[[], Awaitable[object]]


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


async def cpu_ms(work: Work) -> float:
    """The least of five, on this thread alone, since the server has threads of its own."""
    samples = []
    for _ in range(5):
        start = time.thread_time()
        await work()
        samples.append(time.thread_time() - start)
    return min(samples) * 1e3


async def main() -> None:
    for case, size in (
        (partial_output, 10),
        (turn_with_images, 50),
        (deltas_that_repeat_the_name, 2000),
    ):
        with ModelServer() as server:
            small, large = [await cpu_ms(case(server, each)) for each in (size, size * 10)]
        print(f"{case.__name__} at {size}, and ten times that: {small:.1f} and {large:.1f} ms")


asyncio.run(main())
