"""Reading structured output while it is still being written."""

import contextlib
import re
from typing import Any

from pydantic_core import from_json, to_json

from cyclops.core._data.events import AgentEvent

# The text is read again once it has grown by this share, so the cost is linear in its length.
_GROWTH = 1 / 32
_START = re.compile(r"[{\[\"]")


class PartialOutput:
    def __init__(self, response_model: Any) -> None:
        from cyclops.toolkit._addons import adapter_for

        self._adapter = adapter_for(response_model)
        self._pieces: list[str] = []
        self._size = self._size_when_read = 0
        self._last_json = b""

    def read(self, event: AgentEvent) -> list[Any]:
        """Return a list with the new partial value, or an empty list if there is none."""
        if event.type == "message_start":
            self._pieces, self._size, self._size_when_read, self._last_json = [], 0, 0, b""
        elif event.type == "message_update" and event.assistant_message_event.type == "text_delta":
            self._pieces.append(event.assistant_message_event.delta)
            self._size += len(self._pieces[-1])
            if self._size > self._size_when_read * (1 + _GROWTH):
                self._size_when_read, self._pieces = self._size, ["".join(self._pieces)]
                return self._value_of(self._pieces[0])
        return []

    def _value_of(self, text: str) -> list[Any]:
        if not (start := _START.search(text)):
            return []
        # A number at the very end may have more digits to come.
        text = text[start.start() :].rstrip("0123456789.+-").rstrip("`\n")
        with contextlib.suppress(ValueError):
            from_json(text)
            return []  # The whole value is given out only once the guardrails have passed it.
        try:
            data = from_json(text, allow_partial="trailing-strings")
        except ValueError:
            return []
        containers = _containers_at_end(data)
        while True:
            if (as_json := to_json(data)) == self._last_json:
                break
            # A user's validator may fail in any way on a value that is not whole.
            with contextlib.suppress(Exception):
                value = self._adapter.validate_json(as_json)
                self._last_json = as_json
                return [value]
            if not containers:
                break
            # Try again without the unfinished item, then without the one that holds it, and so on.
            innermost = containers.pop()
            innermost.popitem() if isinstance(innermost, dict) else innermost.pop()
        return []


def _containers_at_end(data: Any) -> list[Any]:
    """The objects and lists that the text ends inside, outermost first."""
    containers = []
    while data and isinstance(data, dict | list):
        containers.append(data)
        data = next(reversed(data.values() if isinstance(data, dict) else data))
    return containers
