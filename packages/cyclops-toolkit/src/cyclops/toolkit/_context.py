"""What a tool may know about the call that it serves."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from cyclops.toolkit._data.content import AgentToolResult, to_result
from cyclops.toolkit._errors import ToolError
from cyclops.toolkit._pause import Resumed
from cyclops.toolkit._runtime.cancellation import CancellationToken

Deps = TypeVar("Deps", default=Any)


def new_idempotency_key() -> str:
    return os.urandom(16).hex()


class CallInRun(Protocol):
    """What a run offers to the tool that it is running."""

    def call_tool(
        self, tool: Any, arguments: Mapping[str, Any], cancellation: CancellationToken
    ) -> Awaitable[Any]:
        """Call another tool. A replay must make its calls in the same order."""

    @property
    def is_inner(self) -> bool:
        """Whether another tool made this call, so that a program reads its result."""

    @property
    def can_pause(self) -> bool:
        """Whether `NeedsAnswer` would pause the run. Otherwise it ends the call as denied."""

    def has_unrepeated_calls(self) -> bool:
        """Whether this replay has so far made fewer calls than the earlier attempt did."""

    def remember(self, key: str, value: Any) -> Any:
        """The JSON value first given for `key`, also on a replay: a random seed, for example."""


@dataclass(kw_only=True)
class ToolContext(Generic[Deps]):
    """Injected into a parameter with this annotation, and hidden from the model.

    `taint` names the untrusted sources that the model had read when it wrote the call.
    `idempotency_key` is the same for every attempt at one call, and different for every other call.
    """

    tool_call_id: str = ""
    tool_name: str = ""
    idempotency_key: str = field(default_factory=new_idempotency_key)
    cancellation: CancellationToken = field(default_factory=CancellationToken)
    deps: Deps = field(default=None, repr=False)  # type: ignore[assignment]
    memory: Any = None
    taint: frozenset[str] = frozenset()
    on_update: Callable[[AgentToolResult], object] | None = field(default=None, repr=False)
    _marks: set[str] = field(default_factory=set, repr=False)
    # A pack's state that must outlast a resume. `_details` is saved with this call's result, and
    # `_earlier_details` gives that of earlier results. A text under the key "note_after_summary"
    # is added to any summary that replaces the result.
    _details: dict[str, Any] = field(default_factory=dict, repr=False)
    _earlier_details: Callable[[], Iterable[Any]] = field(default=tuple, repr=False)
    _resumed: Resumed | None = field(default=None, repr=False)  # After `NeedsAnswer`.
    _in_run: CallInRun | None = field(default=None, repr=False)
    _is_called_by_tool: bool = field(default=False, repr=False)  # Set only outside a run.

    @property
    def _is_for_script(self) -> bool:
        """Whether a script or another tool reads the result, and so needs all of it, as data."""
        return self._in_run.is_inner if self._in_run else self._is_called_by_tool

    @property
    def _is_for_model(self) -> bool:
        """Whether a model reads the result: an agent's, or that of an MCP host."""
        return bool(self.tool_call_id) and not self._is_for_script

    def update(self, progress: Any) -> None:
        """Report progress to listeners while the tool runs. Safe from any thread."""
        if self.on_update is not None:
            self.on_update(to_result(progress))

    def mark_tainted(self, source: str | None = None) -> None:
        """Mark this call's result as untrusted text, from `source` or else from this tool."""
        self._marks.add(source or self.tool_name or "tool")

    async def call_tool(self, tool: Any, arguments: Mapping[str, Any]) -> Any:
        """Call another tool through the run's gates, and give its whole value.

        A refusal or a failure raises `ToolError`. The other tool's taint marks this result too.
        """
        if not hasattr(tool, "invoke"):
            raise ToolError(f"call_tool takes a tool, such as @tool makes, not {tool!r}.")
        if self._in_run is not None:
            return await self._in_run.call_tool(tool, arguments, self.cancellation)
        taint, parsed = self.taint | self._marks, tool._parameters.parse(arguments)
        needed = await tool._approval_needed(parsed)
        if needed or (taint and await tool._flag_is_set(tool.sensitive, parsed)):
            reason = (
                needed.reason if needed else "it is sensitive, and untrusted text has been read"
            )
            raise ToolError(
                f"{tool.name} was not run: {reason}, and outside a run nobody is asked."
            )
        inner: ToolContext = ToolContext(
            cancellation=self.cancellation,
            deps=self.deps,
            memory=self.memory,
            taint=taint,
            _marks=self._marks,
            _is_called_by_tool=True,
        )
        return await tool.invoke(arguments, inner)
