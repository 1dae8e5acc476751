import io
import json
import sys

import pypdf
import pytest
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from cyclops.toolkit import ToolError
from cyclops.tools.web import web_fetch_tool

PARAGRAPHS = "".join(
    f"<p>On day {day} the keeper climbed the tower, trimmed the wick and wrote the weather down "
    "in the log, as every keeper before her had done.</p>"
    for day in range(6)
)
ARTICLE = f"""<html><body><nav><a href="/">Home</a><a href="/shop">Shop</a></nav>
<article><h1>The lighthouse</h1>{PARAGRAPHS}<p>Read <a href="log.html">the log</a> too.</p>
</article><footer>Cookie settings</footer></body></html>"""


def pdf(text, password=None):
    writer = pypdf.PdfWriter()
    page = writer.add_blank_page(200, 200)
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    fonts = DictionaryObject({NameObject("/F"): font})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    content = ContentStream(None, None)
    content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
    page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


async def test_any_status_is_returned_with_its_body(site, fetch):
    url = site.page("/gone", "<b>Gone</b>", "text/html", 410)
    assert await fetch(url, user_agent="Mine") == {
        "url": url,
        "status": 410,
        "content_type": "text/html",
        "body": "<b>Gone</b>",
        "truncated": False,
    }
    assert site.requests[0].headers["user-agent"] == "Mine"


async def test_markdown_keeps_the_article_and_drops_the_site(site, fetch):
    body = (await fetch(site.page("/a/b", ARTICLE, "text/html"), extract="markdown"))["body"]
    assert body.startswith("# The lighthouse") and f"[the log]({site.url}/a/log.html)" in body
    assert "Shop" not in body and "Cookie" not in body


async def test_text_has_no_marks(site, fetch):
    body = (await fetch(site.page("/", ARTICLE, "text/html"), extract="text"))["body"]
    assert "Read the log too." in body and "#" not in body and "Shop" not in body


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        (
            "<dl><dt>trim()</dt><dd><p>Does this:</p><div><pre><b>if</b> lit:\n    <i>cut</i> *= 2"
            "<br>done<button>Copy</button></pre></div></dd></dl>",
            "this:\n\n```\nif lit:\n    cut *= 2\ndone\n```",
        ),
        (
            "<p>Use <code>wick(<em><code>n</code></em>)</code> at dusk.</p>",
            "Use `wick(n)` at dusk.",
        ),
        ("<p>The lamp gives 10<sup>6</sup> candela.</p>", "10^6 candela"),
        (
            "<pre><div>if lit:</div><div>  cut<br></div><div>done<i hidden>?</i></div></pre>",
            "```\nif lit:\n  cut\ndone\n```",
        ),
        (
            "<table><tr><td><pre>1\n2</pre><td><pre>if lit:\n  cut</pre></table>",
            "done.\n\n```\nif lit:\n  cut\n```",
        ),
        (
            '<p><span><span class="katex-mathml"><math alttext="x^2"></math></span>'
            '<span class="katex-html">x2</span></span>.</p>',
            "$x^2$.",
        ),
        ("<ol reversed><li>c<li>b<li value=7>a</ol>", "- (3) c\n- (2) b\n- (7) a"),
        ('<p><input readonly value="pip install wick"></p>', "`pip install wick`"),
    ],
    ids=["block", "inline", "exponent", "lines", "line numbers", "formula", "countdown", "input"],
)
async def test_extraction_keeps_code_and_numbers_whole(site, fetch, html, expected):
    url = site.page("/", ARTICLE.replace("<p>Read", f"{html}<p>Read"), "text/html")
    body = (await fetch(url, extract="markdown"))["body"]
    assert expected in body and "Shop" not in body


async def test_a_page_with_no_article_is_converted_whole(site, fetch):
    url = site.page("/", '<img src="chart.png" alt="Chart">', "text/html")
    assert (await fetch(url, extract="markdown"))["body"] == f"![Chart]({site.url}/chart.png)"


async def test_a_page_that_only_scripts_fill_says_so(site, fetch):
    url = site.page("/", "<html><body><div></div><script>draw()</script></body>", "text/html")
    result = await fetch(url, extract="markdown")
    assert result["body"] == "" and "JavaScript" in result["note"]


@pytest.mark.parametrize("tag", ["script", "style"])
async def test_code_that_the_cap_cuts_is_not_read_as_text(site, fetch, tag):
    url = site.page("/", f"<html><head><{tag}>{'draw();' * 500}</{tag}></head>Hi", "text/html")
    result = await fetch(url, extract="markdown", max_response_bytes=1000)
    assert result["body"] == "" and "limit of 1,000 bytes" in result["note"]


async def test_only_html_is_extracted(site, fetch):
    url = site.page("/", data := json.dumps({"page": ARTICLE}), "application/json")
    assert (await fetch(url, extract="markdown"))["body"] == data


@pytest.mark.parametrize(
    ("text", "encoding", "type"),
    [
        ("café “x”", "cp1252", "text/plain; charset=ISO-8859-1"),
        ('<meta charset="shift_jis">灯台', "shift_jis", "text/html"),
        ('<?xml version="1.0" encoding="koi8-r"?><a>маяк</a>', "koi8-r", "application/xml"),
        ("café", "utf-8-sig", "text/plain"),
        ("café", "utf-16", "text/plain"),
        ("café", "utf-16-le", "text/plain; charset=UTF-16LE"),
        ("café", "utf-8", "text/plain; charset=unheard-of"),
        ("café", "utf-8", None),
        ('"<meta charset=koi8-r>café"', "utf-8", "application/json"),
    ],
)
async def test_pages_read_in_the_charset_they_declare(site, fetch, text, encoding, type):
    assert (await fetch(site.page("/", text.encode(encoding), type)))["body"] == text


@pytest.mark.parametrize("type", ["application/pdf", "application/octet-stream", "text/html"])
async def test_a_pdf_becomes_text_whatever_its_label(site, fetch, type):
    url = site.page("/", lambda _: [pdf("Tide tables")], type)
    assert (await fetch(url))["body"] == "Tide tables"


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (pdf(""), "no text"),
        (pdf("x", password="word"), "password"),
        (b"%PDF-1.7 and no more", "cannot be read"),
        (pdf("x" * 5000), "over the limit of 4,000 bytes"),
    ],
    ids=["scan", "locked", "damaged", "large"],
)
async def test_an_unreadable_pdf_says_why(site, fetch, data, why):
    with pytest.raises(ToolError, match=why):
        await fetch(site.page("/", lambda _: [data], "application/pdf"), max_response_bytes=4000)


async def test_without_the_extra_a_pdf_says_what_to_install(site, fetch, monkeypatch):
    url = site.page("/", pdf("x"), "application/pdf")
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ToolError, match=r"cyclops-tools-web\[pdf\]"):
        await fetch(url)


@pytest.mark.parametrize("type", ["image/png", "application/octet-stream", "text/plain"])
async def test_other_binary_data_is_refused_by_its_type(site, fetch, type):
    with pytest.raises(ToolError, match=f"binary data, of type {type}"):
        await fetch(site.page("/", bytes(range(256)), type))


@pytest.mark.parametrize("line", ["Zeile {} für dich\n", '"\n"\n"\n{}'])
async def test_offsets_walk_a_long_page_that_is_fetched_once(site, line):
    text = "".join(map(line.format, range(20_000)))
    tool, url = web_fetch_tool(allow_private_hosts=True, max_chars=90_000), site.page("/", text)
    parts = [await tool.execute(url=url)]
    while "next_offset" in parts[-1]:
        parts.append(await tool.execute(url=url, offset=parts[-1]["next_offset"]))
    assert "".join(part["body"] for part in parts) == text
    assert [part["truncated"] for part in parts[-2:]] == [True, False]
    assert max(len(json.dumps(part, ensure_ascii=False)) for part in parts) <= 100_000
    assert len(site.requests) == 1
    with pytest.raises(ToolError, match="past the end"):
        await tool.execute(url=url, offset=len(text))


def test_fetch_taints_and_is_sensitive_unless_its_hosts_are_listed():
    assert web_fetch_tool().taints and web_fetch_tool().sensitive
    assert not web_fetch_tool(allowed_hosts=["site.test"]).sensitive


MANUAL = """<h2>Leap years</h2><dl class="py function"><dt id="isleap">calendar.isleap(year)</dt>
<dd>True or not.</dd></dl><aside class="sidebar">Mind the year 1900.</aside>
<table><tr><th>Year<tr><td>2024</table><ul><li><a href="/more">More on years</a></ul>
<script type="math/tex">a < b</script><math alttext="x^2"><mi>x</mi><mn>2</mn></math>
<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>"""


@pytest.mark.parametrize("wrapper", ["main", "article", "div", 'div role="main"'])
async def test_nothing_inside_the_main_content_is_dropped(site, fetch, wrapper):
    page = ARTICLE.replace("<p>Read", f"{MANUAL}<p>Read").replace("<article", f"<{wrapper}")
    url = site.page("/", page.replace("</article", f"</{wrapper.split()[0]}"), "text/html")
    body = (await fetch(url, extract="markdown"))["body"]
    parts = "## Leap years|isleap(year)|1900|2024|More on years|$a < b$|$x^2$|<mfrac>"
    assert [part for part in parts.split("|") if part not in body] == []
    assert "Shop" not in body and "Cookie" not in body


async def test_the_model_can_ask_for_the_whole_page(site):
    tool = web_fetch_tool(allow_private_hosts=True, extract="markdown")
    result = await tool.execute(url=site.page("/", ARTICLE, "text/html"), whole_page=True)
    assert "[Shop]" in result["body"] and "# The lighthouse" in result["body"]


@pytest.mark.parametrize(
    "html",
    [
        '<meta http-equiv="Refresh" content="0; URL=\'../new\'">',
        '<head><meta content="5;../new" http-equiv=refresh></head><body>Moved.',
        '<frameset><frame src="/new"></frameset>',
    ],
)
async def test_a_page_that_only_leads_to_another_names_it(site, fetch, html):
    note = (await fetch(site.page("/a/old", html, "text/html"), extract="markdown"))["note"]
    assert f"{site.url}/new" in note and "JavaScript" not in note


@pytest.mark.parametrize("charset", ["utf-8", "shift_jis"])
async def test_text_that_is_not_in_its_charset_comes_with_a_note(site, fetch, charset):
    url = site.page("/", b"Zo\xeb was here", f"text/plain; charset={charset}")
    assert "not valid in the text's charset" in (await fetch(url))["note"]


async def test_a_proxys_login_is_hidden_when_it_is_echoed(site, network):
    network.names["far.test"] = ["127.0.0.1"]
    echo = lambda request: [f"{request.headers['proxy-authorization']}, hunter2222".encode()]  # noqa: E731
    site.page("http://far.test/", echo, status=407)
    tool = web_fetch_tool(
        allow_private_hosts=True, proxy=site.url.replace("//", "//me:hunter2222@")
    )
    assert (await tool.execute(url="http://far.test/"))["body"] == "[redacted], [redacted]"


@pytest.mark.parametrize("whole_page", [False, True])
async def test_closed_tabs_drawings_and_embedded_pages_are_not_dropped(site, whole_page):
    html = """<main><div role="tabpanel" hidden><pre>npm i tides</pre></div>
    <div role="tabpanel" style="display: none"><pre>pip install tides</pre></div>
    <p hidden="until-found">Folded.</p><p hidden>Unseen.</p>
    <p>Free: <svg role="img"><title>Yes</title><path d="M0"/></svg>.
    <svg aria-hidden="true"><title>Unseen</title></svg>
    <svg><defs><text>Unseen</text></defs><text>Ebb</text><g><text><tspan>Flood</tspan></text></g></svg>
    <iframe src="/chart" title="Chart"></iframe><iframe src="/Unseen" width="0"></iframe></main>"""
    tool = web_fetch_tool(allow_private_hosts=True, extract="markdown")
    body = (await tool.execute(url=site.page("/", html, "text/html"), whole_page=whole_page))[
        "body"
    ]
    parts = ["npm i tides", "pip install tides", "Folded.", "Free: [Image: Yes].", "Ebb; Flood"]
    parts.append(f"[Embedded page: Chart]({site.url}/chart)")
    assert [part for part in parts if part not in body] == [] and "Unseen" not in body


async def test_a_page_of_a_pdf_that_has_no_text_is_named(site, fetch):
    writer = pypdf.PdfWriter(io.BytesIO(pdf("Tide tables")))
    writer.add_blank_page()
    writer.write(saved := io.BytesIO())
    body = (await fetch(site.page("/", saved.getvalue(), "application/pdf")))["body"]
    assert body == "Tide tables\n\n[Page 2 has no text. It may be a scan.]"
