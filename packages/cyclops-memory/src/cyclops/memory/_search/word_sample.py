"""Choosing which passages of a large collection PostgreSQL ranks by their words.

Its index gives every passage that has any word of a query, in no order, and ranking them all is
slow. A passage scores by how rare its words are, so the best ones have a rare word, or several
common ones together. A sample of the collection tells which those are.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from cyclops.memory._database.driver import Sql
from cyclops.memory._search.languages import english_stemmer
from cyclops.memory._search.text_index import PASSAGE_WORDS, Shortlist
from cyclops.memory._search.vector_table import within

MAX_RANKED_PASSAGES = 2000
_SAMPLED_PASSAGES = 2000
_COMBINED_WORDS = 6  # Each combination of this many words is considered.


class WordSample:
    """The words of evenly spaced passages of one collection, which has `total` passages."""

    def __init__(self, sql: Sql, seqs: range, total: int) -> None:
        self.total = total
        self._step = max(total // _SAMPLED_PASSAGES, 1)
        # Bit N of a stem's number says that the Nth passage of the sample has it.
        self._passages_by_stem: dict[str, int] = {}
        if total <= MAX_RANKED_PASSAGES:
            return
        sampled = sql.rows(
            f"SELECT array_to_string(tsvector_to_array(words), ' ') FROM {PASSAGE_WORDS} "
            f"WHERE seq = ANY(ARRAY(SELECT seq FROM {PASSAGE_WORDS} "
            f"WHERE {within(seqs)} AND mod(seq, {self._step}) = 0))"
        )
        passages_by_stem = defaultdict[str, int](int)
        for position, (stems,) in enumerate(sampled):
            for stem in stems.split():
                passages_by_stem[stem] |= 1 << position
        self._passages_by_stem = dict(passages_by_stem)

    def shortlist(self, words: Sequence[str]) -> Shortlist | None:
        """Choose the word groups to rank, or `None` if all matching passages can be ranked."""
        if not self._passages_by_stem:
            return None
        # PostgreSQL stems with Snowball too. Where versions differ, a word only seems rarer.
        stem = english_stemmer()
        passages = {
            word: self._passages_by_stem.get(stem(word) if word.isascii() else word, 0)
            for word in words
        }
        counts = {word: self._count(passages[word]) for word in words}
        if sum(counts.values()) <= MAX_RANKED_PASSAGES:
            return None
        rarest_first = sorted(words, key=counts.__getitem__)
        groups: list[tuple[str, ...]] = []
        chosen = 0
        for word in rarest_first:
            if self._count(chosen | passages[word]) > MAX_RANKED_PASSAGES // 2:
                break
            groups.append((word,))
            chosen |= passages[word]
        common = rarest_first[len(groups) :]

        def chance_of(group: tuple[str, ...]) -> float:
            return math.prod(counts[word] / self.total for word in group)

        combined: list[tuple[str, ...]] = []
        for group in sorted(_combinations_of(common[:_COMBINED_WORDS]), key=chance_of):
            with_group = chosen | _intersection([passages[word] for word in group])
            # The first group has all of the words, so its passages are never left out.
            if combined and self._count(with_group) > MAX_RANKED_PASSAGES:
                break
            combined = [*(other for other in combined if not {*group} < {*other}), group]
            chosen = with_group
        return Shortlist([*groups, *combined], self.total, {word: counts[word] for word in common})

    def _count(self, passages: int) -> int:
        """About how many passages of the collection these sampled ones stand for."""
        return passages.bit_count() * self._step


def _combinations_of(words: Sequence[str]) -> list[tuple[str, ...]]:
    return [group for size in range(len(words), 0, -1) for group in combinations(words, size)]


def _intersection(bit_sets: list[int]) -> int:
    common = bit_sets[0]
    for bits in bit_sets[1:]:
        common &= bits
    return common
