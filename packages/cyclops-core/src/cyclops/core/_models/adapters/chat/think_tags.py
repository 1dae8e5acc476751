"""Separating reasoning that a model writes into its text between think tags."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Only a block at the very start counts: tags quoted later in an answer stay text."""

    def __init__(self, opened: bool) -> None:
        self._state = "start"
        self._opened = opened
        self._held = ""

    @property
    def is_past(self) -> bool:
        return self._state == "answer"

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the text that are certain so far."""
        held, thinking = self._held + piece, ""
        if self._state == "start":
            lead = held.lstrip()
            if lead.startswith(_OPEN):
                self._state, held = "thinking", lead.removeprefix(_OPEN)
            elif not _OPEN.startswith(lead):
                self._state = "thinking" if self._opened else "answer"
        if self._state == "thinking":
            thinking, closed, held = held.partition(_CLOSE)
            if closed:
                self._state = "gap"
            elif (cut := thinking.rfind("<")) >= 0 and _CLOSE.startswith(thinking[cut:]):
                thinking, held = thinking[:cut], thinking[cut:]
        if self._state == "gap" and (held := held.lstrip()):
            self._state = "answer"
        self._held = "" if self.is_past else held
        return thinking, held if self.is_past else ""

    def end(self) -> tuple[str, str]:
        """Return what was kept back because it might have been the start of a tag."""
        return (self._held, "") if self._state == "thinking" else ("", self._held)
