"""HTML as Markdown or text. These block, so callers run them off the event loop."""

import re
import warnings
from typing import Literal

from cyclops.toolkit import ToolError

Mode = Literal["markdown", "text"]

_SCRIPT_LINK = re.compile(
    r"""(<a\s[^<>]*?)\bhref(?=\s*=\s*["']?(?:javascript|vbscript|data):)""", re.IGNORECASE
)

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
    result = html_to_markdown.convert(_SCRIPT_LINK.sub(r"\1data-href", html), options)
    for warning in result.warnings:
        if "depth" in warning.message.lower():
            raise ToolError(f"This HTML is nested too deeply to convert: {warning.message}")
    return (result.content or "").strip("\n")


def main_content(html: str, mode: Mode, url: str) -> str:
    """The article without the site around it, or the whole page if it has none."""
    import trafilatura

    try:
        article = trafilatura.extract(
            html,
            url=url,
            output_format="txt" if mode == "text" else "markdown",
            include_links=mode == "markdown",
        )
    except RecursionError:
        article = None
    return article or convert(html, mode, url)
