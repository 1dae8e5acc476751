"""Changes to a page's tree, so that the converter keeps what it would drop or damage."""

import re
from typing import Any

import lxml.html  # type: ignore[import-untyped]

_LABELS = ".//*[self::text or self::foreignobject][not(ancestor::text or ancestor::foreignobject)]"
_UNDRAWN_TAGS = ("defs", "symbol", "style", "script")
_UNSTORABLE = re.compile(r"[\x00-\x1f\ufffe\uffff]")  # lxml reads these, but refuses to set them.


def rewrite(page: Any) -> None:
    _drop_drawn_formulas(page)
    _simplify_code(page)
    _take_code_out_of_tables(page)
    _number_lists(page)
    _show_fixed_inputs(page)
    _open_tabs(page)
    _describe_drawings(page)
    _link_to_frames(page)


def _drop_drawn_formulas(page: Any) -> None:
    """Drop the copy of each formula that KaTeX draws as loose letters. Its MathML stays."""
    for drawn in page.xpath("//*[@class='katex-html'][../*[@class='katex-mathml']]"):
        drawn[:], drawn.text = [], None


def _simplify_code(page: Any) -> None:
    """Leaves code as bare text, without its highlighting, links and copy buttons."""
    for element in page.xpath("//pre[not(ancestor::pre)] | //code[* and not(ancestor::pre)]"):
        for mark in element.xpath(".//br | .//button | .//style | .//script | .//*[@hidden]"):
            mark[:], mark.text = [], "\n" if mark.tag == "br" else None
        for image in list(element.iter("img")):
            _replace(image, "span", image.get("alt", ""))
        _end_lines(element)
        kept_tags = ["sup", "sub"]  # An exponent or an index must not join its base.
        inner = element.find("code") if element.tag == "pre" else None
        if inner is not None:
            kept_tags.append("code")  # Its class names the language.
        others = {child.tag for child in element.iterdescendants() if isinstance(child.tag, str)}
        lxml.html.etree.strip_tags(element, *(others - {*kept_tags}))


def _end_lines(code: Any) -> None:
    """Add line breaks where a highlighter has put each line in a block of its own."""
    for line in code.xpath(".//*[self::div or self::tr][following-sibling::*[1]]"):
        is_ended = "".join(line.itertext()).endswith("\n") or (line.tail or "").startswith("\n")
        if not is_ended:
            lxml.html.etree.SubElement(line, "span").text = "\n"


def _take_code_out_of_tables(page: Any) -> None:
    """Unwrap the tables that set line numbers beside code, since a Markdown cell has one line."""
    for table in page.xpath("//table[.//pre and count(.//tr) = 1]"):
        cells = list(table.iter("td"))
        if len(cells) == 2 and "".join("".join(cells[0].itertext()).split()).isdecimal():
            _replace(cells[0], "div", "")
        for part in list(table.iter("table", "tbody", "tr", "td", "th")):
            part.tag = "div"


def _number_lists(page: Any) -> None:
    """Write out the numbers of reversed or renumbered lists, as the converter only counts up."""
    for numbered in page.xpath("//ol[@reversed or li/@value]"):
        items, step = numbered.findall("li"), -1 if "reversed" in numbered.attrib else 1
        number = _whole_number(numbered.get("start", ""), len(items) if step < 0 else 1)
        numbered.tag = "ul"
        for item in items:
            number = _whole_number(item.get("value", ""), number)
            item.text = _UNSTORABLE.sub(" ", f"({number}) {item.text or ''}")
            number += step


def _whole_number(text: str, default: int) -> int:
    return int(text) if re.fullmatch(r" *-?[0-9]{1,15} *", text) else default


def _show_fixed_inputs(page: Any) -> None:
    """Keep the value of a read-only text box, such as a command to copy."""
    for box in page.xpath("//input[@readonly and @value and (not(@type) or @type='text')]"):
        _replace(box, "code", box.get("value"))


def _open_tabs(page: Any) -> None:
    """Unhide tab panels, in which manuals keep each language's example."""
    for panel in page.xpath("//*[@role='tabpanel' or @hidden='until-found']"):
        for name in ("hidden", "aria-hidden", "style"):
            panel.attrib.pop(name, None)


def _describe_drawings(page: Any) -> None:
    """Replace an SVG by its name and labels, which may be all that a table's cell says."""
    for svg in page.xpath("//svg[not(@aria-hidden='true' or ancestor::svg)]"):
        lxml.html.etree.strip_elements(svg, *_UNDRAWN_TAGS)
        labels = [svg.get("aria-label") or svg.findtext("title") or ""]
        labels += [" ".join(label.itertext()) for label in svg.xpath(_LABELS)]
        if words := [" ".join(label.split()) for label in labels if label.strip()]:
            _replace(svg, "span", f"[Image: {'; '.join(words)}]")


def _link_to_frames(page: Any) -> None:
    for frame in page.xpath("//iframe[@src and not(@width < 2 or @height < 2)]"):
        source, title = frame.get("src").strip(), frame.attrib.pop("title", "").strip()
        if source and not source.startswith("about:"):
            _replace(frame, "a", f"Embedded page: {title}" if title else "Embedded page")
            frame.attrib["href"] = _UNSTORABLE.sub("", source)


def _replace(element: Any, tag: str, text: str) -> None:
    """Replace an element's tag and content. Its attributes stay, since they may hide it."""
    element[:], element.tag, element.text = [], tag, _UNSTORABLE.sub("", text)
