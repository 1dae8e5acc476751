"""The `@tool` decorator."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from cyclops.toolkit.registry import ToolRegistry
from cyclops.toolkit.tool import Tool
from cyclops.toolkit.types import ToolOptions

P = ParamSpec("P")
R = TypeVar("R")


@overload
def tool(
    func: Callable[P, R],
    *,
    name: str | None = None,
    description: str | None = None,
    registry: ToolRegistry | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...
@overload
def tool(
    func: None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    registry: ToolRegistry | None = None,
    **options: Unpack[ToolOptions],
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    func: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    registry: ToolRegistry | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Make a tool of a sync or async function, from its signature and docstring.

    Use it bare, or with the options of `BaseTool`: `@tool(timeout_ms=5000, taints=True)`.
    """

    def wrap(function: Callable[..., Any]) -> Tool:
        own_name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        made = Tool(name or own_name, description or "", function, **options)
        if registry is not None:
            registry.register(made)
        return made

    return wrap if func is None else wrap(func)
