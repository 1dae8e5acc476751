"""The cost of confining a command and of recording files for undo. Exits with 1 on a miss.

Give the folder of a large git repository, such as Django's. `bwrap` must be on PATH.
It makes and removes a file and a folder there.
"""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from cyclops.cli._undo.history import History
from cyclops.tools.sandbox import shell_tool

ROUNDS, SHELL_TARGET, UNDO_TARGET = 41, 1.5, 2
BARE = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all --die-with-parent bash -c true"
Step = Callable[[], Awaitable[object]]


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def program(command: str, root: Path) -> Step:
    async def run() -> None:
        process = await asyncio.create_subprocess_exec(
            *command.split(), cwd=root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output, _ = await process.communicate()
        assert process.returncode == 0, output

    return run


async def ratio(
    name: str, ours: Step, theirs: Step, clock: Callable[[], float], before: Callable[[], object]
) -> float:
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for step, found in zip((ours, theirs), times, strict=True):
            before()
            start = clock()
            await step()
            found.append(clock() - start)
    mine, base = map(statistics.median, times)
    print(
        f"{name}: {mine * 1000:.1f} ms against {base * 1000:.1f} ms, a ratio of {mine / base:.2f}"
    )
    return mine / base


async def main(root: Path) -> bool:
    shell, history = shell_tool(root), History(root, (), (), is_saved=True)
    assert not shell.requires_approval, "bubblewrap does not work here"
    scratch = root / "benchmark.txt"

    async def command() -> None:
        assert (await shell.execute(command="true"))["exit_code"] == 0

    async def record() -> None:
        history.end_call(0)

    async def record_afresh() -> None:
        History(root, (), (), is_saved=True).end_call(0)

    def refresh_index() -> None:
        (root / ".git/index").touch()

    def make_folder() -> None:
        Path(tempfile.mkdtemp(dir=root)).rmdir()

    def edit() -> None:
        scratch.write_bytes(os.urandom(8).hex().encode())

    for name, step in (("The first command", command), ("The first record", record)):
        start = cpu_seconds()
        await step()
        print(f"{name}: {cpu_seconds() - start:.2f} s of CPU")
    bare, status = program(BARE, root), program("git status --porcelain", root)
    try:
        # A sandbox's CPU time is not added to its parent's, so commands are timed by the clock.
        ratios = [
            await ratio("A command", command, bare, time.perf_counter, tuple) / SHELL_TARGET,
            await ratio("After an edit", command, bare, time.perf_counter, edit) / SHELL_TARGET,
            await ratio("A record after an edit", record, status, cpu_seconds, edit) / UNDO_TARGET,
        ]
        # These have no target of their own, since they happen once in a while.
        await ratio("After a new folder", command, bare, time.perf_counter, make_folder)
        await ratio("After a change to the index", command, bare, time.perf_counter, refresh_index)
        await ratio("A record in a new process", record_afresh, status, cpu_seconds, edit)
    finally:
        scratch.unlink(missing_ok=True)
    return max(ratios) <= 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        os.environ["XDG_DATA_HOME"] = data
        sys.exit(not asyncio.run(main(Path(sys.argv[1]).resolve())))
