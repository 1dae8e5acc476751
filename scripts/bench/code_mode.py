"""Measures code mode: tokens against plain calls, the CPU of an inner call, and replay.

Usage: python scripts/bench/code_mode.py
"""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import psutil

from cyclops import Agent, AgentConfig, ApprovalRequired, tool
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.tools.sandbox import code_tool

RECORDS, ROUNDS, INNER_CALLS, REPEATS = 50, 50, 1000, 5
TOTAL = f"""const ids = [...Array({RECORDS}).keys()]
const records = await Promise.all(ids.map(id => tools.fetch_record({{id}})))
return records.reduce((sum, record) => sum + record.amount, 0)"""


async def fetch_record(id: int) -> dict[str, Any]:
    """Fetch a record, which has an amount and notes."""
    return {"id": id, "amount": id, "notes": "word " * 400}


async def add(a: int, b: int) -> int:
    return a + b


def scripted(tools: list[Any], *replies: Any) -> tuple[Agent, ScriptedModel]:
    model = ScriptedModel(*replies, "Done.")
    return Agent(AgentConfig(model="openai/m", stream_fn=model, max_iterations=None), tools), model


async def tokens(tools: list[Any], *replies: Any) -> int:
    """Of every request and reply, at four characters a token."""
    agent, model = scripted(tools, *replies)
    assert not any(call.is_error for call in (await agent.arun_with_response("Total.")).tool_calls)

    def size(message: Any) -> int:
        calls = [[call.name, call.arguments] for call in getattr(message, "tool_calls", ())]
        return len(message.text) + sum(len(json.dumps(call)) for call in calls)

    written = sum(size(each) for each in agent.state.messages if each.role == "assistant")
    offered = [[t.name, t.description, t.parameters] for t in model.requests[0].tools]
    read = sum(len(json.dumps(offered)) + sum(map(size, r.messages)) for r in model.requests)
    return (read + written) // 4


async def cpu_ms(work: Callable[[], Awaitable[object]], server_pid: int) -> float:
    """This process's and its workers'."""

    def now() -> float:
        workers = [each for each in psutil.Process().children() if each.pid != server_pid]
        ours = psutil.Process().cpu_times()
        ended = ours.children_user + ours.children_system
        return time.process_time() + ended + sum(sum(each.cpu_times()[:2]) for each in workers)

    before = now()
    await work()
    return (now() - before) * 1000


async def main(url: str, server_pid: int) -> bool:
    each = [tool_call("fetch_record", id=id) for id in range(RECORDS)]
    code = await tokens([code_tool([fetch_record])], tool_call("run_code", code=TOTAL))
    by_round, batch = await tokens([fetch_record], *each), await tokens([fetch_record], each)
    print(f"tokens: script {code:,}; a call a round {by_round:,} (ratio {code / by_round:.4f});")
    print(f"        one parallel batch {batch:,} (ratio {code / batch:.3f})")

    pay = tool(lambda: "Paid.", name="pay", requires_approval=True)
    run_code = code_tool([add, pay], max_calls=INNER_CALLS + 1)
    config = AgentConfig(model=f"openai/bench-t{ROUNDS}-n1-d0", api_base=url, max_iterations=None)
    config.api_key = "x"

    def looping(count: int, ending: str = "") -> Agent:
        script = f"for (let a = 0; a < {count}; a++) await tools.add({{a, b: 1}}); {ending}"
        return scripted([run_code], tool_call("run_code", code=script))[0]

    async def replay_ms(count: int) -> float:
        agent = looping(count, "await tools.pay()")
        with contextlib.suppress(ApprovalRequired):
            await agent.arun("Go.")
        await run_code.execute(code="return 1")  # The pause ended the worker. This starts one.
        (held,) = agent.state.pending_approvals
        return await cpu_ms(lambda: agent.aresume({held.id: True}), server_pid)

    samples: list[list[float]] = []
    for _ in range(1 + REPEATS):
        plain = await cpu_ms(lambda: Agent(config, [add]).arun("Go."), server_pid) / ROUNDS
        inner = await cpu_ms(lambda: looping(INNER_CALLS).arun("Go."), server_pid) / INNER_CALLS
        samples.append([plain, inner, await replay_ms(100), await replay_ms(1000)])
    plain, inner, short, long = map(statistics.median, zip(*samples[1:], strict=True))
    print(f"CPU: a plain round {plain:.2f} ms; an inner call {inner:.2f} ms ({inner / plain:.2f})")
    print(f"replay: 100 calls {short:.0f} ms; 1,000 calls {long:.0f} ms ({long / short:.1f})")
    return code / by_round <= 0.1 and inner / plain <= 2 and long / short <= 12


if __name__ == "__main__":
    command = [sys.executable, str(Path(__file__).parent / "server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            is_met = asyncio.run(main(address, server.pid))
        finally:
            server.kill()
    sys.exit(0 if is_met else "A target was missed.")
