"""A system prompt that is a function, and `select_tools`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import taint_of
from cyclops.core._loop.context import RunContext
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, maybe_await
from cyclops.toolkit._addons import Interruptible


class TurnChooser:
    """Chooses each turn's system prompt and tools.

    A prompt function is called once a run, because a changed prompt would miss the provider's
    cache.
    """

    def __init__(
        self,
        prompt: str | Callable[..., Any],
        select: Callable[..., Any] | None,
        tools: Mapping[str, BaseTool],
    ) -> None:
        self._prompt, self._select, self._tools = prompt, select, tools

    async def for_turn(self, run: Run) -> tuple[str, Mapping[str, BaseTool]]:
        with Interruptible(run.token):
            if callable(self._prompt):
                prompt = await maybe_await(self._prompt(_context(run, run.messages)))
                if not isinstance(prompt, str):
                    raise ConfigurationError(
                        f"The system_prompt function must return text, not {type(prompt).__name__}."
                    )
                self._prompt = prompt
            tools = await self._selected(run, self._select) if self._select else self._tools
        return self._prompt, tools

    async def _selected(self, run: Run, select: Callable[..., Any]) -> dict[str, BaseTool]:
        """Ask `select_tools`, which chooses among the agent's tools and their inner tools."""
        own, messages = self._tools, run.messages
        # For a paused turn, the history is shown as it was when the tools were first chosen.
        if batch := not run.is_history_edited and run.conversation.open_batch():
            messages = messages[: max(i for i, m in enumerate(messages) if m is batch[0])]
        inner = {tool.name: tool for tool in _inner_tools(own.values())}
        on_offer = [tool._as_given for tool in {**own, **inner, **own}.values()]
        if (answer := await maybe_await(select(on_offer, _context(run, messages)))) is None:
            raise ConfigurationError("select_tools must return the tools to offer, or [] for none.")
        chosen = tools_by_name(resolve_tools(answer, None))
        direct = [tool for name, tool in chosen.items() if name in own or name not in inner]
        return {tool.name: _narrowed(tool, chosen, inner) for tool in direct}


def _context(run: Run, messages: list[Any]) -> RunContext:
    taint = run.taint if messages is run.messages else taint_of(messages)
    return RunContext._of(run, messages=list(messages), taint=taint)


def _inner_tools(tools: Iterable[BaseTool]) -> Iterator[BaseTool]:
    for tool in tools:
        yield from tool._inner_tools
        yield from _inner_tools(tool._inner_tools)


def _narrowed(
    tool: BaseTool, chosen: Mapping[str, BaseTool], inner: Mapping[str, BaseTool]
) -> BaseTool:
    """Copy a tool with only the chosen inner tools, as `select_tools` returned them."""
    kept = [
        _narrowed(
            chosen[inner_tool.name] if inner.get(inner_tool.name) is inner_tool else inner_tool,
            chosen,
            inner,
        )
        for inner_tool in tool._inner_tools
        if inner_tool.name in chosen
    ]
    return tool if kept == list(tool._inner_tools) else tool._with_inner_tools(kept)
