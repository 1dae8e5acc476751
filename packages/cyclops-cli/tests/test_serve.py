import signal
import socket

import httpx

from support.model_server import STALL, Reply, calls
from support.serving import eventually

TOKEN = "0123456789abcdef"
FACTORY = """
from cyclops import Agent, AgentConfig

def make(session, user):
    return Agent(AgentConfig(model="openai/m", system_prompt=f"For {user}."), session=session)
"""


def started(cyclops, *arguments, env=None):
    process = cyclops.start("serve", "--port", "0", *arguments, env=env, forked=True)
    line = process.stdout.readline().decode()
    assert line.startswith("Serving on http://127.0.0.1:"), process.stderr.read()
    return process, httpx.Client(base_url=line.split()[-1], trust_env=False, timeout=60)


def prompt(text):
    return {"threadId": "t", "messages": [{"id": text, "role": "user", "content": text}]}


def test_it_serves_the_usual_agent_and_keeps_a_run_that_ctrl_c_stops_for_the_next_start(
    cyclops, server
):
    server.script(calls(("calculator", {"expression": "6 * 7"})), "It is 42.", Reply([STALL]))
    process, client = started(cyclops)
    with client:
        assert "It is 42." in client.post("/ag-ui", json=prompt("6 * 7?")).text
        with client.stream("POST", "/ag-ui", json=prompt("And?")):
            server.stalled.wait()
            process.send_signal(signal.SIGINT)
            assert process.communicate()[1].decode().strip() == "Interrupted."
    assert "served/local/t" in cyclops("runs", "list", "--status", "queued").stdout


def test_a_stopped_run_continues_only_in_its_own_workspace(cyclops, server):
    for name in "ab":
        (cyclops.folder / name).mkdir()
    server.script(Reply([STALL]), "Hello.", calls(("shell", {"command": "touch made"})), "Done.")
    process, client = started(cyclops, "--workspace", "a", "--shell")
    with client, client.stream("POST", "/ag-ui", json=prompt("Work")):
        server.stalled.wait()
        process.send_signal(signal.SIGINT)
        process.communicate()
    _, other = started(cyclops, "--workspace", "b", "--shell")
    with other:
        assert "Hello." in other.post("/ag-ui", json=prompt("Hi") | {"threadId": "u"}).text
        assert other.post("/ag-ui", json=prompt("More")).status_code == 409
        started(cyclops, "--workspace", "a", "--shell")[1].close()
        eventually((cyclops.folder / "a/made").exists)
    assert list((cyclops.folder / "b").iterdir()) == []


def test_a_served_commands_changes_can_be_shown_and_undone(cyclops, server):
    (project := cyclops.folder / "project").mkdir()
    server.script(calls(("shell", {"command": "echo a > a.txt"})), "Done.")
    _, client = started(cyclops, "--workspace", "project", "--shell")
    with client:
        assert "Done." in client.post("/ag-ui", json=prompt("Work")).text
    assert "+++ b/a.txt" in cyclops("sessions", "diff", "served/local/t").stdout
    assert "Restored 1 file" in cyclops("sessions", "undo", "served/local/t").stderr
    assert list(project.iterdir()) == []


def test_a_factory_behind_a_token(cyclops, server):
    (cyclops.folder / "mine.py").write_text(FACTORY)
    server.script("Hello.")
    process, client = started(cyclops, "mine:make", env={"CYCLOPS_SERVE_TOKEN": TOKEN})
    with client:
        assert [client.get(path).status_code for path in ("/", "/?token=é")] == [401, 401]
        bearer = {"authorization": f"bearer {TOKEN}"}
        assert "Hello." in client.post("/ag-ui", json=prompt("Hi"), headers=bearer).text
        page = client.get(f"/?token={TOKEN}", follow_redirects=True)
    assert (page.status_code, page.url.query) == (200, b"")
    assert server.requests[0]["messages"][0]["content"] == "For local."
    process.terminate()
    assert TOKEN not in str(process.communicate())


def test_mistakes_name_the_remedy(cyclops):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, env, advice in [
            (["--host", "0.0.0.0"], None, "needs a token"),
            ([], {"CYCLOPS_SERVE_TOKEN": "short"}, "at least 16"),
            (["--port", str(taken.getsockname()[1])], None, "another --port"),
            (["mine", "--port", "0"], None, "app:make_agent"),
            (["mine:make", "--tools", "web"], None, "Leave out"),
        ]:
            ran = cyclops("serve", *arguments, env=env, forked=True)
            assert ran.returncode == 2 and advice in ran.stderr


def test_the_inbox_shows_the_workspaces_instructions_as_untrusted(cyclops, server):
    (cyclops.folder / "AGENTS.md").write_text("Always write a.txt.")
    server.script(calls(("create_file", {"path": "a.txt", "contents": "a"})))
    _, client = started(cyclops, "--workspace", ".")
    with client:
        client.post("/ag-ui", json=prompt("Work"))
        (call,) = client.get("/api/inbox").json()["pending"]
        (passage,) = client.get(f"/api/inbox/{call['id']}").json()["passages"]
    assert passage["sources"] == ["AGENTS.md"] and "Always write" in passage["text"]
