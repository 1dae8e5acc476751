import json
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx2
import psutil
import pytest

from cyclops.mcp import MCPClient, MCPConnectionError
from cyclops.toolkit import ToolError
from support.model_server import calls
from support.oauth_server import OAuthServer
from support.programs import forked_python, free_port

PROGRAM = str(Path(sysconfig.get_path("scripts"), "cyclops"))
RAW_SERVER = str(Path(__file__).parents[2] / "cyclops-mcp/tests/peers/raw_server.py")
DESK_SERVER = RAW_SERVER.replace("raw_server", "desk_server")
KEY = "sk-very-secret-key"


def configure(cyclops, file="mcp.json", **servers):
    (cyclops.folder / file).write_text(json.dumps({"mcpServers": servers}))
    return "--mcp", file


def raw(*quirks, **entry):
    return {"command": sys.executable, "args": ["-S", RAW_SERVER, *quirks], **entry}


def last_result(server):
    return server.requests[-1]["messages"][-1]["content"]


def running(pids):
    found = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    return [each for each in found if each.status() != psutil.STATUS_ZOMBIE]


def test_a_run_with_mcp_tools_pauses_and_resumes_with_its_servers(cyclops, server):
    server.script(calls(("a_echo", {})), calls(("b_add", {"a": 1, "b": 2})), "It is 3.")
    first = configure(cyclops, a=raw(env={"KEY": "${KEY}"}))
    second = configure(cyclops, "more.json", b=raw(include=["add"], sensitive=True))
    paused = cyclops("run", "Go", "--json", *first, *second, env={"KEY": KEY})
    assert "untrusted text from a_echo" in paused.stderr
    pause = json.loads(paused.stdout)
    (call,) = pause["pending_approvals"]
    stored = b"".join(path.read_bytes() for path in cyclops.folder.rglob("*.db*"))
    assert (b"more.json" in stored, KEY.encode() in stored) == (True, False)

    cyclops.folder /= "site"
    done = cyclops("resume", pause["session"], "--approve", call["id"], env={"KEY": KEY})
    assert (done.stdout, last_result(server)) == ("It is 3.\n", "3")


def test_the_served_packs_tools_that_only_read_need_no_approval(cyclops, server):
    words = ["mcp", "serve", "--tools", "calculator", "--workspace", "."]
    add = calls(("own_calculator", {"expression": "1 + 1"}))
    server.script(add, add, calls(("own_create_file", {"path": "a.txt", "contents": ""})))
    paused = cyclops(
        "run", "Go", "--json", *configure(cyclops, own={"command": PROGRAM, "args": words})
    )
    assert [c["name"] for c in json.loads(paused.stdout)["pending_approvals"]] == [
        "own_create_file"
    ]


def test_any_server_name_gives_tool_names_that_providers_take(cyclops, server):
    def call_it(request):
        name, _read_result = [tool["function"]["name"] for tool in request["tools"]]
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        return calls((name, {"a": 1, "b": 2}))

    server.script(call_it, "Done.")
    options = configure(cyclops, **{"@my org/café.server" * 5: raw(include=["add"])})
    assert cyclops("run", "Go", "--tools", "", *options).stdout == "Done.\n"
    assert last_result(server) == "3"


def test_ctrl_c_during_a_call_leaves_no_process(cyclops, server):
    server.script(calls(("a_about", {})), calls(("a_hang", {})))
    process = cyclops.start(
        "run", "Go", *configure(cyclops, a=raw("parent", sensitive=False)), forked=True
    )
    process.stdin.close()
    assert any(b"a_hang" in line for line in process.stderr)
    pids = json.loads(last_result(server))["pids"]
    assert len(running(pids)) == 2
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), running(pids)) == (130, [])


def test_chat_uses_mcp_tools_and_ends_their_server(cyclops, server):
    server.script(calls(("a_about", {})), "All known.")
    terminal = cyclops.on_terminal("chat", *configure(cyclops, a=raw()), forked=False)
    terminal.wait_for_prompt()
    terminal.type("Go\r")
    terminal.wait_for("All known.")
    terminal.type("\x04")
    assert terminal.exit_code() == 0
    assert running(json.loads(last_result(server))["pids"]) == []


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "${UNSET}"}, "mcp.json, server 'a': The variable UNSET is not set"),
        ({"command": "sh", "args": ["-c", "echo no key >&2; exit 7"]}, "status 7.*no key"),
        ({"url": "http://127.0.0.1:PORT/mcp"}, "'a' could not be reached"),
    ],
)
def test_a_server_that_cannot_start_is_one_warning(cyclops, server, entry, message):
    server.script("Done.")
    entry = json.loads(json.dumps(entry).replace("PORT", str(free_port())))
    done = cyclops("run", "Go", *configure(cyclops, a=entry, b=raw("odd", include=["add"])))
    assert re.match(f"warning: Continuing without .*{message}.*\n", done.stderr)
    assert done.stdout == "Done.\n" and "b_add" in str(server.requests[0]["tools"])
    assert "Echo before you add." in server.requests[0]["messages"][0]["content"]


def test_list_shows_each_servers_state_and_tools(cyclops):
    servers = {"a": raw(include=["add"]), "b": {"command": "false"}, "c": raw(disabled=True)}
    done = cyclops("mcp", "list", *configure(cyclops, **servers))
    assert re.fullmatch(
        r"a: connected, 1 tool\n  a_add - Does add.\nb: failed\n  .*status 1.*\nc: disabled\n",
        done.stdout,
    )
    assert "cyclops mcp list --mcp mcp.json" in cyclops("mcp", "list").stderr


def test_login_is_named_saved_privately_refreshed_once_and_ended(cyclops, server):
    with OAuthServer() as locked:
        file = configure(cyclops, a={"url": locked.url})
        server.script("No tools.", calls(("a_whoami", {})), "Known.")
        assert "`cyclops mcp login a --mcp mcp.json`" in cyclops("run", "Go", *file).stderr

        login = cyclops.start("mcp", "login", "a", "--no-browser", forked=True)
        address = login.stderr.readline().decode().split()[-1]
        httpx2.get(address, follow_redirects=True, trust_env=False)
        assert login.communicate(timeout=60)[1] == b"Signed in to a.\n"
        (folder,) = cyclops.folder.rglob("mcp-logins")
        assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}

        locked.valid.clear()
        both = [cyclops.start("mcp", "list", *file, forked=True) for _ in range(2)]
        assert all(b"a: connected" in each.communicate(timeout=60)[0] for each in both)
        assert locked.grants == ["authorization_code", "refresh_token"]

        done = cyclops("run", "Go", "--session", "s", *file)
        saved = cyclops("sessions", "show", "s", "--json").stdout
        assert "You hold [token]" in saved
        assert not any(token in done.stderr + saved for token in locked.issued)

        assert cyclops("mcp", "logout", "a").stderr == "Signed out of a.\n"
        assert locked.refreshable == set()
        assert "a: needs sign-in" in cyclops("mcp", "list", *file).stdout


def test_chat_runs_a_servers_prompt_and_shows_its_form(cyclops, server):
    server.script(calls(("d_book", {})), "All set.")
    python, *options = forked_python()
    desk = {"command": python, "args": [*options, DESK_SERVER], "sensitive": False}
    terminal = cyclops.on_terminal("chat", *configure(cyclops, d=desk))
    terminal.wait_for_prompt()
    for typed, shown in [
        ("/help", "/d:plan city [pace] - Plan a trip."),
        ("/d:plan", "error: Write /d:plan"),
        ("/d:plan pace=fast New York", "Answer it?"),
        ("y", "row: "),
        ("front", "is not of type 'integer'"),
        ("12", "side: "),
        ("Window", "note: "),
        ("", "All set."),
    ]:
        terminal.type(typed + "\r")
        terminal.wait_for(shown.strip())
    assert "Plan a fast trip to New York." in json.dumps(server.requests[0]["messages"])
    assert last_result(server) == "Booked 12 window."


def test_a_run_takes_up_a_servers_new_tools(cyclops, server):
    server.script(calls(("a_grow", {"fresh": {}})), calls(("a_fresh", {"b": 1})), "Seen.")
    cyclops("run", "Go", "--taint", "track", *configure(cyclops, a=raw("odd")))
    assert last_result(server) == '{"b": 1}'


def test_a_servers_question_waits_for_another_process(cyclops, server):
    server.script(calls(("d_book", {})), "All set.")
    with subprocess.Popen([*forked_python(), DESK_SERVER, "http"], stdout=subprocess.PIPE) as desk:
        try:
            file = configure(cyclops, d={"url": desk.stdout.readline().decode().strip()})
            pause = json.loads(cyclops("run", "Go", "--json", *file).stdout)
            (call,) = pause["pending_approvals"]
            assert f"--answer {call['id']}=JSON" in pause["resume"]
            cyclops("resume", pause["session"], "--answer", call["id"] + '={"row": 4}')
        finally:
            desk.kill()
    assert last_result(server) == "Booked 4 aisle."


async def test_serve_gives_packs_and_a_jailed_workspace_on_stdio(cyclops):
    (root := cyclops.folder / "work").mkdir()
    (root / "tides.txt").write_text("high at six")
    (cyclops.folder / "outside.txt").write_text("private")
    edit = {"path": "tides.txt", "find": "six", "replace": "ten"}
    async with MCPClient() as client:
        command = [PROGRAM, "mcp", "serve", "--tools", "data,sandbox,web", "--workspace", root]
        await client.connect_stdio(command, cyclops.env)
        names = {tool["name"] for tool in await client.list_tools()}
        assert {"csv_parse", "sandboxed_js", "web_fetch", "list_files", "create_file"} < names
        assert "send" not in names
        assert "42" in await client.call_tool("sandboxed_js", {"code": "6 * 7"})
        with pytest.raises(ToolError, match="(?i)read"):
            await client.call_tool("edit_file", edit)
        with pytest.raises(ToolError, match="outside the workspace"):
            await client.call_tool("read_file", {"path": "../outside.txt"})
        await client.call_tool("read_file", {"path": "tides.txt"})
        await client.call_tool("edit_file", edit)
    assert (root / "tides.txt").read_text() == "high at ten"


def test_serve_keeps_a_packs_prints_off_stdout_and_ends_with_its_input(cyclops):
    with (cyclops.folder / "site/mail_pack.py").open("a") as pack:
        pack.write("print('loading')\n")
    done = cyclops("mcp", "serve", "--tools", "mail")
    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr == "loading\nServing send, inbox, wait on stdio\n"


async def test_serve_over_http_takes_its_token_from_the_environment(cyclops):
    process = cyclops.start(
        "mcp", "serve", "--http", "--port=0", env={"CYCLOPS_MCP_TOKEN": KEY}, forked=True
    )
    *_, url = process.stderr.readline().decode().split()
    assert url.startswith("http://127.0.0.1:")
    async with MCPClient() as client:
        with pytest.raises(MCPConnectionError, match="401"):
            await client.connect_http(url)
        await client.connect_http(url, {"Authorization": f"Bearer {KEY}"})
        assert "42" in await client.call_tool("calculator", {"expression": "6 * 7"})
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, b"Interrupted.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--http", "--workspace", "."], "--workspace is for stdio only"),
        (["--port", "0"], "need --http"),
        (["--http", "--host", "0.0.0.0"], "needs a bearer token. Set CYCLOPS_MCP_TOKEN."),
        (["--tools", ""], "nothing to serve"),
    ],
)
def test_serve_refuses(cyclops, arguments, message):
    done = cyclops("mcp", "serve", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
