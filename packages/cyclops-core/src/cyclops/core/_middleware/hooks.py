"""Calling the user's `AgentHooks`, `before_tool_call` and `after_tool_call`."""

import asyncio
import copy
import json
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from cyclops.core import (
    AfterToolCallContext,
    AgentContext,
    AgentHooks,
    AgentToolResult,
    AssistantMessage,
    BeforeToolCallContext,
    CallModel,
    CallTool,
    ChangeArguments,
    Deny,
    Middleware,
    ModelRequest,
    RunAborted,
    RunContext,
    ToolCallRequest,
    ToolError,
    ToolResultMessage,
)
from cyclops.toolkit import BaseTool, maybe_await

Callback = Callable[..., Any] | None


def hook_middleware(
    hooks: Sequence[AgentHooks], before_call: Callback, after_call: Callback
) -> Iterator[Middleware]:
    """Make only the middleware that these hooks need, since a tool wrapper costs an extra save."""
    if _any_overrides(hooks, "on_llm_start", "on_llm_end", "on_llm_error"):
        yield ModelHooks(hooks)
    if before_call or _any_overrides(hooks, "on_tool_start"):
        yield BeforeToolHooks(hooks, before_call)
    if after_call or _any_overrides(hooks, "on_tool_end", "on_tool_error"):
        yield AfterToolHooks(hooks, after_call)


class ModelHooks(Middleware):
    def __init__(self, hooks: Sequence[AgentHooks]) -> None:
        self._hooks = hooks

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        if _any_overrides(self._hooks, "on_llm_start"):
            sent = [
                m.to_chat_dict() for m in request.messages if not getattr(m, "has_failed", False)
            ]
            if request.system_prompt:
                sent.insert(0, {"role": "system", "content": request.system_prompt})
            await notify(self._hooks, "on_llm_start", sent)
        try:
            reply = await call_next(request)
        except (Exception, asyncio.CancelledError) as error:
            shown = error if isinstance(error, Exception) else RunAborted("The call was cut off.")
            await notify(self._hooks, "on_llm_error", shown)
            raise
        if _any_overrides(self._hooks, "on_llm_end"):
            await notify(self._hooks, "on_llm_end", _as_chat_response(reply))
        return reply


class BeforeToolHooks(Middleware):
    def __init__(self, hooks: Sequence[AgentHooks], before_call: Callback) -> None:
        self._hooks, self._before_call = hooks, before_call

    def may_require_approval(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return False

    async def check_tool_call(
        self, call: ToolCallRequest, context: RunContext
    ) -> Deny | ChangeArguments | None:
        if call.is_recheck:  # Hooks fire once for each call.
            return None
        arguments = copy.deepcopy(call.arguments)
        if self._before_call is not None:
            before = BeforeToolCallContext(
                call.reply, call.as_written, arguments, _agent_context(context), deps=context.deps
            )
            verdict = await maybe_await(self._before_call(before, context.cancellation))
            if verdict is not None and verdict.block:
                raise ToolError(verdict.reason or "Tool execution was blocked")
            arguments = before.args
        for answer in await notify(self._hooks, "on_tool_start", call.name, arguments):
            if isinstance(answer, Deny) or answer == "deny":
                return answer if isinstance(answer, Deny) else Deny()
        return None if arguments == call.arguments else ChangeArguments(arguments)


class AfterToolHooks(Middleware):
    def __init__(self, hooks: Sequence[AgentHooks], after_call: Callback) -> None:
        self._hooks, self._after_call = hooks, after_call

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        result, arguments = await call_next(call), copy.deepcopy(call.arguments)
        if self._after_call is not None:
            after = AfterToolCallContext(
                call.reply,
                call.as_written,
                arguments,
                _agent_context(context),
                AgentToolResult(content=result.content, details=result.details),
                result.is_error,
                deps=context.deps,
            )
            if (
                edit := await maybe_await(self._after_call(after, context.cancellation))
            ) is not None:
                changes = {key: value for key, value in vars(edit).items() if value is not None}
                result = ToolResultMessage(**dict(result) | changes)
        if call.error is not None:
            await notify(self._hooks, "on_tool_error", call.name, arguments, call.error)
        else:
            await notify(self._hooks, "on_tool_end", call.name, arguments, result.text)
        return result


async def notify(hooks: Sequence[AgentHooks], name: str, *arguments: Any) -> list[Any]:
    return [await maybe_await(getattr(hook, name)(*arguments)) for hook in hooks]


def _any_overrides(hooks: Sequence[AgentHooks], *names: str) -> bool:
    """Whether any of the hooks overrides any of these methods."""
    return any(
        getattr(getattr(hook, name), "__func__", None) is not getattr(AgentHooks, name)
        for hook in hooks
        for name in names
    )


def _agent_context(context: RunContext) -> AgentContext:
    return AgentContext(context.system_prompt, context.messages, context.tools)


def _as_chat_response(reply: AssistantMessage) -> Any:
    """The reply with the attributes of OpenAI's response object."""
    used = reply.usage
    usage = {
        "prompt_tokens": used.input + used.cache_read + used.cache_write,
        "completion_tokens": used.output,
        "total_tokens": used.total_tokens,
    }
    finish_reason = "tool_calls" if reply.stop_reason == "toolUse" else reply.stop_reason
    choice = {
        "index": 0,
        "message": {"tool_calls": None, **reply.to_chat_dict()},
        "finish_reason": finish_reason,
    }
    response = {
        "id": reply.response_id,
        "model": reply.model,
        "choices": [choice],
        "usage": usage if used.total_tokens else None,
    }
    return json.loads(json.dumps(response), object_hook=lambda fields: SimpleNamespace(**fields))
