"""Showing what happens when a conversation outgrows the model's context window."""

from cyclops.cli._terminal.output import note
from cyclops.core import (
    AssistantMessage,
    CallModel,
    ContextOverflowError,
    Middleware,
    ModelRequest,
    RunContext,
)


class ShowCompaction(Middleware):
    """Reports overflows and summaries, which it sees because it runs inside compaction."""

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        if request.purpose == "summary":
            note("Summarising earlier messages to make room.")
        try:
            return await call_next(request)
        except ContextOverflowError:
            note("warning: The request did not fit the model. --context-window states its size.")
            raise
