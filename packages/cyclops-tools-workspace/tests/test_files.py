"""read_file, edit_file and create_file."""

import asyncio
import os
import resource
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cyclops.core import Agent
from cyclops.toolkit import FileContent, ToolError
from cyclops.tools.workspace import (
    create_file_tool,
    edit_file_tool,
    read_file_tool,
    workspace_tools,
)
from support.model_server import calls


@pytest.fixture
def file(tmp_path):
    return tmp_path / "f"


async def read(file, data, **arguments):
    file.write_bytes(data)
    return await read_file_tool(file.parent).execute(path="f", **arguments)


async def edit(file, data, find, replace):
    file.write_bytes(data)
    reply = await edit_file_tool(file.parent).execute(path="f", find=find, replace=replace)
    assert reply == "edited 'f'"
    return file.read_bytes()


@pytest.mark.parametrize(
    ("data", "text"),
    [(b"", ""), (b"a\n\x0cb", "a\n\x0cb"), (b"\xef\xbb\xbfa\r\n", "a\r\n")],
)
async def test_a_file_that_fits_comes_bare(file, data, text):
    assert await read(file, data) == text


async def test_windows_say_how_to_read_on(file):
    data = "".join(f"{n}\n" for n in range(1, 1001)).encode()
    assert (await read(file, data)).startswith("[lines 1-400 of 1000; read on with offset=401]\n1")
    assert (
        await read(file, data, offset=999, limit=10**30) == "[lines 999-1000 of 1000]\n999\n1000\n"
    )
    with pytest.raises(ToolError, match="past the end.*1000"):
        await read(file, data, offset=1001)


async def test_long_lines_and_long_windows_are_cut_with_a_mark(file):
    data = b"x" * 3000 + b"\nend\n"
    cut = "[line cut: 1,000 more characters; limit=1 shows more]"
    assert await read(file, data) == f"{'x' * 2000}{cut}\nend\n"
    assert (await read(file, data, limit=1)).endswith("x" * 3000 + "\n")
    window = await read(file, (b"x" * 999 + b"\n") * 100)
    assert window.startswith("[lines 1-50 of 100; read on with offset=51]")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\0", "binary"),
        ("ab".encode("utf-16-le"), "UTF-16"),
        (b"x" * (5 * 2**20 + 1), "5,242,880"),
    ],
    ids=range(3),
)
async def test_binary_and_huge_files_are_refused(file, data, cause):
    with pytest.raises(ToolError, match=cause):
        await read(file, data)


@pytest.mark.parametrize(
    ("data", "find", "replace", "expected"),
    [
        (b"x\r\ny\r\nz\n", "x\ny", "a\nb\nc", b"a\r\nb\r\nc\r\nz\n"),
        (b"x\ny\n", "x\r\ny", "a\r\nb", b"a\nb\n"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xef\xbb\xbfa \t\n\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9 \t\n\n"),
        (b"caf\xe9 = 1", "1", "2", b"caf\xe9 = 2"),
        ("é".encode(), "é", "è", "è".encode()),
        (b"a.b", ".", r"\1$&", rb"a\1$&b"),
        (b"", "", "first\n", b"first\n"),
    ],
)
async def test_an_edit_changes_no_other_byte(file, data, find, replace, expected):
    assert await edit(file, data, find, replace) == expected


pieces = st.lists(st.sampled_from(["a", "é", " ", "\n", "\r\n"]), max_size=8).map("".join)


@given(pieces, pieces, pieces, pieces)
async def test_any_edit_keeps_what_is_around_it(tmp_path, before, old, new, after):
    old, plain = f"<{old}>", lambda text: text.replace("\r\n", "\n")
    assume(plain(old) != plain(new))
    edited = await edit(tmp_path / "f", f"{before}{old}{after}".encode(), plain(old), new)
    assert edited.startswith(before.encode())
    assert edited.endswith(after.encode())
    assert plain(edited.decode()) == plain(before + new + after)


@pytest.mark.parametrize(
    ("data", "find", "replace", "cause"),
    [
        (b"x\ny\r\nx\n", "x", "z", "2 times, on lines 1, 3"),
        (b"aaa", "aa", "b", "2 times"),
        (b"x\n" * 99, "x", "z", "over 10 times"),
        (b"top\ndef f():\n\treturn 1\nend", "def f():\n  return 1", "", "line 2:\ndef f..:\n\tret"),
        (b"x = 1\n" * 9000 + b"total_price = 3", "total_prise = 3", "", "line 9001:\ntotal_price"),
        (b"abc", "xyz", "", "Read the file again"),
        (b"abc", "", "x", "`find` is empty"),
        (b"abc", "b", "b", "the same"),
        (b"abc", "b", "\ud800", "[uU]nicode"),
        (b"a\ncaf\xe9 1", "1", "é", "not UTF-8.*line 2"),
        (b"ab", "a", "x" * 5 * 2**20, "would be over"),
    ],
    ids=range(11),
)
async def test_a_refused_edit_changes_nothing_and_says_what_to_do(file, data, find, replace, cause):
    with pytest.raises(ToolError, match=cause):
        await edit(file, data, find, replace)
    assert file.read_bytes() == data


async def test_an_edit_keeps_mode_owner_and_links_and_replaces_in_one_step(file):
    file.write_text("old")
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    file.chmod(0o751)
    (file.parent / "link").symlink_to("f")
    before = file.stat()
    with file.open() as earlier_reader:
        await edit_file_tool(file.parent).execute(path="link", find="old", replace="new")
        assert (earlier_reader.read(), file.read_text()) == ("old", "new")
    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, *before[4:6])
    assert {path.name: path.is_symlink() for path in file.parent.iterdir()} == {
        "f": False,
        "link": True,
    }


async def test_a_read_only_file_is_not_edited(file):
    file.write_text("old")
    file.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await edit_file_tool(file.parent).execute(path="f", find="old", replace="new")


@pytest.mark.skipif(sys.platform != "linux", reason="Needs a limit on file size")
async def test_a_write_that_fails_leaves_everything_as_it_was(file):
    file.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        failures = await asyncio.gather(
            edit_file_tool(file.parent).execute(path="f", find="old", replace="x" * 200),
            create_file_tool(file.parent).execute(path="new", contents="x" * 200),
            return_exceptions=True,
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ["too large" in str(failure) for failure in failures] == [True, True]
    assert {path: path.read_text() for path in file.parent.iterdir()} == {file: "old"}


async def test_an_edit_needs_a_fresh_read(file):
    _, read, edit, create = workspace_tools(file.parent)
    file.write_text("one")
    with pytest.raises(ToolError, match="has not been read"):
        await edit.execute(path="f", find="one", replace="two")
    await read.execute(path="./f")
    await edit.execute(path="f", find="one", replace="two")
    await edit.execute(path="f", find="two", replace="six")
    file.write_text("six!")
    with pytest.raises(ToolError, match="changed since"):
        await edit.execute(path="f", find="six", replace="ten")
    assert await create.execute(path="a/b/c", contents="x\r\n") == "created 'a/b/c'"
    await edit.execute(path="a/b/c", find="x", replace="y")
    assert (file.parent / "a/b/c").read_bytes() == b"y\r\n"


async def test_parallel_edits_of_one_file_all_land(file):
    _, read, edit, _ = workspace_tools(file.parent)
    file.write_text("".join(f"<{n}>" for n in range(40)))
    (file.parent / "link").symlink_to("f")
    await read.execute(path="f")
    await asyncio.gather(
        *(
            edit.execute(path=("f", "link")[n % 2], find=f"<{n}>", replace=f"[{n}]")
            for n in range(40)
        ),
        *(read.execute(path="f") for _ in range(10)),
    )
    assert file.read_text() == "".join(f"[{n}]" for n in range(40))


async def test_one_of_many_racing_creations_wins(tmp_path):
    tries = (create_file_tool(tmp_path).execute(path="a/f", contents=str(n)) for n in range(20))
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sum("already exists" in str(outcome) for outcome in outcomes) == 19
    assert (tmp_path / "a/f").read_text() == str(outcomes.index("created 'a/f'"))


@pytest.mark.parametrize(
    ("path", "contents", "cause"),
    [("dangling", "", "exists"), ("new/", "", "folder"), ("new/f", "é" * 2**19 + "x", "1,048,576")],
    ids=range(3),
)
async def test_a_refused_creation_makes_nothing(tmp_path, path, contents, cause):
    (tmp_path / "dangling").symlink_to("absent/file")
    with pytest.raises(ToolError, match=cause):
        await create_file_tool(tmp_path).execute(path=path, contents=contents)
    assert [path.name for path in tmp_path.iterdir()] == ["dangling"]


def test_an_agents_batch_of_writes_runs_in_order_and_a_quoted_file_taints(server, file):
    steps = [
        ("edit_file", {"path": "f", "find": f"v{n}", "replace": f"v{n + 1}"}) for n in range(9)
    ]
    server.script(calls(("create_file", {"path": "f", "contents": "v0"}), *steps), "Done.")
    agent = Agent(server.config(), workspace_tools(file.parent))
    agent.run("Count.")
    assert (file.read_text(), agent.state.taint) == ("v9", frozenset())
    server.script(calls(steps[0]), "Missed.")
    agent.run("Again.")
    assert agent.state.taint == {"edit_file"}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
async def test_a_marked_file_is_read_and_written_back_in_its_own_form(file, encoding, line_end):
    def saved(text):
        return f"\ufeff{text}".replace("\n", line_end).encode(encoding)

    assert (await read(file, saved("a\n語\nc\n"), offset=2, limit=1)).split()[-1] == "語"
    await edit_file_tool(file.parent).execute(path=file.name, find="a\n語", replace="é\nb\n語")
    assert file.read_bytes() == saved("é\nb\n語\nc\n")


async def test_lines_of_a_large_log_can_be_read(file):
    data = b"".join(b"%099d\r\n" % number for number in range(1, 70_001))
    page = await read(file, data, offset=69_000, limit=2)
    assert page.startswith("[lines 69000-69001 of 70000;") and page.endswith("069001\n")


async def test_half_of_a_shift_jis_character_is_not_replaced(file):
    file.write_bytes(data := "表 C:\\temp".encode("shift_jis"))
    edit = edit_file_tool(file.parent)
    with pytest.raises(ToolError, match="encoding is not UTF-8"):
        await edit.execute(path=file.name, find="\\", replace="/", replace_all=True)
    assert file.read_bytes() == data
    await edit.execute(path=file.name, find=":\\", replace=":/")
    assert file.read_bytes().decode("shift_jis") == "表 C:/temp"


async def test_an_image_is_typed_by_its_content(file):
    (photo := file.with_name("photo.jpg")).write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    image = await read_file_tool(file.parent).execute(path="photo.jpg")
    assert (image.type, image.mime_type) == ("image", "image/png")
    assert FileContent.from_path(photo).mime_type == "image/png"


async def test_a_new_script_can_be_run(file):
    create = create_file_tool(file.parent)
    await create.execute(path="run", contents="#!/bin/sh\n")
    await create.execute(path="lib.rs", contents="#![no_std]\n")
    assert [os.access(file.with_name(name), os.X_OK) for name in ("run", "lib.rs")] == [True, False]
