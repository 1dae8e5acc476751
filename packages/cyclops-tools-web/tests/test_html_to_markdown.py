import asyncio
import contextlib

import psutil
import pytest

from cyclops.toolkit import ToolError
from cyclops.tools.web import html_to_markdown_tool


async def converted(html, **arguments):
    return (await html_to_markdown_tool().execute(html=html, **arguments))["content"]


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        (
            "<table><tr><th>a<th>b<tr><td>x|y<td><code>1</code></table>",
            "| a | b |\n| --- | --- |\n| x\\|y | `1` |",
        ),
        ("<ul><li>a<ul><li>b</ul><li>c</ul>", "- a\n  - b\n- c"),
        (
            '<pre><code class="language-python">if a &lt; b:\n    c = "```"</code></pre>',
            '````python\nif a < b:\n    c = "```"\n````',
        ),
        ('<a href="../x?a=1&amp;b=2">x</a>', "[x](https://site.test/x?a=1&b=2)"),
        ("<nav>Menu</nav><h2>Title</h2>", "Menu\n\n## Title"),
        ('<script>a()</script><style>p{}</style><a href="javascript:a()">Go</a>', "Go"),
        ("half \ud83d", "half \ufffd"),
        ("", ""),
    ],
    ids=["table", "list", "code", "link", "nav", "scripts", "surrogate", "empty"],
)
async def test_conversion_is_faithful(html, markdown):
    assert await converted(html, baseUrl="https://site.test/docs/page") == markdown


async def test_text_mode_has_no_marks():
    html = '<h1>Title</h1><p>See <a href="/x"><b>this</b></a>.'
    assert await converted(html, mode="text") == "Title\n\nSee this."


@pytest.mark.parametrize("mode", ["markdown", "text"])
async def test_an_exponent_does_not_join_its_base(mode):
    html = "10<sup>6</sup>, 2<SUP class=x>n-1</SUP>, 5<sup>&minus;3</sup>, 1<sup>st</sup>"
    assert await converted(html + "<sup>[2]</sup>", mode=mode) == "10^6, 2^(n-1), 5^\u22123, 1st[2]"


@pytest.mark.parametrize("mode", ["markdown", "text"])
async def test_a_subscript_does_not_join_its_base(mode):
    html = "101<sub>2</sub> is a<sub>n+1</sub> or 1<sup>1</sup>&frasl;<sub>2</sub>."
    html += " <sub>Small print.</sub>"
    assert await converted(html, mode=mode) == "101_2 is a_(n+1) or 1 1/2. Small print."


async def test_text_nested_too_deeply_is_not_dropped_silently():
    with pytest.raises(ToolError, match="nested too deeply"):
        await converted("<div>" * 3000 + "deep")


async def test_the_limit_counts_bytes():
    tool = html_to_markdown_tool(max_input_bytes=10)
    assert await tool.execute(html="é" * 5) == {"content": "é" * 5}
    with pytest.raises(ToolError, match="limit of 10 bytes"):
        await tool.execute(html="é" * 6)


async def test_base_url_must_be_whole():
    with pytest.raises(ToolError, match="whole URL"):
        await converted("x", base_url="site.test")


NESTED = "<blockquote>" * 1000 + "<p>x</p>" * 10_000


async def test_a_small_page_that_needs_gigabytes_is_refused_and_the_next_converts():
    with pytest.raises(ToolError, match="within 768 MiB"):
        await html_to_markdown_tool(timeout_ms=100_000).execute(html=NESTED)
    assert await converted("<b>x</b>") == "**x**"


async def test_a_timeout_stops_the_conversion():
    await converted("A worker is started.")
    workers = [
        each for each in psutil.Process().children() if "/worker/main.py" in str(each.cmdline())
    ]
    with pytest.raises(ToolError, match="timed out"):
        await html_to_markdown_tool(timeout_ms=50).execute(html=NESTED)
    await asyncio.sleep(0.5)
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert worker.status() != psutil.STATUS_RUNNING
    assert workers
