"""The saved history, for `useChat({ messages })`. It is built from the chunks that a stream has."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cyclops.core import AssistantMessage
from cyclops.core._addons import Conversation
from cyclops.server._decisions import Record, asked_at
from cyclops.server._http.bodies import Json
from cyclops.server._protocols.ai_sdk import AiSdkWriter, answer_id, file_part
from cyclops.server._runs.notes import prompt_ids, saved_id
from cyclops.server._runs.steps import End, saved_steps
from cyclops.server._runs.submission import attachments_of


def by_reply(saved: Conversation, records: Iterable[Record]) -> dict[str, list[Record]]:
    """The records for each reply, by its id. Times match them, because models reuse call ids."""
    replies = [(n, m) for n, m in enumerate(saved.messages) if isinstance(m, AssistantMessage)]
    times = [reply.timestamp for _, reply in replies]
    found: dict[str, list[Record]] = {}
    for record in records:
        if earlier_count := bisect.bisect_right(times, asked_at(record.call)):
            position, reply = replies[earlier_count - 1]
            outer_id = record.call.tool_call_id.partition("/")[0]
            if any(call.id == outer_id for call in reply.tool_calls):
                found.setdefault(saved_id(position, reply), []).append(record)
    return found


def ui_messages(
    saved: Conversation, end: End, decided: Mapping[str, Sequence[Record]]
) -> list[Json]:
    """`end` is that of the last answer, and `decided` is from `by_reply`."""
    shown: list[Json] = []
    messages: Sequence[Any] = saved.messages
    ids = prompt_ids(messages, saved.notes)
    last = max(ids, default=-1)
    for position, id in sorted({-1: "", **ids}.items()):
        if id:
            prompt = messages[position]
            parts = [file_part(file) for file in attachments_of(prompt)]
            parts += [{"type": "text", "text": prompt.text}] if prompt.text else []
            shown.append({"id": id, "role": "user", "parts": parts})
        writer = AiSdkWriter(answer_id(id), decided=decided)
        steps = [*saved_steps(messages, position + 1), end if position == last else End()]
        if answer := _parts_from(chunk for step in steps for chunk in writer.chunks(step)):
            shown.append({"id": answer_id(id), "role": "assistant", "parts": answer})
    return shown


def _parts_from(chunks: Iterable[Json]) -> list[Json]:
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    in_step: set[str] = set()
    for chunk in chunks:
        kind, id = chunk.pop("type"), chunk.get("toolCallId", "")
        if kind == "start-step":
            parts.append({"type": "step-start"})
            in_step = set()
        elif kind in ("text-start", "reasoning-start"):
            parts.append({"type": kind.removesuffix("-start"), "text": "", "state": "done"})
        elif kind in ("text-delta", "reasoning-delta"):
            parts[-1]["text"] += chunk["delta"]
        elif kind.startswith(("source-", "file")):
            parts.append({"type": kind, **chunk})
        elif kind == "tool-input-available":
            if id not in in_step:
                calls[id] = {"type": f"tool-{chunk['toolName']}"}
                parts.append(calls[id])
                in_step.add(id)
            del chunk["toolName"]
            calls[id] |= chunk | {"state": "input-available"}
        elif kind == "tool-approval-request":
            calls[id] |= {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
        elif kind.startswith("tool-output-"):
            calls[id] |= chunk | {"state": kind.removeprefix("tool-")}
            if kind == "tool-output-denied":
                calls[id]["approval"]["approved"] = False
    return parts
