"""Measures a recording's CPU and size, and `replay_session` over many sessions.

Usage: python scripts/bench/replay.py
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from cyclops import Agent, AgentConfig, tool
from cyclops.core.testing import Recording, replay_session
from cyclops.memory import open_store

REPEATS = 5


@tool(taints=True, sensitive=True)
async def add(a: int, b: int) -> int:
    return a + b


async def main(url: str, folder: Path) -> bool:
    def config(rounds: int) -> AgentConfig:
        model = f"openai/bench-t{rounds}-n20-d0"
        return AgentConfig(model=model, api_base=url, api_key="x", max_iterations=None)

    async def ms_a_round(rounds: int, path: Path | None) -> float:
        began, settings = time.process_time(), config(rounds)
        settings.recording = Recording(path) if path else None  # Reading the file counts too.
        await Agent(settings, [add]).arun("Go.")
        return (time.process_time() - began) * 1000 / rounds

    is_met, sizes = True, []
    for rounds in (20, 200):
        await ms_a_round(rounds, path := folder / f"{rounds}.jsonl")
        pairs = [[await ms_a_round(rounds, each) for each in (None, path)] for _ in range(REPEATS)]
        live, replayed = map(statistics.median, zip(*pairs, strict=True))
        sizes.append(path.stat().st_size)
        print(f"{rounds} rounds: live {live:.2f} ms, replay {replayed:.2f} ms a round", end="")
        print(f" ({replayed / live:.2f}); {sizes[-1]:,} bytes")
        is_met &= replayed <= live

    with open_store(f"sqlite:///{folder}/sessions.db") as store:
        for id in range(1000):
            await Agent(config(3), [add], session=store.session(str(id))).arun("Go.")
        agent = Agent(config(3).model_copy(update={"taint_policy": "ask"}), [add])

        async def seconds(count: int) -> float:
            began = time.process_time()
            for id in range(count):
                assert len((await replay_session(store.session(str(id)), agent)).differences) == 2
            return time.process_time() - began

        await seconds(100)  # To warm up.
        few, small = await seconds(100), psutil.Process().memory_info().rss / 2**20
        many, large = await seconds(1000), psutil.Process().memory_info().rss / 2**20
        few = (few + await seconds(100)) / 2
        print(f"sessions: 100 in {few:.2f} s of CPU, 1,000 in {many:.2f} s ({many / few:.1f})")
        print(f"resident memory after each: {small:.1f} MiB and {large:.1f} MiB")
    return is_met and sizes[1] <= 11 * sizes[0] and many <= 12 * few and large <= small + 5


if __name__ == "__main__":
    command = [sys.executable, str(Path(__file__).parent / "server.py")]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        assert server.stdout is not None
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            is_met = asyncio.run(main(address, Path(scratch)))
        finally:
            server.kill()
    sys.exit(0 if is_met else "A target was missed.")
