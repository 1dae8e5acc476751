"""Finding links, addresses and whole tokens in text."""

import re
import string
from collections.abc import Iterator

_OPENERS, _CLOSERS = "([{<\"'`*“‘«", ")]}>\"'`*”’»"
# Chinese, Japanese and Korean text, and its marks, may touch an address with no space between.
_UNSPACED = re.compile(r"[\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7a3（），：；！？]")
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
_PATH_START = re.compile(r"(?:~|\.{0,2}|[A-Za-z]:)[/\\][\w.]")
_MAIL_OR_FILE = re.compile(r"\S@\w|\w\.[^\W\d_]|[^\W\d_][/\\]\w")
_ACCOUNT_NUMBER = re.compile(r"(?!\d{4}-\d\d-\d\d(?![\d-]))\+?[A-Z\d][A-Z\d -]*")
_ACCOUNT_DIGITS = 8
_IBAN = re.compile(r"[A-Z]{2}\d\d[A-Z\d]{10,30}")
_MAIL_ADDRESS = re.compile(r"[\w.+'-]+@[\w.-]+", re.ASCII)
# This is wider than `_MAIL_ADDRESS`, because mail is also delivered to non-ASCII addresses.
_RECIPIENT = re.compile(r"[^@/]+@(?:[^@/]+\.[^\W\d_][\w-]*\.?|\[[^@/]+\])")
_QUOTED_NAME_OR_COMMENT = re.compile(r'"[^"@]*"(?=\s*<)|\([^()@]*\)')
_NAME_AND_ADDRESS = re.compile(r"[^<>@]*<([^<>]+)>")
# Prose joins these with a slash, as in "and/or". Other words could be a path, as `src/app` is.
_PROSE_WORD = re.compile(
    "[a-z]|and|or|either|neither|nor|if|when|he|she|they|him|his|her|hers|them|their|yes|no|maybe"
    "|on|off|in|out|to|from|with|without|true|false|before|after|read|write|input|output|und|oder",
    re.IGNORECASE,
)
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def looks_like_address(value: str) -> bool:
    """Whether it could be a mail address, a URL, a path, or an account or telephone number."""
    if _ACCOUNT_NUMBER.fullmatch(value):
        return sum(map(str.isdigit, value)) >= _ACCOUNT_DIGITS
    if all(map(_PROSE_WORD.fullmatch, value.split("/"))):
        return False
    return bool(_MAIL_OR_FILE.search(value) or _PATH_START.match(value) or any(links_in(value)))


def recipients_in(text: str) -> list[str]:
    """The mail addresses in a text that is only a list of recipients. Otherwise an empty list."""
    if "@" not in text:
        return []
    addresses: list[str] = []
    for entry in re.split("[,;\n]", _QUOTED_NAME_OR_COMMENT.sub("", text)):
        named = _NAME_AND_ADDRESS.fullmatch(entry.strip())
        addresses += (named[1] if named else entry).split()
    return addresses if all(map(_RECIPIENT.fullmatch, addresses)) else []


def is_written_in(text: str, value: str) -> bool:
    """Whether `text` has this address, or each mail address of this list, in any usual spelling."""
    listed = [part.strip() for part in re.split("[,;]", value)]
    if all(map(_MAIL_ADDRESS.fullmatch, listed)):
        # `str.lower` would also turn look-alikes, such as the Kelvin sign, into ASCII letters.
        lowered = text.translate(_ASCII_LOWER)
        return all(_has_token(lowered, address.lower()) for address in listed)
    return any(_has_token(text, spelling) for spelling in _spellings_of(value))


def _spellings_of(value: str) -> set[str]:
    """The ways to write a value: an IBAN in groups, or a URL without `https://` or a last slash."""
    if _IBAN.fullmatch(iban := value.replace(" ", "")):
        return {value, iban, " ".join(re.findall(".{1,4}", iban))}
    if not value.startswith(("https://", "http://")):
        return {value}
    spellings = {value, value.removesuffix("/")}
    short = {spelling.removeprefix("https://") for spelling in spellings}
    return spellings | {link for link in short if "." in link.partition("/")[0]}


def links_in(text: str) -> Iterator[str]:
    text, position = _WIDE_DOT.sub(".", text), 0
    is_path = _PATH_START.match(text) and "\n" not in text
    while found := _LINK.search(text, position):
        if is_path and found["host"] and text[found.start() - 1] in "/\\":
            position = found.end()  # As in /home/ann.lee/notes.md.
            continue
        rest = _REST.match(text, found.end())
        assert rest is not None
        is_file_name = _FILE_ENDING.fullmatch(found["last"] or "")
        position = found.end() if is_file_name else rest.end()
        if not is_file_name:
            yield _without_closing_marks(text[found.start() : position])


def _has_token(text: str, value: str) -> bool:
    """Whether `value` stands in `text` with only spaces or a sentence's marks at both ends."""
    # Only a URL or a mail address may touch unspaced text, because that text could be part of a
    # path.
    is_url = value.startswith(("https://", "http://"))
    may_touch = is_url or bool(_MAIL_ADDRESS.fullmatch(value))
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
        ends_token = end == len(text) or text[end].isspace() or is_listed
        if may_touch:
            starts_token = starts_token or bool(_UNSPACED.match(text, before - 1))
            ends_token = ends_token or bool(value[-1].isalnum() and _UNSPACED.match(text, end))
        if is_url:
            # A URL may be in a Markdown link, or be followed by a fragment or a Slack link's label.
            starts_token = starts_token or text.endswith("](", 0, start)
            ends_token = ends_token or text.startswith(("#", "|"), start + len(value))
        if starts_token and ends_token:
            return True
        start = text.find(value, start + 1)
    return False


def _without_closing_marks(link: str) -> str:
    link = link.rstrip(_CLOSERS.replace(")", "") + _TRAILING)
    unopened = link.count(")") - link.count("(")  # `/wiki/Python_(language)` keeps its bracket.
    trimmed = link.rstrip(")")
    kept = max(len(link) - len(trimmed) - max(unopened, 0), 0)
    return trimmed + ")" * kept if kept else trimmed.rstrip(_CLOSERS + _TRAILING)
