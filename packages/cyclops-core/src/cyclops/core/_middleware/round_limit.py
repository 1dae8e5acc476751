"""Ending a run that keeps calling tools: `max_iterations`, and calls that are always cut off."""

import logging
import math

from cyclops.core import (
    AssistantMessage,
    CallModel,
    Continue,
    Middleware,
    ModelRequest,
    RunContext,
    Stop,
    Turn,
    UserMessage,
)

_MAX_CUT_OFFS = 3
_AT_LIMIT = "Reached max_iterations=%s: asking for a closing answer"
_CLOSING_PROMPT = (
    "You have used all your rounds of tool calls, and can make no more. Give your final answer "
    "now. If any of the work is not done, say so, and do not claim that it is."
)


class RoundLimit(Middleware):
    """A round is a reply with tool calls, or an answer that other middleware did not accept."""

    reaches_sub_agents = False

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._rounds: int | None = None
        self._cut_offs = 0
        self._is_closing = False

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        if self._rounds is None:
            self._rounds = _earlier_rounds(context)
        if self._limit is not None and self._rounds >= self._limit and request.purpose == "turn":
            # Rounds count even with no tools, since a model may call tools that it was never given.
            if (request.tools or self._rounds) and not self._is_closing:
                log = logging.getLogger("cyclops")
                log.warning(_AT_LIMIT, self._limit, extra={"cyclops_event": "round_limit"})
                self._is_closing = True
            told = (
                [UserMessage(content=_CLOSING_PROMPT, synthetic=True)] if self._is_closing else []
            )
            request = request.replace(may_call_tools=False, messages=[*request.messages, *told])
        reply = await call_next(request)
        self._rounds += bool(reply.tool_calls)
        return reply

    async def after_turn(self, turn: Turn, context: RunContext) -> Stop | None:
        if (
            self._rounds is None
        ):  # The turn is from before a resume. It may have been the closing one.
            self._rounds = _earlier_rounds(context)
            self._is_closing = self._rounds - bool(turn.results) >= (self._limit or math.inf)
        self._rounds += isinstance(turn.outcome, Continue) and not turn.results
        self._cut_offs = self._cut_offs + 1 if turn.reply.stop_reason == "length" else 0
        if self._is_closing:
            return Stop("max_iterations")
        return Stop("length") if self._cut_offs >= _MAX_CUT_OFFS else None


def _earlier_rounds(context: RunContext) -> int:
    """Count the rounds that the run had before a resume or a handoff."""
    messages = context.messages[context.run_start :]
    return sum(bool(m.tool_calls) for m in messages if isinstance(m, AssistantMessage))
