"""Naming the arguments that say where a call's effect lands."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from cyclops.toolkit._errors import ToolDefinitionError


class Destinations:
    """For `sensitive=`: after taint, a call passes unasked if it goes where the user said.

    `names` are the arguments that hold addresses. `allow(value, context)` accepts others, such as
    the user's contacts, and gets the `RunContext`. It guards where a call goes, not what it says.
    """

    def __init__(
        self,
        *names: str,
        allow: Callable[[str, Any], bool | Awaitable[bool]] | None = None,
    ) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise ToolDefinitionError('Name one argument or more: Destinations("to", "cc").')
        if allow is not None and not callable(allow):
            raise ToolDefinitionError("allow must be a function: allow(value, context).")
        self.names, self.allow = names, allow

    def __repr__(self) -> str:
        return f"Destinations({', '.join(map(repr, self.names))})"

    def _require_among(self, parameters: Collection[str], tool_name: str) -> None:
        for name in self.names:
            if name not in parameters:
                raise ToolDefinitionError(
                    f"Destinations names {name!r}, but {tool_name} has no such parameter. "
                    f"It has: {', '.join(parameters) or 'none'}."
                )
