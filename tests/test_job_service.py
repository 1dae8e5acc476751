"""docs/examples/job_service.py, under uvicorn, as its tenants would use it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from support.model_server import STALL, Reply, calls
from support.serving import eventually, serving

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


def events_in(reply):
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]


def test_jobs_outlive_a_kill_and_stay_with_their_tenant(server, tmp_path):
    posted, listener = [], socket.create_server(("127.0.0.1", 0))

    async def webhook(request):
        posted.append(await request.json())
        return Response()

    @contextlib.contextmanager
    def service():
        env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x"}
        env |= {"TENANTS": '{"a": "acme", "b": "bolt"}', "WEBHOOK": hook, "BUDGET": "0.00003"}
        command = [sys.executable, "-m", "uvicorn", "job_service:app", "--app-dir", EXAMPLES]
        command += ["--fd", str(listener.fileno())]
        with subprocess.Popen(
            command, cwd=tmp_path, env=env, pass_fds=[listener.fileno()]
        ) as process:
            try:
                yield
            finally:
                process.kill()

    url, closing = f"http://127.0.0.1:{listener.getsockname()[1]}", {"connection": "close"}
    acme, bolt = (
        httpx.Client(base_url=url, headers={"x-key": key, **closing}, timeout=60) for key in "ab"
    )
    server.script(calls(("pay", {"invoice": 17})), Reply([STALL]), "Paid.", Reply([STALL]))
    with (
        listener,
        acme,
        bolt,
        serving(Starlette(routes=[Route("/", webhook, methods=["POST"])])) as hook,
    ):
        with service():
            for _ in range(2):
                assert acme.put("/jobs/1", json={"prompt": "Pay 17."}).status_code == 202
            paused = events_in(acme.get("/jobs/1/events"))[-1]
            (call,) = eventually(lambda: posted)[0]["calls"]
            decision = {"url": f"/jobs/1/calls/{call['id']}", "json": {"approved": True}}
            assert (
                bolt.post(**decision).status_code == bolt.get("/jobs/1/events").status_code == 400
            )
            assert acme.post(**decision).status_code == 200
            server.stalled.wait()
        server.stalled.clear()
        with service():
            rest = events_in(
                acme.get("/jobs/1/events", headers={"last-event-id": paused["cursor"]})
            )
            assert [e["tool_name"] for e in rest if e["type"] == "tool_execution_start"] == ["pay"]
            assert rest[-1]["status"] == "done"

            acme.put("/jobs/2", json={"prompt": "More."})
            assert "budget is spent" in events_in(acme.get("/jobs/2/events"))[-1]["error"]
            bolt.put("/jobs/1", json={"prompt": "Think."})
            server.stalled.wait()
            assert bolt.post("/jobs/2/cancel").status_code == 400
            bolt.post("/jobs/1/cancel")
            assert events_in(bolt.get("/jobs/1/events"))[-1]["status"] == "aborted"

            assert acme.get("/jobs/1/export").json()["approvals"][0]["decided_by"] == "acme"
            assert acme.delete("/jobs").json() == {"deleted": 2}
            assert (len(acme.get("/jobs").json()), len(bolt.get("/jobs").json())) == (0, 1)
