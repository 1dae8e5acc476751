"""search with regex, ignore_case, glob and context."""

import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.tools.workspace import search_tool


@pytest.fixture
def search(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_bytes(b"\xef\xbb\xbfdef load():\r\n    reload()\r\n")
    (tmp_path / "b.md").write_text("LOAD ÉTÉ \u212aelvin\n")
    (tmp_path / "c.bin").write_bytes(b"load\0")
    (tmp_path / "link.py").symlink_to("src/a.py")
    return search_tool(tmp_path).execute


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"query": r"^def \w+\(\):$", "regex": True}, "src/a.py\n  1: def load():"),
        ({"query": r"\bload\b", "regex": True}, "src/a.py\n  1: def load():"),
        ({"query": "été", "ignore_case": True}, "b.md\n  1: LOAD ÉTÉ \u212aelvin"),
        ({"query": "kelvin", "ignore_case": True}, "b.md\n  1: LOAD ÉTÉ \u212aelvin"),
        ({"query": "(?i)load ", "regex": True}, "b.md\n  1: LOAD ÉTÉ \u212aelvin"),
        ({"query": "def load(", "context": 1}, "src/a.py\n  1: def load():\n  2-     reload()"),
        ({"query": "reload", "glob": "*.{py,pyi}"}, "src/a.py\n  2: reload()"),
        ({"query": "reload", "glob": "src/**/*.py"}, "src/a.py\n  2: reload()"),
        ({"query": "reload", "glob": "!*.py"}, "no file contains 'reload'"),
        (
            {"query": "load", "glob": "*.rs"},
            "no file has a name like '*.rs', so nothing was searched",
        ),
        ({"query": r":\s+reload", "regex": True}, r"no file matches ':\s+reload'"),
    ],
)
async def test_options(search, arguments, found):
    assert await search(**arguments) == found


async def test_mistakes_say_how_to_write_it(search):
    assert "set regex" in await search(query="load|save")
    for query in ("load(", "[[:space:]]x"):
        with pytest.raises(ToolError, match="not valid"):
            await search(query=query, regex=True)


async def test_a_pattern_cannot_hang_the_process(tmp_path):
    (tmp_path / "a").write_text("a" * 60 + "!")
    with pytest.raises(ToolError, match=r"stopped after|timed out"):
        await search_tool(tmp_path, timeout_ms=1000).execute(query="(a+)+$", regex=True)
    assert await search_tool(tmp_path).execute(query="a+!", regex=True) == f"a\n  1: {'a' * 60}!"


async def test_lines_are_counted_through_a_large_file_and_cuts_are_marked(tmp_path):
    (tmp_path / "a").write_text("filler\n" * 100_000 + "x" * 500_000 + "hit" + "\nhit" * 3)
    assert await search_tool(tmp_path).execute(query="h.t", regex=True) == (
        f"a\n  100001: …{'x' * 100}hit\n  100002: hit\n  100003: hit\n"
        "  [more lines match: give this file as the path]"
    )


_PIECES = ["a", "B", "ab", "(a|bb)", "(?:ab|)", "b?", "a*", "|", "(?i:b)", "(?!a)", "[ab]", "(ba)"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(_PIECES), min_size=2, max_size=4).map("".join),
    st.text("abAB", min_size=1, max_size=5),
    st.booleans(),
)
def test_a_file_is_found_exactly_if_python_matches_its_line(tmp_path_factory, query, line, fold):
    (root := tmp_path_factory.mktemp("search")).joinpath("f").write_text(line)
    found = asyncio.run(search_tool(root).execute(query=query, regex=True, ignore_case=fold))
    assert found.startswith("f\n") == bool(re.search(query, line, re.IGNORECASE if fold else 0))
