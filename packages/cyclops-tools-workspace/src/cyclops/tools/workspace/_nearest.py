"""The lines of a file that are most like a text that is not in it."""

import heapq
import re
from difflib import SequenceMatcher
from itertools import accumulate

_WORD = re.compile(r"[A-Za-z][a-z]*|[0-9]+|[^\x00-\x7f]")
_CANDIDATES, _COMPARED_CHARS, _LEAST_LIKENESS = 40, 400, 0.3
_SHOWN_LINES, _SHOWN_CHARS = 40, 3_000


def nearest(text: str, wanted: str) -> tuple[int, str] | None:
    """Their first line's number, and their text."""
    lines = text.replace("\r\n", "\n").split("\n")
    size = min(wanted.strip("\r\n").count("\n") + 1, len(lines), _SHOWN_LINES)
    # Comparing characters is slow, so shared words choose the few places where that is done.
    words = set(_WORD.findall(wanted[:_SHOWN_CHARS]))
    shared = (len(words.intersection(_WORD.findall(line, 0, _COMPARED_CHARS))) for line in lines)
    sums = [0, *accumulate(shared)]
    starts = heapq.nlargest(
        _CANDIDATES, range(len(lines) - size + 1), key=lambda at: sums[at + size] - sums[at]
    )
    windows = {at: "\n".join(lines[at : at + size]) for at in starts}
    matcher = SequenceMatcher(b=_squeezed(wanted), autojunk=False)

    def likeness(at: int) -> float:
        matcher.set_seq1(_squeezed(windows[at]))
        return matcher.ratio()

    best = max(starts, key=likeness)
    if likeness(best) < _LEAST_LIKENESS:
        return None
    cut = "[cut]" if len(windows[best]) > _SHOWN_CHARS else ""
    return best + 1, windows[best][:_SHOWN_CHARS] + cut


def _squeezed(text: str) -> str:
    return "".join(text[:_SHOWN_CHARS].split())[:_COMPARED_CHARS]
