import asyncio
import json
import sys
import time

import psutil
import pytest

from cyclops.toolkit import (
    CancellationToken,
    RunAborted,
    ToolContext,
    ToolDefinitionError,
    ToolError,
)
from cyclops.tools.workspace import diagnostics_tool
from support.programs import require

LEAVES_A_CHILD = "echo started; sleep 100 & echo $! > pid.new; mv pid.new pid; "


def shell(folder, script, **options):
    return diagnostics_tool(folder, "sh", ["-c", script], **options)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def until_child_ends(folder):
    def has_ended():
        try:
            return psutil.Process(int((folder / "pid").read_text())).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    await until(has_ended)


@pytest.mark.parametrize(
    ("script", "clean", "output"),
    [
        ("echo fine; cat", True, "no diagnostics"),
        ("echo late >&2; echo; echo early; exit 1", False, "early\nlate"),
        (r"printf '\033[31mred\033[0m\r\n\377'; exit 1", False, "red\n\ufffd"),
        ("exit 3", False, "[exit status 3, with no output]"),
        ("echo hi; kill -9 $$", False, "hi\n[ended by signal 9]"),
        ("head -c 9000000 /dev/zero | tr '\\0' x; exit 1", False, "x" * 1000 + "…"),
        ("seq 6; exit 1", False, "1\n2\n3\n4\n5\n6"),
        ("seq 99999; exit 1", False, "1\n2\n3\n[99,993 lines cut]\n99997\n99998\n99999"),
        ("echo why; seq 9 >&2; exit 1", False, "why\n1\n2\n[4 lines cut]\n7\n8\n9"),
    ],
    ids=range(9),
)
async def test_reports_the_outcome_with_head_and_tail(tmp_path, script, clean, output):
    assert await shell(tmp_path, script, max_lines=6).execute() == {
        "clean": clean,
        "output": output,
    }


async def test_there_is_no_shell_and_the_model_gives_nothing(tmp_path):
    words = ["-c", "import sys; sys.exit(sys.argv[1])", "$HOME; touch made *"]
    tool = diagnostics_tool(cwd=tmp_path, command=sys.executable, args=words, name="lint")
    assert (await tool.execute())["output"] == "$HOME; touch made *"
    assert (tool.name, tool.taints, bool(tool.sensitive)) == ("lint", True, True)
    with pytest.raises(ToolError, match="args"):
        await tool.execute(args=["more"])


async def test_credentials_stay_behind_whatever_their_name(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "GH_TOKEN", "ODD_NAME", "KEY_PATH", "SSH_AUTH_SOCK", "GIT_DIR"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2@127.0.0.1")
    monkeypatch.setenv("JAVA_HOME", "/java")
    code = "import json, os; json.dump(dict(os.environ), open('seen', 'w'))"
    await diagnostics_tool(tmp_path, sys.executable, ["-c", code], env={"MY_KEY": "k"}).execute()
    seen = json.loads((tmp_path / "seen").read_text())
    assert "hunter2" not in str(seen)
    assert (seen["JAVA_HOME"], seen["MY_KEY"], "PATH" in seen) == ("/java", "k", True)


async def test_a_timeout_ends_the_group_and_shows_the_output_so_far(tmp_path):
    with pytest.raises(ToolError, match="timed out after 1 s.*\nstarted"):
        await shell(tmp_path, LEAVES_A_CHILD + "wait").with_options(timeout_ms=1000).execute()
    await until_child_ends(tmp_path)


@pytest.mark.parametrize("timeout_ms", [0, 100_000])
async def test_an_abort_ends_the_group(tmp_path, timeout_ms):
    token, tool = (
        CancellationToken(),
        shell(tmp_path, LEAVES_A_CHILD + "wait", timeout_ms=timeout_ms),
    )
    call = asyncio.create_task(tool.invoke({}, ToolContext(cancellation=token)))
    await until((tmp_path / "pid").exists)
    token.cancel()
    with pytest.raises(RunAborted):
        await call
    await until_child_ends(tmp_path)


async def test_an_abort_while_the_check_starts_ends_the_group(tmp_path):
    others = psutil.Process().children()
    call = asyncio.create_task(shell(tmp_path, LEAVES_A_CHILD + "wait").execute())
    while set(psutil.Process().children()) <= set(others):
        await asyncio.sleep(0)
    while not (tmp_path / "pid").exists():
        time.sleep(0.01)  # Blocks the loop before it has the pipes, as a busy machine does.
    call.cancel()
    await until_child_ends(tmp_path)
    await until(call.cancelled)


async def test_a_child_left_running_neither_delays_nor_survives_the_check(tmp_path):
    assert (await shell(tmp_path, LEAVES_A_CHILD, timeout_ms=20_000).execute())["clean"]
    await until_child_ends(tmp_path)


async def test_a_command_line_given_as_the_program_is_explained(tmp_path):
    with pytest.raises(ToolError, match="Could not run 'pytest -q'.*`args`"):
        await diagnostics_tool(tmp_path, "pytest -q").execute()
    for command in (["pytest", "-q"], [["pytest", "-q"]], ["pytest", ["-n", 2]]):
        with pytest.raises(ToolDefinitionError, match="a list of texts"):
            diagnostics_tool(tmp_path, *command)
    with pytest.raises(ToolDefinitionError, match="env.'CI'. must be text"):
        diagnostics_tool(tmp_path, "pytest", env={"CI": 1})


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_bubblewrap_confines_a_check_as_the_guide_shows(tmp_path):
    root = tmp_path / "clone"
    (root / ".git").mkdir(parents=True)
    (tmp_path / "private").write_text("secret")
    jail = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/usr", "/usr"]
    for folder in ("/bin", "/lib", "/lib64"):
        jail += ["--ro-bind-try", folder, folder]
    jail += ["--dev", "/dev", "--tmpfs", "/tmp", "--bind", root, root]
    jail += ["--ro-bind", root / ".git", root / ".git", "--chdir", root]
    script = "touch made && ! cat ../private && ! touch .git/config"
    check = diagnostics_tool(root, require("bwrap"), [*jail, "sh", "-c", script])
    assert await check.execute() == {"clean": True, "output": "no diagnostics"}
    assert (root / "made").exists()
