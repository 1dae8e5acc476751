"""The memory that the largest and oddest requests take in cyclops-server, and whom they delay.

    uv run python scripts/bench/large_requests.py

Each gets a new server, capped at 1 GiB. It needs Linux, for the peak in /proc.
"""

import base64
import json
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import uvicorn

from cyclops import Agent, AgentConfig
from cyclops.memory import open_store
from cyclops.server import create_app

MB = 2**20


def image(megabytes: int) -> dict[str, str]:
    data = base64.b64encode(os.urandom(megabytes * MB)).decode()
    return {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{data}"}


def chat(*messages: list[Any], role: str = "user", last: str = "Hi") -> dict[str, Any]:
    earlier = [{"id": str(n), "role": role, "parts": parts} for n, parts in enumerate(messages)]
    prompt = (
        [{"id": "last", "role": "user", "parts": [{"type": "text", "text": last}]}] if last else []
    )
    return {"id": "t", "messages": earlier + prompt}


REQUESTS: dict[str, Callable[[], dict[str, Any]]] = {
    "an image of 22 MB": lambda: chat([image(22)], last=""),
    "the longest text, with an emoji": lambda: chat(last="word " * 399_999 + "😀"),
    "two million empty objects": lambda: chat([{}] * 2_000_000),
    "as many empty objects as are allowed": lambda: chat(
        [{"type": "x", "output": [{}] * 49_000}], role="assistant"
    ),
    "9,999 short messages": lambda: chat(*[[{"type": "text", "text": "a"}]] * 9_999),
    "a history with 200 MB of images": lambda: chat(*[[image(15)]] * 10, role="assistant"),
}


def serve(model_url: str, folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MB, 1024 * MB))
    config = AgentConfig(model="openai/bench-t0-n1-d0", api_base=model_url, api_key="x")
    store = open_store(f"sqlite:///{folder}/agents.db")
    app = create_app(
        lambda session, _: Agent(config, session=session), store, max_requests_per_minute=10**9
    )
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])


def peak_of(pid: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def measure(name: str, body: bytes, model_url: str, folder: str) -> None:
    with subprocess.Popen(
        [sys.executable, __file__, model_url, folder], stdout=subprocess.PIPE
    ) as server:
        assert server.stdout is not None
        url, headers = (
            f"http://127.0.0.1:{int(server.stdout.readline())}",
            {"content-type": "application/json"},
        )
        try:
            with (
                httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
                ThreadPoolExecutor() as pool,
            ):
                http.post("/ai-sdk", json=chat() | {"id": "warm"})
                before, slowest = peak_of(server.pid), 0.0
                sending = pool.submit(http.post, "/ai-sdk", content=body, headers=headers)
                while not sending.done():
                    began = time.perf_counter()
                    http.get("/api/inbox")
                    slowest = max(slowest, time.perf_counter() - began)
                    time.sleep(0.01)
            grown, size = peak_of(server.pid) - before, len(body) / MB
        finally:
            server.kill()
    print(
        f"{name}: status {sending.result().status_code}, {size:.1f} MB sent, {grown:.0f} MB used",
        end="",
    )
    print(f" ({grown / (10 * size + 20):.2f} of ten times plus 20), others waited {slowest:.2f} s")


def main() -> None:
    command = [sys.executable, str(Path(__file__).with_name("server.py"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as model:
        assert model.stdout is not None
        model_url = f"http://127.0.0.1:{int(model.stdout.readline())}/v1"
        try:
            for name, make in REQUESTS.items():
                with tempfile.TemporaryDirectory() as folder:
                    measure(
                        name, json.dumps(make(), ensure_ascii=False).encode(), model_url, folder
                    )
        finally:
            model.kill()


if __name__ == "__main__":
    serve(*sys.argv[1:]) if sys.argv[1:] else main()
