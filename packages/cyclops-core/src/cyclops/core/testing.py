"""For testing your own agents with no network: a scripted model, recordings, and replay."""

import itertools
from collections import deque
from dataclasses import dataclass
from typing import Any

from cyclops.core._agent.session_replay import replay_session
from cyclops.core._data import stream_events as events
from cyclops.core._data.callbacks import Context, StreamOptions
from cyclops.core._data.errors import ReplayMismatch
from cyclops.core._data.messages import AssistantMessage, ToolCallContent
from cyclops.core._data.model import Model
from cyclops.core._data.usage import Usage
from cyclops.core._models.adapters.stream_fn import StreamFnAdapter
from cyclops.core._models.reply_writer import ReplyWriter
from cyclops.core._models.request import ModelRequest
from cyclops.core._recording.recording import Recording
from cyclops.toolkit import CyclopsError, TextContent, maybe_await

__all__ = ["Recording", "ReplayMismatch", "ScriptedModel", "replay_session", "tool_call"]

_call_numbers = itertools.count(1)


def tool_call(name: str, /, **arguments: Any) -> ToolCallContent:
    """A scripted call of a tool: `tool_call("add", a=1, b=2)`."""
    return ToolCallContent(id=f"call_{next(_call_numbers)}", name=name, arguments=arguments)


@dataclass
class _Request(Context):
    model: Model
    options: StreamOptions


class ScriptedModel:
    """Pass it as `stream_fn`, or as a model's `adapter`. It keeps what it gets in `requests`.

    It gives one reply for each request.
    A reply is text, a `tool_call`, a list of those, an `AssistantMessage`, an exception to raise,
    or a function of the request that returns any of these.
    """

    def __init__(self, *replies: Any) -> None:
        self._replies: deque[Any] = deque(replies)
        self._measured: list[Any] = []  # The messages of the last request.
        self._measured_chars = 0
        self.requests: list[_Request] = []
        """Each has `system_prompt`, `messages`, `tools`, `model` and `options`."""

    async def __call__(
        self, model: Model, context: Context, options: StreamOptions
    ) -> events.AssistantMessageEventStream:
        request = _Request(context.system_prompt, context.messages, context.tools, model, options)
        self.requests.append(request)
        if not self._replies:
            raise CyclopsError(f"The script has no reply for request {len(self.requests)}.")
        reply = self._replies.popleft()
        reply = await maybe_await(reply(request)) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        if not isinstance(reply, AssistantMessage):
            items = reply if isinstance(reply, list) else [reply]
            blocks = [TextContent(text=item) if isinstance(item, str) else item for item in items]
            has_calls = any(isinstance(block, ToolCallContent) for block in blocks)
            reply = AssistantMessage(
                content=blocks,
                provider=model.provider,
                model=model.id,
                stop_reason="toolUse" if has_calls else "stop",
                usage=self._estimated_usage(request, blocks),
            )
        stream = events.AssistantMessageEventStream()
        for event in (*events.events_of(reply), events.DoneEvent(reply.stop_reason, reply)):
            stream.push(event)
        return stream

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        """Answer as a `ModelAdapter`."""
        await StreamFnAdapter(self).send(request, reply)

    def _estimated_usage(self, request: _Request, reply: list[Any]) -> Usage:
        """Four characters to a token, so that a test can try a `Budget`."""
        if request.messages[: len(self._measured)] != self._measured:
            self._measured, self._measured_chars = [], 0
        for message in request.messages[len(self._measured) :]:
            self._measured_chars += len(_as_text(getattr(message, "content", "")))
        self._measured = list(request.messages)
        fixed = [request.system_prompt, *(f"{t.description}{t.parameters}" for t in request.tools)]
        read = (self._measured_chars + sum(map(len, fixed))) // 4 + 1
        written = len(_as_text(reply)) // 4 + 1
        return Usage(input=read, output=written, total_tokens=read + written)


def _as_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(str(getattr(b, "arguments", None) or getattr(b, "text", "")) for b in content)
