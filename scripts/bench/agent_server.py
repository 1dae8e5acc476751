"""Measures cyclops-server, each figure as a ratio within one run.

Usage: python scripts/bench/agent_server.py
The model, and the clients of the server, run in processes whose CPU is not counted.
"""

import asyncio
import json
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
import uvicorn

from cyclops import Agent, AgentConfig, tool
from cyclops.core import AssistantMessage, TextContent
from cyclops.memory import open_store
from cyclops.server import create_app
from cyclops.server._http import bodies, rate_limit

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.serving import chromium, serving

RUNS, ROUNDS, DELTAS, PAIRS = 500, 3, 20, 3
LONG_ANSWER_KB = "3990"  # Just under the limit on a reply.


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool(requires_approval=True)
async def pay(a: int, b: int) -> int:
    return a


def make_agent(model_url: str, session: object) -> Agent:
    config = AgentConfig(model="openai/m", api_base=model_url, api_key="x")
    return Agent(config, [add, pay], session=session)


async def model(scope: dict, receive, send) -> None:
    """Calls the tool that the prompt names for three rounds, and then answers. A number in place
    of the name is how many kilobytes to answer at once."""
    body = b""
    while (message := await receive()).get("more_body"):
        body += message["body"]
    messages = json.loads(body + message["body"])["messages"]
    name, done = messages[0]["content"], sum(each["role"] == "tool" for each in messages)
    deltas, finish = [{"content": "word "}] * DELTAS, "stop"
    if name.isdigit():
        deltas = [{"content": "word " * 200}] * int(name)
    elif done < ROUNDS:
        call = {
            "index": 0,
            "id": f"c{done}",
            "function": {"name": name, "arguments": '{"a":1,"b":2}'},
        }
        deltas, finish = [*deltas, {"tool_calls": [call]}], "tool_calls"
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for choice in [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]:
        event = f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
        await send({"type": "http.response.body", "body": event, "more_body": True})
        await asyncio.sleep(0.002)
    await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})


def child(role: str, model_url: str = "", store_url: str = "") -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    app = model
    if role == "server":
        rate_limit.MAX_OPEN_REQUESTS = 10**9  # One user stands for many.
        bodies.STALL_LIMIT_S = 3600  # Or the clients that stall are gone before they are measured.
        app = create_app(
            lambda session, _: make_agent(model_url, session),
            open_store(store_url),
            max_runs_per_user=10_000,
            max_requests_per_minute=10**9,
        )
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


def start(*arguments: str) -> tuple[psutil.Popen, str]:
    process = psutil.Popen([sys.executable, __file__, *arguments], stdout=subprocess.PIPE)
    return process, f"http://127.0.0.1:{int(process.stdout.readline())}"


def body(thread: str, text: str) -> dict:
    return {"threadId": thread, "messages": [{"id": "1", "role": "user", "content": text}]}


async def post_all(url: str, prefix: str, count: int, text: str = "add") -> None:
    async def one(n: int) -> None:
        async with http.post(f"{url}/ag-ui", json=body(f"{prefix}{n}", text)) as reply:
            assert "RUN_FINISHED" in (answer := await reply.text()), answer[-300:]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=RUNS)) as http:
        await asyncio.gather(*map(one, range(count)))


async def report_cpu(model_url: str, folder: str) -> None:
    server, url = start("server", model_url, f"sqlite:///{folder}/served.db")
    store, ratios = open_store(f"sqlite:///{folder}/plain.db"), []
    try:
        for pair in range(PAIRS + 1):
            count = RUNS if pair else 5  # The first warms both up.
            before = time.process_time()
            sessions = [store.session(f"{pair}-{n}") for n in range(count)]
            await asyncio.gather(*(make_agent(model_url, each).arun("add") for each in sessions))
            plain, before = time.process_time() - before, sum(server.cpu_times()[:2])
            await post_all(url, f"{pair}-", count)
            served = sum(server.cpu_times()[:2]) - before
            if pair:
                ratios.append(served / plain)
                print(f"{RUNS} runs, CPU: {plain:.1f} s with no HTTP, {served:.1f} s served")
        print(f"  median ratio {statistics.median(ratios):.2f}")
        await report_stalled_clients(server, url)
    finally:
        server.kill()


async def report_stalled_clients(server: psutil.Popen, url: str) -> None:
    async def others() -> float:
        began = time.perf_counter()
        await post_all(url, f"other{began}-", 20)
        return time.perf_counter() - began

    await post_all(url, "warm", 1, LONG_ANSWER_KB)
    alone, before = min([await others() for _ in range(3)]), server.memory_info().rss
    text, sockets = json.dumps(body("stalled0", LONG_ANSWER_KB)), []
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    for _ in range(50):
        sockets.append(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))))
        sockets[-1].sendall(f"POST /ag-ui HTTP/1.1\r\n{head}\r\n\r\n{text}".encode())
    await post_all(url, "stalled", 1, LONG_ANSWER_KB)  # The same request, read to its end.
    grown, beside = server.memory_info().rss - before, min([await others() for _ in range(3)])
    print(f"50 clients that do not read an answer of 4 MB: {grown / 1e6:.0f} MB in all")
    print(f"  other runs take {beside / alone:.2f} times as long")
    for each in sockets:
        each.close()


async def report_lists(model_url: str, folder: str) -> None:
    """CPU for a request, the client's too, where every conversation has a pending call."""
    for size in 100, 10_000:
        server, url = start("server", model_url, f"sqlite:///{folder}/{size}.db")
        try:
            await post_all(url, "t", 100, "pay")
        finally:
            server.kill()
        copy_conversations(f"{folder}/{size}.db", size // 100)
    for name, path, options in [
        ("list", "conversations", {}),
        ("inbox", "inbox", {}),
        ("inbox, of all users", "inbox", {"may_decide": lambda *_: True}),
        ("inbox, of one who may decide none", "inbox", {"may_decide": lambda *_: False}),
    ]:
        small, large = (
            create_app(make_agent, open_store(f"sqlite:///{folder}/{size}.db"), **options)
            for size in (100, 10_000)
        )
        with serving(small) as small_url, serving(large) as large_url:
            times = {small_url: [], large_url: []}
            async with aiohttp.ClientSession(raise_for_status=True) as http:
                for url in [small_url, large_url, large_url, small_url] * 30:
                    began = time.process_time()
                    await (await http.get(f"{url}/api/{path}")).read()
                    times[url].append((time.process_time() - began) * 1000)
        few, many = map(statistics.median, times.values())
        print(f"{name}: {few:.1f} ms at 100, {many:.1f} ms at 10,000, ratio {many / few:.2f}")


def copy_conversations(path: str, times: int) -> None:
    """Running them all would take minutes."""
    with sqlite3.connect(path) as database:
        for n in range(1, times):
            for copy in [
                "cyclops_entries SELECT session_id || :n, position, saved_at, digest, entry, "
                "NULL FROM cyclops_entries",
                "cyclops_threads (session_id, owner, thread, title, updated_at) SELECT "
                "session_id || :n, owner, thread || :n, title, updated_at FROM cyclops_threads",
                "cyclops_approvals (id, session_id, call, created_at) "
                "SELECT id || :n, session_id || :n, call, created_at FROM cyclops_approvals",
            ]:
                database.execute(
                    f"INSERT INTO {copy} WHERE session_id NOT LIKE '%-%'", {"n": f"-{n}"}
                )


def report_page(folder: str) -> None:
    store = open_store(f"sqlite:///{folder}/page.db")
    agent = Agent(session=store.session("served/local/long"))
    text = (
        "Some **bold** words, and `code`.\n\n- one\n- two\n\n```\nprint(1)\n```\n\n" + "word " * 80
    )
    agent.messages = ["A question?", AssistantMessage(content=[TextContent(text=text)])] * 500
    asyncio.run(agent.wait_for_idle())
    frames = """async () => {
        const times = [];
        for (let n = 0; n < 300; n++) {
            document.getElementById("scroller").scrollTop -= 120;
            times.push(await new Promise(requestAnimationFrame));
        }
        return times.slice(1).map((time, n) => time - times[n]).sort((a, b) => a - b);
    }"""
    with serving(create_app(make_agent, store)) as url, chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        began = time.perf_counter()
        page.goto(f"{url}/#/c/long")
        page.locator(".message").nth(999).wait_for()
        opened, gaps = time.perf_counter() - began, page.evaluate(frames)
    print(f"1,000 messages open in {opened:.2f} s")
    print(f"  scrolling: {gaps[150]:.0f} ms a frame, {gaps[284]:.0f} ms at the 95th percentile")


def main() -> None:
    model_process, model_url = start("model")
    try:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(report_cpu(model_url, folder))
            asyncio.run(report_lists(model_url, folder))
            report_page(folder)
    finally:
        model_process.kill()


if __name__ == "__main__":
    child(*sys.argv[1:]) if sys.argv[1:] else main()
