"""What a browser sends beside its messages."""

from typing import Any

from cyclops.core import ConfigurationError
from cyclops.core._addons import SessionHandle
from cyclops.memory._addons import data_as_text
from cyclops.server._runs import notes
from cyclops.toolkit import to_plain


class Client:
    """The third argument of `make_agent`. All of it is the browser's word: check it before use."""

    context: list[Any]
    """AG-UI's `context`."""
    body: dict[str, Any]
    """What the AI SDK's `body` option has added to the request."""

    def __init__(self, sent: dict[str, Any] | None = None) -> None:
        self._sent = sent or {}
        self.context, self.body = self._sent.get("context", []), self._sent.get("body", {})
        self._saved: SessionHandle | None = None

    @property
    def state(self) -> Any:
        """AG-UI's shared `state`: as it was sent, or as a tool has set it since."""
        note = self._saved.notes.get(notes.STATE) if self._saved else None
        is_newer = note and note["request"] == self._sent.get("request")
        return note["state"] if note and is_newer else self._sent.get("state")

    def set_state(self, state: Any) -> None:
        """Replace the shared state, from a tool. The browser gets it with that tool's result."""
        if self._saved is None:
            raise ConfigurationError("set_state works only during a run, such as in a tool.")
        data_as_text(plain := to_plain(state))
        self._saved.set_note(notes.STATE, {"request": self._sent.get("request"), "state": plain})
