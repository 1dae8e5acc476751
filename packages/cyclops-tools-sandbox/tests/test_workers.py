"""The worker processes, as a program that uses the tool sees them."""

import asyncio
import gc
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from cyclops.toolkit import CancellationToken, RunAborted, ToolContext, ToolError
from cyclops.tools.sandbox import sandboxed_js_tool

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="A boundary that only Linux has")
PROGRAM = """
import asyncio, os, sys
from cyclops.tools.sandbox import sandboxed_js_tool
js = sandboxed_js_tool(deadline_ms=100_000)
def run(code): return asyncio.run(js.execute(code=code))["result"]
"""


async def warm(**options):
    """A tool and its one worker."""
    before = set(psutil.Process().children())
    js = sandboxed_js_tool(**{"deadline_ms": 100_000, **options})
    await js.execute(code="1")
    [worker] = set(psutil.Process().children()) - before
    return js, worker


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def until_busy(worker):
    idle = worker.cpu_times().user
    await until(lambda: worker.cpu_times().user > idle + 0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_program(text):
    program = [sys.executable, "-c", PROGRAM + textwrap.dedent(text)]
    return subprocess.run(program, capture_output=True, text=True, check=True)


async def test_abort_kills_the_worker_and_other_calls_go_on_meanwhile():
    js, worker = await warm()
    token = CancellationToken()
    call = asyncio.create_task(js.invoke({"code": "for (;;);"}, ToolContext(cancellation=token)))
    await until_busy(worker)
    assert (await js.execute(code="2"))["result"] == 2
    token.cancel()
    with pytest.raises(RunAborted):
        await call
    await until(lambda: not worker.is_running())


async def test_a_worker_that_dies_is_reported_and_replaced():
    js, worker = await warm()
    call = asyncio.create_task(js.execute(code="for (;;);"))
    await until_busy(worker)
    worker.kill()
    with pytest.raises(ToolError, match="worker process died"):
        await call
    assert (await js.execute(code="2"))["result"] == 2


async def test_a_worker_that_died_while_idle_costs_no_call():
    js, worker = await warm()
    worker.kill()
    await until(lambda: has_ended(worker))
    assert (await js.execute(code="2"))["result"] == 2


async def test_the_deadline_holds_while_the_event_loop_is_stalled():
    js, worker = await warm(deadline_ms=500)
    call = asyncio.create_task(js.execute(code="for (;;);"))
    await asyncio.sleep(0)
    while not has_ended(worker):
        time.sleep(0.01)
    with pytest.raises(ToolError, match="deadline"):
        await call


async def test_workers_end_with_their_tool():
    js, worker = await warm()
    del js
    gc.collect()
    await until(lambda: not worker.is_running())


async def test_idle_workers_end_and_come_back(monkeypatch):
    monkeypatch.setattr("cyclops.toolkit._runtime.workers._IDLE_SECONDS", 0.5)
    js, worker = await warm()
    await until(lambda: not worker.is_running())
    assert (await js.execute(code="2"))["result"] == 2


def test_many_loops_share_a_bounded_pool_and_each_call_gets_its_own_answer():
    js, before = sandboxed_js_tool(), set(psutil.Process().children())

    async def batch(start):
        calls = (js.execute(code="input", input=n) for n in range(start, start + 50))
        return [reply["result"] for reply in await asyncio.gather(*calls)]

    with ThreadPoolExecutor(4) as threads:
        batches = threads.map(lambda start: asyncio.run(batch(start)), range(0, 200, 50))
    assert [n for answers in batches for n in answers] == list(range(200))
    assert 1 <= len(set(psutil.Process().children()) - before) <= 8


@pytest.mark.parametrize("busy", [False, pytest.param(True, marks=linux_only)])
async def test_killing_an_unguarded_script_leaves_no_worker(tmp_path, busy):
    script = tmp_path / "script.py"
    script.write_text(PROGRAM + "print(run('1'), flush=True); run(input())")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, script], **pipes) as parent:
        try:
            assert parent.stdout.readline().strip() == b"1"
            [worker] = psutil.Process(parent.pid).children()
            if busy:
                parent.stdin.write(b"for (;;);\n")
                await until_busy(worker)
        finally:
            parent.kill()
    await until(lambda: has_ended(worker))


@linux_only
def test_a_forked_child_gets_its_own_workers_and_nothing_imports_core():
    done = run_program("""
        run("1")
        if os.fork() == 0:
            print(run("2"), flush=True)
            sys.exit()
        os.wait()
        print(run("3"), "cyclops.core" in sys.modules, "dukpy" in sys.modules)
    """)
    assert done.stdout == "2\n3 False False\n"


@linux_only
async def test_the_worker_is_confined(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    _js, worker = await warm()
    assert worker.environ() == {}
    assert worker.num_fds() == 3
    assert 64 * 2**20 < worker.rlimit(psutil.RLIMIT_AS)[1] < 256 * 2**20
    status = Path(f"/proc/{worker.pid}/status").read_text()
    own = Path("/proc/self/status").read_text()
    filters = [int(text.split("Seccomp_filters:")[1].split()[0]) for text in (status, own)]
    assert filters[0] == filters[1] + 1


@linux_only
def test_the_syscall_filter_denies_files_sockets_and_processes(tmp_path):
    done = run_program(f"""
        import socket
        from cyclops.tools.sandbox._syscall_filter import install
        install()
        for attempt in (lambda: open({str(tmp_path / "new")!r}, "w"), socket.socket, os.fork):
            try:
                attempt()
            except PermissionError:
                os.write(1, b"denied ")
        os._exit(0)
    """)
    assert done.stdout == "denied " * 3
