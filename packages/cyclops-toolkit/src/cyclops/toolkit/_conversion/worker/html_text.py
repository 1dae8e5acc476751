"""HTML as Markdown or text, with everything that a reader of it would see."""

import re
from html import escape, unescape

import html_to_markdown

_FLAGS = re.IGNORECASE | re.DOTALL
_SCRIPT_LINK = re.compile(
    r"""(<a\s[^<>]*?)\bhref(?=\s*=\s*["']?(?:javascript|vbscript|data):)""", re.IGNORECASE
)
_FRACTION = re.compile(r"<sup>(\d+)</sup>(?:&frasl;|[/\u2044])<sub>(\d+)</sub>", _FLAGS)
_SUPERSCRIPT = re.compile(r"<sup\b[^<>]*>((?:(?!<sup).){1,200}?)</sup>", _FLAGS)
# A subscript after a space, or one of several words, is small print and not an index.
_SUBSCRIPT = re.compile(r"(?<=\S)<sub\b[^<>]*>((?:(?!<sub).){1,200}?)</sub>", _FLAGS)
_INDEX = re.compile(r"\S{1,20}(?:\s[-−+]\s\S{1,20})*")
_NO_EXPONENT = re.compile(r"\[.*|st|nd|rd|th|\W*", re.DOTALL)
_TEX_SCRIPT = re.compile(
    r"""<script\b[^<>]*\btype=["']?math/tex[^<>]*>((?:(?!<script).)*?)</script>""", _FLAGS
)
_MATHML = re.compile(r"<math\b(?:(?!<math).)*?</math>", _FLAGS)
_TEX_IN_MATHML = re.compile(
    r"""\balttext="([^"]+)"|encoding=["']application/x-tex["'][^<>]*>([^<]+)""", _FLAGS
)


def convert(html: str, mode: str, base_url: str | None) -> dict[str, str]:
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
    html = _TEX_SCRIPT.sub(lambda script: _as_formula(script[1]), html)
    html = _MATHML.sub(_tex_of_mathml, html)
    html = _FRACTION.sub(r" \1/\2", html)
    html = _SUPERSCRIPT.sub(_with_caret, _SCRIPT_LINK.sub(r"\1data-href", html))
    html = _SUBSCRIPT.sub(_with_underscore, html)
    result = html_to_markdown.convert(html, options)
    for warning in result.warnings:
        if "depth" in warning.message.lower():
            return {"refusal": f"This HTML is nested too deeply to convert: {warning.message}"}
    return {"text": (result.content or "").strip("\n")}


def _with_caret(superscript: re.Match[str]) -> str:
    """Mark an exponent with ^, because the converter would turn ten to the sixth into 106."""
    is_exponent = not _NO_EXPONENT.fullmatch(_text_of(superscript[1]))
    return _after_mark("^", superscript[1]) if is_exponent else superscript[0]


def _with_underscore(subscript: re.Match[str]) -> str:
    is_index = _INDEX.fullmatch(_text_of(subscript[1]))
    return _after_mark("_", subscript[1]) if is_index else subscript[0]


def _after_mark(mark: str, html: str) -> str:
    is_one_word = re.fullmatch(r"[-−+]?\w+", _text_of(html))
    return f"{mark}{html.strip()}" if is_one_word else f"{mark}({html.strip()})"


def _text_of(html: str) -> str:
    return unescape(re.sub(r"<[^<>]*>", "", html)).strip()


def _tex_of_mathml(math: re.Match[str]) -> str:
    """Turn MathML into TeX, or else keep its markup, since as bare text 1/2 would read as 12."""
    if tex := _TEX_IN_MATHML.search(math[0]):
        return _as_formula(unescape(tex[1] or tex[2]))
    without_attributes = re.sub(r"<(\w+)\s[^<>]*?(/?)>", r"<\1\2>", math[0])
    return f"<code>{escape(' '.join(without_attributes.split()))}</code>"


def _as_formula(tex: str) -> str:
    return f"${escape(tex.strip())}$"
