"""Gating sensitive calls once the model has read untrusted content."""

import json

from cyclops.core import (
    Deny,
    Destinations,
    Middleware,
    RequireApproval,
    RunContext,
    ToolCallRequest,
)
from cyclops.toolkit import BaseTool

_MAX_SHOWN_CHARS = 300


class TaintGate(Middleware):
    """It asks for approval or, with `blocks`, denies."""

    def __init__(self, blocks: bool) -> None:
        self._blocks = blocks

    def may_require_approval(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return bool(taint and tool.sensitive and not self._blocks)

    async def check_tool_call(
        self, call: ToolCallRequest, context: RunContext
    ) -> Deny | RequireApproval | None:
        if not (call.taint and await call.is_sensitive()):
            return None
        sources = tuple(sorted(call.taint))
        reason = f"it is sensitive, and the model has read untrusted text from {', '.join(sources)}"
        if isinstance(call.tool.sensitive, Destinations):
            # Imported here, because its patterns take milliseconds to compile.
            from cyclops.core._middleware.taint.destinations import first_untrusted

            value = await first_untrusted(call, call.tool.sensitive, context)
            if value is None:
                return None
            reason += f"; in particular, {_about(value)}"
        if self._blocks:
            return Deny(f"Blocked because {reason}.")
        return RequireApproval(reason, "taint", covers=sources)


def _about(value: str) -> str:
    if not value:
        return "it names no destination"
    # Quoted, with look-alike and control characters escaped, so that a reader sees it as it is.
    return f"{json.dumps(value[:_MAX_SHOWN_CHARS])} did not come from the user"
