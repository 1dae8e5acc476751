"""AG-UI: its requests, and a run as its events."""

import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from cyclops.core import AssistantMessage, PendingApproval, TextContent, ToolResultMessage
from cyclops.core._addons import Conversation
from cyclops.server._http.bodies import Body, Json, as_events, at_most
from cyclops.server._http.failures import Refusal
from cyclops.server._protocols.history import History, latest_messages
from cyclops.server._runs.answers import VERDICT_SCHEMA, RawDecision, form_of, question_of
from cyclops.server._runs.notes import STATE, is_prompt, prompt_ids, saved_id
from cyclops.server._runs.steps import (
    Calls,
    Delta,
    End,
    Result,
    State,
    Step,
    shown_calls,
    shown_text,
    thinking_of,
)
from cyclops.server._runs.stream import Stream
from cyclops.server._runs.submission import (
    MAX_PARTS,
    Block,
    ClientPrompt,
    Id,
    Submission,
    Tools,
    attachment,
    attachment_from_url,
    attachments_of,
    require_whole,
)


class _Source(Body):
    type: str
    value: str
    mime_type: str = ""


class _Part(Body):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: Any = None

    def block(self) -> Block:
        if self.type == "text":
            return TextContent(text=self.text)
        if self.source is None:
            raise Refusal(400, f"A part of the type {self.type!r} needs a source with its data.")
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        read = attachment if self.source.type == "data" else attachment_from_url
        return read(self.source.value, self.source.mime_type, name and str(name))


class _Message(Body):
    id: Id
    role: str
    content: str | Annotated[list[_Part], at_most(MAX_PARTS)] | Json | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def blocks(self) -> list[Block]:
        if isinstance(self.content, list):
            return [part.block() for part in self.content]
        return [TextContent(text=self.content)] if isinstance(self.content, str) else []

    def result(self) -> object:
        if self.error:
            return f"Error: {self.error}"
        return self.blocks() if isinstance(self.content, list) else self.content


class _Resume(Body):
    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Body):
    thread_id: str
    run_id: Id = Field(default_factory=lambda: uuid.uuid4().hex)
    messages: History
    tools: Tools | None = None
    resume: Annotated[list[_Resume], at_most(MAX_PARTS)] | None = None
    context: Annotated[list[Any], at_most(MAX_PARTS)] | None = None
    state: Any = None
    forwarded_props: Any = None

    def submission(self) -> Submission:
        _, latest = latest_messages(self.messages, _Message)
        props = self.forwarded_props if isinstance(self.forwarded_props, dict) else {}
        results = {m.tool_call_id: m for m in latest if m.role == "tool" and m.tool_call_id}
        require_whole([self.resume, self.context, self.state, self.tools, results])
        return Submission(
            prompts=[ClientPrompt(m.id, m.blocks) for m in latest if m.role == "user"],
            results={id: message.result() for id, message in results.items()},
            raw_decisions={
                entry.interrupt_id: RawDecision(entry.payload)
                if entry.status == "resolved"
                else RawDecision(False, is_result=False)
                for entry in self.resume or ()
            },
            tools=self.tools or [],
            from_protocol=True,
            regenerate=props.get("regenerate") is True,
            request_id=self.run_id,
            sent={"context": self.context or [], "state": self.state},
        )


class AgUiWriter:
    def __init__(self, request: RunInput) -> None:
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._browser_tools = {tool.name for tool in request.tools or ()}
        sent = [message for message in request.messages if isinstance(message, dict)]
        self._answered = {str(message.get("toolCallId")) for message in sent}
        self._sent_reasoning = {  # The length of each, by its id.
            str(m.get("id")): len(str(m.get("content")))
            for m in sent
            if m.get("role") == "reasoning"
        }
        self._kept_reasoning: dict[str, int] = {}  # How many characters to leave out, by id.
        self._open: Delta | None = None

    def opening(self, stream: Stream | None = None) -> str:
        events: list[Json] = [{"type": "RUN_STARTED", **self._ids}]
        if stream and stream.is_repeat:
            # This replaces whatever the client has of the answer, which it then gets again.
            shown, state = _as_messages(stream.saved, stream.start), stream.saved.notes.get(STATE)
            self._answered = set()
            if not any(message["role"] == "reasoning" for message in shown):
                # The client then keeps its own, so reasoning that it has must be continued.
                self._kept_reasoning = dict(self._sent_reasoning)
            events.append({"type": "MESSAGES_SNAPSHOT", "messages": shown})
            events += self._events(State(state["state"])) if state else ()
        return as_events(events)

    def write(self, steps: Sequence[Step]) -> str:
        return as_events([event for step in steps for event in self._events(step)])

    def _events(self, step: Step) -> Iterator[Json]:
        if self._open and not self._open.is_continued_by(step):
            yield from _boundary_events(self._open, is_start=False)
            self._open = None
        if isinstance(step, Delta):
            if self._open is None:
                self._open = step
                yield from _boundary_events(step, is_start=True)
            kind = "TEXT_MESSAGE_CONTENT" if step.kind == "text" else "REASONING_MESSAGE_CONTENT"
            known = self._kept_reasoning.get(message_id := _message_id(step), 0)
            if known:
                self._kept_reasoning[message_id] = max(0, known - len(step.text))
            if text := step.text[known:]:
                yield {"type": kind, "messageId": message_id, "delta": text}
        elif isinstance(step, Calls):
            for call in step.calls:
                id = {"toolCallId": call.id}
                named = {"toolCallName": call.name, "parentMessageId": step.reply_id}
                yield {"type": "TOOL_CALL_START", **id, **named}
                yield {"type": "TOOL_CALL_ARGS", **id, "delta": json.dumps(call.arguments)}
                yield {"type": "TOOL_CALL_END", **id}
                self._answered.discard(call.id)  # Some models use one id in every turn.
        elif isinstance(step, State):
            yield {"type": "STATE_SNAPSHOT", "snapshot": step.state}
        elif isinstance(step, End):
            yield from self._ending(step)
        elif isinstance(step, Result) and step.call_id not in self._answered:
            ids = {"messageId": step.id, "toolCallId": step.call_id}
            yield {"type": "TOOL_CALL_RESULT", **ids, "content": step.text, "role": "tool"}

    def _ending(self, end: End) -> Iterator[Json]:
        if end.error is not None:
            yield {"type": "RUN_ERROR", "message": end.error}
            return
        # An interrupt would keep the client from sending anything else, so this is a custom event.
        if end.awaiting_others:
            yield {
                "type": "CUSTOM",
                "name": "waiting",
                "value": [c.name for c in end.awaiting_others],
            }
        in_browser = [
            call for call in end.decidable
            if call.kind == "external" and call.name in self._browser_tools
        ]  # fmt: skip
        outcome: Json = {"type": "cancelled" if end.was_stopped else "success"}
        if interrupts := [_interrupt(call) for call in end.decidable if call not in in_browser]:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif in_browser:
            outcome["pendingToolCallIds"] = [call.tool_call_id for call in in_browser]
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def _as_messages(saved: Conversation, count: int) -> list[Json]:
    shown: list[Json] = []
    messages: Sequence[Any] = saved.messages
    ids = prompt_ids(messages, saved.notes)
    for position, message in enumerate(messages[:count]):
        id = ids.get(position) or saved_id(position, message)
        fields = {"id": id, "role": message.role, "content": shown_text(message)}
        if isinstance(message, ToolResultMessage):
            shown.append(fields | {"role": "tool", "toolCallId": message.tool_call_id})
        elif isinstance(message, AssistantMessage):
            calls = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                }
                for call in shown_calls(message)
            ]
            if thinking := thinking_of(message):
                shown.append({"id": f"{id}-thinking", "role": "reasoning", "content": thinking})
            if calls or message.text:
                shown.append(fields | {"toolCalls": calls} if calls else fields)
        elif is_prompt(message):
            files = [
                {
                    "type": "image" if file.type == "image" else "document",
                    "source": {"type": "data", "value": file.data, "mimeType": file.mime_type},
                }
                for file in attachments_of(message)
            ]
            parts = {"content": [{"type": "text", "text": message.text}, *files]}
            shown.append(fields | parts if files else fields)
    return shown


def _message_id(delta: Delta) -> str:
    return delta.reply_id if delta.kind == "text" else f"{delta.reply_id}-thinking"


def _boundary_events(delta: Delta, *, is_start: bool) -> list[Json]:
    id = {"messageId": _message_id(delta)}
    if delta.kind == "text":
        start = {"type": "TEXT_MESSAGE_START", **id, "role": "assistant"}
        return [start if is_start else {"type": "TEXT_MESSAGE_END", **id}]
    if is_start:
        start = {"type": "REASONING_MESSAGE_START", **id, "role": "reasoning"}
        return [{"type": "REASONING_START", **id}, start]
    return [{"type": "REASONING_MESSAGE_END", **id}, {"type": "REASONING_END", **id}]


def _interrupt(call: PendingApproval) -> Json:
    is_question = call.kind == "external"
    return {
        "id": call.id,
        "reason": "input_required" if is_question else "tool_call",
        "message": question_of(call) if is_question else f"Run {call.name}? {_why(call)}",
        "toolCallId": call.tool_call_id,
        "responseSchema": (form_of(call) or {"type": "string"}) if is_question else VERDICT_SCHEMA,
        "metadata": {"name": call.name, "arguments": call.arguments},
    }


def _why(call: PendingApproval) -> str:
    return f"It needs approval because {call.reason.removesuffix('.')}."
