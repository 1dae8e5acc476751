"""The model seam: everything between "the loop needs a reply" and the reply in the history."""

import asyncio
import copy
import dataclasses
from typing import Any

from cyclops.core._chat import to_chat, to_message
from cyclops.core._compaction import with_compaction
from cyclops.core._errors import ConfigurationError, ProviderError
from cyclops.core._events import AgentMessageStartEvent, AgentMessageUpdateEvent
from cyclops.core._llm.custom import call_stream_fn
from cyclops.core._llm.request import OnEvent, Request
from cyclops.core._messages import (
    AgentMessage,
    AssistantMessage,
    ToolResultMessage,
    UserMessage,
    taint_of,
)
from cyclops.core._response import as_chat_response
from cyclops.core._run import Run
from cyclops.core._stream_events import AssistantMessageEvent
from cyclops.toolkit import RunAborted
from cyclops.toolkit._cancellation import Interruptible
from cyclops.toolkit._errors import describe_error
from cyclops.toolkit._log import log
from cyclops.toolkit._runtime.threads import maybe_await


async def get_reply(run: Run) -> AssistantMessage:
    """Never raises: a failure or an abort becomes a reply that records it."""
    state = run.state
    passing_taint: set[str] = set()

    async def forward(event: AssistantMessageEvent) -> None:
        partial: AssistantMessage = event.partial  # type: ignore[union-attr]
        is_first, state._streaming_message = state._streaming_message is None, partial
        if is_first:
            await run.emit(AgentMessageStartEvent(partial))
        if event.type != "start":
            await run.emit(AgentMessageUpdateEvent(partial, event))
        if run.token.is_cancelled:
            raise RunAborted("The run was aborted.")

    async def ask(messages: list[Any]) -> AssistantMessage:
        request = await _request(run, messages)
        if request.messages is not messages:  # A callback may have added an outsider's text.
            passing_taint.update(taint_of(request.messages) - run.taint)
        return await _call_model(run, request, forward)

    try:
        with Interruptible(run.token):
            if run.settings.compaction:
                reply = await with_compaction(
                    run, ask, lambda aside: _call_model(run, aside, _ignore)
                )
            else:
                reply = await ask(run.messages)
    except (Exception, asyncio.CancelledError) as error:
        reply = _failed_reply(run, error)
    if passing_taint:
        reply = reply.model_copy(update={"taint": tuple(sorted(passing_taint.union(reply.taint)))})
    await run.add(reply, announced=state._streaming_message is not None)
    if reply.tool_calls:
        run.rounds += 1
    return reply


async def _request(run: Run, messages: list[Any]) -> Request:
    settings, output = run.settings, run.output
    if settings.transform_context is not None:
        messages = await maybe_await(settings.transform_context(list(messages), run.token))
    if settings.convert_to_llm is not None:
        messages = await maybe_await(settings.convert_to_llm(list(messages)))
    if messages is None:
        raise ConfigurationError("transform_context and convert_to_llm must return the messages.")
    if not {*map(type, messages)} <= {*AgentMessage.__args__}:
        messages = [typed for each in messages if (typed := _for_model(each)) is not None]
    if settings.transform_context is not None:
        messages = _mend_trim(messages, run.messages)
    # A model may call tools that it was never given.
    if run.at_round_limit and (run.tools or run.rounds) and run.stop_reason != "max_iterations":
        log.warning(
            "Reached max_iterations=%s: asking for a closing answer", settings.max_iterations
        )
        run.stop_reason = "max_iterations"
    return Request(
        run.model,
        output.instruct(run.system_prompt) if output else run.system_prompt,
        messages,
        list(run.tools.values()),
        run.thinking_level,
        may_call_tools=not (run.at_round_limit or (output and output.corrections)),
        output_schema=output.schema if output else None,
    )


def _mend_trim(kept: list[Any], history: list[Any]) -> list[Any]:
    """Widen a cut through a round to the whole round, and bring back the task if none is left."""
    if kept and isinstance(kept[0], ToolResultMessage):
        start = end = next((i for i, each in enumerate(history) if each is kept[0]), 0)
        while start and isinstance(history[start], ToolResultMessage):
            start -= 1
        kept = history[start:end] + kept
    if not any(isinstance(each, UserMessage) for each in kept):
        kept = [each for each in history if isinstance(each, UserMessage)][-1:] + kept
    return kept


def _for_model(value: Any) -> AgentMessage | None:
    """An app's own message is sent only if it has the role and the fields of one of ours."""
    message = to_message(value)
    if isinstance(message, AgentMessage):
        return message
    for kind in AgentMessage.__args__:
        if getattr(message, "role", None) == kind.model_fields["role"].default:
            return kind.model_validate(message, from_attributes=True)  # type: ignore[no-any-return]
    return None


async def _call_model(run: Run, request: Request, on_event: OnEvent) -> AssistantMessage:
    settings, model = run.settings, request.model
    run.check_budget()
    if run.caps_cost and model.cost is None and not (settings.router or settings.stream_fn):
        raise ConfigurationError(
            f"The budget caps cost, but {model} has no known price. "
            "Give one with get_model(..., cost=ModelCost(...)), or cap total_tokens instead."
        )
    if settings.get_api_key is not None:
        key = await maybe_await(settings.get_api_key(model.provider))
        request = dataclasses.replace(request, api_key=key)
    if run.hooks and run.overrides("on_llm_start"):
        system = (
            [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []
        )
        sent = [each for each in request.messages if not getattr(each, "error_message", None)]
        await run.notify("on_llm_start", [*system, *map(to_chat, sent)])
    try:
        if settings.stream_fn is not None:
            reply = await call_stream_fn(settings, request, run.token, on_event, run.spend)
        else:
            reply = await run.agent._client.complete(request, on_event, run.spend)
    except Exception as error:
        if not isinstance(error, RunAborted):
            await run.notify("on_llm_error", error)
        raise
    if run.hooks and run.overrides("on_llm_end"):
        await run.notify("on_llm_end", as_chat_response(reply))
    return reply


def _failed_reply(run: Run, error: BaseException) -> AssistantMessage:
    """It keeps the text so far, but no tool call: nothing would answer it."""
    if run.failure is None or isinstance(error, asyncio.CancelledError):
        run.failure = error
    aborted = isinstance(run.failure, RunAborted | asyncio.CancelledError)
    text = "The run was aborted." if aborted else describe_error(run.failure)
    if not aborted and not isinstance(run.failure, ProviderError):
        log.warning("The run failed: %s", text)
    run.state._error_message = text
    model = run.model
    partial = run.state._streaming_message or AssistantMessage(
        api=model.api, provider=model.provider, model=model.id
    )
    content = [copy.copy(block) for block in partial.content if block.type != "toolCall"]
    ending = {"stop_reason": "aborted" if aborted else "error", "error_message": text}
    return partial.model_copy(update={"content": content, **ending})


async def _ignore(event: AssistantMessageEvent) -> None:
    """A summary is not part of the conversation, so listeners do not hear it."""
