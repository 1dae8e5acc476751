"""diagnostics with allow_targets."""

import sys

import pytest

from cyclops.toolkit import ToolError
from cyclops.tools.workspace import diagnostics_tool

_ECHO = ["-c", "import sys; sys.exit(' '.join(sys.argv[1:]))"]


@pytest.fixture
def check(tmp_path):
    (tmp_path / "tests").mkdir()
    for name in ("tests/test_a.py", "-p", "--pdb", "@options", "+x", "CC=evil", " -x"):
        (tmp_path / name).touch()
    (tmp_path / "up").symlink_to("..")
    return diagnostics_tool(tmp_path, sys.executable, _ECHO, allow_targets=True)


async def test_paths_and_test_ids_follow_the_arguments(check, tmp_path):
    targets = ["tests", "tests/test_a.py::T::t[a=1 -x]", "tests.test_a.T.t", "./...", "./-p"]
    targets.append("tests/test_a.py:12")
    assert (await check.execute(targets=targets))["output"] == " ".join(targets)
    absolute = await check.execute(targets=[f"{tmp_path}/tests/test_a.py::t"])
    assert absolute["output"] == "./tests/test_a.py::t"


@pytest.mark.parametrize(
    "target",
    [
        *("-p", "--pdb", "@options", "+x", "CC=evil", " -x", "", "::t", "tests -x", "install"),
        *("..", "../x", "up/x", "/", ".git/config", "os.abort", "tests\n-x", "~/x"),
    ],
)
async def test_nothing_else_reaches_the_command(check, target):
    with pytest.raises(ToolError):
        await check.execute(targets=["tests", target])


async def test_targets_are_off_unless_allowed(tmp_path):
    with pytest.raises(ToolError, match="targets"):
        await diagnostics_tool(tmp_path, sys.executable, _ECHO).execute(targets=["."])


async def test_a_label_may_count_from_a_folder_of_tests(tmp_path):
    (tmp_path / "tests/utils_tests").mkdir(parents=True)
    (tmp_path / "tests/utils_tests/test_text.py").touch()
    check = diagnostics_tool(tmp_path, "true", allow_targets=True)
    labels = ["utils_tests", "utils_tests.test_text", "utils_tests.test_text.Case.test_a"]
    assert (await check.execute(targets=labels))["clean"]
    with pytest.raises(ToolError, match="not in the workspace"):
        await check.execute(targets=["utils_tests.missing"])
