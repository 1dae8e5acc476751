"""A run as the chunks of the AI SDK's UI message stream."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from cyclops.core import Citation, PendingApproval
from cyclops.server._http.bodies import Json, as_events
from cyclops.server._protocols.ai_sdk_request import Approval, Part
from cyclops.server._runs.steps import Calls, Delta, End, Result, Step

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_PART_TYPES = {"text": "text", "thinking": "reasoning"}
_WAITING = {"status": "waiting"}


def answer_id(prompt_id: str) -> str:
    """It is the same on every stream, so that one which is replayed replaces the client's copy."""
    return f"{prompt_id[:190]}-answer"


class AiSdkWriter:
    """It writes one message, of which the client may have `parts` already.

    The client runs any call that lacks `providerExecuted`. It sends its answers by itself once
    every call of the last step has an answer or an output, and then again until that changes.
    """

    def __init__(self, message_id: str, parts: Sequence[Part] = ()) -> None:
        self._message_id = message_id
        # The client fails on a chunk for a call that its message lacks.
        self._calls = {part.tool_call_id: part for part in parts if part.tool_call_id}
        self._last_step: set[str] = set()  # The calls in it.
        for part in parts:
            self._last_step = set() if part.type == "step-start" else self._last_step
            self._last_step |= {part.tool_call_id} if part.tool_call_id else set()
        self._reply_id: str | None = None
        self._open: Delta | None = None

    def opening(self, _: object = None) -> str:
        chunks: list[Json] = [{"type": "start", "messageId": self._message_id}]
        for id, part in self._calls.items():
            if part.is_answered_by_browser:
                chunks.append(
                    self._output(
                        id, part.output if not part.error_text else f"Error: {part.error_text}"
                    )
                )
            # A sub-agent's call has no result of its own in this conversation.
            elif "/" in id and part.state == "approval-responded" and part.approval:
                is_denied = not part.approval.approved
                chunks += self.chunks(Result(id, "Approved.", is_denied, is_denied=is_denied))
        return as_events(chunks)

    def write(self, steps: Sequence[Step]) -> str:
        text = as_events([chunk for step in steps for chunk in self.chunks(step)])
        return f"{text}data: [DONE]\n\n" if isinstance(steps[-1], End) else text

    def chunks(self, step: Step) -> Iterator[Json]:
        if self._open and not (isinstance(step, Delta) and step[:2] == self._open[:2]):
            yield {"type": f"{_PART_TYPES[self._open.kind]}-end", "id": self._open.reply_id}
            self._open = None
        if isinstance(step, Delta):
            yield from self._in_step(step.reply_id)
            if self._open is None:
                self._open = step
                yield {"type": f"{_PART_TYPES[step.kind]}-start", "id": step.reply_id}
            kind = f"{_PART_TYPES[step.kind]}-delta"
            yield {"type": kind, "id": step.reply_id, "delta": step.text}
        elif isinstance(step, Calls):
            yield from (_source(step.reply_id, n, cited) for n, cited in enumerate(step.citations))
            for file in step.files:
                yield from self._in_step(step.reply_id)
                yield file_part(file)
            for call in step.calls:
                yield from self._in_step(step.reply_id)
                yield self._input(call.id, call.name, call.arguments, in_browser=False)
        elif isinstance(step, End):
            yield from self._ending(step)
        elif isinstance(step, Result) and (part := self._calls.get(step.call_id)):
            yield from self._result(step, part)

    def _result(self, result: Result, part: Part) -> Iterator[Json]:
        id, call = result.call_id, {"toolCallId": result.call_id}
        if result.edited_arguments is not None and id in self._last_step:
            name = part.type.removeprefix("tool-")
            yield self._input(id, name, result.edited_arguments, in_browser=False)
        if not result.is_error:
            yield self._output(id, _value_of(result))
            return
        part.state = "output-error"
        if not result.is_denied:
            yield {
                "type": "tool-output-error",
                **call,
                "errorText": result.text,
                "providerExecuted": True,
            }
            return
        if not part.approval:
            yield {"type": "tool-approval-request", "approvalId": result.id, **call}
        yield {"type": "tool-output-denied", **call}

    def _in_step(self, reply_id: str | None) -> Iterator[Json]:
        if reply_id != self._reply_id:
            yield from [{"type": "finish-step"}] if self._reply_id else []
            yield from [{"type": "start-step"}] if reply_id else []
            self._reply_id, self._last_step = reply_id, set()

    def _input(self, id: str, name: str, arguments: Json, *, in_browser: bool) -> Json:
        call = {"toolCallId": id, "providerExecuted": not in_browser}
        fields = {"type": f"tool-{name}", "state": "input-available", **call}
        self._calls[id] = Part.model_validate(fields)
        self._last_step.add(id)
        return {"type": "tool-input-available", **call, "toolName": name, "input": arguments}

    def _output(self, id: str, output: Any) -> Json:
        self._calls[id].state, self._calls[id].provider_executed = "output-available", True
        call = {"toolCallId": id, "providerExecuted": True}
        return {"type": "tool-output-available", **call, "output": output}

    def _ending(self, end: End) -> Iterator[Json]:
        if end.error is not None:
            yield {"type": "error", "errorText": end.error}
        own_ids = {call.tool_call_id for call in end.decidable}
        has_own_in_step = not own_ids.isdisjoint(self._last_step)
        for id, part in self._calls.items() if end.error is None else ():
            # Without an output, the first would be sent for ever, and the second would keep the
            # user's own answers from being sent.
            is_in_the_way = (
                has_own_in_step and part.state == "input-available" and id in self._last_step
            )
            if id not in own_ids and (part.state == "approval-responded" or is_in_the_way):
                yield self._output(id, _WAITING)
        for call in sorted(end.decidable, key=lambda call: call.tool_call_id not in self._calls):
            yield from self._request(call)
        if end.awaiting_others:
            names = [call.name for call in end.awaiting_others]
            yield {"type": "data-waiting", "data": names, "transient": True}
        yield from self._in_step(None)
        reason = _finish_reason(end)
        yield {"type": "abort"} if end.was_stopped else {"type": "finish", "finishReason": reason}

    def _request(self, call: PendingApproval) -> Iterator[Json]:
        id, is_external = call.tool_call_id, call.kind == "external"
        if (part := self._calls.get(id)) is None:
            # This is a sub-agent's call, and gets a step of its own. The client sends answers only
            # once every call of a step has one, which the call that started the sub-agent lacks.
            yield from self._in_step("pause")
        elif part.approval and part.approval.id == call.id:
            return  # Asking again would undo a click that came while this request was under way.
        # A hook may have changed the arguments, and a person must see those that will run.
        if part is None or part.provider_executed or not is_external:
            yield self._input(id, call.name, call.arguments, in_browser=is_external)
        if not is_external:
            self._calls[id].approval = Approval(id=call.id)
            yield {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": id}


def file_part(file: Any) -> Json:
    url = getattr(file, "url", None) or f"data:{file.mime_type};base64,{file.data}"
    return {"type": "file", "mediaType": file.mime_type, "url": url}


def _value_of(result: Result) -> Any:
    is_structure = result.is_json is None and result.text[:1] in ("{", "[")
    with contextlib.suppress(ValueError, RecursionError):
        if result.is_json or is_structure:
            return json.loads(result.text, parse_constant=str)
    return result.text


def _source(reply_id: str, number: int, citation: Citation) -> Json:
    id = {"sourceId": str(citation.number or f"{reply_id}-{number}")}
    if citation.document_id is None:
        return {"type": "source-url", **id, "url": citation.url, "title": citation.title or ""}
    names = {"title": citation.title or citation.document_id, "filename": citation.document_id}
    return {"type": "source-document", **id, "mediaType": "text/plain", **names}


def _finish_reason(end: End) -> str:
    if end.error:
        return "error"
    if end.decidable:
        return "tool-calls"
    return "length" if end.reached_length_limit else "stop"
