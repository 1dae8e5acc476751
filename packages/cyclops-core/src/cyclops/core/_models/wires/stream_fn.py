"""A model call through the user's own `stream_fn`, which does its own retries."""

import asyncio
from collections.abc import Callable
from typing import Any

from cyclops.core._data.callbacks import Context, StreamFn, StreamOptions, ToolSchema
from cyclops.core._data.errors import ProviderError
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.usage import Usage
from cyclops.core._models.history import valid_rounds
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import ModelRequest
from cyclops.core._models.thinking import reasoning_effort
from cyclops.toolkit import CancellationToken, RunAborted, maybe_await
from cyclops.toolkit._addons import call_soon


async def call_stream_fn(
    stream_fn: StreamFn,
    token: CancellationToken,
    on_usage: Callable[[Usage], None],
    request: ModelRequest,
    on_event: OnEvent,
) -> AssistantMessage:
    given, rounds = request.options, valid_rounds(request.messages)
    loop, cancelled = asyncio.get_running_loop(), asyncio.Event()
    context = Context(
        request.system_prompt,
        [each for message, results in rounds for each in (message, *results)],
        [
            ToolSchema(tool.name, tool.description, tool._parameters.schema)
            for tool in request.tools
        ],
    )
    options = StreamOptions(
        temperature=given.temperature,
        max_tokens=given.max_tokens,
        api_key=given.api_key,
        cancel_event=cancelled,
        reasoning=reasoning_effort(request.model, given.thinking_level),
        thinking_budgets=given.thinking_budgets,
        session_id=given.session_id,
        on_payload=given.on_payload,
        headers=request.model.headers,
        max_retry_delay_ms=given.max_retry_delay_ms,
        tool_choice=None if request.may_call_tools else "none",
        output_schema=request.output_schema,
    )
    unsubscribe = token._on_cancel(lambda: call_soon(loop, cancelled.set))
    try:
        stream: Any = await maybe_await(stream_fn(request.model, context, options))
        async for event in stream:
            if event.type in ("done", "error"):
                reply: AssistantMessage = event.message if event.type == "done" else event.error
                break
            await on_event(event)
        else:
            reply = await stream.result()
    except BaseException:
        cancelled.set()  # Nobody reads any more, so whatever feeds the stream should stop.
        raise
    finally:
        unsubscribe()
    if reply.stop_reason == "aborted":
        raise RunAborted(reply.error_message or "The run was aborted.")
    if reply.stop_reason == "error":
        raise ProviderError(reply.error_message or "The model call failed.")
    on_usage(reply.usage)
    return reply
