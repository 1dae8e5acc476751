"""Reading only the end of the history that a client sends, since the rest is in the session."""

from typing import Annotated, Any

from cyclops.server._http.bodies import B, at_most, parsed
from cyclops.server._runs.submission import MAX_MESSAGES

History = Annotated[list[Any], at_most(MAX_MESSAGES)]


def latest_messages(history: list[Any], shape: type[B]) -> tuple[B | None, list[B]]:
    """The client's last assistant message, and those after it. Only they can hold anything new."""
    later: list[B] = []
    for index in reversed(range(len(history))):
        message = parsed(shape, history[index], "messages", index)
        if history[index]["role"] == "assistant":
            return message, later[::-1]
        later.append(message)
    return None, later[::-1]
