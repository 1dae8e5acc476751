"""The data and JavaScript tools against the bare libraries. Exits with 1 if a target is missed."""

import asyncio
import contextlib
import csv
import inspect
import io
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

from cyclops.toolkit import BaseTool, ToolError
from cyclops.tools.data import csv_parse_tool, text_extract_tool
from cyclops.tools.sandbox import sandboxed_js_tool

DEADLINE_MS = 500


async def best_times(*works: Callable[[], object], rounds: int, repeats: int = 1) -> list[float]:
    """Seconds a call, in each work's best round. They take turns, so they share the same noise."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for place, work in enumerate(works):
            start = time.perf_counter()
            for _ in range(repeats):
                if inspect.isawaitable(result := work()):
                    await result
            best[place] = min(best[place], (time.perf_counter() - start) / repeats)
    return best


def report(name: str, figure: float, target: float, unit: str, detail: str = "") -> bool:
    verdict = "ok" if figure <= target else "MISSED"
    print(f"{name:34} {figure:6.3f} {unit} (at most {target}: {verdict}) {detail}")
    return figure <= target


def report_ratio(name: str, times: list[float], target: float) -> bool:
    ours, bare = times
    return report(name, ours / bare, target, "x", f"{ours * 1e3:.2f} ms against {bare * 1e3:.2f}")


async def warm_javascript() -> bool:
    data = {"x": 1, "y": 2}
    ours = partial(sandboxed_js_tool().execute, code="input.x + input.y * 2", input=data)
    bare = partial(import_module("dukpy").evaljs, "dukpy.x + dukpy.y * 2", **data)
    return report_ratio("warm JavaScript", await best_times(ours, bare, rounds=30, repeats=50), 1.5)


async def runaway(name: str, tool: BaseTool, warm_up: dict[str, str], **endless: str) -> bool:
    delays = []
    for _ in range(5):
        await tool.execute(**warm_up)
        start = time.perf_counter()
        with contextlib.suppress(ToolError):
            await tool.execute(**endless)
        delays.append(time.perf_counter() - start - DEADLINE_MS / 1000)
    if min(delays) < 0:
        raise RuntimeError(f"The {name} ended before its deadline.")
    return report(f"{name}, past deadline", max(delays), 0.5, "s")


async def large_csv(name: str, header: str, row: str) -> bool:
    text = header + row * ((5 * 2**20 - len(header)) // len(row))

    def bare() -> None:
        for _ in csv.reader(io.StringIO(text, newline="")):
            pass

    times = await best_times(partial(csv_parse_tool().execute, csv=text), bare, rounds=9)
    return report_ratio(f"5 MiB of CSV, {name}", times, 3)


async def main() -> bool:
    js = sandboxed_js_tool(deadline_ms=DEADLINE_MS)
    regex = text_extract_tool(regex_timeout_ms=DEADLINE_MS)
    search = "[].indexOf.call({length: 2 ** 50}, 1)"
    easy = {"text": "a", "pattern": "a"}
    met = [
        await warm_javascript(),
        await runaway("endless loop", js, {"code": "1"}, code="for (;;);"),
        await runaway("slow built-in", js, {"code": "1"}, code=search),
        await runaway("backtracking", regex, easy, text="a" * 99 + "!", pattern="^(a|aa)+$"),
        await large_csv(
            "5 columns", "id,name,city,day,total\n", '1042,"Doe, Jane",Lisbon,2024-01-09,19.99\n'
        ),
        await large_csv("2 short columns", "x,y\n", "12,34\n"),
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
