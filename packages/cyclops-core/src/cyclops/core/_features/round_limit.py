"""Ending a run that keeps calling tools: `max_iterations`, and calls that are always cut off."""

import dataclasses

from cyclops.core._data.messages import AssistantMessage, ToolCallContent
from cyclops.core._loop.feature import Feature, Incoming, Refuse, Stop, TurnResult
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit._addons import log

_MAX_CUT_OFFS = 3
_AT_LIMIT = "Reached max_iterations=%s: asking for a closing answer"


class RoundLimit(Feature):
    def __init__(self, run: Run, limit: int | None) -> None:
        self._run, self._limit = run, limit
        self._rounds = self._cut_offs = 0
        self._is_closing = False

    async def before_run(self, incoming: Incoming) -> None:
        earlier = self._run.messages[self._run.start :]  # On a resume, the rounds so far.
        self._rounds = sum(bool(getattr(each, "tool_calls", ())) for each in earlier)

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if request.purpose != "turn":
            return await inner(request, on_event)
        if self._limit is not None and self._rounds >= self._limit:
            # Rounds count even with no tools, since a model may call tools that it was never given.
            if (request.tools or self._rounds) and not self._is_closing:
                log.warning(_AT_LIMIT, self._limit, extra={"cyclops_event": "round_limit"})
                self._is_closing = True
            request = dataclasses.replace(request, may_call_tools=False)
        reply = await inner(request, on_event)
        self._rounds += bool(reply.tool_calls)
        return reply

    def screen_call(self, call: ToolCallContent) -> Refuse | None:
        return (
            Refuse("Not run: the limit on tool rounds was reached.") if self._is_closing else None
        )

    async def after_turn(self, turn: TurnResult) -> Stop | None:
        self._cut_offs = self._cut_offs + 1 if turn.reply.stop_reason == "length" else 0
        if self._is_closing:
            return Stop("max_iterations")
        return Stop("length") if self._cut_offs >= _MAX_CUT_OFFS else None
