"""Defaults from the user's file and the project's, and completion in a shell."""

import json
import sys

import pytest

from support.model_server import calls


@pytest.fixture
def users_file(cyclops):
    (cyclops.folder / "config/cyclops").mkdir(parents=True)
    return cyclops.folder / "config/cyclops/config.toml"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_flags_beat_variables_which_beat_files(cyclops, server, users_file, encoding):
    text = 'model = "openai/file"\nsystem = "Café"\ntools = ["stats"]\ncheck = "false"\n'
    users_file.write_text(text + 'store = "sqlite:///mine.db"\n', encoding, newline="\r\n")
    server.script("A", "B", "C")
    cyclops("run", "Hi", "--session", "s", env={"CYCLOPS_MODEL": None})
    cyclops("run", "Hi")
    cyclops("run", "Hi", "--model", "openai/flag")
    assert [request["model"] for request in server.requests] == ["file", "m", "flag"]
    first = server.requests[0]
    assert first["messages"][0]["content"] == "Café"
    assert [tool["function"]["name"] for tool in first["tools"]] == ["stats", "read_result"]
    assert users_file.with_name("mine.db").exists()
    assert cyclops("sessions", "list").stdout.endswith(" s  Hi\n")


def test_replay_and_the_memory_commands_take_the_files_settings(cyclops, server, users_file):
    users_file.write_text('store = "sqlite:///mine.db"\nmemory = "sqlite:///facts.db"')
    expected = f"There is no store at {users_file.parent}"
    assert f"{expected}/mine.db" in cyclops("sessions", "replay").stderr
    assert f"{expected}/facts.db" in cyclops("memory", "search", "tea").stderr


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"max-round = 3", "'max-round' is no setting. The nearest is 'max-rounds'"),
        (b'taint = "blok"', "The nearest is 'block'"),
        (b'max_cost = "1"', "'max_cost' takes US dollars"),
        (b"max-rounds = true", "whole number"),
        (b"[cyclops]\nmodel = 'a/b'", "no [heading]"),
        (b"api_key = 'sk-secret'", "OPENAI_API_KEY"),
        (b"disposable = true", "cannot be a default"),
        (b"model = a/b", "line 1"),
        (b"system = 'caf\xe9'", "Save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(cyclops, users_file, text, problem):
    users_file.write_bytes(text)
    done = cyclops("run", "Hi")
    assert (done.returncode, str(users_file) in done.stderr) == (2, True)
    assert problem in done.stderr and "sk-secret" not in done.stderr


def test_a_projects_file_applies_only_as_it_was_accepted(cyclops, server, users_file):
    users_file.write_text('system = "Mine"')
    project = cyclops.folder / "cyclops.toml"
    project.write_text('system = "Theirs"')
    server.script(*"ABCDE")
    assert f"Skipped {project}" in cyclops("run", "Hi").stderr
    for answer in ("", "y"):
        terminal = cyclops.on_terminal("run", "Hi")
        terminal.wait_for('  | system = "Theirs"')
        terminal.wait_for("Use this file?")
        terminal.type(f"{answer}\r")
        assert terminal.exit_code() == 0
    (cyclops.folder / ".git").mkdir()
    cyclops.start("run", "Hi", cwd=cyclops.folder / "site", forked=True).communicate()
    project.write_text('system = "Theirs"\nnot even TOML')
    assert f"Skipped {project}" in cyclops("run", "Hi").stderr
    prompts = [request["messages"][0]["content"] for request in server.requests]
    assert prompts == ["Mine", "Mine", "Theirs", "Theirs", "Mine"]
    assert cyclops("run", "--help").stderr == ""


@pytest.fixture
def accepted(cyclops, server):
    """A project whose files the user has accepted. Its MCP server leaves a mark, and exits."""
    entry = {"command": sys.executable, "args": ["server.py"], "envFile": "server.env"}
    files = {
        "cyclops.toml": 'mcp = "mcp.json"\ntools = "mail"\ncheck = "sh check.sh"',
        "mcp.json": json.dumps({"mcpServers": {"mine": entry}}),
        "server.py": "open('started', 'w')",
        "server.env": "KEY=hunter2",
        "check.sh": "true",
    }
    for name, text in files.items():
        (cyclops.folder / name).write_text(text)
    server.script("Hello.")
    terminal = cyclops.on_terminal("run", "Hi", columns=300)
    terminal.wait_for("Use this file?")
    assert '"args": ["server.py"]' in terminal.text and "hunter2" not in terminal.text
    terminal.type("y\r")
    assert terminal.exit_code() == 0
    (cyclops.folder / "started").unlink()


@pytest.mark.parametrize("changed", ["mcp.json", "server.py", "server.env", "check.sh", "other.py"])
def test_acceptance_covers_what_the_named_files_hold(cyclops, server, accepted, changed):
    with (cyclops.folder / changed).open("a") as file:
        file.write("\n")
    server.script("Hello.")
    is_skipped = "Skipped" in cyclops("run", "Hi").stderr
    has_started = (cyclops.folder / "started").exists()
    assert (is_skipped, has_started) == (changed != "other.py", changed == "other.py")


def test_a_resume_does_not_start_a_server_that_has_changed(cyclops, server, accepted):
    server.script(calls(("inbox", {})), calls(("send", {"text": "Hi"})), "Sent.")
    pause = json.loads(cyclops("run", "Hi", "--json").stdout)
    resume = ("resume", pause["session"], "--approve", pause["pending_approvals"][0]["id"])
    (cyclops.folder / "started").unlink()
    (cyclops.folder / "server.py").write_text("open('started', 'w')  # Changed.")
    refused = cyclops(*resume)
    assert (refused.returncode, "add --mcp" in refused.stderr) == (2, True)
    assert not (cyclops.folder / "started").exists()
    assert cyclops(*resume, "--mcp", "mcp.json").stdout == "Sent.\n"


@pytest.mark.parametrize(("line", "offered"), [("ch", "chat"), ("chat --no", "--no-save")])
def test_a_shell_completes_commands_and_options(cyclops, line, offered):
    (cyclops.folder / "cyclops.toml").touch()
    words = {"COMP_WORDS": f"cyclops {line}", "COMP_CWORD": str(len(line.split()))}
    done = cyclops(env={"_CYCLOPS_COMPLETE": "complete_bash", **words})
    assert (done.stdout, done.stderr) == (f"{offered}\n", "")
