"""HTML as Markdown or text. These block, so callers run them off the event loop."""

import re
import warnings
from html import unescape
from typing import Any, Literal

from cyclops.toolkit import ToolError

Mode = Literal["markdown", "text"]

_SCRIPT_LINK = re.compile(
    r"""(<a\s[^<>]*?)\bhref(?=\s*=\s*["']?(?:javascript|vbscript|data):)""", re.IGNORECASE
)
_SUPERSCRIPT = re.compile(r"<sup\b[^<>]*>((?:(?!<sup).){1,200}?)</sup>", re.IGNORECASE | re.DOTALL)
_NO_EXPONENT = re.compile(r"\[.*|st|nd|rd|th|\W*", re.DOTALL)
_FENCE_IN_LINE = re.compile(r"(?<=\S) (?=```[\w+-]*$)", re.MULTILINE)

# Importing trafilatura warns of a proxy library that only its own downloader would use.
warnings.filterwarnings("ignore", "SOCKS support in urllib3", module=r"urllib3\.contrib\.socks")


def convert(html: str, mode: Mode, base_url: str | None) -> str:
    """Everything that a reader of the page would see."""
    import html_to_markdown

    options = html_to_markdown.ConversionOptions(
        output_format="plain" if mode == "text" else "markdown",
        base_url=base_url,
        bullets="-",
        compact_tables=True,
        extract_metadata=False,
        preprocessing=html_to_markdown.PreprocessingOptions(enabled=False),
        inline_data_media="alt_text_only",
        exclude_selectors=["svg", "iframe"],
    )
    html = _SUPERSCRIPT.sub(_with_caret, _SCRIPT_LINK.sub(r"\1data-href", html))
    result = html_to_markdown.convert(html, options)
    for warning in result.warnings:
        if "depth" in warning.message.lower():
            raise ToolError(f"This HTML is nested too deeply to convert: {warning.message}")
    return (result.content or "").strip("\n")


def main_content(html: str, mode: Mode, url: str) -> str:
    """The article without the site around it, or the whole page if it has none."""
    import trafilatura

    page = trafilatura.load_html(_SUPERSCRIPT.sub(_with_caret, html))
    if page is None:
        return convert(html, mode, url)
    _simplify_code(page)
    try:
        article = trafilatura.extract(
            page,
            url=url,
            output_format="txt" if mode == "text" else "markdown",
            include_links=mode == "markdown",
        )
    except RecursionError:
        article = None
    return _FENCE_IN_LINE.sub(r"\n", article) if article else convert(html, mode, url)


def _with_caret(superscript: re.Match[str]) -> str:
    """Both libraries would turn ten to the sixth into 106."""
    inner = superscript[1].strip()
    text = unescape(re.sub(r"<[^<>]*>", "", inner)).strip()
    if _NO_EXPONENT.fullmatch(text):
        return superscript[0]
    return f"^{inner}" if re.fullmatch(r"[-−+]?\w+", text) else f"^({inner})"


def _simplify_code(page: Any) -> None:
    """trafilatura runs the lines of highlighted code together, and reorders marked-up code."""
    for element in page.xpath("//pre[not(ancestor::pre)] | //code[* and not(ancestor::pre)]"):
        for mark in element.xpath(".//br | .//button"):
            mark[:], mark.text = [], "\n" if mark.tag == "br" else None
        text, inner = element.text_content(), element.find("code")
        element[:], element.text = [], None
        if element.tag == "pre":
            element.append(page.makeelement("code", {} if inner is None else inner.attrib))
            element = element[0]
        element.text = text
