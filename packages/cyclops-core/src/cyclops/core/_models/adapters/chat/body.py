"""A request as a Chat Completions body, adapted to what the server has refused."""

import json
import re
from collections.abc import Sequence

from cyclops.core import (
    AssistantMessage,
    ModelRequest,
    ProviderError,
    ReplyWriter,
    ThinkingContent,
    UserMessage,
)
from cyclops.core._models.adapters.common.attachments import carrying, note_for
from cyclops.core._models.adapters.common.base import CONTINUE, SAFE_CALL_ID, BaseAdapter
from cyclops.core._models.adapters.common.body import Body
from cyclops.core._models.adapters.common.generations import (
    id_to_send,
    is_openai_address,
    is_openai_reasoner,
    sends_temperature,
)
from cyclops.core._models.adapters.common.history import (
    Round,
    ToolCache,
    cache_key,
    encode,
    safe_name,
)
from cyclops.core._models.adapters.common.strict_schema import is_strict_for_openai
from cyclops.core._models.adapters.common.thinking import openai_effort
from cyclops.core._models.adapters.common.types import Content, Json

_OPTIONAL = (
    "temperature", "stream_options", "reasoning_effort", "prompt_cache_key", "tool_choice",
    "thinking",
)  # fmt: skip
_REFUSES_EFFORT = r"reasoning.?effort|not support (thinking|reasoning)"
_LACKS_SCHEMAS = r"^(?!.*invalid schema).*(not support|unsupported|unavailable|must be one of)"
_SEARCHES_UNASKED = re.compile(r":online|-search-(preview|api)|(^|/)sonar")
_MISTRAL_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")
_WANTS_ALTERNATION = re.compile(r"alternat|successive|consecutive|(unexpected|after) role")
_AFTER_RESULTS = encode({"role": "assistant", "content": "(I have read the results.)"})

_tools = ToolCache(
    lambda name, description, schema: {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema},
    }
)


class ChatBodyWriter(BaseAdapter):
    """The base of the adapters that send Chat Completions. Each adds its own `send`."""

    api = "openai-completions"
    file_kinds = (
        carrying("image pdf audio video", "") | carrying("image pdf video", "url") | {"pdf id"}
    )
    _alternates = False

    def write_body(self, request: ModelRequest, reply: ReplyWriter) -> Body:
        self._begin(request, reply)
        self._provider = request.model.provider
        self._alternates |= self._provider == "mistral"
        fields, schema = self._fields(request), request.output_schema
        system = [{"role": "system", "content": request.system_prompt}]
        append = _append_alternating if self._alternates else list.append
        history = self._encoded_history((self._sends_reasoning, self._alternates), append)
        lists = {"messages": [*map(encode, system if request.system_prompt else ()), *history]}
        if history and history[-1].startswith(b'{"role":"assistant"') and self._needs_a_last_prompt:
            lists["messages"].append(encode({"role": "user", "content": CONTINUE}))
        params = dict(request.model.model_params)
        own_tools = params.pop("tools", None) or ()
        tools = [*self._encoded_tools(_tools), *map(encode, own_tools)]
        if any(entry.get("type") != "function" for entry in own_tools):
            reply.taint("provider_tools")
        if _is_asked_to_search(request):
            reply.taint("web_search")
        if request.provider_tools and (entries := self._provider_tool_entries()):
            tools += map(encode, entries)
            reply.taint("provider_tools")  # This protocol does not say whether one ran.
        if tools:
            lists["tools"] = tools
            if not request.may_call_tools:
                fields["tool_choice"] = "none"
            elif not is_openai_address(request.model.base_url):
                schema = None  # Most servers would force the schema, and no tool would be called.
        if schema is not None:
            fields |= self._response_format(schema)
        fields |= params
        for name in self._refused.intersection(_OPTIONAL):
            fields.pop(name, None)
        self._sent = fields
        return Body(fields, lists)

    def recover(self, error: ProviderError) -> bool:
        # A chat template raises this error, and some servers report it with status 500.
        is_about_roles = _WANTS_ALTERNATION.search(str(error).lower())
        if is_about_roles and error.status_code in (400, 422, 500) and not self._alternates:
            self._alternates = True
            return True
        return super().recover(error)

    def _refusable(self, error_text: str) -> list[str]:
        sent, causes = self._sent, []
        if "reasoning_content" in error_text and self._request.send_reasoning is None:
            causes.append("reasoning_content")
        if "max_tokens" in sent and "max_completion_tokens" in error_text:
            causes.append("max_tokens")
        names_format = re.search("response.format|json.schema|grammar", error_text)
        if "response_format" in sent and names_format:
            kind = sent["response_format"]["type"]
            is_this_schema = kind == "json_schema" and not re.search(_LACKS_SCHEMAS, error_text)
            causes.append(self._for_schema(kind) if is_this_schema else kind)
        causes += [name for name in _OPTIONAL if name in sent and name in error_text]
        if "reasoning_effort" in sent and re.search(_REFUSES_EFFORT, error_text):
            causes.append("reasoning_effort")
        if re.search("cache.?(control|point)", error_text):
            causes.append("cache_control")
        return causes

    def _fields(self, request: ModelRequest) -> Json:
        model = request.model
        fields: Json = {
            "model": id_to_send(model),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        effort = openai_effort(model, request.thinking_level)
        if sends_temperature(request, thinks=effort not in (None, "none")):
            fields["temperature"] = request.temperature
        if request.thinking_level == "off" and model.provider in ("deepseek", "moonshot", "zai"):
            fields["thinking"] = {"type": "disabled"}
        elif effort:
            fields["reasoning_effort"] = effort
        if request.max_tokens:
            renamed = "max_tokens" in self._refused or is_openai_reasoner(model)
            fields["max_completion_tokens" if renamed else "max_tokens"] = request.max_tokens
        if request.session_id and model.provider == "openai":
            fields["prompt_cache_key"] = cache_key(request.session_id)
        return fields

    @property
    def _needs_a_last_prompt(self) -> bool:
        return self._alternates or bool(re.search("claude|gemini", self._request.model.id))

    @property
    def _sends_reasoning(self) -> bool:
        if (chosen := self._request.send_reasoning) is not None:
            return chosen
        usual = self._provider in ("deepseek", "moonshot", "zai")
        return usual != ("reasoning_content" in self._refused)

    def _write_round(self, round: Round) -> list[bytes]:
        message, results = round
        if not isinstance(message, AssistantMessage):
            content = message.content
            parts = content if isinstance(content, str) else self._parts(content)
            return [encode({"role": "user", "content": parts})]
        written = [self._write_reply(message)]
        attached: list[Json] = []
        for call, result in zip(written[0].get("tool_calls", ()), results, strict=True):
            files = [block for block in result.content if block.type != "text"]
            parts = self._parts(files) if files else []
            lines = [result.labelled_text, *(part["text"] for part in parts if "text" in part)]
            text = "\n".join(filter(None, lines)) or "(no text)"
            written.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            attached += [part for part in parts if "text" not in part]
        if attached:  # A tool message can hold only text, so these follow in a user message.
            kind = "images" if all("image_url" in part for part in attached) else "files"
            note = {"type": "text", "text": f"The {kind} from the tool results above:"}
            written.append({"role": "user", "content": [note, *attached]})
        return list(map(encode, written))

    def _write_reply(self, message: AssistantMessage) -> Json:
        chat, is_own = message.to_chat_dict(), self._is_own(message)
        if files := message.files:
            chat["content"] = "\n".join(filter(None, [chat["content"], *map(note_for, files)]))
        allowed_id = _MISTRAL_CALL_ID if self._provider == "mistral" else SAFE_CALL_ID
        for call, entry in zip(message.tool_calls, chat.get("tool_calls", ()), strict=True):
            entry["function"]["name"] = safe_name(call.name)
            if is_own:
                entry.update(call.provider_data or {})
            if not (is_own and message.provider):
                entry["id"] = self._history.call_id(call.id, allowed_id)
        thoughts = "".join(b.thinking for b in message.content if isinstance(b, ThinkingContent))
        # Z.ai wants the reasoning of every turn, and the others that of turns with calls.
        if self._sends_reasoning and (
            "tool_calls" in chat or (thoughts and self._provider == "zai")
        ):
            chat["reasoning_content"] = thoughts
        if is_own and (details := (message.provider_data or {}).get("reasoning_details")):
            chat["reasoning_details"] = details
        return chat

    def _parts(self, content: Sequence[Content]) -> list[Json]:
        blocks = self._attachments.usable(content, self._request.model)
        parts: list[Json] = UserMessage(content=blocks).to_chat_dict()["content"]
        for index, block in enumerate(blocks):
            if block.type == "file" and block.kind == "audio":
                subtype = block.mime_type.partition("/")[2].removeprefix("x-")
                audio = {"data": block.data, "format": {"mpeg": "mp3"}.get(subtype, subtype)}
                parts[index] = {"type": "input_audio", "input_audio": audio}
            elif block.type == "file" and block.file_id:
                parts[index] = {"type": "file", "file": {"file_id": block.file_id}}
            elif block.type == "file":
                url = block.url or parts[index]["file"]["file_data"]
                if block.kind in ("image", "video"):
                    parts[index] = {"type": f"{block.kind}_url", f"{block.kind}_url": {"url": url}}
                else:
                    parts[index]["file"] = {
                        "filename": block.name or "document.pdf",
                        "file_data": url,
                    }
        return parts

    def _response_format(self, schema: Json) -> Json:
        may_be_other = any(
            choice.get("type") != "object" for choice in schema.get("anyOf", [schema])
        )
        is_openai = is_openai_address(self._request.model.base_url) or self._provider == "azure"
        # OpenAI takes only an object as the root. The prompt has the schema too.
        if may_be_other and is_openai:
            return {}
        if self._refused.isdisjoint(("json_schema", self._for_schema("json_schema"))):
            named = {"name": "response", "schema": schema, "strict": is_strict_for_openai(schema)}
            return {"response_format": {"type": "json_schema", "json_schema": named}}
        # JSON mode would force the answer to be an object.
        if may_be_other or "json_object" in self._refused:
            return {}
        return {"response_format": {"type": "json_object"}}


def _is_asked_to_search(request: ModelRequest) -> bool:
    """Whether the request turns on web search. A reply with only tool calls would not show it."""
    model, params = request.model, request.model.model_params
    plugins = params.get("plugins") or ()
    return bool(
        _SEARCHES_UNASKED.search(model.id)
        or params.keys() & {"web_search_options", "search_parameters"}
        or params.get("enable_search")
        or any(plugin.get("id") == "web" and plugin.get("enabled", True) for plugin in plugins)
    )


def _append_alternating(messages: list[bytes], new: bytes) -> None:
    """Append a message, for a server that needs user and assistant turns to alternate."""
    is_user = new.startswith(b'{"role":"user"')
    last = messages[-1] if messages else b""
    if is_user and last.startswith(b'{"role":"tool"'):
        messages.append(_AFTER_RESULTS)
    elif not last and not is_user:
        messages.append(encode({"role": "user", "content": "(The conversation begins.)"}))
    elif last[:14] == new[:14] and not new.startswith(b'{"role":"tool"'):
        earlier, later = json.loads(messages.pop()), json.loads(new)
        contents = [content for content in (earlier["content"], later["content"]) if content]
        if all(isinstance(content, str) for content in contents):
            later["content"] = "\n\n".join(contents)
        else:
            lists = [[{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents]
            later["content"] = [part for parts in lists for part in parts]
        new = encode(later)
    messages.append(new)
