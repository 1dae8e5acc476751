"""HTML as Markdown or text, with everything that a reader of it would see."""

import re
from html import escape, unescape

import html_to_markdown

_FLAGS = re.IGNORECASE | re.DOTALL
_SCRIPT_LINK = re.compile(
    r"""(<a\s[^<>]*?)\bhref(?=\s*=\s*["']?(?:javascript|vbscript|data):)""", re.IGNORECASE
)
_SUPERSCRIPT = re.compile(r"<sup\b[^<>]*>((?:(?!<sup).){1,200}?)</sup>", _FLAGS)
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
    html = _SUPERSCRIPT.sub(_with_caret, _SCRIPT_LINK.sub(r"\1data-href", html))
    result = html_to_markdown.convert(html, options)
    for warning in result.warnings:
        if "depth" in warning.message.lower():
            return {"refusal": f"This HTML is nested too deeply to convert: {warning.message}"}
    return {"text": (result.content or "").strip("\n")}


def _with_caret(superscript: re.Match[str]) -> str:
    """The converter would turn ten to the sixth into 106."""
    inner = superscript[1].strip()
    text = unescape(re.sub(r"<[^<>]*>", "", inner)).strip()
    if _NO_EXPONENT.fullmatch(text):
        return superscript[0]
    return f"^{inner}" if re.fullmatch(r"[-−+]?\w+", text) else f"^({inner})"


def _tex_of_mathml(math: re.Match[str]) -> str:
    """Without its TeX source, the markup stays: as bare text, one half would read as 12."""
    if tex := _TEX_IN_MATHML.search(math[0]):
        return _as_formula(unescape(tex[1] or tex[2]))
    without_attributes = re.sub(r"<(\w+)\s[^<>]*?(/?)>", r"<\1\2>", math[0])
    return f"<code>{escape(' '.join(without_attributes.split()))}</code>"


def _as_formula(tex: str) -> str:
    return f"${escape(tex.strip())}$"
