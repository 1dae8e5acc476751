import asyncio
import os
import subprocess
import sys
import threading

import pytest

from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.tools.workspace import (
    WorkspaceEscapeError,
    create_file_tool,
    edit_file_tool,
    list_files_tool,
    read_file_tool,
    search_tool,
    workspace_tools,
)

CALLS = [
    (read_file_tool, {}),
    (edit_file_tool, {"find": "secret", "replace": "changed"}),
    (create_file_tool, {"contents": "new"}),
    (search_tool, {"query": "secret"}),
    (list_files_tool, {}),
]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for name in ("root-2/file", "root/.git/config", "root/deep/er/.git/config"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("secret")
    (root / "inside").write_text("plain")
    links = {
        "to_file": "../root-2/file",
        "deep/er/to_folder": "../../../root-2",
        "chain": "to_file",
        "dangling": "../absent",
        "to_git": ".git",
        "alias": "inside",
        "loop": "loop",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    return root


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "../root-2/file",
        "absent/../../root-2/file",
        "{outside}/file",
        "~/file",
        "to_file",
        "chain",
        "deep/er/to_folder/file",
        "deep/er/to_folder/new/file",
        "deep/er/to_folder/../new",
        "dangling",
        "dangling/file",
        ".git",
        ".git/config",
        ".git/hooks/pre-commit",
        ".GIT/config",
        ".git. /config",
        "deep/er/.git/config",
        "deep/.git",
        "to_git/config",
    ],
)
async def test_no_tool_reaches_outside_or_into_git(root, path):
    before = snapshot(root.parent)
    for factory, arguments in CALLS:
        with pytest.raises(WorkspaceEscapeError):
            await factory(root).execute(path=path.format(outside=f"{root}-2"), **arguments)
    assert snapshot(root.parent) == before


async def test_a_loop_of_links_hides_no_way_out(root):
    for path in ("loop", "loop/../to_file", "loop/../deep/er/to_folder/file", "loop/../dangling"):
        before = snapshot(root.parent)
        for factory, arguments in CALLS:
            with pytest.raises(ToolError):
                await factory(root).execute(path=path, **arguments)
        assert snapshot(root.parent) == before


async def test_walks_follow_no_link_and_skip_git(root):
    assert await search_tool(root).execute(query="secret") == "no file contains 'secret'"
    assert await list_files_tool(root).execute() == "inside"


async def test_paths_that_resolve_inside_work_even_if_the_root_is_a_link(root):
    (root.parent / "link").symlink_to(root)
    read = read_file_tool(root.parent / "link")
    for path in ("alias", "./deep/../inside", str(root / "inside"), f"{root.parent}/link/inside"):
        assert await read.execute(path=path) == "plain"


async def test_a_git_folder_under_another_name_is_closed_too(tmp_path):
    subprocess.run(["git", "init", "-q", "--separate-git-dir=store"], cwd=tmp_path, check=True)
    with pytest.raises(WorkspaceEscapeError):
        await read_file_tool(tmp_path).execute(path="store/config")
    assert await list_files_tool(tmp_path).execute() == "no files"


async def test_a_folder_that_keeps_turning_into_a_link_never_leaks(root):
    (root / "real").mkdir()
    (root / "real/file").write_text("plain")
    (root / "fake").symlink_to("../root-2")
    done, read, seen = threading.Event(), read_file_tool(root), set()

    def swap():
        while not done.is_set():
            for name in ("real", "fake"):
                (root / name).rename(root / "shifty")
                (root / "shifty").rename(root / name)

    swapping = asyncio.create_task(asyncio.to_thread(swap))
    try:
        for _ in range(15):
            reads = (read.execute(path="shifty/file") for _ in range(100))
            seen.update(map(str, await asyncio.gather(*reads, return_exceptions=True)))
    finally:
        done.set()
        await swapping
    assert "secret" not in seen


async def test_pipes_are_refused_and_never_opened_for_long(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    os.mkfifo(tmp_path / ".gitignore")
    for factory, arguments in CALLS:
        with pytest.raises(ToolError, match="not a regular file|already exists"):
            await factory(tmp_path).execute(path="pipe", **arguments)
    assert await search_tool(tmp_path).execute(query="xx") == "no file contains 'xx'"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("a\0b", "control characters"),
        ("a/" * 3000, "4,096"),
        ("a" * 300, "too long"),
        ("absent", "does not exist"),
        ("inside/x", "Not a directory"),
        ("deep", "is a folder"),
        ("", "is a folder"),
    ],
    ids=range(7),
)
async def test_a_bad_path_is_explained_without_the_hosts_own(root, path, cause):
    with pytest.raises(ToolError, match=cause) as refusal:
        await read_file_tool(root).execute(path=path)
    assert str(root) not in str(refusal.value)


def test_the_root_must_exist(tmp_path):
    for root in (tmp_path / "absent", ""):
        with pytest.raises(ToolDefinitionError, match="root must be a folder"):
            workspace_tools(root)


@pytest.mark.parametrize("sensitive", [False, True])
def test_reads_taint_and_writes_can_be_made_sensitive(tmp_path, sensitive):
    tools = workspace_tools(tmp_path, sensitive_writes=sensitive)
    assert [(tool.name, tool.taints, tool.sensitive) for tool in tools] == [
        ("search", True, False),
        ("read_file", True, False),
        ("edit_file", False, sensitive),
        ("create_file", False, sensitive),
    ]


def test_the_package_imports_without_core_or_git():
    code = (
        "import sys, cyclops.tools.workspace, cyclops.tools.git;"
        "assert not {'cyclops.core', 'git', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], env={"PATH": ""}, check=True)
