"""The middleware that the server adds to every agent."""

import asyncio
import time
from collections.abc import Sequence
from weakref import WeakMethod

from cyclops.core import (
    AssistantMessage,
    CallModel,
    CallTool,
    Middleware,
    ModelRequest,
    RunContext,
    ToolCallRequest,
    ToolResultMessage,
)
from cyclops.core._addons import SessionHandle, on_retry
from cyclops.server._decisions import Record
from cyclops.server._runs import notes
from cyclops.server._runs.live_run import LiveRun
from cyclops.server._runs.submission import short_hash
from cyclops.toolkit import ToolError, run_in_thread
from cyclops.toolkit._addons import patch_of_call


class RecordModelCalls(Middleware):
    """Notes each model call's times and usage for the timeline, also in sub-agents."""

    def __init__(self, live: LiveRun) -> None:
        self._live = live

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        live = self._live
        reply = None
        start = _now()
        outer = on_retry.set(WeakMethod(live.note_retry))
        live.asked_at, live.retries = start, 0
        try:
            reply = await call_next(request)
            return reply
        finally:
            on_retry.reset(outer)
            live.asked_at = None
            call = {"name": request.model.id, "purpose": request.purpose, "depth": context.depth}
            call |= {"start": start, "end": _now(), "usage": reply and reply.usage.model_dump()}
            SessionHandle(live.agent).set_note(notes.MODEL_CALL, call)


class RequireShownPatch(Middleware):
    """An approved edit runs only while it would make the change that the person saw."""

    reaches_sub_agents = False

    def __init__(self, records: Sequence[Record]) -> None:
        self._records, self._one_at_a_time = records, asyncio.Lock()

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        async with self._one_at_a_time if "path" in call.arguments else asyncio.Lock():
            for record in self._records:
                if record.call.tool_call_id == call.id and record.call.arguments == call.arguments:
                    patch = await run_in_thread(lambda: patch_of_call(call.tool, call.arguments))
                    # With no patch the tool refuses the call itself, and says why.
                    if patch and digest_of_patch(patch) != digest_of_patch(record.shown or ""):
                        raise ToolError(
                            "Not run: the file has changed since this edit was approved, so it "
                            "would not make the change that was shown. Read the file again."
                        )
            return await call_next(call)


def digest_of_patch(patch: str) -> str:
    """Line numbers are left out, since an edit further up moves them and changes nothing."""
    lines = [line for line in patch.splitlines() if not line.startswith("@@")]
    return short_hash("\n".join(lines), 32)


def _now() -> int:
    return time.time_ns() // 1_000_000
