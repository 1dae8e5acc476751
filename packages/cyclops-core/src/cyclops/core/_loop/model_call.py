"""A turn's model call: from the loop's need of a reply to that reply in the history."""

import asyncio
import copy
from collections.abc import Awaitable

from cyclops.core._data.errors import ProviderError
from cyclops.core._data.events import AgentMessageStartEvent, AgentMessageUpdateEvent
from cyclops.core._data.messages import AssistantMessage, taint_of
from cyclops.core._data.stream_events import AssistantMessageEvent
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import RunAborted
from cyclops.toolkit._addons import Interruptible, describe_error, log


async def get_reply(run: Run) -> AssistantMessage:
    """Never raises: a failure or an abort becomes a reply that records it."""
    status, (model, system_prompt, tools, options) = run.status, run.setup
    taint_outside_history: set[str] = set()

    async def forward(event: AssistantMessageEvent) -> None:
        partial: AssistantMessage = event.partial  # type: ignore[union-attr]
        is_first, status.streaming_message = status.streaming_message is None, partial
        if run.has_listeners:
            if is_first:
                await run.emit(AgentMessageStartEvent(partial), passes_on_cancel=True)
            if event.type != "start":
                await run.emit(AgentMessageUpdateEvent(partial, event), passes_on_cancel=True)
        if run.token.is_cancelled:
            raise RunAborted("The run was aborted.")

    def send(request: ModelRequest, on_event: OnEvent) -> Awaitable[AssistantMessage]:
        if request.messages is not run.messages:  # A feature may have added an outsider's text.
            taint_outside_history.update(taint_of(request.messages) - run.taint)
        return run.call_provider(request, on_event)

    request = ModelRequest(model, system_prompt, run.messages, list(tools.values()), options)
    try:
        with Interruptible(run.token):
            reply: AssistantMessage = await run.features.around("call_model", send)(
                request, forward
            )
    except (Exception, asyncio.CancelledError) as error:
        reply = _failed_reply(run, error)
    if taint_outside_history:
        taint = tuple(sorted(taint_outside_history.union(reply.taint)))
        reply = reply.model_copy(update={"taint": taint})
    has_started = status.streaming_message is not None
    await run.add(reply, has_started=has_started, saves=not _is_saved_with_first_call(run, reply))
    return reply


def _is_saved_with_first_call(run: Run, reply: AssistantMessage) -> bool:
    """Whether the journal's record of that call follows at once, with no person to wait for."""
    if not (run.may_join_saves and (calls := reply.tool_calls)):
        return False
    for call in calls:
        tool = run.setup.tools.get(call.name)
        if tool is None or run.features.may_hold(tool, run.taint):
            return False
    return True


def _failed_reply(run: Run, error: BaseException) -> AssistantMessage:
    """It keeps the text so far, but no tool call: nothing would answer it."""
    if run.failure is None or isinstance(error, asyncio.CancelledError):
        run.failure = error
    aborted = isinstance(run.failure, RunAborted | asyncio.CancelledError)
    text = "The run was aborted." if aborted else describe_error(run.failure)
    if not aborted and not isinstance(run.failure, ProviderError):
        log.warning("The run failed: %s", text, extra={"cyclops_event": "run_failed"})
    run.status.error_message, model, partial = text, run.setup.model, run.status.streaming_message
    if not isinstance(partial, AssistantMessage):
        partial = AssistantMessage(api=model.api, provider=model.provider, model=model.id)
    content = [copy.copy(block) for block in partial.content if block.type != "toolCall"]
    ending = {"stop_reason": "aborted" if aborted else "error", "error_message": text}
    return partial.model_copy(update={"content": content, **ending})
