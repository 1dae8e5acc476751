"""move_file, delete_file, replace_all, line numbers, and the diffs that approvals show."""

import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import patch_of_call
from cyclops.tools.workspace import (
    WorkspaceEscapeError,
    coding_tools,
    delete_file_tool,
    edit_file_tool,
    move_file_tool,
    workspace_tools,
)


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / ".git").mkdir()
    (root / ".git" / "config").write_text("[core]\n")
    (root / "a.txt").write_text("a\n")
    (root / "b.txt").write_text("b\n")
    (tmp_path / "outside.txt").write_text("secret\n")
    return root


@pytest.fixture
def tools(root):
    return {tool.name: tool for tool in coding_tools(root)}


def test_every_tool_that_writes_takes_the_write_flag(root):
    tools = coding_tools(root)
    assert [tool.name for tool in tools if not tool.sensitive] == [
        "list_files",
        "search",
        "read_file",
    ]
    assert len(tools) == 7 and len(workspace_tools(root)) == 4
    assert not any(tool.sensitive for tool in coding_tools(root, disposable=True))


async def test_a_move_makes_folders_keeps_the_mode_and_counts_as_a_read(root, tools):
    (root / "a.txt").chmod(0o755)
    await tools["read_file"].execute(path="a.txt")
    await tools["move_file"].execute(path="a.txt", to="x/y/c.txt")
    await tools["edit_file"].execute(path="x/y/c.txt", find="a", replace="c")
    moved = root / "x/y/c.txt"
    assert (moved.read_text(), moved.stat().st_mode & 0o777) == ("c\n", 0o755)
    assert not (root / "a.txt").exists()


@pytest.mark.parametrize(("name", "more"), [("move_file", {"to": "x/c"}), ("delete_file", {})])
async def test_text_must_be_read_first_and_be_unchanged(root, tools, name, more):
    with pytest.raises(ToolError, match="has not been read"):
        await tools[name].execute(path="a.txt", **more)
    await tools["read_file"].execute(path="a.txt")
    (root / "a.txt").write_text("the user's work")
    with pytest.raises(ToolError, match="has changed"):
        await tools[name].execute(path="a.txt", **more)
    (root / "a.txt").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await tools[name].execute(path="a.txt", **more)
    assert (root / "a.txt").exists() and not (root / "x").exists()
    (root / "logo.png").write_bytes(b"\x89PNG\0")  # read_file cannot show it.
    await tools[name].execute(path="logo.png", **more)
    assert not (root / "logo.png").exists()


async def test_a_move_never_overwrites_even_in_a_race(root):
    move = move_file_tool(root)
    (root / "dangling").symlink_to("gone")
    for to in ("b.txt", "dangling", "a.txt"):
        with pytest.raises(ToolError, match="already exists"):
            await move.execute(path="a.txt", to=to)
    both = [move.execute(path=name, to="c.txt") for name in ("a.txt", "b.txt")]
    outcomes = await asyncio.gather(*both, return_exceptions=True)
    assert sum(isinstance(each, ToolError) for each in outcomes) == 1
    assert sorted(path.read_text() for path in root.glob("*.txt")) == ["a\n", "b\n"]


@pytest.mark.parametrize("target", ["a.txt", "gone", "../outside.txt", "..", ".git"])
async def test_a_link_is_moved_and_deleted_itself(root, tools, target):
    (root / "link").symlink_to(target)
    await tools["move_file"].execute(path="link", to="moved")
    assert str((root / "moved").readlink()) == target
    await tools["delete_file"].execute(path="moved")
    assert sorted(path.name for path in root.iterdir()) == [".git", "a.txt", "b.txt"]
    assert (root.parent / "outside.txt").exists()


@pytest.mark.parametrize(
    "path",
    [
        "../outside.txt",
        "up/outside.txt",
        "up/new",
        "..",
        ".git",
        ".git/config",
        "g/config",
        "x/.GIT",
    ],
)
async def test_nothing_outside_or_in_git_is_touched(root, path):
    (root / "up").symlink_to("..")
    (root / "g").symlink_to(".git")
    for tool, arguments in [
        (delete_file_tool, {"path": path}),
        (move_file_tool, {"path": path, "to": "c.txt"}),
        (move_file_tool, {"path": "a.txt", "to": path}),
    ]:
        with pytest.raises(WorkspaceEscapeError):
            await tool(root).execute(**arguments)


async def test_only_an_empty_folder_is_deleted(root, tools):
    (root / "x/y").mkdir(parents=True)
    for name, arguments in [
        ("delete_file", {"path": "x"}),
        ("delete_file", {"path": "."}),
        ("move_file", {"path": "x", "to": "x/y/z"}),
        ("move_file", {"path": ".", "to": "z"}),
        ("move_file", {"path": "a.txt", "to": "x"}),
        ("move_file", {"path": "a.txt", "to": "new/"}),
    ]:
        with pytest.raises(ToolError, match="folder"):
            await tools[name].execute(**arguments)
    await tools["delete_file"].execute(path="x/y")
    assert list((root / "x").iterdir()) == []


async def test_a_folder_moves_once_its_texts_are_read(root, tools):
    (root / "x/y").mkdir(parents=True)
    (root / "taken").mkdir()
    (root / "x/y/a.py").write_text("a")
    (root / "x/a.pyc").write_bytes(b"\0")
    (root / "x/up").symlink_to("../..")
    move = tools["move_file"].execute
    with pytest.raises(ToolError, match=r"read_file first.*: x/y/a.py$"):
        await move(path="x", to="p/q")
    await tools["read_file"].execute(path="x/y/a.py", limit=1)
    with pytest.raises(ToolError, match="already exists"):
        await move(path="x", to="taken")
    await move(path="x/", to="p/q/")
    await tools["edit_file"].execute(path="p/q/y/a.py", find="a", replace="b")
    assert not (root / "x").exists() and (root / "p/q/up").is_symlink()
    (root / "p/q/y/.git").mkdir()
    with pytest.raises(WorkspaceEscapeError):
        await move(path="p", to="x")


async def test_replace_all_counts_and_keeps_every_other_byte(root):
    (root / "a.txt").write_bytes(b"\xef\xbb\xbfold\r\n\xe9 old old\nend")
    said = await edit_file_tool(root).execute(
        path="a.txt", find="old", replace="n\nw", replace_all=True
    )
    assert said == "edited 'a.txt': 3 replacements, on lines 1, 2, 2"
    assert (root / "a.txt").read_bytes() == b"\xef\xbb\xbfn\r\nw\r\n\xe9 n\nw n\nw\nend"


_TEXTS = st.text("ab\n", max_size=4)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(_TEXTS, min_size=2), _TEXTS.filter(bool), _TEXTS, st.sampled_from(["\n", "\r\n"]))
def test_replace_all_agrees_with_str_replace(tmp_path_factory, pieces, find, replace, end):
    text, path = find.join(pieces) + "\n", tmp_path_factory.mktemp("edit") / "f"
    path.write_bytes(text.replace("\n", end).encode())
    if find != replace:
        edit = edit_file_tool(path.parent)
        asyncio.run(edit.execute(path="f", find=find, replace=replace, replace_all=True))
    assert path.read_bytes().decode() == text.replace(find, replace).replace("\n", end)


@pytest.mark.parametrize(("count", "problem"), [(90_000, "over the limit"), (10**6, "100,000")])
async def test_replace_all_refuses_before_it_builds_a_huge_file(root, count, problem):
    (root / "a.txt").write_text("a" * count)
    with pytest.raises(ToolError, match=problem):
        await edit_file_tool(root).execute(
            path="a.txt", find="a", replace="b" * 10**6, replace_all=True
        )


async def test_lines_can_be_numbered(root, tools):
    (root / "a.txt").write_text("x\ny\nz\n")
    shown = await tools["read_file"].execute(path="a.txt", offset=2, line_numbers=True)
    assert shown == "[lines 2-3 of 3]\n2\ty\n3\tz\n"


def test_a_call_is_shown_as_a_diff_of_the_file_that_it_really_changes(root, tools):
    (root / "a.txt").write_text("".join(f"{number}\n" for number in range(1, 21)))
    (root / "link").symlink_to("a.txt")

    def patch(name, **arguments):
        return patch_of_call(tools[name], arguments)

    assert patch("edit_file", path="link", find="10", replace="ten") == (
        "edit a.txt\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
    )
    assert patch("create_file", path="c", contents="x\n") == "new file c\n@@ -0,0 +1 @@\n+x\n"
    assert patch("move_file", path="link", to="x/../c") == "move link -> c\n"
    assert patch("delete_file", path="b.txt") == "delete b.txt\n@@ -1 +0,0 @@\n-b\n"
    assert patch("delete_file", path="link") == "delete link (a link)\n"
    assert patch("edit_file", path="a.txt", find="absent", replace="") is None
    assert patch("delete_file", path="../outside.txt") is None
    assert patch("read_file", path="a.txt") is None


def test_a_long_diff_leaves_out_no_change(root, tools):
    (root / "a.txt").write_text("".join(f"old {n}\nkept {n}\n" for n in range(2500)))
    arguments = {"path": "a.txt", "find": "old", "replace": "new", "replace_all": True}
    patch = patch_of_call(tools["edit_file"], arguments)
    assert re.findall(r"^\+new (\d+)$", patch, re.MULTILINE) == [str(n) for n in range(2500)]
