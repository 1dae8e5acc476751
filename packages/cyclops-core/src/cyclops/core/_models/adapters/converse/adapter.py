"""A request as a Converse body, adapted to what each vendor's models on Bedrock take."""

import json
import re
from collections.abc import Sequence
from typing import Any, ClassVar
from urllib.parse import quote

from cyclops.core import (
    AssistantMessage,
    ConfigurationError,
    FileContent,
    ImageContent,
    ModelRequest,
    ProviderError,
    ReplyWriter,
    TextContent,
    ToolResultMessage,
)
from cyclops.core._models.adapters.common.attachments import carrying, note_for
from cyclops.core._models.adapters.common.base import (
    CONTINUE,
    LONG_CALL_ID,
    BaseAdapter,
    append_turn,
    merged,
    read_events,
    turn,
)
from cyclops.core._models.adapters.common.body import Body
from cyclops.core._models.adapters.common.generations import (
    claude_generation,
    id_to_send,
    sends_temperature,
)
from cyclops.core._models.adapters.common.history import Round, ToolCache, encode, safe_name
from cyclops.core._models.adapters.common.prompt_cache import cache_mark
from cyclops.core._models.adapters.common.sse import EventDecoder
from cyclops.core._models.adapters.common.strict_schema import for_claude
from cyclops.core._models.adapters.common.thinking import (
    claude_thinking,
    openai_effort,
    reasoning_effort,
)
from cyclops.core._models.adapters.common.types import Content, Json, ReplyContent
from cyclops.core._models.adapters.converse.events import ConverseReader
from cyclops.core._models.adapters.converse.frames import FrameDecoder

_NAME = "Bedrock Converse"
_DOCUMENT_NAME = re.compile(r"[A-Za-z0-9()\[\]-][A-Za-z0-9 ()\[\]-]{0,199}")
_USER_TURN = b'{"role":"user"'
_RESULTS_TURN = b'{"role":"user","content":[{"toolResult"'
_OPENING_TURN = turn("user", "content", [b'{"text":"(The conversation begins.)"}'])
_CLOSING_TURN = turn("user", "content", [encode({"text": CONTINUE})])
_AFTER_RESULTS = turn("assistant", "content", [b'{"text":"(I have read the results.)"}'])
_FORMATS = {  # Bedrock's names, where they are not the subtype of the MIME type.
    "audio/mpeg": "mp3",
    "audio/x-wav": "wav",
    "audio/x-flac": "flac",
    "audio/x-m4a": "m4a",
    "image/jpg": "jpeg",
    "text/markdown": "md",
    "video/3gpp": "three_gp",
    "video/quicktime": "mov",
    "video/x-flv": "flv",
    "video/x-matroska": "mkv",
    "video/x-ms-wmv": "wmv",
}
# How an error names each part of a request that can be left out or sent in another form.
_ERROR_WORDS = {
    "format": r"output.?config\.(text)?format|text.?format|outputconfig|structured output|grammar"
    r"|(?<!input)(?<!input_)(?<!input )schema",
    "temperature": r"temperature",
    "cachePoint": r"cache.?point|cache_control|prompt caching",
    "system": r"support system messages",
    "mixed turns": r"conversation blocks and tool result blocks|(unexpected|after) role",
    "thinking": r"thinking|effort|reasoning.?config|extraneous key \[reasoning",
}

_tools = ToolCache(
    lambda name, description, schema: {
        "toolSpec": {
            "name": name,
            "description": description or name,  # Bedrock refuses an empty description.
            "inputSchema": {"json": {"type": "object"} | schema},
        }
    }
)


class ConverseAdapter(BaseAdapter):
    api = "bedrock-converse-stream"
    file_kinds = carrying("image pdf audio video text", "", "s3")
    provider_tools: ClassVar = {
        "web_search": {"systemTool": {"name": "nova_grounding"}},
        "code_execution": {"systemTool": {"name": "nova_code_interpreter"}},
    }
    stale_data_error = (
        r"signature|different conversation|thinking`? blocks?|redacted_thinking|reasoning.?content"
    )
    _streams_tools = True
    _max_tokens: int | None = None  # The model's limit, once an error has named it.

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        self._begin(request, reply)
        model_id = request.model.id
        self._is_claude, self._is_nova = "claude" in model_id, "amazon.nova" in model_id
        body = await self._body(request)
        path, reader = f"/model/{quote(id_to_send(request.model), safe='')}", ConverseReader(reply)
        try:
            if self._streams_tools or not request.tools:
                path, decoder = f"{path}/converse-stream", FrameDecoder()
                reads = await self._post(request, path, body, decoder, lambda: reader.is_over)
            else:
                reads = await self._post(request, f"{path}/converse", body, EventDecoder(_NAME))
            await read_events(reads, reader.read, reply, _NAME)
        except ProviderError as error:
            if not (self._streams_tools and "tool use in streaming mode" in str(error)):
                raise
            # Llama 3 and Mistral Large call tools only without streaming.
            self._streams_tools = False
            return await self.send(request, reply)
        return reader.end()

    def _refusable(self, error_text: str) -> list[str]:
        named = (name for name, words in _ERROR_WORDS.items() if re.search(words, error_text))
        causes = [name for name in named if name in self._sent]
        if (most := re.search(r"model limit of (\d+)", error_text)) and int(most[1]):
            self._max_tokens = int(most[1])
            causes.append("max_tokens")
        return [self._for_schema(name) if name == "format" else name for name in causes]

    async def _body(self, request: ModelRequest) -> bytes:
        self._sent = {"mixed turns"}
        fields = merged(self._fields(request), request.model.model_params)
        tool_config = dict(fields.pop("toolConfig", {}))
        tools = [*self._encoded_tools(_tools), *map(encode, self._provider_tool_entries())]
        tools += map(encode, tool_config.pop("tools", ()))
        # Converse has no way to forbid calls, and refuses a history with calls unless tools are
        # offered. So earlier calls are sent as text when no tool may be called.
        self._writes_calls_as_text = not (tools and request.may_call_tools)
        turns = self._turns(request)
        if self._takes_cache_points and (mark := cache_mark(request)):
            self._sent.add("cachePoint")
            self._add_cache_points(fields, turns, mark)
        if self._writes_calls_as_text:
            return await Body(fields, {"messages": turns}).to_bytes(request)
        if tool_config or request.on_payload:
            fields["toolConfig"] = {"tools": list(map(json.loads, tools)), **tool_config}
            return await Body(fields, {"messages": turns}).to_bytes(request)
        data = await Body(fields, {"messages": turns}).to_bytes(request)
        return b"".join([b'{"toolConfig":{"tools":[%b]},' % b",".join(tools), memoryview(data)[1:]])

    def _provider_tool_entries(self) -> list[Json]:
        named = [tool for tool in self._request.provider_tools if isinstance(tool, str)]
        if named and not self._is_nova:
            raise ConfigurationError(
                f"{self._request.model} has no provider tool named {named[0]!r}. On Bedrock, only "
                "Amazon Nova models have."
            )
        return super()._provider_tool_entries()

    def _fields(self, request: ModelRequest) -> Json:
        model, refused = request.model, self._refused
        config: Json = {}
        fields: Json = {"inferenceConfig": config}
        if request.system_prompt.strip() and "system" not in refused:
            fields["system"] = [{"text": request.system_prompt}]
            self._sent.add("system")
        reasoning = {} if "thinking" in refused else self._thinking_fields(request)
        if reasoning:
            fields["additionalModelRequestFields"] = reasoning
            self._sent.add("thinking")
        thinking = reasoning.get("thinking", {})
        known_limit = model.max_tokens if model.capabilities else None
        # With no maxTokens, Bedrock cuts Claude off far below its limit.
        if limit := request.max_tokens or (model.max_tokens if self._is_claude else None):
            if limit <= thinking.get("budget_tokens", 0):  # Thinking counts towards the limit.
                limit += thinking["budget_tokens"]
            limit = config["maxTokens"] = min(limit, self._max_tokens or known_limit or limit)
            if thinking.get("budget_tokens", 0) >= limit:
                thinking["budget_tokens"] = max(limit - 1024, 1024)
        if request.temperature is not None and "temperature" not in refused:
            thinks = bool(reasoning) and thinking.get("type") != "disabled"
            is_refused = (thinks and self._is_claude) or claude_generation(model.id)[1] >= (4, 7)
            if (
                is_refused
                or reasoning.get("reasoningConfig", {}).get("maxReasoningEffort") == "high"
            ):
                self._warn_if_chosen("temperature")
            elif sends_temperature(request, thinks):
                config["temperature"] = request.temperature
                self._sent.add("temperature")
        if schema := self._enforced_schema(request):
            named = {"name": "response", "schema": encode(schema).decode()}
            form = {"type": "json_schema", "structure": {"jsonSchema": named}}
            fields["outputConfig"] = {"textFormat": form}
            self._sent.add("format")
        return fields

    def _enforced_schema(self, request: ModelRequest) -> Json | None:
        if not request.output_schema or self._for_schema("format") in self._refused:
            return None
        if request.tools and request.may_call_tools and not self._is_claude:
            return None  # The schema would be forced, and no tool would be called.
        known = request.model.capabilities
        is_taken = not known or known.get("supports_native_structured_output")
        return for_claude(request.output_schema) if is_taken else None

    def _thinking_fields(self, request: ModelRequest) -> Json:
        model, level = request.model, request.thinking_level
        if self._is_claude:
            fields = claude_thinking(request)
            has_budget = "budget_tokens" in fields.get("thinking", ())
            return {} if has_budget and self._turn_began_without_thinking() else fields
        if self._is_nova and (effort := reasoning_effort(model, level)):
            effort = {"minimal": "low", "xhigh": "high"}.get(effort, effort)
            if effort == "high" and request.max_tokens:  # Nova takes no limit at that level.
                effort = "medium"
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}
        if "openai." in model.id and (effort := openai_effort(model, level)):
            if "gpt-oss" not in model.id:
                return {"reasoning": {"effort": effort}}
            return {"reasoning_effort": "low" if effort == "minimal" else effort}
        if reasoning_effort(model, level):
            self._warn_if_chosen("thinking_level")
        return {}

    @property
    def _takes_cache_points(self) -> bool:
        model = self._request.model
        is_listed = model.capabilities.get("supports_prompt_caching")
        has_own = "cachePoint" in repr(model.model_params) if model.model_params else False
        is_able = is_listed and (self._is_claude or self._is_nova)
        return bool(is_able) and not has_own and "cachePoint" not in self._refused

    def _add_cache_points(self, fields: Json, turns: list[bytes], mark: Json) -> None:
        """Mark the system prompt, the end of this request, and the end of the previous one."""
        is_long = mark.get("ttl") and claude_generation(self._request.model.id)[1] >= (4, 5)
        point = {"cachePoint": {"type": "default", **({"ttl": "1h"} if is_long else {})}}
        if "system" in fields:
            fields["system"] = [*fields["system"], point]
        for index in range(len(turns) - 1, max(len(turns) - 4, -1), -2):  # The roles alternate.
            # Nova refuses a cache point after tool results.
            if self._is_claude or not turns[index].startswith(_RESULTS_TURN):
                turns[index] = b"%b,%b]}" % (turns[index][: -len(b"]}")], encode(point))

    def _turns(self, request: ModelRequest) -> list[bytes]:
        keeps_apart = "mixed turns" in self._refused
        append = _append_apart_from_results if keeps_apart else append_turn
        turns = self._encoded_history((self._writes_calls_as_text, keeps_apart), append)
        turns = turns[:] if turns and turns[0].startswith(_USER_TURN) else [_OPENING_TURN, *turns]
        if "system" in self._refused and request.system_prompt.strip():
            opening = [turn("user", "content", [encode({"text": request.system_prompt})])]
            append_turn(opening, turns[0])
            turns[:1] = opening
        return turns if turns[-1].startswith(_USER_TURN) else [*turns, _CLOSING_TURN]

    def _write_round(self, round: Round) -> list[bytes]:
        message, results = round
        if not isinstance(message, AssistantMessage):
            return [_turn("user", self._content(message.content))]
        # A signature may be bound to the calls that followed it.
        is_own = self._is_own(message) and not (results and self._writes_calls_as_text)
        blocks = [block for part in message.content if (block := self._reply_block(part, is_own))]
        turns = [_turn("assistant", blocks)]
        if results and self._writes_calls_as_text:
            for result in results:
                label = {"text": f"[The result of {result.tool_name}:]"}
                turns.append(_turn("user", [label, *self._result_content(result, False)]))
        elif results:
            ids = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
            beside: list[Json] = []
            turns.append(
                _turn(
                    "user", [self._result(*pair, beside) for pair in zip(ids, results, strict=True)]
                )
            )
            if beside:
                turns.append(_turn("user", [{"text": "The files from the tool results:"}, *beside]))
        return turns

    def _reply_block(self, block: ReplyContent, is_own: bool) -> Json | None:
        if block.type == "text":
            return {"text": block.text} if block.text.strip() else None
        if block.type == "file":
            return {"text": note_for(block)}
        if block.type == "toolCall" and self._writes_calls_as_text:
            return {"text": f"[I called {block.name} with {encode(block.arguments).decode()}.]"}
        if block.type == "toolCall":
            id = self._history.call_id(block.id, LONG_CALL_ID)
            return {
                "toolUse": {
                    "toolUseId": id,
                    "name": safe_name(block.name),
                    "input": block.arguments,
                }
            }
        if not (is_own and block.type == "thinking" and block.thinking_signature):
            return None
        if block.redacted:
            return {"reasoningContent": {"redactedContent": block.thinking_signature}}
        signed = {"text": block.thinking, "signature": block.thinking_signature}
        return {"reasoningContent": {"reasoningText": signed}}

    def _result(self, id: str, result: ToolResultMessage, beside: list[Json]) -> Json:
        """Media that the result itself cannot hold is added to `beside`."""
        # Only these two take a status, or media, in a result.
        has_status = self._is_claude or self._is_nova
        inside: list[Json] = []
        for block in self._result_content(result, has_status):
            fits = "text" in block or "document" in block or (has_status and "audio" not in block)
            (inside if fits else beside).append(block)
        status = {"status": "error"} if result.is_error and has_status else {}
        return {"toolResult": {"toolUseId": id, "content": inside, **status}}

    def _result_content(self, result: ToolResultMessage, has_status: bool) -> list[Json]:
        text = result.text if has_status else result.labelled_text
        files = [block for block in result.content if block.type != "text"]
        if not files:
            return self._content(text)
        return self._content([TextContent(text=text), *files])

    def _content(self, content: str | Sequence[Content]) -> list[Json]:
        blocks: list[Json] = []
        for part in self._attachments.usable(content, self._request.model):
            if part.type != "text":
                blocks.append(self._file_block(part))
            elif part.text.strip():
                blocks.append({"text": part.text})
        # Bedrock refuses a document in a turn with no text.
        has_text = any("text" in block for block in blocks)
        return blocks if has_text else [*blocks, {"text": "(no text)"}]

    def _file_block(self, file: ImageContent | FileContent) -> Json:
        mime_type = file.mime_type.partition(";")[0].lower()
        block: Any = {
            "format": _FORMATS.get(mime_type) or mime_type.partition("/")[2],
            "source": {"bytes": file.data},
        }
        if file.type == "image":
            return {"image": block}
        if file.url:
            block["source"] = {"s3Location": {"uri": file.url}}
        if file.kind == "text" and block["format"] not in ("csv", "html", "md"):
            block["format"] = "txt"  # Bedrock has no format for JSON or source code.
        if file.kind not in ("pdf", "text"):
            return {file.kind: block}
        # A name has few allowed characters, and may be used only once in a request.
        name = " ".join(re.findall(r"[A-Za-z0-9()\[\]-]+", file.name or "")) or "document"
        return {
            "document": block | {"name": self._history.call_id(name[:200].strip(), _DOCUMENT_NAME)}
        }


def _turn(role: str, blocks: list[Json]) -> bytes:
    return turn(role, "content", list(map(encode, blocks)))


def _append_apart_from_results(turns: list[bytes], new: bytes) -> None:
    """Append a turn, for Llama and Mistral, which take nothing else in a turn of tool results."""
    if turns and turns[-1].startswith(_RESULTS_TURN) and new.startswith(_USER_TURN):
        turns.append(_AFTER_RESULTS)
    append_turn(turns, new)
