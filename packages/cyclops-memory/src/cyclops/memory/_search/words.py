"""Text as the words that are indexed and searched for, alike on both databases.

What `indexed_words` and `text_digest` give is stored, so a change to either needs a migration.
"""

import functools
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from cyclops.core import ConfigurationError
from cyclops.memory._search.languages import function_words, stemmers

MAX_QUERY_CHARS = 10_000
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
# These are compiled at their first use, since their wide ranges would slow every start-up.
_PIECE = rf"([{_UNSPACED}]+)|{_SPACED_WORD}(?:[-_./]{_SPACED_WORD})*"
_ONE_HAN = f"[{_HAN}]"
_LONE_HAN = f"(?<![{_HAN}])[{_HAN}](?![{_HAN}])"
# Accents, Hebrew and Arabic vowel points, the soft hyphen and zero-width joiners.
_IGNORED = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u00ad\u200c\u200d]")
# Unicode does not decompose these letters, so they are mapped here.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
)
_HYPHENS = str.maketrans("\u2010\u2013", "--")  # Word processors put these in place of a hyphen.


def require_query(query: str) -> None:
    if not (isinstance(query, str) and len(query) <= MAX_QUERY_CHARS):
        raise ConfigurationError(f"query= takes text of up to {MAX_QUERY_CHARS:,} characters.")


def indexed_words(text: str, languages: Sequence[str] = ()) -> str:
    words = _stems(_words(text, with_characters=True), languages, also_unaccented=True)
    if sum(len(word.encode()) + 2 for word in words) <= _MAX_INDEXED_BYTES // 2:
        return " ".join(words)
    kept, size = [], 0
    for word in dict.fromkeys(words):
        if (size := size + len(word.encode()) + 5) > _MAX_INDEXED_BYTES:
            break
        kept.append(word)
    return " ".join(kept)


def query_words(text: str, languages: Sequence[str] = ()) -> list[str]:
    words = list(_words(text, with_characters=False))
    left_out = function_words(*languages)
    meaningful = [word for word in words if word not in left_out] or words
    return list(dict.fromkeys(_stems(meaningful, languages, also_unaccented=False)))[
        :MAX_QUERY_WORDS
    ]


def query_characters(text: str) -> list[str]:
    """The query's Han characters, since its pairs would miss Chinese words of one character."""
    return list(dict.fromkeys(re.findall(_ONE_HAN, _lowered(text))))[:MAX_QUERY_WORDS]


def text_digest(text: str) -> str:
    """A digest that ignores letter case, spacing and a closing full stop."""
    plain = " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".。")
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:32]


def _stems(words: Iterable[str], languages: Sequence[str], *, also_unaccented: bool) -> list[str]:
    """Stem the words, and only then remove accents, because Russian endings have a breve.

    A word that is typed without its accents may get another stem, so that one is indexed too.
    """
    stem_functions, stems = stemmers(languages) or [str], []
    for word in words:
        if word.isascii() and len(stem_functions) == 1:
            stems.append(stem_functions[0](word) or word)
            continue
        forms = [word, _unaccented(word)] if also_unaccented else [word]
        found = (stem(form) or form for stem in stem_functions for form in forms)
        stems += dict.fromkeys(_unaccented(stem)[:_MAX_WORD_CHARS] for stem in found)
    return stems


def _lowered(text: str) -> str:
    """In lower case and plain width, with only those accents that are part of a letter."""
    lower = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _IGNORED.sub("", lower)).translate(_HYPHENS)


@functools.lru_cache(maxsize=10_000)
def _unaccented(word: str) -> str:
    apart = unicodedata.normalize("NFD", word)
    return unicodedata.normalize("NFC", _IGNORED.sub("", apart)).translate(_PLAIN)


def _words(text: str, *, with_characters: bool) -> Iterator[str]:
    for piece in re.finditer(_PIECE, _lowered(text)):
        if run := piece[1]:
            yield from map("".join, pairwise(run))
            yield from run if with_characters or len(run) == 1 else re.findall(_LONE_HAN, run)
            continue
        parts = re.split("[-_./]", piece[0])
        if len(parts) > 1 and re.search(r"\d", piece[0]):
            parts.append("".join(parts))  # An id as a whole is rarer than its parts.
        yield from (part[:_MAX_WORD_CHARS] for part in parts)
