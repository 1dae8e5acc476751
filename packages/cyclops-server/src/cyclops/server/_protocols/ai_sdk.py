"""A run as the chunks of the AI SDK's UI message stream."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cyclops.core import Citation, PendingApproval
from cyclops.server._decisions import Record
from cyclops.server._http.bodies import Json, as_events
from cyclops.server._protocols.ai_sdk_request import Approval, Part, last_step_of
from cyclops.server._runs.steps import Calls, Delta, End, Result, Step

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_PART_TYPES = {"text": "text", "thinking": "reasoning"}
_WAITING = {"status": "waiting"}
_APPROVED = "Approved."  # The output of a sub-agent's call, whose result stays in the sub-agent.


def answer_id(prompt_id: str) -> str:
    """It is the same on every stream, so that one which is replayed replaces the client's copy."""
    return f"{prompt_id[:190]}-answer"


class AiSdkWriter:
    """Writes one assistant message, of which the client may have `parts` already.

    The client runs any call that lacks `providerExecuted`. It sends its answers by itself once
    every call of the last step has an answer or an output, and then again until that changes.

    For a saved answer, `decided` has the decisions on each reply's calls, by the reply's id.
    """

    def __init__(
        self,
        message_id: str,
        parts: Sequence[Part] = (),
        decided: Mapping[str, Sequence[Record]] | None = None,
    ) -> None:
        self._message_id, self._decided = message_id, decided or {}
        self._unwritten: Sequence[Record] = ()  # The decisions for the reply that was written last.
        # The client fails on a chunk for a call that its message lacks.
        self._calls = {part.tool_call_id: part for part in parts if part.tool_call_id}
        self._last_step = {part.tool_call_id for part in last_step_of(parts) if part.tool_call_id}
        self._step_id: str | None = None
        self._open: Delta | None = None

    def opening(self, _: object = None) -> str:
        chunks: list[Json] = [{"type": "start", "messageId": self._message_id}]
        for id, part in self._calls.items():
            if part.is_answered_by_browser:
                chunks.append(self._output(id, part.result))
            elif "/" in id and part.state == "approval-responded" and part.approval:
                chunks += self._inner_result(id, is_approved=bool(part.approval.approved))
        return as_events(chunks)

    def write(self, steps: Sequence[Step]) -> str:
        text = as_events([chunk for step in steps for chunk in self.chunks(step)])
        return f"{text}data: [DONE]\n\n" if isinstance(steps[-1], End) else text

    def chunks(self, step: Step) -> Iterator[Json]:
        if self._open and not self._open.is_continued_by(step):
            yield {"type": f"{_PART_TYPES[self._open.kind]}-end", "id": self._open.reply_id}
            self._open = None
        if isinstance(step, Delta | Calls):
            yield from self._decided_inner_calls(has_pending_in_step=False)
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
            self._unwritten = self._decided.get(step.reply_id, ())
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

    def _inner_result(self, id: str, *, is_approved: bool) -> Iterator[Json]:
        return self.chunks(Result(id, _APPROVED, not is_approved, is_denied=not is_approved))

    def _decided_inner_calls(self, *, has_pending_in_step: bool) -> Iterator[Json]:
        """Sub-agents' calls are in no message, so they are written from the record of decisions.

        As in the live stream, one starts a step unless another of the user's was still pending.
        """
        records, self._unwritten = self._unwritten, ()
        pending_until = math.inf if has_pending_in_step else 0
        pending_until = max([pending_until, *(r.decided_at for r in records if not r.is_inner)])
        for record in (record for record in records if record.is_inner):
            call, id = record.call, record.call.tool_call_id
            if record.created_at > pending_until:
                yield from self._in_step(call.id)
            pending_until = max(pending_until, record.decided_at)
            arguments = record.approved_arguments or call.arguments
            yield self._input(id, call.name, arguments, in_browser=False)
            if record.outcome == "answered":
                yield self._output(id, record.answer)
            else:
                yield from self._inner_result(id, is_approved=record.is_approved)

    def _in_step(self, step_id: str | None) -> Iterator[Json]:
        """Start that step unless it is the open one. `None` only ends the open one."""
        if step_id != self._step_id:
            if self._step_id:
                yield {"type": "finish-step"}
            if step_id:
                yield {"type": "start-step"}
            self._step_id, self._last_step = step_id, set()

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
        yield from self._decided_inner_calls(has_pending_in_step=has_own_in_step)
        for id, part in self._calls.items() if end.error is None else ():
            # The client would send an answered call again and again until it has an output, and
            # would not send the user's answers while another call of the step has none.
            is_in_the_way = (
                has_own_in_step and part.state == "input-available" and id in self._last_step
            )
            if id not in own_ids and (part.state == "approval-responded" or is_in_the_way):
                yield self._output(id, _WAITING)
        # The client sends only the answers of the last step, so the user's calls share one. If all
        # are a sub-agent's, it is a new step, since the call that started the sub-agent is open.
        if not (has_own_in_step or own_ids.issubset(self._calls)):
            yield from self._in_step("pause")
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
        part = self._calls.get(id)
        if part and part.approval and part.approval.id == call.id:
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
