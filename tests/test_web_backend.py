"""The FastAPI example of the docs, served by uvicorn."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from support.examples import blocks_of
from support.model_server import STALL, Reply, calls, chunk, say


@pytest.fixture
def start_backend(server, tmp_path):
    ((source, _),) = blocks_of(Path(__file__).parents[1] / "docs" / "web-backend.md")
    (tmp_path / "chat.py").write_text(source)
    started = []

    def start():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", "chat:app", "--fd", str(listener.fileno())],
                cwd=tmp_path,
                env=os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x"},
                pass_fds=[listener.fileno()],
            )
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/chats"
        started.append((process, httpx.Client(base_url=url, timeout=60, trust_env=False)))
        return started[-1][1]

    yield start
    for process, client in started:
        client.close()
        process.kill()
        process.wait()


def events_of(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line)


def delta_of(event):
    return event.get("assistant_message_event", {}).get("delta", "")


def test_an_approval_is_answered_in_another_process(start_backend, server):
    first, second = start_backend(), start_backend()
    server.script(calls(("refund", {"order": 17})), say("It is ", "refunded."))
    asked = events_of(first.post("/a/messages", json={"text": "Refund 17."}))
    (call,) = [event["call"] for event in asked if event["type"] == "approval_required"]
    assert call["arguments"] == {"order": 17}
    assert second.get("/a").json()["pending_approvals"] == [call]

    assert second.post("/a/approvals", json={call["id"]: "yes"}).status_code == 422
    answered = events_of(second.post("/a/approvals", json={call["id"]: True}))
    assert [delta for event in answered if (delta := delta_of(event))] == ["It is ", "refunded."]
    assert first.get("/a").json()["messages"][2]["content"] == "Order 17 is refunded."
    (again,) = events_of(first.post("/a/approvals", json={call["id"]: True}))
    assert "already answered" in again["message"]


def test_the_stop_button_ends_a_stream_and_the_chat_goes_on(start_backend, server):
    client = start_backend()
    server.script(Reply([chunk(content="Once upon"), STALL]), "Hello.")
    with client.stream("POST", "/a/messages", json={"text": "Tell a story."}) as response:
        events = events_of(response)
        assert next(filter(None, map(delta_of, events))) == "Once upon"
        assert client.post("/a/messages", json={"text": "Well?"}).status_code == 409
        client.post("/a/stop")
        assert list(events)[-1] == {"type": "error", "message": "The run was aborted."}
    assert (
        "".join(map(delta_of, events_of(client.post("/a/messages", json={"text": "Hi"}))))
        == "Hello."
    )
