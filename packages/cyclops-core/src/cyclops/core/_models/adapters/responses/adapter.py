"""A request as a Responses body, adapted to what the server has refused."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import ClassVar

from cyclops.core import (
    AssistantMessage,
    Model,
    ModelRequest,
    ReplyWriter,
    ToolCallContent,
    ToolResultMessage,
)
from cyclops.core._models.adapters.common import http
from cyclops.core._models.adapters.common.attachments import carrying, note_for
from cyclops.core._models.adapters.common.base import LONG_CALL_ID, BaseAdapter, merged, read_events
from cyclops.core._models.adapters.common.body import Body
from cyclops.core._models.adapters.common.generations import id_to_send, sends_temperature
from cyclops.core._models.adapters.common.history import (
    Round,
    ToolCache,
    cache_key,
    encode,
    safe_name,
)
from cyclops.core._models.adapters.common.sse import EventDecoder
from cyclops.core._models.adapters.common.strict_schema import is_strict_for_openai
from cyclops.core._models.adapters.common.thinking import openai_effort
from cyclops.core._models.adapters.common.types import Content, Json, ReplyContent
from cyclops.core._models.adapters.responses.events import ResponsesReader

_NAME = "OpenAI Responses"
_MIN_OUTPUT_TOKENS = 16
_OPTIONAL = ("temperature", "include", "prompt_cache_key", "tool_choice", "store")

# Without `strict: false`, OpenAI may make optional arguments required.
_tools = ToolCache(
    lambda name, description, schema: {
        "type": "function",
        "name": name,
        "description": description,
        "parameters": schema,
        "strict": False,
    }
)


class ResponsesAdapter(BaseAdapter):
    api = "openai-responses"
    file_kinds = carrying("image pdf", "", "url", "id") | carrying("text", "url", "id")
    provider_tools: ClassVar = {
        "web_search": {"type": "web_search"},
        "code_execution": {"type": "code_interpreter", "container": {"type": "auto"}},
        "image_generation": {"type": "image_generation"},
    }
    stale_data_error = (
        r"invalid_encrypted_content|encrypted content.*(verified|decrypted|invalid)"
        r"|\bitem (with id )?'|input\[\d+\]\.(id|phase|status)|container.*(expired|not found)"
    )

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        self._begin(request, reply)
        path = "" if (request.model.base_url or "").endswith("/responses") else "/responses"
        fields = self._sent = self._fields(request)
        tools = [*self._encoded_tools(_tools), *map(encode, self._provider_tool_entries())]
        tools += map(encode, fields.pop("tools", ()))
        if tools and not request.may_call_tools and "tool_choice" not in self._refused:
            fields["tool_choice"] = "none"
        lists = {"tools": tools} if tools else {}
        body = await Body(fields, lists | {"input": self._encoded_history()}).to_bytes(request)
        reader = ResponsesReader(reply, request)
        reads = await self._post(request, path, body, EventDecoder(_NAME), lambda: reader.is_over)
        await read_events(reads, reader.read, reply, _NAME)

    def _own_headers(self, model: Model) -> dict[str, str]:
        return http.openai_headers(model)

    def _fields(self, request: ModelRequest) -> Json:
        model, refused = request.model, self._refused
        # Left to its default, `store` keeps every conversation at OpenAI for 30 days.
        fields: Json = {"model": id_to_send(model), "stream": True, "store": False}
        if request.system_prompt:
            fields["instructions"] = request.system_prompt
        if model.reasoning:
            fields["include"] = ["reasoning.encrypted_content"]
        effort = openai_effort(model, request.thinking_level)
        thinks = effort not in (None, "none")
        if effort and "reasoning_effort" not in refused:
            # No text of the thinking arrives unless a summary is asked for.
            is_wanted = thinks and request.thinking_level != "off" and "summary" not in refused
            summary = {"summary": "auto"} if is_wanted else {}
            fields["reasoning"] = {"effort": effort, **summary}
        if request.temperature is not None:
            if thinks:
                self._warn_if_chosen("temperature")
            elif sends_temperature(request):
                fields["temperature"] = request.temperature
        if request.max_tokens:
            fields["max_output_tokens"] = max(request.max_tokens, _MIN_OUTPUT_TOKENS)
        if request.session_id:
            fields["prompt_cache_key"] = cache_key(request.session_id)
        if (schema := request.output_schema) and self._for_schema("format") not in refused:
            form = {"name": "response", "schema": schema, "strict": is_strict_for_openai(schema)}
            if schema.get("type") == "object":  # OpenAI takes only an object as the root.
                fields["text"] = {"format": {"type": "json_schema", **form}}
        fields = merged(fields, model.model_params)
        for name in refused.intersection(_OPTIONAL):
            fields.pop(name, None)
        return fields

    def _refusable(self, error_text: str) -> list[str]:
        sent, causes = self._sent, []
        if "summary" in sent.get("reasoning", ()) and re.search("summar(y|ies)", error_text):
            causes.append("summary")
        if "text" in sent and re.search(r"text\.format|json.schema|response.format", error_text):
            causes.append(self._for_schema("format"))
        causes += [n for n in _OPTIONAL if n in sent and re.search(rf"\b{n}\b", error_text)]
        if "reasoning" in sent and re.search(r"reasoning\.effort|'reasoning'", error_text):
            causes.append("reasoning_effort")
        return causes

    def _write_round(self, round: Round) -> list[bytes]:
        message, results = round
        if not isinstance(message, AssistantMessage):
            content = message.content
            parts = content if isinstance(content, str) else self._parts(content)
            return [encode({"role": "user", "content": parts})]
        items = self._reply_items(message)
        ids = [item["call_id"] for item in items if item.get("type") == "function_call"]
        return list(map(encode, [*items, *map(self._output, ids, results)]))

    def _reply_items(self, message: AssistantMessage) -> list[Json]:
        is_own = self._is_own(message)
        # A reply that came through LiteLLM has its reasoning beside its content.
        items = list((message.provider_data or {}).get("reasoning_items", ())) if is_own else []
        is_own = is_own and bool(message.origin)
        for block in message.content:
            if block.type != "file":
                items += filter(None, [self._item(block, is_own)])
            elif not is_own:
                items.append({"role": "assistant", "content": note_for(block)})
            elif items and items[-1].get("type") == "image_generation_call":
                # The image is stored only once, in the file block.
                items[-1] = items[-1] | {"result": block.data}
        # OpenAI refuses a reasoning item with nothing after it.
        while items[-1].get("type") == "reasoning":
            items.pop()
        if any(map(_refers_to_stored_item, items)):
            # With `store` off, the server cannot look such an item up. The other items lose their
            # ids, because those would refer to it.
            kept = [item for item in items if not _refers_to_stored_item(item)]
            return list(map(_without_id, kept))
        return items

    def _item(self, block: ReplyContent, is_own: bool) -> Json | None:
        if block.type == "provider":
            return block.data if is_own else None
        assert block.type != "file"
        kept = (block.provider_data or {}) if is_own else {}
        if block.type == "thinking":
            return kept or None
        if block.type == "toolCall":
            id, name = self._history.call_id(block.id, LONG_CALL_ID), safe_name(block.name)
            call = {"type": "function_call", "call_id": id, "name": name}
            return {**call, **kept, "arguments": _arguments_text(block, kept.get("arguments"))}
        if not kept:
            return {"role": "assistant", "content": block.text} if block.text else None
        part = {"type": "output_text", "annotations": [], **kept["content"], "text": block.text}
        return {"type": "message", "role": "assistant", **kept, "content": [part]}

    def _output(self, id: str, result: ToolResultMessage) -> Json:
        output: str | list[Json] = result.labelled_text
        if attached := [block for block in result.content if block.type != "text"]:
            said = [{"type": "input_text", "text": output}] if output else []
            output = [*said, *self._parts(attached)]
        return {"type": "function_call_output", "call_id": id, "output": output or "(no text)"}

    def _parts(self, content: Sequence[Content]) -> list[Json]:
        parts: list[Json] = []
        for block in self._attachments.usable(content, self._request.model):
            if block.type == "text":
                parts.append({"type": "input_text", "text": block.text})
                continue
            url = f"data:{block.mime_type};base64,{block.data}"
            if block.type == "image":
                parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
            elif not block.data:
                is_image = block.kind == "image"
                part = (
                    {"type": "input_image", "detail": "auto"}
                    if is_image
                    else {"type": "input_file"}
                )
                place = "image_url" if is_image else "file_url"
                parts.append(
                    part | ({place: block.url} if block.url else {"file_id": block.file_id})
                )
            else:
                name = block.name or "document.pdf"
                parts.append({"type": "input_file", "filename": name, "file_data": url})
        return parts


def _refers_to_stored_item(item: Json) -> bool:
    has_text = item.get("encrypted_content") or item.get("content")
    return item.get("type") == "reasoning" and not has_text


def _without_id(item: Json) -> Json:
    if item.get("type") == "message":
        phase = {"phase": item["phase"]} if item.get("phase") else {}
        return {"role": "assistant", "content": item["content"][0]["text"], **phase}
    is_call = item.get("type") == "function_call"
    return {key: value for key, value in item.items() if key != "id" or not is_call}


def _arguments_text(call: ToolCallContent, as_written: str | None) -> str:
    """The arguments as the model wrote them, unless they were unusable or have been edited."""
    with contextlib.suppress(ValueError, RecursionError):
        if as_written and json.loads(as_written, strict=False) == call.arguments:
            return as_written
    return json.dumps(call.arguments, ensure_ascii=False, separators=(",", ":"))
