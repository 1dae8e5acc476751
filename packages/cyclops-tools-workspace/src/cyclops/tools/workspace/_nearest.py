"""The lines of a file that are most like a text that is not in it."""

import heapq
import re
from difflib import SequenceMatcher
from itertools import accumulate

_WORD = re.compile(r"[A-Za-z][a-z]*|[0-9]+|[^\x00-\x7f]")
_CANDIDATES, _COMPARED_CHARS, _MIN_SIMILARITY = 40, 400, 0.3
_MAX_QUOTED_LINES, _MAX_QUOTED_CHARS = 40, 3_000


def nearest(text: str, wanted: str) -> tuple[int, str] | None:
    """The first line's number and the text of the closest match, if there is one."""
    lines = text.replace("\r\n", "\n").split("\n")
    size = min(wanted.strip("\r\n").count("\n") + 1, len(lines), _MAX_QUOTED_LINES)
    # Comparing characters is slow, so shared words choose the few places where that is done.
    words = set(_WORD.findall(wanted[:_MAX_QUOTED_CHARS]))
    shared = (len(words.intersection(_WORD.findall(line, 0, _COMPARED_CHARS))) for line in lines)
    sums = [0, *accumulate(shared)]
    starts = heapq.nlargest(
        _CANDIDATES, range(len(lines) - size + 1), key=lambda at: sums[at + size] - sums[at]
    )
    windows = {at: "\n".join(lines[at : at + size]) for at in starts}
    matcher = SequenceMatcher(b=_without_whitespace(wanted), autojunk=False)

    def similarity(at: int) -> float:
        matcher.set_seq1(_without_whitespace(windows[at]))
        return matcher.ratio()

    best = max(starts, key=similarity)
    if similarity(best) < _MIN_SIMILARITY:
        return None
    cut = "[cut]" if len(windows[best]) > _MAX_QUOTED_CHARS else ""
    return best + 1, windows[best][:_MAX_QUOTED_CHARS] + cut


def _without_whitespace(text: str) -> str:
    return "".join(text[:_MAX_QUOTED_CHARS].split())[:_COMPARED_CHARS]
