"""A system prompt that is a function, and `select_tools`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cyclops.core._data.callbacks import RunContext, SelectTools, SystemPrompt
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._loop.feature import Feature, TurnSetup
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, maybe_await
from cyclops.toolkit._addons import Interruptible


class DynamicPrompt(Feature):
    """Asks once, since a prompt that changed between turns would lose the provider's cache."""

    def __init__(self, run: Run, make_prompt: SystemPrompt[Any]) -> None:
        self._run, self._make_prompt = run, make_prompt
        self._prompt: str | None = None

    async def before_turn(self, setup: TurnSetup) -> TurnSetup:
        if self._prompt is None:
            with Interruptible(self._run.token):
                prompt = await maybe_await(self._make_prompt(self._run.context()))
            if not isinstance(prompt, str):
                kind = type(prompt).__name__
                raise ConfigurationError(
                    f"The system_prompt function must return text, not {kind}."
                )
            self._prompt = prompt
        return setup._replace(system_prompt=self._prompt)


class ToolSelection(Feature):
    """A tool's inner tools are on offer like the agent's own."""

    def __init__(
        self,
        run: Run,
        select: SelectTools[Any],
        by_name: Callable[[Iterable[Any]], Mapping[str, BaseTool]],
    ) -> None:
        self._run, self._select, self._by_name = run, select, by_name

    async def before_turn(self, setup: TurnSetup) -> TurnSetup:
        inner = {tool.name: tool for tool in _inner_tools(setup.tools.values())}
        on_offer = [tool._as_given for tool in {**setup.tools, **inner, **setup.tools}.values()]
        with Interruptible(self._run.token):
            answer = await maybe_await(self._select(on_offer, self._context()))
        if answer is None:
            raise ConfigurationError("select_tools must return the tools to offer, or [] for none.")
        chosen = self._by_name(answer)
        direct = [tool for name, tool in chosen.items() if name in setup.tools or name not in inner]
        return setup._replace(tools={tool.name: _narrowed(tool, chosen, inner) for tool in direct})

    def _context(self) -> RunContext[Any]:
        """For a paused turn, as it was when the turn's tools were first chosen."""
        batch = None if self._run.is_history_edited else self._run.conversation.open_batch()
        return self._run.context(before=batch[0] if batch else None)


def _inner_tools(tools: Iterable[BaseTool]) -> Iterator[BaseTool]:
    for tool in tools:
        yield from tool._inner_tools
        yield from _inner_tools(tool._inner_tools)


def _narrowed(
    tool: BaseTool, chosen: Mapping[str, BaseTool], inner: Mapping[str, BaseTool]
) -> BaseTool:
    """With only the chosen ones of its inner tools, as `select_tools` may have changed them."""
    kept = [
        _narrowed(chosen[each.name] if inner.get(each.name) is each else each, chosen, inner)
        for each in tool._inner_tools
        if each.name in chosen
    ]
    return tool if kept == list(tool._inner_tools) else tool._with_inner_tools(kept)
