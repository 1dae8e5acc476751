"""Lists of tools that follow their servers' changes."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from cyclops.mcp._client.tool import MCPClientTool

Client = TypeVar("Client")


class ToolList(list[MCPClientTool], Generic[Client]):
    """A list of tools that stays current as its servers add, change and remove them."""

    def __init__(self) -> None:
        self.clients: dict[str, Client] = {}
        """The client of each server, by the server's name."""
        self._selections: list[Selection] = []  # A client refers to these only weakly.


class Selection:
    """The tools that one list takes from one server."""

    def __init__(
        self,
        tools: ToolList[Any],
        include: Iterable[str] | None,
        make: Callable[[dict[str, Any]], MCPClientTool | None],
    ) -> None:
        self._tools, self._make = weakref.ref(tools), make
        self._include = None if include is None else list(include)
        self._made: dict[str, tuple[dict[str, Any], MCPClientTool]] = {}
        tools._selections.append(self)

    def update(self, listed: Mapping[str, dict[str, Any]]) -> None:
        """Apply only the differences, since the program may have edited the list too."""
        if (tools := self._tools()) is None:
            return
        before, self._made = self._made, {}
        for name in listed if self._include is None else self._include:
            if name in before and before[name][0] == listed.get(name):
                self._made[name] = before[name]
            elif name in listed and (tool := self._make(listed[name])):
                self._made[name] = listed[name], tool
        now = {name: tool for name, (_, tool) in self._made.items()}
        successors = {id(tool): now.get(name) for name, (_, tool) in before.items()}
        kept = [successors.get(id(tool), tool) for tool in tools]
        kept += [tool for name, tool in now.items() if name not in before]
        tools[:] = [tool for tool in kept if tool is not None]
