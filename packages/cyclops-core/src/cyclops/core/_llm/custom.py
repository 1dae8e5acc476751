"""A model call through the user's own `stream_fn`."""

import asyncio
from collections.abc import Callable

from cyclops.core._config import Settings
from cyclops.core._errors import ProviderError
from cyclops.core._llm.encoder import groups
from cyclops.core._llm.model import reasoning_effort
from cyclops.core._llm.request import Context, OnEvent, Request, StreamOptions, ToolSchema
from cyclops.core._messages import AssistantMessage
from cyclops.core._usage import Usage
from cyclops.toolkit import CancellationToken, RunAborted
from cyclops.toolkit._cancellation import call_soon
from cyclops.toolkit._runtime.threads import maybe_await


async def call_stream_fn(
    settings: Settings,
    request: Request,
    token: CancellationToken,
    on_event: OnEvent,
    on_usage: Callable[[Usage], None],
) -> AssistantMessage:
    assert settings.stream_fn is not None
    loop, cancelled = asyncio.get_running_loop(), asyncio.Event()
    context = Context(
        request.system_prompt,
        [each for message, results in groups(request.messages) for each in (message, *results)],
        [
            ToolSchema(tool.name, tool.description, tool._parameters.schema)
            for tool in request.tools
        ],
    )
    options = StreamOptions(
        temperature=settings.temperature,
        max_tokens=request.max_tokens or settings.max_tokens,
        api_key=request.api_key or settings.api_key,
        cancel_event=cancelled,
        reasoning=reasoning_effort(request.model, request.thinking_level),
        thinking_budgets=settings.thinking_budgets,
        session_id=settings.session_id,
        on_payload=settings.on_payload,
        headers=request.model.headers,
        max_retry_delay_ms=settings.max_retry_delay_ms,
        tool_choice=None if request.may_call_tools else "none",
        output_schema=request.output_schema,
    )
    forget = token._on_cancel(lambda: call_soon(loop, cancelled.set))
    try:
        stream = await maybe_await(settings.stream_fn(request.model, context, options))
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
        forget()
    if reply.stop_reason == "aborted":
        raise RunAborted(reply.error_message or "The run was aborted.")
    if reply.stop_reason == "error":
        raise ProviderError(reply.error_message or "The model call failed.")
    on_usage(reply.usage)
    return reply
