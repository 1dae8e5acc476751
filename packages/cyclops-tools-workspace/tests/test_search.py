"""search and list_files."""

import functools
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.tools.workspace import create_file_tool, list_files_tool, read_file_tool, search_tool
from support.github import git


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


async def listed(root, **arguments):
    return (await list_files_tool(root).execute(**arguments)).split("\n")


async def test_hits_are_literal_and_show_their_lines(tmp_path):
    write(tmp_path, {"b/c.py": "x\r\n  a.b a.b\r\nA.B\naxb\né a.b", "z": "\ufeffa.b\n", "y": "a"})
    found = await search_tool(tmp_path).execute(query="a.b")
    assert found == "z\n  1: a.b\nb/c.py\n  2: a.b a.b\n  5: é a.b"


async def test_caps_are_marked_and_a_path_narrows(tmp_path):
    write(tmp_path, {f"d/{n}": "hit\n" * 5 for n in range(3)})
    search = search_tool(tmp_path, max_hits=2, max_lines_per_file=1)
    more = "\n  1: hit\n  [more lines match: give this file as the path]\n"
    assert await search.execute(query="hit") == (
        f"d/0{more}d/1{more}[files 1-2 of 3 that match; search on with offset=3]"
    )
    lines = "".join(f"\n  {n}: hit" for n in range(1, 6))
    assert await search.execute(query="hit", path="d/2") == f"d/2{lines}"


async def test_a_huge_line_is_cut_around_its_hit_and_never_held_whole(tmp_path):
    write(tmp_path, {"f": "x" * 20_000_000 + "hit" + "y" * 1_000_000 + "hit\nhit"})
    search = search_tool(tmp_path)
    tracemalloc.start()
    found = await search.execute(query="hit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == f"f\n  1: …{'x' * 100}hit{'y' * 197}…\n  2: hit"
    assert peak < 5_000_000


@given(st.integers(-12, 12), st.integers(1, 2), st.sampled_from(["\n", "\r\n", "ab\n"]))
async def test_hits_on_the_edge_of_a_piece_are_found_once(tmp_path, shift, pieces, filler):
    start = (filler * 2**17)[: pieces * 2**16 + shift - 1] + "\n"
    write(tmp_path, {"f": f"{start}a needle\n\nneedle"})
    line = start.count("\n") + 1
    found = await search_tool(tmp_path).execute(query="needle")
    assert found == f"f\n  {line}: a needle\n  {line + 2}: needle"


async def test_dependencies_builds_and_binaries_are_skipped_unless_named(tmp_path):
    skipped = ["node_modules/a", "src/.venv/a", "build/a", "dist/a"]
    write(tmp_path, dict.fromkeys([*skipped, ".github/a"], "hit") | {"image": "\0hit"})
    assert await search_tool(tmp_path).execute(query="hit") == ".github/a\n  1: hit"
    assert await search_tool(tmp_path).execute(query="hit", path="build") == "build/a\n  1: hit"
    own = search_tool(tmp_path, skip_dirs=[".github", "src", "build", "node_modules"])
    assert await own.execute(query="hit") == "dist/a\n  1: hit"


@pytest.mark.parametrize("data", [b"\0hit", "hit".encode("utf-16-le")])
async def test_a_named_file_that_cannot_be_searched_is_refused(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(ToolError, match="binary or UTF-16"):
        await search_tool(tmp_path).execute(query="hit", path="f")


@pytest.mark.parametrize(("query", "cause"), [("a", "2"), ("a\nb", "lines"), ("a" * 1001, "1,000")])
async def test_bad_queries_are_refused(tmp_path, query, cause):
    with pytest.raises(ToolError, match=cause):
        await search_tool(tmp_path).execute(query=query)


FILES = [
    folder + name
    for folder in ("", "a/", "b/", "a/b/", "a/a/", "b/a/b/")
    for name in ("x", "x.py", "y.log", "#x", "!x", "x ", "[x]")
]
STEPS = r"a b x * ** ? *.py *.log x* [ab] [!a] [^x]* \#x #x \!x \[x] [x] x\ *x*".split()  # noqa: SIM905
rules = st.builds(
    lambda start, steps, end: start + "/".join(steps).replace("x\\", "x\\ ") + end,
    st.sampled_from(["", "", "/", "!", "!/"]),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
    st.sampled_from(["\n", "\n", "/\n", " \n", "\r\n"]),
)
ignore_files = st.lists(rules, max_size=4).map("".join)


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write(tmp_path, dict.fromkeys(FILES, ""))
    return tmp_path


@settings(max_examples=300)
@given(ignore_files, ignore_files, ignore_files)
async def test_ignore_rules_agree_with_git(repository, top, nested, private):
    write(repository, {".gitignore": top, "a/.gitignore": nested, ".git/info/exclude": private})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-oz", "--exclude-standard"]
    expected = subprocess.check_output(command, cwd=repository, text=True).split("\0")[:-1]
    found = [line for line in await listed(repository) if not line.startswith("[Skipped: ")]
    assert sorted(found) == (sorted(expected) or ["no files"])


async def test_a_root_inside_a_repository_keeps_the_rules_above_it(repository):
    write(repository, {".gitignore": "\ufeff*x*\n/a/b\n"})
    assert await listed(repository / "a") == ["y.log", "a/y.log"]
    assert await listed(repository, path="a") == ["a/y.log", "a/a/y.log"]


async def test_a_rule_with_many_stars_does_not_backtrack(tmp_path):
    write(tmp_path, {".gitignore": "*a" * 40 + "b", "a" * 200: ""})
    assert len(await listed(tmp_path)) == 2


async def test_a_large_tree_is_outlined_and_can_be_paged(tmp_path):
    write(tmp_path, {f"src/{side}/{n}.py": "" for side in "ab" for n in range(6)} | {"top.md": ""})
    tool = list_files_tool(tmp_path, max_entries=4)
    assert await tool.execute() == "top.md\nsrc/a/ (6 files)\nsrc/b/ (6 files)"
    assert (await tool.execute(path="src/a")).startswith(
        "[entries 1-4 of 6; list on with offset=5]"
    )
    assert await tool.execute(path="src/a", offset=5) == (
        "[entries 5-6 of 6]\nsrc/a/4.py\nsrc/a/5.py"
    )
    for pattern in ("1.*", "**/1.py", "src/**/1.py", "[ab]/1.py"):
        assert await tool.execute(pattern=pattern) == "src/a/1.py\nsrc/b/1.py"
    assert await tool.execute(pattern="src/a/") == await tool.execute(path="src/a")
    assert await tool.execute(pattern="*.txt") == "no files"
    for pattern in ("{top,1}.{md,py}", "*.md, 1.py"):
        assert await tool.execute(pattern=pattern) == "top.md\nsrc/a/1.py\nsrc/b/1.py"


async def test_what_git_tracks_is_searched_and_a_miss_names_what_was_skipped(tmp_path):
    tracked = ["kept.log", "src/build/deep/rules.py"]
    others = ["other.log", "src/build/out.js", "dist/app.js"]
    write(tmp_path, dict.fromkeys(tracked + others, "hit") | {".gitignore": "*.log"})
    git(tmp_path, "init")
    git(tmp_path, "add", "--force", *tracked)
    search = search_tool(tmp_path)
    assert (await search.execute(query="hit")).split("\n")[::2] == tracked
    assert await listed(tmp_path / "src") == ["build/deep/rules.py"]
    assert "Skipped: other.log, dist/, src/build/out.js." in await search.execute(query="miss")
    assert "dist/" in (await listed(tmp_path, pattern="*.js"))[1]
    own_list = search_tool(tmp_path, skip_dirs=["build"])
    assert "rules.py" not in await own_list.execute(query="hit")


@pytest.mark.parametrize(("saved", "asked"), [("e\u0301", "\xe9"), ("\xe9", "e\u0301")])
async def test_an_accent_matches_in_either_spelling(tmp_path, saved, asked):
    name = f"caf{saved}/men{saved}.txt"
    write(tmp_path, {name: f"th{saved}"})
    path = f"caf{asked}/men{asked}.txt"
    assert await read_file_tool(tmp_path).execute(path=path) == f"th{saved}"
    assert await listed(tmp_path, pattern=f"men{asked}.*") == [name]
    assert (await search_tool(tmp_path).execute(query=f"th{asked}")).startswith(name)
    with pytest.raises(ToolError, match="already exists"):
        await create_file_tool(tmp_path).execute(path=path, contents="")


async def test_text_that_is_not_utf8_is_read_with_a_note(tmp_path):
    (tmp_path / "old.txt").write_bytes("Zo\xeb".encode("cp1252"))
    write(tmp_path, {"new.txt": "Zo\ufffd"})
    read = read_file_tool(tmp_path)
    assert (await read.execute(path="old.txt")).startswith("[The file is not UTF-8.")
    assert await read.execute(path="new.txt") == "Zo\ufffd"


@pytest.mark.parametrize("ignore_case", [False, True])
async def test_a_search_says_what_it_could_not_read(tmp_path, ignore_case):
    (tmp_path / "old.txt").write_bytes("Zo\xeb".encode("cp1252"))
    (tmp_path / "wide.sql").write_bytes("SELECT".encode("utf-16"))
    write(tmp_path, {"long.txt": f"{'€' * 500}hit{'€' * 500}"})
    search = functools.partial(search_tool(tmp_path).execute, ignore_case=ignore_case)
    assert "not UTF-8" in await search(query="Zo")
    assert await search(query="SELECT") == "wide.sql\n  1: SELECT"
    write(tmp_path, {"composed": "Zo\xeb", "split": "Zoe\u0308", "mac": "a\rZo\xeb\r"})
    assert await search(query="Zo\xeb") == (
        "composed\n  1: Zo\xeb\nmac\n  2: Zo\xeb\nsplit\n  1: Zoe\u0308\n"
        "[Not searched, being unreadable or not UTF-8: old.txt.]"
    )
    assert "mac\n  2: Zo" in await search(query="Zo")
    assert "\ufffd" not in await search(query="hit")


async def test_two_stars_stand_for_whole_folders(tmp_path):
    wanted = ["src/setup.py", "src/a/b/setup.py"]
    write(tmp_path, dict.fromkeys([*wanted, "src/test_setup.py", "src/a/no_setup.py"], ""))
    for pattern in ("**/setup.py", "src/**/setup.py", "{src/**/**/setup.py,none}"):
        assert await listed(tmp_path, pattern=pattern) == wanted
    with pytest.raises(ToolError, match="100 alternatives"):
        await listed(tmp_path, pattern="a/**/" * 500 + "b")


async def test_brackets_in_a_glob_may_be_part_of_a_name(tmp_path):
    write(tmp_path, {"app/[id]/page.tsx": "", "app/x/page.tsx": "", "a1.py": ""})
    assert await listed(tmp_path, pattern="app/[id]/*.tsx") == ["app/[id]/page.tsx"]
    assert await listed(tmp_path, pattern="a[0-9].py") == ["a1.py"]


@pytest.mark.parametrize("regex", [False, True])
async def test_an_offset_shows_the_later_files_with_their_lines(tmp_path, regex):
    write(tmp_path, {f"{number:02}": "hit" for number in range(20)})
    page = await search_tool(tmp_path, max_hits=2).execute(query="hit", offset=19, regex=regex)
    assert page == "18\n  1: hit\n19\n  1: hit\n[files 19-20 of 20 that match]"
