import json
import os
import subprocess

import pytest

from support.model_server import calls

KEY = "sk-very-secret-key"


def send(*texts):
    return calls(*(("send", {"text": text}) for text in texts))


def last_result(server):
    return server.requests[-1]["messages"][-1]["content"]


def as_printed(cyclops, paused, edit=lambda command: command, **env):
    """Pastes the last line into a shell that is in another folder and knows no model."""
    assert paused.returncode == 3
    variables = cyclops.env | {"CYCLOPS_MODEL": "openai/other", "PATH": os.defpath} | env
    return subprocess.run(
        edit(paused.stderr.splitlines()[-1]),
        shell=True,
        cwd=cyclops.folder / "site",
        env=variables,
        input="",
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("where", [[], ["--session=-it's $mine", "--store", "sqlite:///a b.db"]])
def test_a_pause_prints_a_command_that_resumes_it(cyclops, server, where):
    server.script(send("one", "two"), "Both sent.")
    options = ("--tools", "mail", "--system", "Be\n'brief'.", *where)
    paused = cyclops("run", "Do it", *options, stdin=b"untrusted", env={"OPENAI_API_KEY": KEY})
    assert 'untrusted text from stdin.\n  text: "one"\n' in paused.stderr
    assert (cyclops.sent, paused.stdout) == ([], "")

    assert as_printed(cyclops, paused).stdout == "Both sent.\n"
    assert sorted(cyclops.sent) == ["one", "two"]
    first, second = server.requests
    assert first == second | {"messages": second["messages"][:2]}
    stored = b"".join(path.read_bytes() for path in cyclops.folder.rglob("*.db*"))
    assert (b"untrusted" in stored, KEY.encode() in stored, KEY in paused.stderr) == (1, 0, 0)

    again = as_printed(cyclops, paused)
    assert (again.returncode, len(cyclops.sent)) == (2, 2)
    assert "already answered" in again.stderr


def test_calls_are_answered_one_by_one_and_a_reason_reaches_the_model(cyclops, server):
    server.script(calls(("inbox", {})), send("one", "two"), "Done.")
    paused = json.loads(cyclops("run", "Go", "--tools", "mail", "--json").stdout)
    session, (one, two) = paused["session"], [call["id"] for call in paused["pending_approvals"]]
    assert f"send (call {two}) needs approval" in cyclops("sessions", "show", session).stdout

    without_tool = cyclops("resume", session, "--approve", one, "--tools", "")
    assert (without_tool.returncode, "waits to call send" in without_tool.stderr) == (2, True)
    assert cyclops("resume", session, "--approve", one).returncode == 3
    done = cyclops("resume", session, "--deny", two, "--reason", "Not that.", "--json")
    assert [call["is_error"] for call in json.loads(done.stdout)["tool_calls"]] == [0, 0, 1]
    assert (cyclops.sent, last_result(server)) == (
        ["one"],
        "[Tool 'send' was not approved] Not that.",
    )


def test_a_password_is_neither_printed_nor_saved(cyclops, server, postgres):
    url = postgres.new_database()
    store = f"{url}{'&' if '?' in url else '?'}password=hunter2"
    base = server.url.replace("://", "://me:hunter2@")
    server.script(send("one"), "Sent.")
    options = ("--tools", "send", "--session", "s", "--store", store, "--api-base", base)
    paused = cyclops("run", *options, stdin=b"Go")
    assert "hunter2" not in paused.stderr
    assert "set CYCLOPS_STORE" in paused.stderr
    assert "set CYCLOPS_API_BASE" in as_printed(cyclops, paused, CYCLOPS_STORE=store).stderr
    done = as_printed(cyclops, paused, CYCLOPS_STORE=store, CYCLOPS_API_BASE=base)
    assert (done.stdout, cyclops.sent) == ("Sent.\n", ["one"])


@pytest.mark.parametrize(
    ("piped", "policy", "sent"),
    [(b"", "ask", ["hi"]), (b"x", "track", ["hi"]), (b"x", "block", [])],
)
def test_the_taint_policy_decides(cyclops, server, piped, policy, sent):
    server.script(send("hi"), "Done.")
    done = cyclops("run", "Go", "--tools", "send", "--taint", policy, stdin=piped)
    assert (done.returncode, cyclops.sent) == (0, sent)


def test_a_terminal_is_asked_even_when_stdin_is_a_pipe(cyclops, server):
    server.script(send("a\x1b[2J\u200b\nb" + "c" * 300), send("two"), "Done.")
    terminal = cyclops.on_terminal("run", "Go", "--tools", "send", piped=b"untrusted")
    terminal.type("y\n")  # Typed before any question, so it answers none.
    terminal.wait_for("Run send?")
    assert "  text:\n    | a\\x1b[2J\\u200b\n    | b" in terminal.text
    assert "c" * 300 in terminal.text.replace("\n", "")
    terminal.type("too long\r")
    terminal.wait_until(lambda text: text.count("Run send?") == 2)
    assert last_result(server).endswith("not approved] too long")
    terminal.type(" Yes\r")
    assert (terminal.exit_code(), cyclops.sent) == (0, ["two"])


@pytest.mark.parametrize(("keys", "code"), [("\r", 0), ("\x04", 0), ("\x03", 130)])
def test_anything_but_yes_refuses(cyclops, server, keys, code):
    server.script(calls(("inbox", {})), send("one"), "Done.")
    terminal = cyclops.on_terminal("run", "Go", "--tools", "mail")
    terminal.wait_for("Run send?")
    terminal.type(keys)
    assert (terminal.exit_code(), cyclops.sent) == (code, [])
    assert "Traceback" not in terminal.text


def test_a_chat_without_the_tool_leaves_a_paused_call_waiting(cyclops, server):
    server.script(send("one"))
    cyclops("run", "--tools", "send", "--session", "s", stdin=b"Go")
    terminal = cyclops.on_terminal("chat", "--session", "s")
    terminal.wait_for("waits to call send")
    assert terminal.exit_code() == 2
    assert "needs approval" in cyclops("sessions", "show", "s").stdout


@pytest.mark.parametrize(
    "command", [["resume", "s"], ["chat", "--session", "s", "--tools", "send"]]
)
def test_a_paused_call_can_be_answered_on_a_terminal(cyclops, server, command):
    server.script(send("one"), "All sent.")
    cyclops("run", "--tools", "send", "--session", "s", stdin=b"Go")
    terminal = cyclops.on_terminal(*command)
    terminal.wait_for("Run send?")
    terminal.type("y\r")
    terminal.wait_for("All sent.")
    assert cyclops.sent == ["one"]


def test_fetching_an_address_that_the_user_typed_needs_no_approval(cyclops, server):
    typed, other = f"{server.url}/typed", f"{server.url}/other"
    fetches = (calls(("web_fetch", {"url": url})) for url in (typed, other))
    server.script(calls(("inbox", {})), *fetches)
    done = cyclops("run", f"Read {typed} please", "--tools", "mail,web_fetch")
    assert f'> web_fetch {{"url": "{typed}"}}' in done.stderr
    assert (done.returncode, f'  url: "{other}"' in done.stderr) == (3, True)
