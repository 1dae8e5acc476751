"""Calling the user's `AgentHooks`, `before_tool_call` and `after_tool_call`."""

import asyncio
import copy
import json
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from cyclops.core._data import callbacks
from cyclops.core._data.approvals import denial_text
from cyclops.core._data.callbacks import AfterToolCall, AgentHooks, BeforeToolCall
from cyclops.core._data.chat_dicts import to_chat
from cyclops.core._data.messages import AssistantMessage, Json, ToolResultMessage, UserMessage
from cyclops.core._loop.feature import Feature, Incoming, ValidCall
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import AgentToolResult, Deny, RunAborted, ToolError, maybe_await


class AnswerHooks(Feature):
    """`on_run_start` and `on_run_end`, which only the entry points that give an answer call."""

    def __init__(self, hooks: Sequence[AgentHooks]) -> None:
        self._hooks = hooks

    async def before_run(self, incoming: Incoming) -> None:
        if incoming and isinstance(incoming[-1], UserMessage):
            await _notify(self._hooks, "on_run_start", incoming[-1].text)

    async def on_answer(self, text: str) -> None:
        await _notify(self._hooks, "on_run_end", text)


class Hooks(Feature):
    def __init__(
        self,
        run: Run,
        hooks: Sequence[AgentHooks],
        before_call: BeforeToolCall | None,
        after_call: AfterToolCall | None,
    ) -> None:
        self._run, self._hooks = run, hooks
        self._before_call, self._after_call = before_call, after_call

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if self._is_overridden("on_llm_start"):
            system = [
                {"role": "system", "content": text} for text in [request.system_prompt] if text
            ]
            sent = [to_chat(m) for m in request.messages if not getattr(m, "error_message", None)]
            await _notify(self._hooks, "on_llm_start", system + sent)
        try:
            reply = await inner(request, on_event)
        except (Exception, asyncio.CancelledError) as error:
            shown = error if isinstance(error, Exception) else RunAborted("The call was cut off.")
            await _notify(self._hooks, "on_llm_error", shown)
            raise
        if self._is_overridden("on_llm_end"):
            await _notify(self._hooks, "on_llm_end", _as_chat_response(reply))
        return reply

    async def edit_arguments(self, call: ValidCall) -> Json:
        name, args = call.call.name, copy.deepcopy(call.arguments)
        if self._before_call is not None:
            context = callbacks.BeforeToolCallContext(
                call.reply, call.call, args, self._context(), deps=self._run.deps
            )
            verdict = await maybe_await(self._before_call(context, self._run.token))
            if verdict is not None and verdict.block:
                raise ToolError(verdict.reason or "Tool execution was blocked")
            args = context.args
        for answer in await _notify(self._hooks, "on_tool_start", name, args):
            if isinstance(answer, Deny) or answer == "deny":
                raise ToolError(denial_text(name, answer))
        return args

    async def edit_result(
        self, call: ValidCall, result: ToolResultMessage, error: Exception | None
    ) -> ToolResultMessage:
        if self._after_call is not None:
            outcome = AgentToolResult(content=result.content, details=result.details)
            context = callbacks.AfterToolCallContext(
                call.reply,
                call.call,
                call.arguments,
                self._context(),
                outcome,
                result.is_error,
                deps=self._run.deps,
            )
            if (edit := await maybe_await(self._after_call(context, self._run.token))) is not None:
                changes = {key: value for key, value in vars(edit).items() if value is not None}
                result = ToolResultMessage(**dict(result) | changes)
        if error is not None:
            await _notify(self._hooks, "on_tool_error", call.call.name, call.arguments, error)
        else:
            await _notify(self._hooks, "on_tool_end", call.call.name, call.arguments, result.text)
        return result

    def _context(self) -> callbacks.AgentContext:
        setup = self._run.setup
        tools = [tool._as_given for tool in setup.tools.values()]
        return callbacks.AgentContext(setup.system_prompt, list(self._run.messages), tools)

    def _is_overridden(self, name: str) -> bool:
        """Whether any hook has this method of its own, so that its arguments are worth building."""
        methods = [getattr(getattr(each, name), "__func__", None) for each in self._hooks]
        return any(method is not getattr(AgentHooks, name) for method in methods)


async def _notify(hooks: Sequence[AgentHooks], name: str, *arguments: Any) -> list[Any]:
    return [await maybe_await(getattr(each, name)(*arguments)) for each in hooks]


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
        "message": {"tool_calls": None, **to_chat(reply)},
        "finish_reason": finish_reason,
    }
    response = {
        "id": reply.response_id,
        "model": reply.model,
        "choices": [choice],
        "usage": usage if used.total_tokens else None,
    }
    return json.loads(json.dumps(response), object_hook=lambda fields: SimpleNamespace(**fields))
