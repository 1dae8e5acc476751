import json

import pytest

from support.model_server import calls

READ = ("read_file", {"path": "app.py"})


def edit(find, replace):
    return calls(("edit_file", {"path": "app.py", "find": find, "replace": replace}))


@pytest.fixture
def app(tmp_path):
    path = tmp_path / "project" / "app.py"
    path.parent.mkdir()
    path.write_text("port = 80\n")
    return path


def approve(cyclops, paused, *options):
    assert paused.returncode == 3, paused.stderr
    state = json.loads(paused.stdout)
    call = state["pending_approvals"][0]["id"]
    return cyclops("resume", state["session"], "--approve", call, "--json", *options)


def test_a_disposable_workspace_is_edited_without_asking(cyclops, server, app):
    server.script(calls(READ), edit("80", "81"), "Done.")
    done = cyclops("run", "Go", "--workspace", "project", "--disposable", "--tools", "")
    assert (done.returncode, app.read_text()) == (0, "port = 81\n")
    offered = [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    assert offered == ["list_files", "search", "read_file", "edit_file", "create_file"]


def test_edits_of_a_live_folder_wait_and_keep_their_read_across_processes(cyclops, server, app):
    server.script(calls(READ), edit("80", "81"), edit("81", "82"), "Done.")
    first = cyclops("run", "Go", "--workspace", "project", "--json")
    assert app.read_text() == "port = 80\n"
    second = approve(cyclops, first)
    assert app.read_text() == "port = 81\n"
    assert (approve(cyclops, second).returncode, app.read_text()) == (0, "port = 82\n")


def test_a_file_that_changed_during_the_pause_is_not_edited(cyclops, server, app):
    server.script(calls(READ), edit("80", "81"), "I will look again.")
    paused = cyclops("run", "Go", "--workspace", "project", "--json")
    app.write_text("port = 80  # mine\n")
    assert "changed since it was read" in approve(cyclops, paused).stderr
    assert app.read_text() == "port = 80  # mine\n"


def test_disposable_does_not_carry_over_to_another_folder(cyclops, server, app):
    failed = cyclops("run", "Go", "--workspace", "site", "--disposable", "--session", "s")
    server.script(calls(READ), edit("80", "81"))
    resumed = cyclops("resume", "s", "--workspace", "project")
    assert (failed.returncode, resumed.returncode, app.read_text()) == (1, 3, "port = 80\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--workspace", "nowhere"], "does not exist"), (["--disposable"], "Give --workspace")],
)
def test_bad_options_are_explained(cyclops, options, cause):
    done = cyclops("run", "Go", *options)
    assert (done.returncode, cause in done.stderr) == (2, True)
