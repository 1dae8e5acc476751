"""Several servers on one database."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI

from support.model_server import STALL, Reply, calls, chunk
from support.programs import start_python
from support.serving import eventually

SERVER = """
import socket, sys, uvicorn
from cyclops import Agent, AgentConfig, tool
from cyclops.memory import open_store
from cyclops.server import create_app, owner_decides

@tool(requires_approval=True)
def refund(amount: int) -> str:
    return "Refunded."

@tool
def mail(to: str) -> str:
    return "Sent."

config = AgentConfig(model="openai/m", api_base=sys.argv[2], api_key="x")
make_agent = lambda session, user: Agent(config, [refund, mail], session=session)
store = open_store(sys.argv[1])
app = create_app(make_agent, store, identify=lambda request: "ana", may_decide=owner_decides)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])
"""


@contextlib.contextmanager
def killed_afterwards(store_url, server):
    with start_python(SERVER, store_url, server.url) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@pytest.mark.parametrize("is_mounted", [False, True])
def test_a_run_continues_by_itself_after_a_kill_which_loses_no_pending_approval(
    serve, store_url, server, shop, is_mounted
):
    def mounted(app):
        outer = FastAPI(lifespan=app.router.lifespan_context)
        outer.mount("", app)
        return outer

    server.script(calls(("refund", {"amount": 5})), calls(("mail", {"to": "bo"})), Reply([STALL]))
    with (
        killed_afterwards(store_url, server) as url,
        httpx.Client(trust_env=False, timeout=30) as http,
    ):
        prompt = {"id": "m", "role": "user", "content": "Refund me"}
        http.post(f"{url}/ag-ui", json={"threadId": "t", "messages": [prompt]})
        http.post(f"{url}/api/conversations/cut/messages", json={"id": "m", "text": "Mail Bo"})
        server.stalled.wait()
    server.script("Mailed.", "Refunded.")
    ana = serve(store_url, wrap=mounted if is_mounted else lambda app: app)("ana")
    eventually(lambda: len(server.requests) == 4)  # No request has reached the new server.
    assert "Mailed." in ana.settled("cut")["messages"][-1]["html"]
    (run,) = ana.get("/api/conversations/cut/timeline").json()["runs"]
    assert [span["kind"] for span in run["spans"]] == ["model", "tool", "model"] and run["gaps"]
    assert ana.decide(ana.pending()[0], approved=True).status_code == 200
    ana.settled()
    assert shop.done == [("refund", 5, "ana")]


def test_steering_that_was_accepted_outlives_a_kill(serve, store_url, server):
    server.script(Reply([STALL]), "Brief.")
    with (
        killed_afterwards(store_url, server) as url,
        httpx.Client(base_url=f"{url}/api/conversations/t", trust_env=False, timeout=30) as http,
    ):
        http.post("/messages", json={"id": "1", "text": "Go"})
        server.stalled.wait()
        assert http.post("/steer", json={"id": "2", "text": "Be brief"}).status_code == 202
    messages = serve(store_url)("ana").settled()["messages"]
    assert [message.get("text") for message in messages] == ["Go", "Be brief", None]


def test_a_run_is_seen_steered_and_stopped_through_another_server(serve, store_url, server, shop):
    here, there = serve(store_url)("ana"), serve(store_url)("ana")
    server.script(calls(("slow", {})), Reply([chunk(content="Hm"), STALL]))
    here.act("messages", id="1", text="Go")
    shop.is_working.wait()
    assert there.view()["isRunning"] and there.act("messages", id="2", text="No").status_code == 409
    for _ in range(2):
        assert there.act("steer", id="3", text="Be brief").status_code == 202
    shop.may_finish.set()
    server.stalled.wait()
    assert [m["content"] for m in server.requests[-1]["messages"][-2:]] == ["Finished.", "Be brief"]
    assert there.act("stop").json() == {"stopped": True}
    view = there.settled()
    assert (view["messages"][-1]["stopReason"], view["queued"]) == ("aborted", [])


def test_steering_after_the_run_has_ended_starts_the_next(ana, server):
    server.script("Late.")
    ana.act("steer", id="1", text="Hello")
    eventually(lambda: ana.view()["count"] == 2)


def test_two_processes_share_a_stream_a_decision_and_a_stop(postgres, server):
    def chunks(reply):
        return [json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: {")]

    def ask(url, text):
        prompt = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
        return http.stream("POST", f"{url}/ai-sdk", json={"id": "t", "messages": [prompt]})

    def text_of(reply):
        return "".join(found.get("delta", "") for found in chunks(reply))

    database = postgres.new_database()
    server.script(
        calls(("refund", {"amount": 20})), "Paid.", Reply([chunk(content="Hm"), STALL]), "Bye."
    )
    with (
        killed_afterwards(database, server) as one,
        killed_afterwards(database, server) as other,
        httpx.Client(trust_env=False, timeout=30) as http,
        ThreadPoolExecutor() as pool,
    ):
        with ask(one, "Refund me") as reply:
            (id,) = [found["approvalId"] for found in chunks(reply) if "approvalId" in found]

        def approve(url, amount):
            decision = {"approved": True, "arguments": {"amount": amount}}
            return http.post(f"{url}/api/inbox/{id}", json=decision).status_code, amount

        (won, amount), (lost, _) = sorted(pool.map(approve, [one, other], [5, 6]))
        assert (won, lost) == (200, 409)
        for url in other, one:
            assert text_of(http.get(f"{url}/ai-sdk/t/stream")) == "Paid."
            record = http.get(f"{url}/api/inbox/{id}").json()
            assert record["approvedArguments"] == {"amount": amount}
            assert record["ending"] == "succeeded"

        with ask(other, "Think"):  # The client drops, and reconnects to the first process.
            server.stalled.wait()
        with http.stream("GET", f"{one}/ai-sdk/t/stream") as reply:
            assert http.post(f"{one}/api/conversations/t/stop", json={}).json()["stopped"]
            followed = chunks(reply)
        assert [found["delta"] for found in followed if "delta" in found] == ["Hm"]
        assert followed[-1] == {"type": "abort"}
        with ask(one, "Enough") as reply:
            assert text_of(reply) == "Bye."
        assert http.get(f"{one}/ai-sdk/t").json() == http.get(f"{other}/ai-sdk/t").json()
    assert len(server.requests) == 4
