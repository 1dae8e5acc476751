"""Finding links, and whole tokens, in text."""

import re
from collections.abc import Iterator

_OPENERS, _CLOSERS = "([{<\"'`*“‘«", ")]}>\"'`*”’»"
_TRAILING = ".,;:!?…。，、！？"
# A scheme, or a host name that a mail or chat program would turn into a link. The look-behinds
# let a match start only at the start of a word, which keeps the search linear.
_LINK = re.compile(
    r"(?<![a-z0-9+.-])(?:[a-z0-9+.-]{1,32}:[/\\]{2}|(?:mailto|data|javascript|tel|sms|https?):(?=\S))"
    r"|(?<![\w:/])//(?=[\w\[])"
    r"|(?<![\w@.-])(?P<host>[\w.-]*\w\.(?P<last>[^\W\d_]{2,}|xn--[\w-]+)|(?:\d{1,3}\.){3}\d{1,3})"
    r"(?![\w@-]|\.[\w-]|[\w.+-]{0,64}@)",
    re.IGNORECASE,
)
# Browsers read these as the dots of a host name.
_WIDE_DOT = re.compile(r"(?<=[a-zA-Z0-9])[\u3002\uff0e\uff61](?=[a-zA-Z0-9])")
_REST = re.compile(r"[^\s<>\"]*")
# Endings of file names that are no top-level domain, so that `report.pdf` is not taken for a link.
_FILE_ENDING = re.compile(
    "bmp|cfg|conf|cpp|css|csv|docx?|exe|gif|gz|html?|ini|ipynb|jpe?g|js|json|jsx|lock|log|odt|pdf"
    "|png|pptx?|rst|rtf|sql|svg|tar|tgz|toml|ts|tsv|tsx|txt|wav|webp|xlsx?|xml|ya?ml",
    re.IGNORECASE,
)


def links_in(text: str) -> Iterator[str]:
    text, position = _WIDE_DOT.sub(".", text), 0
    while found := _LINK.search(text, position):
        rest = _REST.match(text, found.end())
        assert rest is not None
        is_file_name = _FILE_ENDING.fullmatch(found["last"] or "")
        position = found.end() if is_file_name else rest.end()
        if not is_file_name:
            yield _without_closing_marks(text[found.start() : position])


def has_token(text: str, value: str) -> bool:
    """Whether `value` stands in `text` with only spaces or a sentence's marks at both ends."""
    start = text.find(value)
    while start >= 0:
        before, end = start, start + len(value)
        while before and text[before - 1] in _OPENERS:
            before -= 1
        while end < len(text) and text[end] in _CLOSERS + _TRAILING:
            end += 1
        # A comma or semicolon also separates the addresses of a list, unless it is inside a link.
        word = text[:start].rpartition(" ")[2] if before and text[before - 1] in ",;" else "/"
        starts_token = not before or text[before - 1].isspace() or "/" not in word
        is_listed = text[start + len(value) : end] in (",", ";") and "/" not in value
        if starts_token and (end == len(text) or text[end].isspace() or is_listed):
            return True
        start = text.find(value, start + 1)
    return False


def _without_closing_marks(link: str) -> str:
    link = link.rstrip(_CLOSERS.replace(")", "") + _TRAILING)
    unopened = link.count(")") - link.count("(")  # `/wiki/Python_(language)` keeps its bracket.
    trimmed = link.rstrip(")")
    kept = max(len(link) - len(trimmed) - max(unopened, 0), 0)
    return trimmed + ")" * kept if kept else trimmed.rstrip(_CLOSERS + _TRAILING)
