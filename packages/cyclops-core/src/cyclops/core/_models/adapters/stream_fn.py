"""The user's `stream_fn`, as an adapter."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from cyclops.core import (
    AssistantMessage,
    AssistantMessageEventStream,
    ConfigurationError,
    Context,
    ModelRequest,
    ReplyWriter,
    RunAborted,
    StreamOptions,
    ToolSchema,
)
from cyclops.core._models.adapters.common.failures import incomplete_reply, provider_error
from cyclops.core._models.adapters.common.thinking import reasoning_effort
from cyclops.toolkit import maybe_await


class StreamFnAdapter:
    def __init__(self, stream_fn: Callable[..., Any]) -> None:
        self._stream_fn = stream_fn

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        cancelled = asyncio.Event()
        try:
            message = await _read(await self._open(request, cancelled), reply)
        except BaseException:
            cancelled.set()  # Nobody reads any more, so whatever feeds the stream should stop.
            raise
        if message.stop_reason == "aborted":
            raise RunAborted(message.error_message or "The run was aborted.")
        if message.stop_reason == "error":
            text = message.error_message or "The model call failed."
            known = provider_error(None, text)
            raise type(known)(text, retryable=known.retryable)
        reply.finish_with(message)

    async def _open(self, request: ModelRequest, cancelled: asyncio.Event) -> Any:
        model: Any = request.model.model_copy(update={"adapter": None})
        tools = [ToolSchema(t.name, t.description, t.parameters_schema) for t in request.tools]
        reasoning: Any = reasoning_effort(model, request.thinking_level)
        options = StreamOptions(
            temperature=request.temperature,
            max_tokens=request.max_tokens,
            api_key=model.api_key,
            cancel_event=cancelled,
            reasoning=reasoning,
            thinking_budgets=request.thinking_budgets,
            session_id=request.session_id,
            on_payload=request.on_payload,
            headers=model.headers,
            max_retry_delay_ms=request.max_retry_delay_ms,
            tool_choice=None if request.may_call_tools else "none",
            output_schema=request.output_schema,
        )
        context = Context(request.system_prompt, list(request.messages), tools)
        stream = await maybe_await(self._stream_fn(model, context, options))
        if not hasattr(stream, "__aiter__"):
            raise ConfigurationError(
                f"stream_fn returned {type(stream).__name__}, but must return an "
                "AssistantMessageEventStream."
            )
        return stream


async def _read(stream: Any, reply: ReplyWriter) -> AssistantMessage:
    if isinstance(stream, AssistantMessageEventStream) and not stream.has_ended:
        for task in filter(partial(_is_about_to_feed, stream), asyncio.all_tasks()):
            stream._watch(task)  # noqa: SLF001
    async for event in stream:
        if event.type in ("done", "error"):
            message: AssistantMessage = event.message if event.type == "done" else event.error
            return message
        reply.forward(event)
        if event.type != "start":  # Until a block arrives, the call can still be retried.
            await reply.flush()
    if not hasattr(stream, "result"):
        raise incomplete_reply()
    result: AssistantMessage = await stream.result()
    return result


def _is_about_to_feed(stream: object, task: "asyncio.Task[Any]") -> bool:
    """Whether the task holds the stream, and so might fail before it pushes a first event."""
    work: Any = task.get_coro()
    if not inspect.iscoroutine(work) or work.cr_running:
        return False
    given = inspect.getcoroutinelocals(work)
    held = getattr(given.get("self"), "__dict__", {})
    return any(value is stream for value in (*given.values(), *held.values()))
