"""The run_code tool."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    ToolContext,
    ToolDefinitionError,
    Toolkit,
    tool,
)
from cyclops.toolkit._addons import InnerCallHeld, find_tools, require_positive
from cyclops.tools.sandbox import _javascript as js
from cyclops.tools.sandbox._interpreter import Limits, Workers
from cyclops.tools.sandbox._script_run import ScriptRun
from cyclops.tools.sandbox._signatures import call_name, signature_of

_INTRODUCTION = (
    "Run the body of an async JavaScript function that calls the tools below. You see only what "
    "it returns or logs, so loop, filter and total in the code. `await tools.NAME({...})` gives a "
    "tool's result or throws its error, and `Promise.all` runs calls at once. There is no network, "
    "no modules and no timers, and nothing is kept between scripts."
)
_FINDING = 'Before you use a tool, get its signature with `return findTools("words")`.'


class _Parameters(PackParameters):
    code: str = Field(min_length=1, description="It ends with `return`")


def code_tool(
    tools: Iterable[Any],
    *,
    cpu_limit_ms: float = 10_000,
    memory_limit_bytes: int = 128 * js.MIB,
    max_calls: int = 1_000,
    max_result_bytes: int = js.MIB,
    max_code_bytes: int = 50 * 1024,
    max_description_chars: int = 20_000,
    syscall_filter: bool = True,
) -> BaseTool:
    """`run_code`: the model writes JavaScript that calls `tools`, each through the run's gates.

    `tools` holds tools, functions, toolkits, and the names of installed tools and packs.
    """
    require_positive(
        cpu_limit_ms=cpu_limit_ms,
        memory_limit_bytes=memory_limit_bytes,
        max_calls=max_calls,
        max_result_bytes=max_result_bytes,
        max_code_bytes=max_code_bytes,
        max_description_chars=max_description_chars,
    )
    # The tools' results pass through the worker too, and only the heap bounds those.
    text_bytes = memory_limit_bytes // 8 + max_result_bytes
    workers = Workers(
        js.pool_maker(
            "_script_worker.py", memory_limit_bytes, text_bytes, text_bytes, syscall_filter
        )
    )
    limits = Limits(cpu_limit_ms, memory_limit_bytes, max_calls, max_result_bytes)
    return _CodeTool(_resolved(tools), workers, limits, max_code_bytes, max_description_chars)


class _CodeTool(BaseTool):
    _is_replayable = True

    def __init__(
        self,
        tools: Sequence[BaseTool],
        workers: Workers,
        limits: Limits,
        max_code_bytes: int,
        max_description_chars: int,
    ) -> None:
        self._workers, self._limits, self._max_code_bytes = workers, limits, max_code_bytes
        self._max_description_chars = max_description_chars
        self._known = {id(inner): (inner, signature_of(inner)) for inner in tools}
        self._offer(tools)
        super().__init__("run_code", self._generated, parameters=_Parameters)

    async def execute(self, /, **arguments: Any) -> Any:
        """Run a script outside an agent's run, where a call that needs approval is refused."""
        return await self.invoke(arguments)

    async def _call(self, parsed: _Parameters, context: ToolContext) -> Any:
        code = js.without_fence(js.require_at_most(self._max_code_bytes, "code", parsed.code))
        script = ScriptRun(code, {t.name: t for t in self._inner_tools}, self._limits, context)
        pool, is_paused = self._workers.take(), False
        try:
            return await script.run(pool, self._signatures if "findTools" in code else [])
        except InnerCallHeld:
            is_paused = True
            raise
        finally:
            if is_paused:
                pool.close()
            else:
                self._workers.give_back(pool)

    def _with_inner_tools(self, tools: Sequence[BaseTool]) -> Self:
        changed = super()._with_inner_tools(tools)
        changed._offer(tools)
        if self.description == self._generated:
            changed.description = changed._generated
        return changed

    def _offer(self, tools: Sequence[BaseTool]) -> None:
        self._inner_tools = tools
        # Two parallel scripts could otherwise run a sequential tool twice at once.
        self.sequential = self.sequential or any(inner.sequential for inner in tools)
        self._signatures = [
            self._known[id(inner)][1] if id(inner) in self._known else signature_of(inner)
            for inner in tools
        ]
        room, listing = self._max_description_chars, "\n".join(self._signatures)
        if len(listing) > room:
            names = ", ".join(call_name(inner.name) for inner in tools)
            shown = names if len(names) <= room else f"{names[:room].rpartition(', ')[0]} and more"
            listing = f"{_FINDING} The tools: {shown}"
        self._generated = f"{_INTRODUCTION}\n\n{listing or 'There are no tools now.'}"

    @property
    def _owner(self) -> str:
        return "cyclops.tools.sandbox"


def _resolved(given: Iterable[Any]) -> list[BaseTool]:
    if isinstance(given, str | BaseTool):
        raise ToolDefinitionError(f"tools must be a list. Write code_tool([{given!r}]).")
    named: dict[str, BaseTool] = {}
    for inner in (found for item in given for found in _tools_in(item)):
        if (earlier := named.setdefault(inner.name, inner)) is not inner:
            raise ToolDefinitionError(
                f"Two tools are named {inner.name!r}: from {earlier._owner} and from "
                f"{inner._owner}. Rename one with .with_options(name=...)."
            )
    return list(named.values())


def _tools_in(item: Any) -> Iterable[BaseTool]:
    if isinstance(item, BaseTool):
        return [item]
    if isinstance(item, str):
        return find_tools(item)
    if isinstance(item, Toolkit):
        return item.get_tools()
    if hasattr(item, "_as_base_tool"):  # Core's `AgentTool`, which this package cannot import.
        return [item._as_base_tool()]
    if callable(item) and not isinstance(item, type):
        return [tool(item)]
    raise ToolDefinitionError(f"{item!r} is not a tool, a function, a Toolkit or a tool's name.")
