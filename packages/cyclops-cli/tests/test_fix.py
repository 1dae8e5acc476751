import re
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.github import TOKEN, checkout_state, git
from support.model_server import calls, say
from support.programs import require

FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": """import os, unittest, calc

class Test(unittest.TestCase):
    def test_add(self):
        open("report.txt", "w").close()
        self.assertNotIn("GH_TOKEN", os.environ)
        self.assertEqual(calc.add(2, 3), 5)
""",
    ".github/pull_request_template.md": "## Summary\n<!-- Why? -->\n## Checklist\n- [ ] Docs\n",
}
PYTHON = shlex.quote(sys.executable)
CHECK = ("--check", f"{PYTHON} -m unittest")
READ, DIAGNOSE = calls(("read_file", {"path": "calc.py"})), calls(("diagnostics", {}))


def edit(find, replace):
    return calls(("edit_file", {"path": "calc.py", "find": find, "replace": replace}))


@pytest.fixture
def repo(github, cyclops, tmp_path):
    (tmp_path / "temp").mkdir()
    cyclops.env = {name: value for name, value in cyclops.env.items() if "GIT" not in name}
    cyclops.env |= {"GH_TOKEN": TOKEN, "GITHUB_API_URL": github.api_url}
    cyclops.env |= {"TMPDIR": str(tmp_path / "temp"), "GIT_CONFIG_GLOBAL": "/dev/null"}
    return github.checkout(tmp_path / "repo", FILES)


@pytest.fixture
def fix(cyclops, repo):
    return lambda *options, **how: cyclops("fix", "Fix add", "--repo", "repo", *options, **how)


def clones(repo):
    return list((repo.parent / "temp").iterdir())


def kept_clone(stderr):
    return Path(re.search(r"is kept at (.+)", stderr)[1])


def test_a_failing_test_becomes_a_pull_request(fix, repo, server, github):
    (repo / "draft.txt").write_text("mine")
    before = checkout_state(repo)
    notes = calls(("create_file", {"path": "docs/NOTES", "contents": "add adds\n"}))
    server.script(DIAGNOSE, READ, edit("a - b", "a + b"), notes, DIAGNOSE, "add subtracted.")
    done = fix(*CHECK, "--publish")
    assert done.returncode == 0, done.stderr
    assert "-1 != 5" in server.requests[1]["messages"][-1]["content"]
    assert "no diagnostics" in server.requests[-1]["messages"][-1]["content"]

    (pull,) = github.lists["/pulls"]
    branch = pull["head"]["ref"]
    assert (pull["title"], pull["base"], branch[:-6]) == ("Fix add", "main", "cyclops/fix-add-")
    assert pull["body"].startswith(
        "## Summary\n\nFix add\n\nadd subtracted.\n\n## Checklist\n- [ ] Docs\n\n"
        "## Changes\n\n- `calc.py`\n- `docs/NOTES`\n\n## Provenance\n"
    )
    assert git(github.bare, "show", f"{branch}:calc.py").endswith("return a + b")
    assert "-    return a - b\n+    return a + b\n" in done.stdout
    assert done.stdout.endswith(f"{pull['html_url']}\n")
    assert "The clone lacks them" in done.stderr
    assert "not committed: report.txt" in done.stderr
    assert TOKEN not in f"{done} {server.requests}"
    assert (checkout_state(repo), clones(repo)) == (before, [])


def test_without_publish_the_branch_stays_local_and_the_diff_has_colours(
    cyclops, repo, server, github
):
    server.script(READ, edit("a - b", "a + b  # \x1b[2J\u202e"), "Done.")
    terminal = cyclops.on_terminal("fix", "Fix add", "--repo", "repo", "--branch", "mine", *CHECK)
    assert terminal.exit_code() == 0
    assert b"\x1b[32m+    return a + b  # \\x1b[2J\\u202e" in terminal.raw
    assert "The branch mine is in" in terminal.text
    assert git(repo, "log", "-1", "--format=%B", "mine") == "Fix add\n\nDone."
    assert (github.branches, github.requests, clones(repo)) == (["main"], [], [])


def test_an_agent_that_stops_early_is_sent_back_within_the_round_limit(fix, repo, server, github):
    server.script(READ, edit("a - b", "a * b"), "Done.", edit("a * b", "a / b"), "Out of rounds.")
    done = fix(*CHECK, "--publish", "--max-rounds", "3")
    assert "6 != 5" in server.requests[3]["messages"][-1]["content"]
    assert (len(server.requests), server.requests[-1]["tool_choice"]) == (5, "none")
    assert done.returncode == 1
    assert done.stderr.endswith("error: The check still fails. Nothing was pushed.\n")
    assert git(kept_clone(done.stderr), "show", "HEAD:calc.py").endswith("a / b")
    assert (github.branches, git(repo, "branch")) == (["main"], "* main")


def test_the_last_word_is_the_commands_own_check(fix, server, github):
    broken = edit("a + b", "a * b")
    server.script(READ, edit("a - b", "a + b"), DIAGNOSE, broken, "All clean.", "It is fine.")
    done = fix(*CHECK, "--publish")
    assert (done.returncode, len(server.requests), github.branches) == (1, 6, ["main"])
    assert "6 != 5" in done.stderr


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        (["Nothing to do."], [], "changed nothing"),
        ([READ, edit("a - b", "a"), "Half done."], ["--max-rounds", "2"], "met --max-rounds"),
        ([READ, edit("a - b", "a"), say("Next I", finish="length")], [], "token limit"),
        ([READ], [], "no more replies"),
    ],
)
def test_unfinished_work_is_kept_and_never_pushed(fix, server, github, script, options, cause):
    server.script(*script)
    done = fix("--publish", *options)
    assert (done.returncode, cause in done.stderr, github.branches) == (1, True, ["main"])
    assert (kept_clone(done.stderr) / "calc.py").exists()


@pytest.mark.parametrize(("token", "code"), [(None, 0), ("expired", 1)])
def test_without_a_good_token_the_push_stands(fix, repo, server, github, token, code):
    git(repo, "remote", "set-url", "--push", "origin", github.bare)
    git(repo, "commit", "--allow-empty", "-m", "Not pushed")
    server.script(READ, edit("a - b", "a + b"), "Done.")
    done = fix("--publish", "--branch", "b", env={"GH_TOKEN": token})
    assert (done.returncode, github.branches) == (code, ["b", "main"])
    assert f"Open it at {github.site}/acme/app/pull/new/b" in done.stderr
    assert "1 of your commits are not on origin" in done.stderr


def test_a_check_gets_named_variables_and_an_untracked_program(fix, repo, server, github):
    (repo / "verify").write_text('#!/bin/sh\ntest "$DB" = up && grep -q + calc.py\n')
    (repo / "verify").chmod(0o755)
    server.script(READ, edit("a - b", "a + b"), "Done.")
    done = fix(
        "--check", "./verify KEY=hunter2", "--check-env", "DB", "--publish", env={"DB": "up"}
    )
    assert done.returncode == 0, done.stderr
    assert "hunter2" not in f"{github.lists} {server.requests}"


@pytest.mark.parametrize("in_src", [[], ["lib.rs"], ["__init__.py", "argparse.py"]])
def test_the_check_imports_the_clone_though_the_source_is_installed(fix, repo, server, in_src):
    (repo / "pyproject.toml").touch()
    (repo / "src").mkdir()
    for name in in_src:
        (repo / "src" / name).touch()
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Package it")
    server.script(READ, edit("a - b", "a + b"), "Done.")
    check = f"{PYTHON} -P -c 'from argparse import Action; import calc; assert calc.add(2, 3) == 5'"
    assert fix("--check", check, env={"PYTHONPATH": str(repo)}).returncode == 0


@pytest.mark.parametrize("options", [[], ["--publish"]])
def test_work_is_kept_when_the_check_leaves_the_branch(fix, repo, server, github, options):
    server.script(READ, edit("a - b", "a + b"), "Done.")
    done = fix("--check", "git switch --detach", "--unconfined-check", *options)
    assert (done.returncode, "is not on the branch" in done.stderr) == (1, True)
    assert git(kept_clone(done.stderr), "show", "HEAD:calc.py").endswith("a + b")
    assert (github.branches, git(repo, "branch")) == (["main"], "* main")


def test_missing_submodules_are_warned_of(fix, repo, server):
    git(repo, "config", "--file=.gitmodules", "submodule.lib.path", "lib")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Add lib")
    server.script(READ, edit("a - b", "a + b"), "Done.")
    assert "The clone lacks your submodules" in fix().stderr


def test_a_check_can_run_in_bubblewrap_as_the_guide_shows(fix, server):
    jail = (
        f"{require('bwrap')} --unshare-all --die-with-parent --cap-drop ALL --ro-bind /usr /usr"
        " --ro-bind-try /bin /bin --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64"
        " --dev /dev --tmpfs /tmp --bind . /clone --ro-bind .git /clone/.git --chdir /clone"
    )
    server.script(READ, edit("a - b", "a + b"), "Done.")
    done = fix("--check", f"{jail} sh -c 'grep -q + calc.py && ! touch .git/config'")
    assert done.returncode == 0, done.stderr


def test_an_edit_of_an_ignored_file_cannot_make_the_check_pass(fix, repo, server):
    (repo / "node_modules").mkdir()
    (repo / "node_modules" / "a.js").write_text("old\n")
    file = {"path": "node_modules/a.js"}
    change = ("edit_file", file | {"find": "old", "replace": "new"})
    server.script(calls(("read_file", file), change), "Done.", "I cannot.")
    done = fix("--check", "grep new node_modules/a.js")
    assert (done.returncode, "ignores: node_modules/a.js" in done.stderr) == (1, True)
    assert (clones(repo)[0] / "node_modules/a.js").read_text() == "old\n"


def test_ignored_files_stay_out_of_the_commit_unless_git_tracked_them(fix, repo, server):
    (repo / ".gitignore").write_text(".env\n*.log\n")
    (repo / "sample.log").write_text("Kept.")
    (repo / "logo.bin").write_bytes(b"\0")
    git(repo, "add", "--force", ".")
    git(repo, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", "More")
    (repo / ".env").write_text("KEY=mine")
    steps = [
        ("create_file", {"path": ".env", "contents": "KEY=new"}),
        ("read_file", {"path": "sample.log"}),
        ("move_file", {"path": "sample.log", "to": "moved.log"}),
        ("delete_file", {"path": "logo.bin"}),
    ]
    server.script(*map(calls, steps), "Done.")
    assert fix("--branch", "b", "--check", "test ! -e .env").returncode == 0
    changes = git(repo, "diff", "--name-status", "main", "b")
    assert changes.split() == ["D", "logo.bin", "R100", "sample.log", "moved.log"]


def test_the_models_summary_closes_no_issue_notifies_nobody_and_loads_nothing(fix, repo, server):
    summary = "Closes #12, fixes a/b#3. @ann ![](https://e.io/x) <img src=x> `@cache` a@b.io"
    server.script(READ, edit("a - b", "a + b"), summary)
    assert fix("--branch", "b").returncode == 0
    assert git(repo, "log", "-1", "--format=%b", "b").replace("\u200b", "_").strip() == (
        "Closes issue #12, fixes issue a/b#3. "
        "@_ann !_[](https://e.io/x) <_img src=x> `@cache` a@b.io"
    )


def test_files_that_a_script_made_or_moved_are_committed(fix, repo, server):
    script = """await tools.create_file({path: "NOTES", contents: "Hi"})
        await tools.read_file({path: "calc.py"})
        await tools.move_file({path: "calc.py", to: "lib/calc.py"})"""
    server.script(calls(("run_code", {"code": script})), "Done.")
    assert fix("--code-mode", "--branch", "b").returncode == 0
    changes = git(repo, "diff", "--name-status", "main", "b")
    assert changes.split() == ["A", "NOTES", "R100", "calc.py", "lib/calc.py"]


def test_max_cost_covers_the_whole_fix(fix, server):
    server.script("Done.", READ, "Done.")
    done = fix("--check", "false", "--model", "openai/gpt-4o-mini", "--max-cost", "0.000005")
    assert (done.returncode, len(server.requests)) == (4, 2)


def test_other_sensitive_tools_are_refused_when_nobody_can_be_asked(fix, cyclops, server):
    server.script(READ, calls(("send", {"text": "code"})), edit("a - b", "a + b"), "Done.")
    assert (fix("--tools", "mail").returncode, cyclops.sent) == (0, [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("reply", ["Done.", DIAGNOSE], ids=["our check", "the agent's"])
def test_a_signal_ends_the_check_and_names_the_clone(cyclops, repo, server, reply, stop):
    server.script(reply)
    pid = repo.parent / "pid"
    check = f"sh -c 'echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 100'"
    process = cyclops.start(
        *("fix", "Go", "--repo", "repo", "--check", check, "--unconfined-check"),
        forked=True,
    )
    while not pid.exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(stop)
    stderr = process.communicate()[1].decode()
    assert (process.returncode, kept_clone(stderr).exists()) == (128 + stop, True)
    assert not psutil.pid_exists(int(pid.read_text()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--check", "lint && test"], "without a shell"),
        (["--check", "no-such-program"], "not a program"),
        (["--branch", "main"], "already exists"),
        (["--tools", "nonsense"], "nonsense"),
    ],
)
def test_bad_options_cost_no_model_call_and_leave_no_clone(fix, repo, server, options, cause):
    done = fix(*options)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert (server.requests, clones(repo)) == ([], [])


def test_an_interrupted_fix_is_resumed_and_then_followed_up(cyclops, fix, repo, server, github):
    make = calls(("shell", {"command": "echo a > made.txt; sleep 60"}))
    server.script(DIAGNOSE, READ, make)
    options = ("--repo", "repo", "--session", "s", "--branch", "b", "--shell", "--publish", *CHECK)
    process = cyclops.start("fix", "Fix add", *options, forked=True)
    while not any((clone / "made.txt").exists() for clone in clones(repo)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert "To resume: cyclops resume s\n" in process.communicate(timeout=30)[1].decode()

    server.script(edit("a - b", "a + b"), "Fixed.")
    resumed = cyclops("resume", "s")
    assert resumed.returncode == 0, resumed.stderr
    assert git(github.bare, "diff", "--name-only", "main", "b").split() == ["calc.py", "made.txt"]
    assert "has finished" in cyclops("resume", "s").stderr

    server.script(edit("a + b", "b + a"), "Swapped.")
    followed = cyclops("fix", "Swap them", "--session", "s", "--publish")
    assert (followed.returncode, "The check is clean" in followed.stderr) == (0, True)
    assert "Fixed." in str(server.requests[-1]["messages"])
    assert git(github.bare, "log", "--format=%s", "main..b") == "Swap them\nFix add"
    assert (len(github.lists["/pulls"]), clones(repo)) == (1, [])
