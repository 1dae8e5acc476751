"""Ending a run that keeps calling tools: `max_iterations`, and calls that are always cut off."""

import logging

from cyclops.core import (
    AssistantMessage,
    CallModel,
    Middleware,
    ModelRequest,
    RunContext,
    Stop,
    Turn,
)

_MAX_CUT_OFFS = 3
_AT_LIMIT = "Reached max_iterations=%s: asking for a closing answer"


class RoundLimit(Middleware):
    reaches_sub_agents = False

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._rounds: int | None = None
        self._cut_offs = 0
        self._is_closing = False

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        if self._rounds is None:  # After a resume or a handoff, the run has had rounds already.
            earlier = context.messages[context.run_start :]
            self._rounds = sum(
                bool(m.tool_calls) for m in earlier if isinstance(m, AssistantMessage)
            )
        if self._limit is not None and self._rounds >= self._limit:
            # Rounds count even with no tools, since a model may call tools that it was never given.
            if (request.tools or self._rounds) and not self._is_closing:
                log = logging.getLogger("cyclops")
                log.warning(_AT_LIMIT, self._limit, extra={"cyclops_event": "round_limit"})
                self._is_closing = True
            request = request.replace(may_call_tools=False)
        reply = await call_next(request)
        self._rounds += bool(reply.tool_calls)
        return reply

    async def after_turn(self, turn: Turn, context: RunContext) -> Stop | None:
        self._cut_offs = self._cut_offs + 1 if turn.reply.stop_reason == "length" else 0
        if self._is_closing:
            return Stop("max_iterations")
        return Stop("length") if self._cut_offs >= _MAX_CUT_OFFS else None
