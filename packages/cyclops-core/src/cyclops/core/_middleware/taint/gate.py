"""Gating sensitive calls once the model has read untrusted content."""

from cyclops.core import (
    Deny,
    Destinations,
    Middleware,
    RequireApproval,
    RunContext,
    ToolCallRequest,
)
from cyclops.toolkit import BaseTool


class TaintGate(Middleware):
    """After untrusted content, asks for approval of a sensitive call. `blocks` denies it."""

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
        rule = call.tool.sensitive
        # A predicate or a check judges one call, so approving "always" must not cover the next.
        covers = None if callable(rule) else sources
        if isinstance(rule, Destinations):
            # Imported here, because its patterns take milliseconds to compile.
            from cyclops.core._middleware.taint.destinations import objection_to

            if (objection := await objection_to(call, rule, context)) is None:
                return None
            reason += f"; in particular, {objection.text}"
            covers = None if rule.check else (*sources, *objection.untrusted)
        if self._blocks:
            return Deny(f"Blocked because {reason}.")
        return RequireApproval(reason, "taint", covers=covers)
