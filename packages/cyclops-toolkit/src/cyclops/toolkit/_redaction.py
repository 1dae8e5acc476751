"""Removing secrets from text, in every spelling in which a server may echo them."""

import re
from collections.abc import Mapping
from urllib.parse import quote_plus

_SHORTEST_PREFIX = 4  # Fewer characters at the end of a cut text would match by chance.


def redact(
    text: str, marks: Mapping[str, str], *, cut: bool = False, whole_word_below: int = 0
) -> str:
    """Replace each secret, a key of `marks`, with its mark. The caller decides what is a secret.

    `cut` says that the text may end part of the way through a secret. A secret shorter than
    `whole_word_below` is replaced only where it is a word of its own.
    """
    candidates = [secret for secret in marks if secret and (cut or _may_occur(secret, text))]
    if not candidates:
        return text
    candidates.sort(key=len, reverse=True)  # One secret may be the start of another.
    # The number of the empty group that matched tells which secret was found.
    pattern = "|".join(
        _pattern(secret, cut, whole_word=len(secret) < whole_word_below) + "()"
        for secret in candidates
    )
    return re.sub(pattern, lambda found: marks[candidates[(found.lastindex or 1) - 1]], text)


def _may_occur(secret: str, text: str) -> bool:
    """A quick test that spares most texts the pattern: letters and digits are never escaped."""
    return all(run in text for run in re.findall("[A-Za-z0-9]+", secret))


def _pattern(secret: str, cut: bool, *, whole_word: bool) -> str:
    pieces = [_spellings(character) for character in secret]
    if cut:  # The text may end before any later character, or in the middle of its escape.
        pieces[_SHORTEST_PREFIX:] = [
            rf"(?:{piece}|(?:[\\%&][#\w]{{0,4}})?\Z)" for piece in pieces[_SHORTEST_PREFIX:]
        ]
    return rf"(?<!\w){''.join(pieces)}(?!\w)" if whole_word else "".join(pieces)


def _spellings(character: str) -> str:
    """A pattern for each way that a server may escape the character for JSON, HTML or a URL."""
    if character.isascii() and character.isalnum():
        return character
    import html  # Here, because its table of entities would slow every start-up.

    # An environment variable may contain a lone surrogate.
    encoded = character.encode(errors="surrogatepass")
    code, in_url = ord(character), "".join(f"%{byte:02x}" for byte in encoded)
    named = [html.escape(character), quote_plus(encoded), character]
    numbered = rf"\\{{1,4}}u{code:04x}|&#0*{code};|&#x0*{code:x};|{in_url}"
    # JSON that is quoted inside JSON or a repr has its backslashes doubled.
    escaped = rf"\\{{1,4}}{re.escape(character)}"
    return f"(?:(?i:{numbered})|{escaped}|{'|'.join(map(re.escape, dict.fromkeys(named)))})"
