"""Text as the words that are indexed and searched for, alike on both databases.

The databases do the stemming. What `indexed_words` and `text_digest` give is stored, so a change
to either needs a migration.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

MAX_QUERY_WORDS = 256
_MAX_WORD_CHARS = 64
_MAX_INDEXED_BYTES = 450_000  # A fact's content and context share a tsvector, of at most 1 MB.

_HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Scripts that put no space between words: also kana, Hangul, Thai, Lao, Myanmar and Khmer.
_UNSPACED = (
    f"{_HAN}\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3"
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"
)
# The scripts of India write vowels as marks, which \w leaves out.
_SPACED_WORD = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0971-\u0df3])+"
_PIECE = re.compile(rf"([{_UNSPACED}]+)|{_SPACED_WORD}(?:[-_./]{_SPACED_WORD})*")
_ONE_HAN = re.compile(f"[{_HAN}]")
_LONE_HAN = re.compile(f"(?<![{_HAN}])[{_HAN}](?![{_HAN}])")
# Accents, Hebrew and Arabic vowel points, the soft hyphen and zero-width joiners.
_IGNORED = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u00ad\u200c\u200d]")
# Letters whose stroke is no accent to Unicode, and the hyphens that word processors put in.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
    | dict.fromkeys("\u2010\u2013", "-")
)
# These are left out of queries, because facts seldom have them and they would rank as rare words.
# Those that are also names, such as Will, May, IT and US, are not listed.
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about an and any are as at be been being but by could did do does for from had has
        have he her him his how i if in into is me my of on or our s she should so t than that the
        their them then there these they this those to was we were what when where which who whom
        whose why with would you your""",
    )
)


def indexed_words(text: str) -> str:
    words = list(_words(text, with_characters=True))
    if sum(len(word.encode()) + 2 for word in words) <= _MAX_INDEXED_BYTES // 2:
        return " ".join(words)
    kept, size = [], 0
    for word in dict.fromkeys(words):
        if (size := size + len(word.encode()) + 5) > _MAX_INDEXED_BYTES:
            break
        kept.append(word)
    return " ".join(kept)


def query_words(text: str) -> list[str]:
    words = list(dict.fromkeys(_words(text, with_characters=False)))
    return ([word for word in words if word not in _FUNCTION_WORDS] or words)[:MAX_QUERY_WORDS]


def query_characters(text: str) -> list[str]:
    """Chinese has words of one character, which the pairs of a longer query do not find."""
    return list(dict.fromkeys(_ONE_HAN.findall(_folded(text))))[:MAX_QUERY_WORDS]


def text_digest(text: str) -> str:
    """The same for texts that differ only in letter case, spacing or a closing full stop."""
    plain = " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".。")
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:32]


def _folded(text: str) -> str:
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _IGNORED.sub("", apart)).translate(_PLAIN)


def _words(text: str, *, with_characters: bool) -> Iterator[str]:
    for piece in _PIECE.finditer(_folded(text)):
        if run := piece[1]:
            yield from map("".join, pairwise(run))
            yield from run if with_characters or len(run) == 1 else _LONE_HAN.findall(run)
            continue
        parts = re.split("[-_./]", piece[0])
        if len(parts) > 1 and re.search(r"\d", piece[0]):
            parts.append("".join(parts))  # An id as a whole is rarer than its parts.
        yield from (part[:_MAX_WORD_CHARS] for part in parts)
