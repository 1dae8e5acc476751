"""The first and last lines of a command's output, in bounded memory."""

from collections import deque

from cyclops.toolkit._workspace.output import TERMINAL_CODE

_MAX_LINE_BYTES = 1_000


class Stream:
    """Keeps `size` lines from each end, and counts all that are not blank."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self._size = size
        self._head: list[bytes] = []
        self._tail: deque[bytes] = deque(maxlen=size)
        self._partial_line = b""

    def feed(self, data: bytes) -> None:
        *ended, rest = (self._partial_line + data).replace(b"\r", b"\n").split(b"\n")
        self._partial_line = rest[: _MAX_LINE_BYTES + 1]
        lines = list(filter(bytes.strip, ended))
        self.count += len(lines)
        room = self._size - len(self._head)
        self._head += lines[:room]
        self._tail += lines[room:]

    def close(self) -> list[str]:
        self.feed(b"\n")
        return [_as_text(line) for line in (*self._head, *self._tail)]


def summary(streams: list[Stream], max_lines: int) -> str:
    """Join the streams. They share `max_lines`, so that a flood on one cannot hide the other."""
    kept = [stream.close() for stream in streams]
    total = sum(stream.count for stream in streams)
    output_lines: list[str] = []
    for stream, lines in zip(streams, kept, strict=True):
        share = max(max_lines // 2, max_lines - (total - stream.count), 1)
        if stream.count > share:
            head, tail = lines[: share // 2], lines[share // 2 - share :]
            lines = [*head, f"[{stream.count - share:,} lines cut]", *tail]
        output_lines += lines
    return "\n".join(output_lines)


def _as_text(line: bytes) -> str:
    text = TERMINAL_CODE.sub("", line[:_MAX_LINE_BYTES].decode(errors="replace"))
    return text.rstrip() + "…" * (len(line) > _MAX_LINE_BYTES)
