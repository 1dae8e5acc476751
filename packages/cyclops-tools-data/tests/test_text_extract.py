import pytest

from cyclops.toolkit import ToolError
from cyclops.tools.data import text_extract_tool


async def extract(text, pattern, flags=None, **options):
    return await text_extract_tool(**options).execute(text=text, pattern=pattern, flags=flags)


@pytest.mark.parametrize("opening", ["(?<id>", "(?P<id>"])
async def test_gives_the_first_match_with_its_groups(opening):
    assert await extract("😀 order_12 order_3", rf"order_{opening}\d+)(x)?") == {
        "matches": [{"match": "order_12", "index": 2, "groups": ["12", ""], "named": {"id": "12"}}],
        "count": 1,
        "truncated": False,
    }


@pytest.mark.parametrize(
    ("text", "pattern", "flags", "expected"),
    [
        ("a A", "a", "i", ["a", "A"]),
        ("a1\r\nb2\rc3\nd4", r"^\w.*$", "m", ["a1", "b2", "c3", "d4"]),
        ("a\r\nb", "a.+b", "s", ["a\r\nb"]),
        ("a\r\nb", "(?s)a.+b", "", ["a\r\nb"]),
        ("a\nb", "a[^]b", "", ["a\nb"]),
        ("a]b", "[^]]", "", ["a", "b"]),
        ("aa ab", r"(?<c>\w)\k<c>", "", ["aa"]),
        ("$5 USD 6 7", r"(?<=\$|USD\s+)\d", "", ["5", "6"]),
        ("(?<a> .$^", r"\(\?<a>|[.$^]+", "m", ["(?<a>", ".$^"]),
        ("été 😀", r"\p{L}+|[\u{1F600}]", "u", ["été", "😀"]),
        ("/a/{d} /a/", "/a/{d}", "", ["/a/{d}"]),
        ("aaa", "a{2}", "", ["aa"]),
        ("", "a", "", []),
    ],
)
async def test_reads_javascript_and_python_patterns(text, pattern, flags, expected):
    found = await extract(text, pattern, "g" + flags)
    assert [match["match"] for match in found["matches"]] == expected


async def test_a_pattern_in_slashes_that_finds_nothing_says_why():
    assert "slashes" in (await extract("a1", r"/\d/g"))["notes"][0]
    assert "notes" not in await extract("/1/", r"/\d/")


async def test_a_deadline_may_be_endless():
    assert (await extract("a", "a", regex_timeout_ms=float("inf")))["count"] == 1


async def test_stops_at_the_cap():
    found = await extract("aaaa", "a", "g", max_matches=3)
    assert (found["count"], found["truncated"]) == (3, True)


@pytest.mark.parametrize(
    ("text", "pattern", "flags", "cause"),
    [
        ("a", "(a", "", r"not valid: missing \)"),
        ("a", "a", "y", "Unknown flags"),
        ("a", "a" * 201, "", "limit of 200"),
        ("a" * 100_001, "a", "", "limit of 100,000"),
        ("a" * 100_000, "(?=((.*)))", "g", "over 8 MiB"),
        ("a", "((a{999}){999}){999}", "", "memory"),
    ],
    ids=range(6),
)
async def test_refusals_name_the_cause(text, pattern, flags, cause):
    with pytest.raises(ToolError, match=cause):
        await extract(text, pattern, flags, regex_timeout_ms=20_000)
    assert (await extract("a", "a"))["count"] == 1


async def test_backtracking_is_stopped_at_the_deadline():
    with pytest.raises(ToolError, match="deadline of 200 ms"):
        await extract("a" * 100 + "!", "^(a|aa)+$", regex_timeout_ms=200)
    assert (await extract("a", "a"))["count"] == 1
