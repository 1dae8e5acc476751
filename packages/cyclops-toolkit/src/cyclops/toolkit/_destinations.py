"""Naming the arguments that say where a call's effect lands."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from cyclops.toolkit._errors import ToolDefinitionError


class Destinations:
    """For `sensitive=`: after taint, a call needs no approval if it goes where the user said.

    `names` are the arguments that hold addresses. `allow(value, context)` accepts others, such as
    the user's contacts. Links in any argument must be trusted in the same way, and so must any
    argument that is wholly mail addresses.

    `check(arguments, context)` is for ids, amounts and caps. It must return `True` as well, or
    else text that says why not. With it, a call needs no destination. Both get the `RunContext`.
    """

    def __init__(
        self,
        *names: str,
        allow: Callable[[str, Any], bool | Awaitable[bool]] | None = None,
        check: Callable[[dict[str, Any], Any], bool | str | Awaitable[bool | str]] | None = None,
    ) -> None:
        if not (names or check) or not all(isinstance(name, str) for name in names):
            raise ToolDefinitionError(
                'Name one argument or more, as in Destinations("to", "cc"), or give check=.'
            )
        if allow is not None and not callable(allow):
            raise ToolDefinitionError("allow must be a function: allow(value, context).")
        if check is not None and not callable(check):
            raise ToolDefinitionError("check must be a function: check(arguments, context).")
        self.names, self.allow, self.check = names, allow, check

    def __repr__(self) -> str:
        return f"Destinations({', '.join(map(repr, self.names))})"

    def _require_among(self, parameters: Collection[str], tool_name: str) -> None:
        for name in self.names:
            if name not in parameters:
                raise ToolDefinitionError(
                    f"Destinations names {name!r}, but {tool_name} has no such parameter. "
                    f"It has: {', '.join(parameters) or 'none'}."
                )
