import os
import signal
import subprocess
import time

import pytest

from support.github import checkout_state, git
from support.model_server import calls

OPTIONS = ("--workspace", "project", "--disposable", "--shell")


def shell(command):
    return calls(("shell", {"command": command}))


def tree(root):
    """Every path with its mode and bytes."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (root / folder / name for name in folders + files):
            data = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(root))] = path.lstat().st_mode, data
    return found


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    for name, data in {"a.txt": b"a\r\n", "b.txt": b"b\n", "lib/c.bin": b"\0\xff"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.fixture
def ask(cyclops, server):
    def ask(prompt, command, *options):
        server.script(shell(command), "Done.")
        done = cyclops("run", prompt, "--session", "s", *OPTIONS, *options)
        assert done.returncode == 0, done.stderr

    return ask


def test_each_prompt_is_undone_in_turn_outside_a_repository(cyclops, server, project, ask):
    (project / "empty").mkdir()
    (project / "link").symlink_to("a.txt")
    (project / ".env").write_text("KEY=hunter2")
    with (project / "lib/large.bin").open("wb") as large:
        large.truncate(2**26 + 1)
    (project / "lib/node_modules/m").mkdir(parents=True)
    (outside := cyclops.folder / "outside").mkdir()
    (outside / "c.bin").write_text("mine")
    first = tree(project)
    ask("One", "echo x >> a.txt; chmod 700 b.txt; rmdir empty; ln -sf b.txt link; mkdir -p n/e/w")
    second = tree(project)
    ask("Two", f"mv lib moved; ln -s {outside} lib; rm a.txt; mkdir -p a.txt __pycache__/x")
    server.script("Yes.")
    cyclops("run", "Without a workspace?", "--session", "s")
    assert "No file was restored" in cyclops("sessions", "undo", "s").stderr
    assert "hunter2" not in cyclops("sessions", "diff", "s").stdout
    assert 'Undid "Two"' in cyclops("sessions", "undo", "s").stderr
    assert (tree(project), (outside / "c.bin").read_text()) == (second, "mine")
    assert "Two" not in cyclops("sessions", "show", "s").stdout
    assert (cyclops("sessions", "undo", "s").returncode, tree(project)) == (0, first)
    assert "no prompt to undo" in cyclops("sessions", "undo", "s").stderr


def test_the_users_repository_and_their_own_edits_are_left_alone(cyclops, project, ask):
    (project / ".gitignore").write_text("*.log\n")
    (project / ".gitattributes").write_text("* text=auto\n")
    (project / "old.log").write_text("ignored")
    setup = "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(f"{setup}; echo staged > b.txt; git add b.txt", shell=True, cwd=project)
    before, state = tree(project), checkout_state(project)
    ask("Go", "echo new > a.txt; echo n > new.txt; rm old.log", "--store", "sqlite:///project/s.db")
    store = ("--store", "sqlite:///project/s.db")
    (cyclops.folder / "p").write_text(cyclops("sessions", "diff", "s", *store).stdout)
    assert git(project, "apply", "--numstat", "../p").split()[2::3] == [
        "a.txt",
        "new.txt",
        "old.log",
    ]
    (project / "mine.txt").write_text("mine")
    assert cyclops("sessions", "undo", "s", *store).returncode == 0
    assert cyclops("sessions", "show", "s", *store).stdout == ""
    for name in ("mine.txt", "s.db"):
        (project / name).unlink()
    assert (tree(project), checkout_state(project)) == (before, state)


@pytest.mark.parametrize(("flag", "text"), [("--overwrite", b"a\r\n"), ("--keep-mine", b"mine")])
def test_a_later_change_of_the_users_is_overwritten_only_if_they_say(
    cyclops, project, ask, flag, text
):
    ask("Go", "echo x | tee a.txt b.txt")
    (project / "a.txt").write_text("mine")
    refused = cyclops("sessions", "undo", "s")
    assert (refused.returncode, "agent's: a.txt." in refused.stderr) == (2, True)
    assert (project / "b.txt").read_text() == "x\n"
    assert cyclops("sessions", "undo", "s", flag).returncode == 0
    assert [(project / name).read_bytes() for name in ("a.txt", "b.txt")] == [text, b"b\n"]


def test_undo_asks_before_it_removes_a_new_environment_with_a_file_of_the_users(
    cyclops, project, ask
):
    ask("One", "mkdir -p env/bin node_modules/m; touch env/pyvenv.cfg node_modules/m/a.js")
    (project / "env/main.py").write_text("mine")
    (project / "node_modules/m/__pycache__").mkdir()
    (project / "node_modules/m/__pycache__/a.pyc").touch()
    ask("Two", "touch node_modules/m/b.js")
    assert cyclops("sessions", "undo", "s").returncode == 0
    refused = cyclops("sessions", "undo", "s")
    assert (refused.returncode, "agent's: env." in refused.stderr) == (2, True)
    assert "Restored 1 file" in cyclops("sessions", "undo", "s", "--keep-mine").stderr
    assert (project / "env/main.py").exists() and not (project / "node_modules").exists()


def test_source_is_restored_beside_an_environment_and_where_git_tracks_it(cyclops, project, ask):
    setup = "mkdir app node_modules; touch app/pyvenv.cfg app/main.py node_modules/a.js"
    subprocess.run(f"{setup}; git init -q; git add node_modules", shell=True, cwd=project)
    before = tree(project)
    ask("Go", "echo x | tee app/main.py node_modules/a.js")
    assert (cyclops("sessions", "undo", "s").returncode, tree(project)) == (0, before)


@pytest.mark.parametrize(
    ("ending", "flags"), [(signal.SIGINT, []), (signal.SIGKILL, ["--overwrite"])]
)
def test_an_interrupted_run_is_checked_when_resumed_and_can_be_undone(
    cyclops, server, project, ending, flags
):
    before = tree(project)
    server.script(shell("echo broken > a.txt; touch up; sleep 60"), "Done.", "I cannot.")
    check = ("--check", "sh -c '! grep broken a.txt'")
    process = cyclops.start(
        "run", "Go", "--session", "s", *OPTIONS, *check, stdin=subprocess.DEVNULL
    )
    while not (project / "up").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    assert (cyclops("sessions", "undo", "s", "--overwrite").returncode, process.poll()) == (1, None)
    assert (project / "up").exists()  # A session that is running is not undone.
    process.send_signal(ending)
    process.communicate(timeout=30)
    resumed = cyclops("resume", "s")
    assert (resumed.returncode, "  | broken" in resumed.stderr) == (1, True), resumed.stderr
    assert cyclops("resume", "s").returncode == 1
    if flags:  # Nobody saw the call end, so the user may have made these changes.
        assert cyclops("sessions", "undo", "s").returncode == 2
    assert (cyclops("sessions", "undo", "s", *flags).returncode, tree(project)) == (0, before)


def test_a_chat_accepts_all_edits_shows_them_and_undoes_them(cyclops, server, project):
    before = tree(project)
    create = calls(("create_file", {"path": "new.txt", "contents": "n\n"}))
    server.script(create, shell("echo B | tee b.txt"), "Done.")
    chat = cyclops.on_terminal("chat", "--workspace", "project", "--shell")
    chat.wait_for_prompt()
    chat.type("!cat a.txt; echo $((6 * 7))\r")
    chat.wait_for("goes with your next line")
    chat.wait_for_prompt()
    chat.type("Change @b.txt, for ann@example.com\r")
    chat.wait_for("Run create_file? [y/N/always/edits")
    sent = str(server.requests[0]["messages"])
    assert all(part in sent for part in ("You work in the user", "42", "b.txt", "ann@example.com"))
    chat.type("e\r")
    chat.wait_for("  | B")
    chat.wait_for_prompt()
    chat.type("/diff\r")
    chat.wait_for("-b\n+B\ndiff --git a/new.txt b/new.txt\nnew file")
    chat.type("\x04")
    assert chat.exit_code() == 0
    assert cyclops("sessions", "list").stdout.endswith("  Change @b.txt, for ann@example.com\n")

    (project / "b.txt").write_text("mine")
    chat = cyclops.on_terminal("chat", "--continue")
    chat.wait_for("you: Change @b.txt, for ann@example.com\n  Done.")
    for answer, outcome in (("n", "Nothing was undone"), ("y", "Restored 2 files")):
        chat.wait_for_prompt()
        chat.type("/undo\r")
        chat.wait_until(lambda shown: shown.endswith("undo only the rest]"))
        assert (project / "b.txt").read_text() == "mine"
        chat.type(f"{answer}\r")
        chat.wait_for(outcome)
    chat.wait_until(lambda shown: shown.endswith("\nyou: Change @b.txt, for ann@example.com"))
    assert tree(project) == before
