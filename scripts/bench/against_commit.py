"""The cost of a round beside an earlier commit, and with a middleware that only passes calls on.

    uv run scripts/bench/against_commit.py 312226c

The contenders take turns against one scripted server, in runs of ten rounds with ten tools.
"""

import asyncio
import cProfile
import os
import pstats
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RUNS, ROUNDS, SAMPLES = 100, 10, 11


async def measure(url: str, variant: str) -> None:
    import cyclops

    async def add(a: int, b: int) -> int:
        return a + b

    settings: dict[str, Any] = {}
    if variant == "middleware":

        class PassOn(cyclops.Middleware):
            async def wrap_model_call(self, request: Any, call_next: Any, context: Any) -> Any:
                return await call_next(request)

            async def wrap_tool_call(self, call: Any, call_next: Any, context: Any) -> Any:
                return await call_next(call)

        settings["middleware"] = [PassOn()]
    model = f"openai/bench-t{ROUNDS - 1}-n1-d0"
    config = cyclops.AgentConfig(model=model, api_base=url, api_key="x", **settings)
    tools = [cyclops.tool(add, name=f"add{n or ''}") for n in range(10)]

    async def run(count: int) -> None:
        for _ in range(count):
            assert await cyclops.Agent(config, tools).arun("Go.") == "done"

    await run(5)
    began = time.process_time()
    await run(RUNS)
    microseconds = (time.process_time() - began) * 1e6 / RUNS / ROUNDS
    with cProfile.Profile() as profile:
        await run(20)
    print(microseconds, pstats.Stats(profile).total_calls / 20 / ROUNDS)  # type: ignore[attr-defined]


def main(commit: str) -> None:
    sys.path.insert(0, str(HERE.parent / "release"))
    from check_sessions import unpack_release

    command = [sys.executable, str(HERE / "server.py")]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        assert server.stdout is not None
        url = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
        contenders = {commit: unpack_release(commit, folder), "today": {}, "middleware": {}}
        samples: dict[str, list[list[float]]] = {name: [] for name in contenders}
        try:
            for _ in range(SAMPLES):
                for name, variables in contenders.items():
                    worker = [sys.executable, __file__, url, name]
                    output = subprocess.check_output(worker, env=os.environ | variables)
                    samples[name].append(list(map(float, output.split())))
        finally:
            server.terminate()
    for name, taken in samples.items():
        cpu, calls = zip(*taken, strict=True)
        print(
            f"{name:12} CPU: median {statistics.median(cpu):.0f} µs, least {min(cpu):.0f} µs; "
            f"{statistics.median(calls):.0f} function calls"
        )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(measure(*sys.argv[1:]))
    else:
        main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
