"""Messages as the web UI shows them. Only `html` is markup; all else is text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cyclops.core import AssistantMessage, FileContent, ImageContent, ToolResultMessage, UserMessage
from cyclops.core._addons import Conversation
from cyclops.server._http.bodies import Json
from cyclops.server._runs.notes import saved_id
from cyclops.server._runs.steps import failure_of, shown_calls, shown_text, thinking_of
from cyclops.server._runs.submission import SHOWN_IMAGE_TYPES
from cyclops.server._web_ui.call_views import fields_of
from cyclops.server._web_ui.markdown import render
from cyclops.toolkit._addons import OUTCOME_UNKNOWN

_MAX_PASSAGES = 50


def message_view(position: int, message: Any, notes: Mapping[str, Any]) -> Json:
    view: Json = {"id": saved_id(position, message), "position": position, "role": message.role}
    if isinstance(message, AssistantMessage):
        calls = shown_calls(message)
        return view | {
            "html": render(message.text),
            "thinking": thinking_of(message),
            "calls": [
                {"id": c.id, "name": c.name, "fields": fields_of(c.arguments)} for c in calls
            ],
            "markdown": "" if calls else message.text,
            "files": _files(message),
            "sources": [source.model_dump() for source in message.citations],
            "stopReason": message.stop_reason,
            "error": failure_of(message, notes),
        }
    if isinstance(message, UserMessage) and message.synthetic:
        return view | {"role": "hidden"}
    view |= {"text": shown_text(message), "files": _files(message), "taint": message.taint}
    if isinstance(message, ToolResultMessage):
        view |= {
            "callId": message.tool_call_id,
            "isError": message.is_error,
            "denied": message.denied,
            "isOutcomeUnknown": message.is_error and OUTCOME_UNKNOWN in message.text,
            "approvedBy": message.approved_by,
            "editedFields": message.edited_arguments and fields_of(message.edited_arguments),
        }
    return view


def untrusted_text(conversation: Conversation, call_id: str) -> Json:
    """What the model had read from untrusted sources when it made a call, and nothing else."""
    passages = list(_passages(conversation, call_id))
    return {"passages": passages[-_MAX_PASSAGES:], "leftOut": max(0, len(passages) - _MAX_PASSAGES)}


def _passages(conversation: Conversation, call_id: str, start: int = 0) -> Iterator[Json]:
    """`call_id` is a path: a sub-agent's call, or one that code made, follows a slash."""
    messages: Sequence[Any] = conversation.messages
    if batch := conversation.open_batch():  # The results of the same reply came after the call.
        messages = messages[
            : next(n for n, message in enumerate(messages) if message is batch[0]) + 1
        ]
    arguments: dict[str, Json] = {}
    for message in messages[start:]:
        if isinstance(message, AssistantMessage):
            arguments = {call.id: call.arguments for call in message.tool_calls}
        if message.taint:
            yield _passage(message, arguments)
    for id, state in conversation.journal.calls.items():
        is_sibling = state.call and id.partition("/")[0] == call_id.partition("/")[0]
        if is_sibling and state.call and state.result and state.result.taint:
            yield _passage(state.result, {id: state.call.arguments})
    for id, child in conversation.children.items():
        if call_id.startswith(f"{id}/"):
            # The sub-agent's first message is skipped, because its taint is listed above.
            yield from _passages(child, call_id.removeprefix(f"{id}/"), start=1)


def _passage(message: Any, arguments: Mapping[str, Json]) -> Json:
    passage: Json = {"sources": message.taint, "text": shown_text(message), "files": []}
    if isinstance(message, AssistantMessage):  # The provider read it, and gave only citations.
        return passage | {"text": "\n\n".join(f"{c.url}\n{c.text}" for c in message.citations)}
    passage["files"] = _files(message, with_text=True)
    if isinstance(message, ToolResultMessage):
        given = message.edited_arguments or arguments.get(message.tool_call_id)
        return passage | {
            "tool": message.tool_name,
            "arguments": given,
            "fields": fields_of(given or {}),
        }
    # What the user typed beside an attachment is trusted, so it is not shown to a reviewer.
    return passage | {"text": ""} if {"attachment", "client"}.issuperset(message.taint) else passage


def files_of(message: Any) -> list[Any]:
    blocks = () if isinstance(message.content, str) else message.content
    return [
        block for block in blocks if isinstance(block, ImageContent | FileContent) and block.data
    ]


def _files(message: Any, *, with_text: bool = False) -> list[Json]:
    files: list[Json] = []
    for block in files_of(message):
        file = {"name": getattr(block, "name", None) or block.mime_type}
        if block.mime_type in SHOWN_IMAGE_TYPES:
            file["image"] = f"data:{block.mime_type};base64,{block.data}"
        elif with_text and block.type == "file":
            file |= {"text": block.read_text()} if block.kind == "text" else {"data": block.data}
        files.append(file)
    return files
