"""Stemming. The databases stem English themselves, and the other languages are stemmed here."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from cyclops.core import ConfigurationError

# These are English, and the languages that are matched by pairs of characters.
_NOT_STEMMED_HERE = ("en", "ja", "km", "ko", "lo", "my", "th", "zh")
_ALIASES = {"nb": "no", "nn": "no"}


def checked_language(language: str | None) -> str | None:
    """The two letters that start a code such as `de`, `pt-BR` or `ru_RU.UTF-8`."""
    if language is None:
        return None
    found = isinstance(language, str) and re.fullmatch(
        r"\s*([a-z]{2})([-_]\S*)?\s*", language.lower()
    )
    if not found:
        raise ConfigurationError(
            f"A language is a code of two letters, such as 'de', not {language!r}."
        )
    code = _ALIASES.get(found[1], found[1])
    try:
        stemmers([code])
    except KeyError:
        raise ConfigurationError(
            f"There is no stemmer for the language {code!r}. Leave it out to match whole words."
        ) from None
    return code


@functools.cache
def function_words(*languages: str) -> frozenset[str]:
    """Words such as "the" and "how", which say nothing of what a query is about."""
    import tomllib

    lists = tomllib.loads(Path(__file__).with_name("function_words.toml").read_text("utf-8"))
    return frozenset(word for code in languages or ["en"] for word in lists.get(code, "").split())


def english_stemmer() -> Callable[[str], str]:
    import Stemmer  # type: ignore[import-not-found]

    stem: Callable[[str], str] = Stemmer.Stemmer("en").stemWord
    return stem


def stemmers(languages: Sequence[str]) -> list[Callable[[str], str]]:
    """Make new stemmers, because two threads cannot share one."""
    if {*languages} <= {*_NOT_STEMMED_HERE}:
        return []
    import Stemmer

    return [
        str if language in _NOT_STEMMED_HERE else Stemmer.Stemmer(language).stemWord
        for language in languages
    ]
