import asyncio
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from cyclops.core import Agent, ApprovalRequired, RunAborted
from cyclops.toolkit import ToolError
from cyclops.tools.sandbox import code_tool, shell_tool
from support.model_server import calls
from support.programs import require

KEY = "-----BEGIN PRIVATE KEY-----\n" + "hunter2A" * 8


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (tools := tmp_path / "tools").mkdir()
    (tools / "bwrap").symlink_to(require("bwrap"))
    monkeypatch.setenv("PATH", f"{tools}:/usr/bin:/bin")
    return home


@pytest.fixture
def root(home):
    (root := home / "project").mkdir()
    (root / ".gitignore").write_text(".token\n.idea/\n")
    identity = "-c user.name=a -c user.email=a@example.com"
    setup = f"git init -q && git add . && git {identity} commit -qm First"
    subprocess.run(setup, shell=True, cwd=root, check=True)
    return root


async def sh(tool, command):
    result = await tool.execute(command=command)
    return result["exit_code"], result["output"]


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def processes_with(word):
    running = psutil.process_iter(["cmdline"])
    return [process for process in running if word in " ".join(process.info["cmdline"] or ())]


async def test_a_command_writes_in_the_root_and_nowhere_else(root, home, tmp_path):
    shell, outside = shell_tool(root), [home / "a", tmp_path / "a", root / ".git/hooks/a"]
    (root / "link").symlink_to(home)
    assert await sh(shell, "echo a > a; git log --format=%s; echo b >&2") == (0, "First\nb\n")
    await sh(shell, f"touch link/a {' '.join(map(str, outside))}; mv .git moved")
    assert (root / "a").exists() and (root / ".git/HEAD").exists()
    assert not any(path.exists() for path in outside)
    assert (await sh(shell, "test -w /usr || test -w /etc || test -w /"))[0] == 1


async def test_a_command_cannot_make_the_root_a_repository(home):
    (root := home / "plain").mkdir()
    assert (await sh(shell_tool(root), "rmdir .git; git init"))[0] != 0
    assert list(root.iterdir()) == []


async def test_secrets_are_hidden_but_for_those_allowed(root, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    for name in ("../notes", ".env", "app/.token", ".idea/db.xml", ".aws/config"):
        write(Path(os.path.normpath(root / name)), "hunter2")
    url = "https://ann:hunter2@example.com/a"
    subprocess.run(["git", "remote", "add", "origin", url], cwd=root, check=True)
    shell = shell_tool(root)
    look = "grep -rs hunter2 ~ /proc/*/environ; git remote get-url origin"
    assert await sh(shell, look) == (0, "https://example.com/a\n")
    write(root / "deep/account.json", "{}")
    await sh(shell, "rm .gitignore; echo lost > .env; rm .env")
    (root / "app").rename(root / "other")
    write(root / "deep/account.json", KEY)
    assert await sh(shell, look) == (0, "https://example.com/a\n")
    subprocess.run("mkdir -p a/b; mv deep other a/b", shell=True, cwd=root, check=True)
    write(root / "a/b/deep/new/.env", "hunter2")
    assert await sh(shell, look) == (0, "https://example.com/a\n")
    write(root / "a/b/deep/new/id_rsa", "hunter2")
    assert await sh(shell, look) == (0, "https://example.com/a\n")
    assert not (root / "deep").exists() and not (root / "other").exists()
    assert (root / ".env").read_text() == "hunter2"
    opened = shell_tool(root, readable=[home / "notes"], allow_files=[".env"], env={"A": "b"})
    assert await sh(opened, "cat .env ~/notes .aws/config; echo $A") == (0, "hunter2hunter2b\n")


async def test_a_secret_cannot_be_moved_to_where_no_search_looks(root):
    for name in ("a/b/.env", "c/.aws/config", "d/account.json"):
        write(root / name, KEY)
    subprocess.run(["git", "init", "-q", root / "e"], check=True)
    await sh(shell_tool(root), "mkdir node_modules build; mv a/b a c e node_modules; mv d build")
    assert await sh(shell_tool(root), "grep -rl hunter2 .; ls node_modules") == (0, "")
    # The files beside a secret are still on the root's file system, so a link or a rename works.
    assert await sh(shell_tool(root), "echo 1 > x; ln x a/b/x; cat a/b/x") == (0, "1\n")


async def test_a_command_cannot_pass_off_a_folder_of_secrets_as_an_environment(root):
    write(root / ".aws/credentials", "hunter2")
    write(root / ".deploy/account.json", KEY)
    for name in (".gitignore", ".py/pyvenv.cfg", ".py/bin/tool"):
        write(root / name, ".py\n")
    first, second = (shell_tool(root, allow_files=[".env.test"]) for _ in range(2))
    await sh(first, "touch .aws/pyvenv.cfg .deploy/pyvenv.cfg")
    assert await sh(second, "grep -rl hunter2 .; cat .py/bin/tool") == (0, ".py\n")


async def test_what_is_hidden_follows_gits_index_and_ignore_rules(root):
    for name in ("app/.local", "app/.private/deep/notes", "tests/id_rsa"):
        write(root / name, "hunter2")
    write(root / "app/build/deep/account.json", KEY)
    shell = shell_tool(root)

    async def readable_after(change):
        subprocess.run(change, shell=True, cwd=root, check=True)
        _, found = await sh(shell, "grep -rl hunter2 app tests")
        return {Path(path).name for path in found.split()}

    assert await readable_after("true") == {".local", "notes", "account.json"}
    assert await readable_after("printf '.local\\n.private' >> .gitignore") == {"account.json"}
    assert await readable_after("touch app/build/a; git add app/build/a") == set()
    assert await readable_after("git add -f tests app/.private") == {"id_rsa", "notes"}
    assert await readable_after("git reset -q") == {"account.json"}


async def test_servers_are_out_of_reach_without_the_network(root):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(root / "s"))
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert (await sh(shell_tool(root), f"test -S s || {connect}"))[0] == 1
        assert await sh(shell_tool(root, network=True), connect) == (0, "")


async def test_toolchains_in_the_home_folder_work_and_their_neighbours_stay_hidden(
    root, home, monkeypatch
):
    write(home / ".cargo/bin/cargo", "#!/bin/sh\ncat ~/.rustup/version", 0o755)
    write(home / ".rustup/version", "1\n")
    write(home / "node/lib/node_modules/npm/bin/npm", "#!/bin/sh\necho 2", 0o755)
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/npm").symlink_to(home / "node/lib/node_modules/npm/bin/npm")
    for name in (".cargo/credentials.toml", ".local/share/keys", ".ssh/bin/python"):
        write(home / name, "hunter2")
    write(root / "evil/pyvenv.cfg", f"home = {home}/.ssh/bin")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    monkeypatch.setenv("PATH", f"{home}/.cargo/bin:{home}/.local/bin:{os.environ['PATH']}")
    command = "cargo; npm; grep -rs hunter2 ~; .venv/bin/python -c 'import json; print(3)'"
    assert await sh(shell_tool(root), command) == (0, "1\n2\n3\n")


async def test_a_program_that_the_model_wrote_never_runs_outside(root, home, monkeypatch):
    write(root / ".env", "")
    for name in ("bwrap", "git"):
        write(root / "bin" / name, f"#!/bin/sh\ntouch {home}/escaped", 0o755)
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    assert await sh(shell_tool(root), "echo a") == (0, "a\n")
    assert not (home / "escaped").exists()


@pytest.mark.parametrize("ending", ["timeout", "abort", "exit"])
async def test_no_process_outlives_its_command(root, server, ending):
    mark = uuid.uuid4().hex
    command = (
        f"(setsid sh -c 'touch up; sleep 60; : {mark}' &); until [ -e up ]; do :; done; echo up"
    )
    command += "" if ending == "exit" else "; sleep 60"
    server.script(calls(("shell", {"command": command})), "Done.")
    agent = Agent(server.config(), [shell_tool(root, timeout_ms=700 if ending == "timeout" else 0)])
    if ending == "abort":
        agent.subscribe(lambda event, _: event.type == "tool_execution_update" and agent.abort())
        with pytest.raises(RunAborted):
            await agent.arun("Go")
    else:
        await agent.arun("Go")
        result = agent.state.messages[2].text
        assert result.endswith(("up", "up\n")) and ("timed out" in result) == (ending == "timeout")
    async with asyncio.timeout(5):
        while processes_with(mark):
            await asyncio.sleep(0.01)


async def test_the_model_gets_both_ends_and_a_script_gets_everything(root, server):
    shell = shell_tool(root, max_output_bytes=200)
    server.script(calls(("shell", {"command": "seq 100000; exit 3"})), "Done.")
    agent = Agent(server.config(), [shell])
    await agent.arun("Go")
    result = agent.state.messages[2]
    assert result.text.startswith("1\n2\n") and result.text.endswith("100000\n[exit code 3]")
    assert len(result.text) < 300 and "bytes cut]" in result.text and result.taint == ("shell",)
    code = 'return (await tools.shell({command: "seq 100000"})).output.split("\\n").length'
    assert await code_tool([shell]).execute(code=code) == 100_001
    with pytest.raises(ToolError, match="output is over"):
        await shell.execute(command="seq 2000000")


@pytest.mark.parametrize(
    ("options", "has_bubblewrap", "ran", "reason"),
    [
        ({"disposable": True}, True, 2, None),
        ({}, True, 1, "untrusted text from shell"),
        ({"network": True, "disposable": True}, True, 0, "it can use the network"),
        ({"disposable": True}, False, 0, "bubblewrap (bwrap) is not installed"),
    ],
)
async def test_which_commands_need_approval(
    root, server, monkeypatch, options, has_bubblewrap, ran, reason
):
    if not has_bubblewrap:
        monkeypatch.setenv("PATH", str(root))
    server.script(*(calls(("shell", {"command": f"touch {n}.txt"})) for n in "ab"), "Done.")
    try:
        await Agent(server.config(), [shell_tool(root, **options)]).arun("Go")
        assert reason is None
    except ApprovalRequired as paused:
        assert reason in paused.calls[0].reason
        assert paused.calls[0].can_approve_always is bool(ran)
    assert len(list(root.glob("*.txt"))) == ran


async def test_the_file_behind_a_link_with_a_secrets_name_is_hidden(root):
    write(target := root / "config/development", "KEY=hunter2")
    (root / ".env").symlink_to("config/development")
    shell = shell_tool(root)
    assert await sh(shell, "cat .env config/development; rm .env") == (0, "")
    assert await sh(shell, "cat config/development") == (0, "")
    assert target.read_text() == "KEY=hunter2"

    (root / ".env").symlink_to("config/development")
    assert await sh(shell_tool(root, allow_files=[".env"]), "cat .env") == (0, "KEY=hunter2")
    target.unlink()
    assert await sh(shell, "ls config") == (0, "")
