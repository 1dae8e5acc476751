"""What a tool may know about the call that it serves."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from cyclops.toolkit._cancellation import CancellationToken
from cyclops.toolkit._content import AgentToolResult, to_result

Deps = TypeVar("Deps", default=Any)


@dataclass(kw_only=True)
class ToolContext(Generic[Deps]):
    """Injected into a parameter with this annotation, and hidden from the model.

    `taint` names the untrusted sources that the model had read when it wrote the call.
    """

    tool_call_id: str = ""
    tool_name: str = ""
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

    def update(self, progress: Any) -> None:
        """Report progress to listeners while the tool runs. Safe from any thread."""
        if self.on_update is not None:
            self.on_update(to_result(progress))

    def mark_tainted(self, source: str | None = None) -> None:
        """Mark this call's result as untrusted text, from `source` or else from this tool."""
        self._marks.add(source or self.tool_name or "tool")
