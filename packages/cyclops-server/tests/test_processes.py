"""Several servers on one database."""

import contextlib

import httpx

from support.model_server import STALL, Reply, calls, chunk
from support.programs import start_python
from support.serving import eventually

SERVER = """
import socket, sys, uvicorn
from cyclops import Agent, AgentConfig, tool
from cyclops.memory import open_store
from cyclops.memory._sessions import leases
from cyclops.server import create_app, owner_decides

leases.LEASE_S, leases.RENEW_EVERY_S = 2, 0.2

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


def test_a_kill_loses_no_pending_approval_and_repeats_no_call(serve, store_url, server, shop):
    ana = serve(store_url)("ana")
    server.script(calls(("refund", {"amount": 5})), calls(("mail", {"to": "bo"})), Reply([STALL]))
    with (
        killed_afterwards(store_url, server) as url,
        httpx.Client(trust_env=False, timeout=30) as http,
    ):
        http.post(f"{url}/ag-ui", json=ana.body("Refund me"))
        http.post(f"{url}/api/conversations/cut/messages", json={"id": "m", "text": "Mail Bo"})
        server.stalled.wait()
    server.script("Refunded.", "Mailed.")
    assert ana.decide(ana.pending()[0], approved=True).status_code == 200
    ana.settled()
    assert ana.settled("cut")["wasCutOff"] and ana.act("retry", "cut").status_code == 202
    assert "Mailed." in ana.settled("cut")["messages"][-1]["html"]
    assert shop.done == [("refund", 5, "ana")]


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
