"""Ranking facts by their words."""

from dataclasses import replace

from cyclops.memory._database.driver import Sql
from cyclops.memory._records.rows import Filter, graph_languages, sql_condition
from cyclops.memory._search.fusion import Scores
from cyclops.memory._search.text_index import text_index
from cyclops.memory._search.words import query_characters, query_words


def rank_by_words(sql: Sql, text: str, matching: Filter, limit: int) -> Scores:
    return _rank(sql, query_words(text, graph_languages(sql)), matching, limit) or _rank(
        sql, query_characters(text), matching, limit
    )


def _rank(sql: Sql, words: list[str], matching: Filter, limit: int) -> Scores:
    """Rank by words, within the filter.

    Scopes and tags apply before the ranking. Time and quarantine are checked only for the best
    rows, because that needs each fact's own row, and most facts pass.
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
