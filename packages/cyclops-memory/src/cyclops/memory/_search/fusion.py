"""Fusing the ranking by words with the ranking by embedding."""

FUSION_DEPTH = 40  # A fused search takes this many extra candidates from each ranking.
_WORDS_SHARE = 0.4

Scores = dict[int, float]  # By the seq of a row, the best first.


def fuse(by_words: Scores, cosines: Scores) -> Scores:
    """Add the two scores, each scaled so that its best is 1, since cosines differ by embedder.

    Unlike a sum of ranks, this keeps a clear winner of one ranking, such as an exact id, first.
    """
    best_words = max(by_words.values(), default=0) or 1
    lowest, highest = min(cosines.values(), default=0), max(cosines.values(), default=0)

    def score(seq: int) -> float:
        similarity = (cosines.get(seq, lowest) - lowest) / (highest - lowest or 1)
        return _WORDS_SHARE * by_words.get(seq, 0) / best_words + (1 - _WORDS_SHARE) * similarity

    scores = {seq: score(seq) for seq in by_words | cosines}
    return dict(sorted(scores.items(), key=lambda item: item[1], reverse=True))
