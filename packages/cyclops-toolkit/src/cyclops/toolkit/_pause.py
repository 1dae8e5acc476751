"""How a running tool pauses its run. Only Cyclops's own tools use this."""

from typing import Any, NamedTuple

from cyclops.toolkit._errors import CyclopsError


class NeedsAnswer(CyclopsError):
    """Raise it to end the call for now, with a pending call of the kind `external`.

    `arguments` is what the person sees. Once they have answered, the tool is invoked again, perhaps
    in another process, and finds `state`, which must be JSON, in `context._resumed`.
    """

    def __init__(self, reason: str, *, arguments: dict[str, Any], state: Any = None) -> None:
        super().__init__(reason)
        self.reason, self.arguments, self.state = reason, arguments, state


class Resumed(NamedTuple):
    state: Any
    answer: Any = None
    denial: str | None = None  # The reason, which may be empty, if the person declined to answer.


class InnerCallHeld(CyclopsError):
    """A call made on this tool's behalf waits for a person, so this call ends for now as well."""


class ReplayDiverged(CyclopsError):
    """A replayed tool asked for another inner call than the one that it had made at this point."""
