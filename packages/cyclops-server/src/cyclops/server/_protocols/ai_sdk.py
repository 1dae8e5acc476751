"""The AI SDK's UI message stream: its requests, and a run as its chunks."""

import uuid
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal

from cyclops.core import AssistantMessage, PendingApproval, TextContent, ToolResultMessage
from cyclops.server._http.bodies import Body, Json, as_events
from cyclops.server._runs.notes import is_prompt, saved_id
from cyclops.server._runs.steps import (
    Calls,
    Delta,
    End,
    Result,
    Step,
    calls_step,
    shown_text,
    thinking_of,
)
from cyclops.server._runs.submission import (
    Block,
    ClientPrompt,
    Id,
    Reply,
    Submission,
    Tools,
    attachment_from_url,
    attachments_of,
    user_message,
)

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_PART_TYPES = {"text": "text", "thinking": "reasoning"}


class _Approval(Body):
    id: Id
    approved: bool | None = None
    reason: str | None = None


class _Part(Body):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    provider_executed: bool | None = None
    output: Any = None
    error_text: str = ""
    approval: _Approval | None = None

    def block(self) -> Block:
        if self.type == "file":
            return attachment_from_url(self.url, self.media_type, self.filename)
        return TextContent(text=self.text if self.type == "text" else "")


class _Message(Body):
    id: Id
    role: str
    parts: list[_Part]


class ChatRequest(Body):
    id: str
    messages: list[_Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Id | None = None
    tools: Tools | None = None

    def submission(self) -> Submission:
        """Only the client's last assistant message, and what follows it, can be new."""
        latest = [*takewhile(lambda m: m.role != "assistant", reversed(self.messages))][::-1]
        reply = self.messages[-len(latest) - 1].parts if len(latest) < len(self.messages) else []
        last_step = takewhile(lambda part: part.type != "step-start", reversed(reply))
        return Submission(
            prompts=[
                ClientPrompt(message.id, user_message([part.block() for part in message.parts]))
                for message in latest
                if message.role == "user"
            ],
            replies={
                part.approval.id: Reply(part.approval.model_dump(exclude={"id"}), is_result=False)
                for part in reply
                if part.state == "approval-responded" and part.approval
            },
            results={
                part.tool_call_id: f"Error: {part.error_text}" if part.error_text else part.output
                for part in last_step
                if part.tool_call_id
                and part.state in ("output-available", "output-error")
                and not part.provider_executed
            },
            tools=self.tools or [],
            from_protocol=True,
            regenerate=self.trigger == "regenerate-message",
            request_id=self.message_id,
        )


class AiSdkWriter:
    """The client runs any call that lacks `providerExecuted`, so only its own tools' calls do."""

    def __init__(self, request: ChatRequest | None) -> None:
        last = request.messages[-1] if request and request.messages else None
        continued = last if last and last.role == "assistant" else None
        self._message_id = continued.id if continued else uuid.uuid4().hex
        parts = continued.parts if continued else []
        # The client fails on a chunk for a call that its message lacks.
        self._calls = {part.tool_call_id: part for part in parts if part.tool_call_id}
        self._reply_id: str | None = None
        self._open: Delta | None = None

    def opening(self) -> str:
        chunks: list[Json] = [{"type": "start", "messageId": self._message_id}]
        for id, part in self._calls.items():
            # A sub-agent's call has no result of its own in this conversation.
            if "/" in id and part.state == "approval-responded" and part.approval:
                text = "Approved." if part.approval.approved else "Denied."
                chunks += self._chunks(Result(id, text, not part.approval.approved))
        return as_events(chunks)

    def write(self, steps: Sequence[Step]) -> str:
        text = as_events([chunk for step in steps for chunk in self._chunks(step)])
        return f"{text}data: [DONE]\n\n" if isinstance(steps[-1], End) else text

    def _chunks(self, step: Step) -> Iterator[Json]:
        if self._open and not (isinstance(step, Delta) and step[:2] == self._open[:2]):
            yield {"type": f"{_PART_TYPES[self._open.kind]}-end", "id": self._open.reply_id}
            self._open = None
        if isinstance(step, Delta):
            yield from self._in_step(step.reply_id)
            if self._open is None:
                self._open = step
                yield {"type": f"{_PART_TYPES[step.kind]}-start", "id": step.reply_id}
            yield {
                "type": f"{_PART_TYPES[step.kind]}-delta",
                "id": step.reply_id,
                "delta": step.text,
            }
        elif isinstance(step, Calls):
            for call in step.calls:
                yield from self._in_step(step.reply_id)
                yield self._input(call.id, call.name, call.arguments, in_browser=False)
        elif isinstance(step, End):
            yield from self._ending(step)
        elif (part := self._calls.get(step.call_id)) and not str(part.state).startswith("output"):
            id = {"toolCallId": step.call_id}
            if step.is_error and part.approval and part.approval.approved is False:
                yield {"type": "tool-output-denied", **id}
            elif step.is_error:
                yield {"type": "tool-output-error", **id, "errorText": step.text}
            else:
                yield {"type": "tool-output-available", **id, "output": step.text}

    def _in_step(self, reply_id: str | None) -> Iterator[Json]:
        if reply_id != self._reply_id:
            yield from [{"type": "finish-step"}] if self._reply_id else []
            yield from [{"type": "start-step"}] if reply_id else []
            self._reply_id = reply_id

    def _input(self, id: str, name: str, arguments: Json, *, in_browser: bool) -> Json:
        call = {"toolCallId": id, "providerExecuted": not in_browser}
        self._calls[id] = _Part.model_validate({"type": "tool", "state": "input-available", **call})
        return {"type": "tool-input-available", **call, "toolName": name, "input": arguments}

    def _ending(self, end: End) -> Iterator[Json]:
        if end.error is not None:
            yield {"type": "error", "errorText": end.error}
        for call in sorted(end.decidable, key=lambda call: call.tool_call_id not in self._calls):
            yield from self._request(call)
        if end.awaiting_others:
            yield {
                "type": "data-waiting",
                "data": [c.name for c in end.awaiting_others],
                "transient": True,
            }
        yield from self._in_step(None)
        reason = _finish_reason(end)
        yield {"type": "abort"} if end.was_stopped else {"type": "finish", "finishReason": reason}

    def _request(self, call: PendingApproval) -> Iterator[Json]:
        id, is_external = call.tool_call_id, call.kind == "external"
        if (part := self._calls.get(id)) is None:
            # This is a sub-agent's call, and gets a step of its own. The client sends answers only
            # once every call of a step has one, which the call that started the sub-agent lacks.
            yield from self._in_step("pause")
        if part is None or (is_external and part.provider_executed):
            yield self._input(id, call.name, call.arguments, in_browser=is_external)
        elif part.state == "input-available" and not is_external:
            # A hook may have changed the arguments, and a person must see those that will run.
            yield self._input(id, call.name, call.arguments, in_browser=False)
        if not is_external:
            yield {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": id}


def _finish_reason(end: End) -> str:
    if end.error:
        return "error"
    if end.decidable:
        return "tool-calls"
    return "length" if end.reached_length_limit else "stop"


def ui_messages(messages: Sequence[Any], decidable: Sequence[PendingApproval]) -> list[Json]:
    """The saved history, for `useChat({ messages })`."""
    shown: list[Json] = []
    calls: dict[str, Json] = {}
    for position, message in enumerate(messages):
        text = [{"type": "text", "text": message.text}] if message.text else []
        if is_prompt(message):
            files = [
                {
                    "type": "file",
                    "mediaType": f.mime_type,
                    "url": f"data:{f.mime_type};base64,{f.data}",
                }
                for f in attachments_of(message)
            ]
            shown.append({"id": saved_id(position, message), "role": "user", "parts": text + files})
        elif isinstance(message, AssistantMessage):
            if not shown or shown[-1]["role"] == "user":
                shown.append({"id": saved_id(position, message), "role": "assistant", "parts": []})
            calls = {
                c.id: _tool_part(c.id, c.name, c.arguments) for c in calls_step("", message).calls
            }
            thought = [{"type": "reasoning", "text": t} for t in [thinking_of(message)] if t]
            shown[-1]["parts"] += [{"type": "step-start"}, *thought, *text, *calls.values()]
        elif isinstance(message, ToolResultMessage) and (part := calls.get(message.tool_call_id)):
            state, key = ("error", "errorText") if message.is_error else ("available", "output")
            part |= {"state": f"output-{state}", key: shown_text(message)}
    for call in decidable:
        if (part := calls.get(call.tool_call_id)) is None:
            part = _tool_part(call.tool_call_id, call.name, call.arguments)
            shown[-1]["parts"] += [{"type": "step-start"}, part]
        asked = {"state": "approval-requested", "approval": {"id": call.id}}
        part |= {"providerExecuted": False} if call.kind == "external" else asked
        part["input"] = call.arguments
    return shown


def _tool_part(id: str, name: str, arguments: Json) -> Json:
    call = {"toolCallId": id, "state": "input-available", "input": arguments}
    return {"type": f"tool-{name}", **call, "providerExecuted": True}
