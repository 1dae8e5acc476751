import json
import shlex
import socket
import subprocess
import sys

import pytest

from support.model_server import calls

CREATE = calls(("create_file", {"path": "new.txt", "contents": ""}))
OPTIONS = ("--workspace", "project", "--disposable")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_a_check_is_confined_unless_a_flag_says_otherwise(cyclops, server, project):
    (note := cyclops.folder / "note").write_text("")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        for command, flags in [
            (connect, ["--check-network"]),
            (f"cat {note}", ["--readable", "note"]),
            (f"rm {note}", ["--unconfined-check"]),
        ]:
            for given, code in (([], 1), (flags, 0)):
                (project / "new.txt").unlink(missing_ok=True)
                server.script(CREATE, "Done.", *["I cannot."] * code)
                check = shlex.join(["bash", "-c", command])
                done = cyclops("run", "Go", *OPTIONS, "--check", check, *given)
                assert done.returncode == code, done.stderr


def test_where_a_check_cannot_be_confined_the_user_is_asked_once(cyclops, server, project):
    cyclops.env["PATH"] = str(project)
    arguments = ("run", "Go", *OPTIONS, "--check", f"{sys.executable} -V")
    refused = cyclops(*arguments)
    assert (refused.returncode, "add --unconfined-check" in refused.stderr) == (2, True)
    server.script("Done.", "Done.")
    terminal = cyclops.on_terminal(*arguments)
    terminal.wait_for("Run it with your rights in this project?")
    terminal.type("y\r")
    assert (terminal.exit_code(), cyclops(*arguments).returncode) == (0, 0)


def test_the_model_and_the_user_read_a_failed_check_as_text(cyclops, server, project):
    server.script(calls(("diagnostics", {})), calls(("shell", {"command": "ls"})), "It fails.")
    done = cyclops("run", "Go", *OPTIONS, "--shell", "--check", "sh -c 'seq 2; false'")
    assert server.requests[1]["messages"][-1]["content"] == "The check failed:\n1\n2"
    assert "  | 1\n  | 2\n" in done.stderr
    assert (done.returncode, "Running the check" in done.stderr) == (0, False)


def test_the_shell_runs_the_scripts_of_skills_but_cannot_see_the_sessions(cyclops, server, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / ".gitignore").write_text(".claude\n")
    mine, theirs = cyclops.folder / "config/cyclops/skills/one", project / ".claude/skills/two"
    for folder in (mine, theirs):
        (folder / "scripts").mkdir(parents=True)
        (folder / "SKILL.md").write_text(
            f"---\nname: {folder.name}\ndescription: Do.\n---\nRun it."
        )
        (folder / "scripts/go.sh").write_text(f"echo {folder.name}")
    command = f"sh {mine}/scripts/go.sh; sh {theirs}/scripts/go.sh; cat s.db*"
    server.script(calls(("skills", {"name": "one"})), calls(("shell", {"command": command})), "Ok.")
    cyclops("run", "Go", *OPTIONS, "--shell", "--session", "s", "--store", "sqlite:///project/s.db")
    loaded, ran = (request["messages"][-1]["content"] for request in server.requests[1:])
    assert (str(mine) in loaded, ran) == (True, "one\ntwo")


def test_the_data_tools_read_the_workspace(cyclops, server, project):
    (project / "a.csv").write_text("n\n1\n3\n")
    server.script(calls(("stats", {"file": "a.csv", "column": "n"})), "Done.")
    cyclops("run", "Go", *OPTIONS)
    assert json.loads(server.requests[1]["messages"][-1]["content"])["mean"] == 2
