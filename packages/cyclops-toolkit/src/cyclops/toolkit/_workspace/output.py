"""The start and the end of a command's output, in bounded memory."""

import re

TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Output:
    """Keeps `max_bytes` in all, half from each end."""

    def __init__(self, max_bytes: int) -> None:
        self._half = max(max_bytes // 2, 1)
        self._start, self._end = bytearray(), bytearray()
        self._size = 0

    def feed(self, data: bytes) -> None:
        room = self._half - len(self._start)
        self._size += len(data)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -self._half]

    @property
    def is_cut(self) -> bool:
        return self._size > len(self._start) + len(self._end)

    @property
    def text(self) -> str:
        start, end = self._start, self._end
        if not self.is_cut:
            return _as_text(start + end)
        # The cuts move to the ends of lines, unless a line is very long.
        if (last := start.rfind(b"\n")) > self._half // 2:
            start = start[:last]
        if 0 <= (first := end.find(b"\n")) < self._half // 2:
            end = end[first + 1 :]
        missing = self._size - len(start) - len(end)
        return f"{_as_text(start)}\n[{missing:,} bytes cut]\n{_as_text(end)}"


def _as_text(data: bytearray) -> str:
    return TERMINAL_CODE.sub("", data.decode(errors="replace"))
