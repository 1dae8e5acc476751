"""Handoffs: a tool after whose call another agent answers.

A handoff is marked on its result, so the history alone says which agent answers.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from cyclops.core._data.messages import HistoryMessage, ToolResultMessage
from cyclops.core._loop.middleware import ToolCallRequest
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, ToolContext, ToolError, ToolOptions


class HandoffTool(BaseTool):
    idempotent = True

    def __init__(
        self, agent: Any, name: str, description: str, **options: Unpack[ToolOptions]
    ) -> None:
        self._agent = agent
        super().__init__(
            name, description, parameters={"type": "object", "properties": {}}, **options
        )

    async def execute(self, context: ToolContext, **ignored: Any) -> str:
        job = getattr(context._in_run, "outer", None)
        if job is None or job.is_inner or not isinstance(job.tool, HandoffTool):
            raise ToolError(
                f"{self.name} hands a conversation over, so only an agent's model calls it."
            )
        return "The conversation was handed over. You are now the agent that it was handed to."

    def require_possible(self, run: Run, call: ToolCallRequest) -> None:
        if call.is_inner:
            return  # `execute` refuses it.
        if self.name not in run.team.by_handoff:  # `select_tools` or a middleware has added it.
            raise ToolError(f"Not handed over: {self.name} is not among the agent's own tools.")
        calls = call.reply.tool_calls
        first = next(c for c in calls if isinstance(run.tools.get(c.name), HandoffTool))
        if first.id != call.id:
            raise ToolError(f"Not run: {first.name} came first, and a reply hands off once.")


def handoffs_in(messages: Sequence[HistoryMessage]) -> list[str]:
    results = (message for message in messages if isinstance(message, ToolResultMessage))
    return [result.handoff for result in results if result.handoff and not result.is_error]
