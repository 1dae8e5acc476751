"""Ranking facts by their words, and fusing that with the ranking by embedding."""

from dataclasses import replace

from cyclops.memory._database.driver import Sql
from cyclops.memory._records.rows import Filter, sql_condition
from cyclops.memory._records.text_index import text_index
from cyclops.memory._records.words import query_characters, query_words

FUSION_DEPTH = 40  # A fused search takes this many extra candidates from each ranking.
_WORDS_SHARE = 0.4

Scores = dict[int, float]  # By the seq of a fact's row, the best first.


def rank_by_words(sql: Sql, text: str, matching: Filter, limit: int) -> Scores:
    return _rank(sql, query_words(text), matching, limit) or _rank(
        sql, query_characters(text), matching, limit
    )


def fuse(by_words: Scores, cosines: Scores) -> list[int]:
    """Adds the two scores, each scaled to end at 1, since embedders' cosines differ in range.

    Unlike a sum of ranks, this keeps a clear winner of one ranking, such as an exact id, first.
    """
    best_words = max(by_words.values(), default=0) or 1
    lowest, highest = min(cosines.values(), default=0), max(cosines.values(), default=0)

    def score(seq: int) -> float:
        similarity = (cosines.get(seq, lowest) - lowest) / (highest - lowest or 1)
        return _WORDS_SHARE * by_words.get(seq, 0) / best_words + (1 - _WORDS_SHARE) * similarity

    return sorted(by_words | cosines, key=score, reverse=True)


def _rank(sql: Sql, words: list[str], matching: Filter, limit: int) -> Scores:
    """Scopes and tags apply before the ranking, and time and quarantine only to its best rows.

    Those two need each fact's own row, which would cost more than ranking it, and most facts pass.
    """
    if not words:
        return {}
    index = text_index(sql)
    labelled, label_values = sql_condition(Filter(matching.groups), f"w.{index.key}")
    is_valid, validity_values = sql_condition(replace(matching, groups=[]))
    ranking, word_values = index.ranking(words, labelled)
    query = (
        "SELECT seq, score, "
        f"(SELECT 1 FROM cyclops_records r WHERE r.seq = best.seq {is_valid}) "
        f"FROM ({ranking} ORDER BY score DESC, seq DESC LIMIT ?) AS best "
        "ORDER BY score DESC, seq DESC"
    )
    depth = limit + limit // 2 + 5
    while True:
        best = sql.rows(query, *validity_values, *word_values, *label_values, depth)
        passing = [(seq, score) for seq, score, passes in best if passes]
        if len(passing) >= limit or len(best) < depth:
            return dict(passing[:limit])
        depth *= 16
