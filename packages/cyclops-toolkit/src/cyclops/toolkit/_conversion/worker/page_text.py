"""An HTML page as text. This file chooses the region, and `html_text` writes all of it."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any
from urllib.parse import urljoin

import lxml.html  # type: ignore[import-untyped]

_MAIN = "//main[not(@hidden)] | //*[@role='main'][not(@hidden)]"
_UNSHOWN_TAGS = ("script", "style", "noscript")
_STRUCTURED_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6", "pre", "table", "dt", "math")
_NAVIGATION_ROLES = ("navigation", "banner", "contentinfo", "search")
_NAVIGATION_NAME = re.compile(r"nav|menu|sidebar|footer|breadcrumb|related|share", re.IGNORECASE)
_REFRESH_TARGET = re.compile(r"""\s*[\d.]*\s*[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""", re.IGNORECASE)
_LONG_TEXT_CHARS = 40  # A shorter text, such as a title, may also stand in a menu.
_MAX_NAMED_FRAMES = 5


def read(html: str, mode: str, url: str, whole_page: bool) -> dict[str, Any]:
    """`text`, with the URLs to which the page leads by `refresh` or in `frames`."""
    return convert_region(html, mode, url, lambda page: [page] if whole_page else _article_of(page))


def convert_region(
    html: str, mode: str, url: str, region_of: Callable[[Any], list[Any]]
) -> dict[str, Any]:
    """`region_of` is given the page's tree, and returns the elements to convert."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    page = lxml.html.etree.fromstring(html.encode(), parser)
    result: dict[str, Any] = {}
    if page is not None:
        result = {"refresh": _refresh_target(page, url), "frames": _frames(page, url)}
        # After a fatal error, as on very deep nesting, the tree lacks the rest of the page.
        if not parser.error_log.filter_from_fatals():
            url = next((_absolute(url, href) for href in page.xpath("//base/@href")), url)
            import_module("page_rewrites").rewrite(page)
            html = "".join(
                lxml.html.tostring(part, encoding="unicode", with_tail=False)
                for part in region_of(page)
            )
    converted: dict[str, Any] = import_module("html_text").convert(html, mode, url or None)
    return result | converted


def without_navigation(page: Any) -> list[Any]:
    """The page's main content if it marks any, and otherwise all but its menus."""
    if marked := _marked_content(page):
        return marked
    body = next(page.iter("body"), page)
    _drop_navigation(body, body)
    return [body]


def _article_of(page: Any) -> list[Any]:
    return _marked_content(page) or [_guess_region(page)]


def _marked_content(page: Any) -> list[Any]:
    marked = [element for element in page.xpath(_MAIN) if _length(element)]
    if not marked:
        return []
    region, titles = _common_ancestor(marked), page.xpath("//h1")
    has_title_above = len(titles) == 1 and not region.xpath(".//h1 | ancestor-or-self::h1")
    return [*titles, region] if has_title_above else [region]


def _guess_region(page: Any) -> Any:
    """The element that has trafilatura's article, and any heading, code or table that it missed."""
    body = next(page.iter("body"), page)
    article = _article(page, body)
    _drop_navigation(body, article)
    return _common_ancestor([article, *body.iter(*_STRUCTURED_TAGS)])


def _drop_navigation(body: Any, article: Any) -> None:
    """Remove menus and footers, except inside `article` if that is only a part of the body."""
    kept = {body}
    if article is not body:
        kept = {article, *article.iterancestors()}
    waiting = list(body)
    while waiting:
        if (element := waiting.pop()) is article:
            continue
        if element not in kept and _is_navigation(element):
            element.drop_tree()
        else:
            waiting += element


def _article(page: Any, body: Any) -> Any:
    import trafilatura

    try:
        extracted = trafilatura.extract(copy.deepcopy(page), include_comments=False)
    except RecursionError:
        return body
    extracted = "".join((extracted or "").split())
    texts = [(text, parent) for text, parent in _texts(body) if len(text) >= _LONG_TEXT_CHARS]

    def first_extracted(candidates: Iterable[tuple[str, Any]]) -> Any:
        for text, parent in candidates:
            if "".join(text.split()) in extracted:
                return parent
        return body

    found = _common_ancestor([first_extracted(texts), first_extracted(reversed(texts))])
    # The parent is used because text too short to match may stand beside the first or last match.
    return next(
        iter(found.xpath("ancestor-or-self::article[1]")),
        body if found is body else found.getparent(),
    )


def _is_navigation(element: Any) -> bool:
    if not isinstance(element.tag, str):  # This is an HTML comment.
        return False
    if element.tag in ("nav", "footer") or element.get("role") in _NAVIGATION_ROLES:
        return not element.xpath("ancestor::article | ancestor::blockquote | .//h1")
    names = f"{element.get('id', '')} {element.get('class', '')}"
    if element.tag in ("aside", "header") or _NAVIGATION_NAME.search(names):
        # The name is not enough, because manuals also call a box of remarks a sidebar.
        in_links = sum(_length(link) for link in element.iter("a") if link.get("href"))
        return in_links * 2 > _length(element) and not element.xpath(".//h1 | .//pre")
    return False


def _length(element: Any) -> int:
    return sum(len(text) for text, _ in _texts(element))


def _texts(root: Any) -> Iterator[tuple[str, Any]]:
    """Each shown text, stripped, with its element. XPath would sort them, in quadratic time."""
    if any(True for _ in root.iterancestors(*_UNSHOWN_TAGS)):
        return
    walk = lxml.html.etree.iterwalk(root, events=("start", "end", "comment", "pi"))
    for event, element in walk:
        if event != "start":
            if element.tail and element is not root:
                yield element.tail.strip(), element.getparent()
        elif element.tag in _UNSHOWN_TAGS:
            walk.skip_subtree()
        elif element.text:
            yield element.text.strip(), element


def _common_ancestor(elements: list[Any]) -> Any:
    line = [elements[0], *elements[0].iterancestors()]
    heights = {element: height for height, element in enumerate(line)}
    highest = 0
    for element in elements:
        while element not in heights:
            element = element.getparent()
        highest = max(highest, heights[element])
    return line[highest]


def _refresh_target(page: Any, url: str) -> str | None:
    for meta in page.xpath("//meta[@http-equiv and not(ancestor::noscript)]"):
        found = _REFRESH_TARGET.match(meta.get("content", ""))
        if found and meta.get("http-equiv").strip().lower() == "refresh":
            target = _absolute(url, found[1])
            return target if target != url else None
    return None


def _frames(page: Any, url: str) -> list[str]:
    sources = page.xpath("//frame/@src | //iframe/@src")
    return [_absolute(url, source) for source in sources[:_MAX_NAMED_FRAMES]]


def _absolute(base: str, link: str) -> str:
    try:
        return urljoin(base, link.strip())[:2000]
    except ValueError:
        return base
