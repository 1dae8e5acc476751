"""Counts what `web_fetch(extract="markdown")` loses from the main content of a manual.

Usage: python scripts/eval/extraction_loss.py FOLDER XPATH [EVERY]
XPATH selects a page's main content. With EVERY, only every such page is read.

For Debian's manuals, XPATH is:
    python3-doc       //div[@role='main']
    postgresql-doc    //body/div[not(@class='navheader' or @class='navfooter')]
    libeigen3-doc     //div[@class='contents']
"""

import asyncio
import functools
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

import lxml.html

from cyclops.toolkit import ToolError
from cyclops.tools.web import web_fetch_tool

KINDS = {
    "headings": ".//h1 | .//h2 | .//h3 | .//h4 | .//h5 | .//h6",
    "signatures": ".//dt | .//*[@class='memproto' or @class='func_signature']",
    "code blocks": ".//pre | .//div[@class='fragment']",
    "table rows": ".//tr[not(.//tr)]",
    "formulas": ".//*[contains(@class, 'math') or contains(@class, 'formula')]",
}
HIDDEN = "//script | //style | //*[@hidden or contains(translate(@style, ' ', ''), 'display:none')]"
LINK_TARGET = re.compile(
    r"\]\((?=<?(?:https?:|ftp:|mailto:|#))"  # Not code such as operator[](i).
    r"(?:<[^>]*>|(?:[^\s()]|\([^\s()]*\))*)(?: \"(?:\\.|[^\"\\])*\")?\)"
)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def find(pieces: list[str], text: str, position: int) -> tuple[int, int] | None:
    """The pieces in order and close together, since list numbers may come between them."""
    if (start := text.find(whole := "".join(pieces), position)) >= 0:
        return start, start + len(whole)
    found = re.compile(".{0,80}?".join(pieces)).search(text, position)
    return found.span() if found else None


def check(region: Any, query: str, text: str) -> Iterator[tuple[str, bool]]:
    """Each element's words, and whether they are lost. No part of `text` stands for two."""
    position = 0
    for element in region.xpath(query):
        if pieces := [*filter(None, map(letters, [element.get("alt", ""), *element.itertext()]))]:
            if span := find(pieces, text, position):
                holds_others = bool(element.xpath(query))
                position = span[0] if holds_others else span[1]
            yield " ".join(pieces), span is None


async def count(folder: Path, main: str, every: int, site: str) -> None:
    tool = web_fetch_tool(
        allow_private_hosts=["127.0.0.1/32"],
        extract="markdown",
        max_chars=None,
        max_response_bytes=10**7,
        timeout_ms=300_000,
    )
    total, lost = Counter[str](), Counter[str]()
    paths = sorted(folder.rglob("*.html"))[::every]
    for path in paths:
        url = f"{site}/{quote(path.relative_to(folder).as_posix())}"
        try:
            text = letters(LINK_TARGET.sub("", (await tool.execute(url=url))["body"]))
        except ToolError as error:
            text = ""
            print(f"{path.name}: {error}", file=sys.stderr)
        page = lxml.html.fromstring(
            path.read_bytes(), parser=lxml.html.HTMLParser(encoding="utf-8")
        )
        for hidden in page.xpath(HIDDEN):
            hidden.drop_tree()
        for region in page.xpath(main):
            for kind, query in KINDS.items():
                for words, is_lost in check(region, query, text):
                    total[kind] += 1
                    if is_lost:
                        lost[kind] += 1
                        print(f"{path.name}: {kind}: {words[:100]}", file=sys.stderr)
    print(f"{len(paths)} pages.", *(f"{lost[kind]} of {total[kind]} {kind};" for kind in KINDS))


def main(folder: str, main_content: str, every: str = "1") -> None:
    handler = functools.partial(QuietHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        asyncio.run(count(Path(folder), main_content, int(every), site))
        server.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
