"""`ToolSearch`: the model looks its tools up, instead of reading them all in every request."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Self

from cyclops.core import (
    AssistantMessage,
    CallModel,
    ConfigurationError,
    Middleware,
    ModelRequest,
    RunContext,
    ToolResultMessage,
)
from cyclops.toolkit import BaseTool, Tool, ToolError

_NAME = "search_tools"
_MAX_QUERY_WORDS = 50
_SUMMARY_CHARS = 120
_SAMPLE_NAMES = 20
_FOUND = re.compile(r"^- (.+?):(?: |$)", re.MULTILINE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_ENDING = re.compile(r"(?<=\w{3})(ies|ing|ed|es|s|e|y)$")


class ToolSearch(Middleware):
    """For an agent with many tools. The model gets `search_tools`, and what it finds stays offered.

    `always` has the tools, or their names, that need no search. A search finds up to `limit` tools.

    `AgentConfig(model=..., middleware=[ToolSearch(always=["read_file"])])`
    """

    reaches_sub_agents = False

    def __init__(self, always: Iterable[str | BaseTool] = (), *, limit: int = 5) -> None:
        if isinstance(always, str) or limit < 1:
            raise ConfigurationError("ToolSearch takes a list as always, and a limit of 1 or more.")
        self._always = frozenset(tool if isinstance(tool, str) else tool.name for tool in always)
        self._limit = limit
        self._searchable: Sequence[Any] | None = None
        self.tools = [Tool(_NAME, "", self._search_tools, idempotent=True)]

    def for_run(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy.tools = [Tool(_NAME, "", copy._search_tools, idempotent=True)]
        return copy

    async def wrap_run(self, call_next: Callable[[], Awaitable[None]], context: RunContext) -> None:
        self._context = context
        await call_next()

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        # A summary has no tools, and a handoff's target may have brought a search of its own.
        if not any(tool is self.tools[0] for tool in request.tools):
            return await call_next(request)
        searchable = {tool.name: tool for tool in self._needing_search(request.tools)}
        self._searchable = list(searchable.values())
        offered = [tool for tool in request.tools if tool.name not in searchable]
        if not searchable:
            return await call_next(request.replace(tools=[t for t in offered if t.name != _NAME]))
        # New tools go last, because a provider caches a request from its start.
        offered += [searchable[name] for name in _known_to_model(context) if name in searchable]
        prompt = f"{request.system_prompt}\n\n{_hint(list(searchable))}".lstrip()
        return await call_next(request.replace(tools=offered, system_prompt=prompt))

    async def _search_tools(self, query: str) -> str:
        """Find more tools. Those that it lists can be called from your next turn on.

        Args:
            query: A few words for what the tool should do, or the names of tools.
        """
        searchable = self._searchable
        if searchable is None:  # The run has been resumed at this call.
            searchable = self._needing_search(self._context.tools)
        if not (found := _best_matches(query, searchable, self._limit)):
            raise ToolError(
                f"No tool matches. Try other words. {_hint([t.name for t in searchable])}"
            )
        lines = (f"- {t.name}: {' '.join(t.description.split())[:_SUMMARY_CHARS]}" for t in found)
        return "\n".join(["You can now call:", *lines])

    def _needing_search(self, tools: Sequence[Any]) -> list[Any]:
        always = self._always | self._context.control_tools
        return [tool for tool in tools if tool.name not in always]


def _known_to_model(context: RunContext) -> Iterable[str]:
    """The names of the tools that the model has found or called, oldest first.

    They are read from the history, so that they are right after a resume, a fork or a reset.
    """
    names: list[str] = []
    for message in context.messages:
        if isinstance(message, ToolResultMessage):
            is_search = message.tool_name == _NAME
            names += _FOUND.findall(message.text) if is_search else [message.tool_name]
    return dict.fromkeys(names)


def _hint(names: list[str]) -> str:
    """Name a few of the tools, because a model searches only for what it expects to exist."""
    sample = names[:: math.ceil(len(names) / _SAMPLE_NAMES) or 1]
    return (
        f"{_NAME} finds {len(names)} more tools, such as {', '.join(sample)}. "
        "Search before you say that you cannot do something."
    )


def _best_matches(query: str, tools: Sequence[Any], limit: int) -> list[Any]:
    """Rank tools by the query's words. Rare words, and words in a tool's name, count for more."""
    asked = set(re.split(r"[\s,;\"'`]+", query))
    if named := [tool for tool in tools if tool.name in asked and len(_stems(tool.name)) > 1]:
        return named
    texts = [
        (_searchable_text(tool.name), _searchable_text(tool.description), _argument_names(tool))
        for tool in tools
    ]
    scores = [0.0] * len(tools)
    for stem in list(dict.fromkeys(_stems(query)))[:_MAX_QUERY_WORDS]:
        # Some scripts have no spaces, so there a word may start anywhere.
        sought = f" {stem} " if len(stem) < 4 else f" {stem}"
        sought = sought if stem.isascii() else stem
        weights = [
            3 * (sought in name) + (sought in description) + 0.5 * (sought in arguments)
            for name, description, arguments in texts
        ]
        rarity = math.log(1 + len(tools) / (sum(map(bool, weights)) or 1))
        scores = [score + weight * rarity for score, weight in zip(scores, weights, strict=True)]
    ranked = sorted(range(len(tools)), key=lambda i: (-scores[i], len(tools[i].name)))
    # A weak match would cost tokens in every later request.
    return [tools[i] for i in ranked[:limit] if scores[i] and scores[i] * 3 >= scores[ranked[0]]]


def _stems(text: str) -> list[str]:
    return [_ENDING.sub("", word.lower()) for word in _WORD.findall(text)]


def _searchable_text(text: str) -> str:
    return f" {' '.join(_stems(text))} "


def _argument_names(tool: Any) -> str:
    schema = tool.parameters_schema if isinstance(tool, BaseTool) else tool.parameters
    return _searchable_text(" ".join(schema.get("properties", ())))
