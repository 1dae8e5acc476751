"""Handoffs: a tool after whose call another agent answers."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Unpack

from cyclops.core._data.messages import HistoryMessage, ToolResultMessage
from cyclops.core._loop.feature import Feature, Refuse, TurnResult, ValidCall
from cyclops.core._loop.inner_calls import InnerCalls
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, TextContent, ToolContext, ToolError, ToolOptions

_HANDED_OVER = "The conversation was handed over. You are now the agent that it was handed to."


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
        job = context._in_run.outer if isinstance(context._in_run, InnerCalls) else None
        if job is None or job.is_inner or not isinstance(job.tool, HandoffTool):
            raise ToolError(
                f"{self.name} hands a conversation over, so only an agent's model calls it."
            )
        handoffs = job.run.features.find(Handoffs)
        if handoffs is None or self.name not in handoffs.names:  # `select_tools` has added it.
            raise ToolError(f"Not handed over: {self.name} is not among the agent's own tools.")
        # The journal keeps this, and the model reads it only if a crash comes before `edit_result`.
        return "Not handed over: the run was cut off first."


class Handoffs(Feature):
    """A handoff is marked on its result, so the history alone says which agent answers."""

    def __init__(
        self, run: Run, names: Collection[str], switch: Callable[[Sequence[str]], None]
    ) -> None:
        self._run, self.names, self._switch = run, names, switch

    async def check_call(self, call: ValidCall) -> Refuse | None:
        if not isinstance(call.tool, HandoffTool):
            return None
        tools = self._run.setup.tools
        handoffs = [c for c in call.reply.tool_calls if isinstance(tools.get(c.name), HandoffTool)]
        if handoffs and handoffs[0] is not call.call:
            return Refuse(f"Not run: {handoffs[0].name} came first, and a reply hands off once.")
        return None

    async def edit_result(
        self, call: ValidCall, result: ToolResultMessage, error: Exception | None
    ) -> ToolResultMessage:
        if isinstance(call.tool, HandoffTool) and error is None and not result.is_error:
            content = [TextContent(text=_HANDED_OVER)]
            return result.model_copy(update={"handoff": call.tool.name, "content": content})
        return result

    async def after_turn(self, turn: TurnResult) -> None:
        tools = self._run.setup.tools
        if any(isinstance(tools.get(call.name), HandoffTool) for call in turn.reply.tool_calls):
            self._switch(handoffs_in(self._run.messages))


def handoffs_in(messages: Sequence[HistoryMessage]) -> list[str]:
    """A hook may have turned a handoff's result into an error, and then it did not happen."""
    results = (each for each in messages if isinstance(each, ToolResultMessage))
    return [each.handoff for each in results if each.handoff and not each.is_error]
