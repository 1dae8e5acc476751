"""A request as a Messages body, adapted to what the server has refused."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar
from urllib.parse import quote

from cyclops.core import (
    AssistantMessage,
    Model,
    ModelRequest,
    ProviderError,
    ReplyWriter,
    ToolResultMessage,
)
from cyclops.core._models.adapters.anthropic.events import MessagesReader
from cyclops.core._models.adapters.common import http
from cyclops.core._models.adapters.common.attachments import carrying, note_for
from cyclops.core._models.adapters.common.base import (
    CONTINUE,
    LONG_CALL_ID,
    BaseAdapter,
    append_turn,
    merged,
    read_events,
    reply_key,
    turn,
)
from cyclops.core._models.adapters.common.body import Body
from cyclops.core._models.adapters.common.generations import (
    claude_generation,
    id_to_send,
    sends_temperature,
)
from cyclops.core._models.adapters.common.history import (
    Round,
    ToolCache,
    encode,
    safe_name,
    valid_rounds,
)
from cyclops.core._models.adapters.common.prompt_cache import (
    add_marks,
    cache_mark,
    may_have_own_marks,
)
from cyclops.core._models.adapters.common.sign_in import SignIn
from cyclops.core._models.adapters.common.sse import EventDecoder
from cyclops.core._models.adapters.common.strict_schema import for_claude
from cyclops.core._models.adapters.common.thinking import claude_thinking
from cyclops.core._models.adapters.common.types import Content, Json, ReplyContent

_NAME = "Anthropic Messages"
_VERSION = "2023-06-01"  # The later version takes no temperature, which older models still use.
_VERTEX_VERSION = "vertex-2023-10-16"
_FILES_BETA = "files-api-2025-04-14"
_USER_TURN = b'{"role":"user"'
_OPENING_TURN = turn("user", "content", [b'{"type":"text","text":"(The conversation begins.)"}'])
_CLOSING_TURN = turn("user", "content", [encode({"type": "text", "text": CONTINUE})])

_tools = ToolCache(
    lambda name, description, schema: {
        "name": name,
        "description": description,
        "input_schema": schema,
    }
)


class MessagesAdapter(BaseAdapter):
    api = "anthropic-messages"
    file_kinds = carrying("image pdf", "", "url", "id") | carrying("text", "id")
    provider_tools: ClassVar = {
        "web_search": {"type": "web_search_20250305", "name": "web_search"},
        "code_execution": {"type": "code_execution_20260120", "name": "code_execution"},
    }
    stale_data_error = (
        r"signature|different conversation|thinking`? blocks?|redacted_thinking|server_tool_use"
        r"|srvtoolu|\w_tool_result|citation|encrypted_"
    )

    def __init__(self, sign_in: SignIn | None = None) -> None:
        super().__init__(sign_in)
        self._has_provider_blocks = self._has_file_ids = False
        self._unpaired: frozenset[str] = frozenset()
        # The replies whose thinking is stale, because the start of the request has changed.
        self._stale_thinking: set[object] = set()
        self._max_tokens: int | None = None  # The model's limit, once an error has named it.
        self._sent: Json = {}

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        self._begin(request, reply)
        body, reader = (
            await self._body(request, reply.message),
            MessagesReader(reply, request.model),
        )
        path = _path_for(request.model)
        reads = await self._post(request, path, body, EventDecoder(_NAME), lambda: reader.is_over)
        await read_events(reads, reader.read, reply, _NAME)
        reader.end()

    def _own_headers(self, model: Model) -> dict[str, str]:
        key, headers = str(model.api_key or ""), {"anthropic-version": _VERSION}
        is_on_cloud = model.provider.startswith(("bedrock", "vertex_ai"))
        if is_on_cloud or key == os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip():
            return headers | http.bearer(model)
        return headers | {"x-api-key": key} if key else headers

    def _with_request_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        if not self._has_file_ids:
            return headers
        betas = filter(None, [headers.get("anthropic-beta"), _FILES_BETA])
        return {**headers, "anthropic-beta": ",".join(betas)}

    def recover(self, error: ProviderError) -> bool:
        """After a changed prefix, drop only the stale thinking, and keep searches and citations."""
        if error.status_code == 400 and "different conversation" in str(error):
            replies = (m for m in self._request.messages if isinstance(m, AssistantMessage))
            if stale := set(map(reply_key, replies)) - self._stale_thinking:
                self._stale_thinking |= stale
                return True
        return super().recover(error)

    async def _body(self, request: ModelRequest, paused: AssistantMessage) -> bytes:
        fields = self._sent = self._fields(request, paused)
        turns = self._turns(paused)
        tools = [*self._encoded_tools(_tools), *map(encode, self._provider_tool_entries())]
        tools += map(encode, fields.pop("tools", ()))
        if tools and not request.may_call_tools and "tool_choice" not in self._refused:
            fields["tool_choice"] = {"type": "none"}
        body = Body(fields, {"tools": tools, "messages": turns} if tools else {"messages": turns})
        mark = None if "cache_control" in self._refused else cache_mark(request)
        if mark and may_have_own_marks(request):
            return encode(add_marks(await body.to_json(request), mark))
        if mark:
            _mark_encoded(body, mark)
        return await body.to_bytes(request)

    def _fields(self, request: ModelRequest, paused: AssistantMessage) -> Json:
        model = request.model
        fields: Json = {"model": id_to_send(model), "stream": True}
        if model.provider == "vertex_ai":  # Vertex takes the model's name in the path.
            fields = {"anthropic_version": _VERTEX_VERSION, "stream": True}
        if request.system_prompt.strip():
            fields["system"] = [{"type": "text", "text": request.system_prompt}]
        if "thinking" not in self._refused:
            fields |= claude_thinking(request)
        if "budget_tokens" in fields.get("thinking", ()) and self._turn_began_without_thinking():
            del fields["thinking"]
        thinking, limit = fields.get("thinking", {}), request.max_tokens or model.max_tokens
        if limit <= thinking.get("budget_tokens", 0):  # Thinking counts towards the limit.
            limit += thinking["budget_tokens"]
        known_most = model.capabilities and model.max_tokens
        limit = fields["max_tokens"] = min(limit, self._max_tokens or known_most or limit)
        if thinking.get("budget_tokens", 0) >= limit:
            thinking["budget_tokens"] = max(limit - 1024, 1024)
        thinks = thinking.get("type") in ("enabled", "adaptive")
        if request.temperature is not None and "temperature" not in self._refused:
            if thinks or claude_generation(model.id)[1] >= (4, 7):
                self._warn_if_chosen("temperature")
            elif sends_temperature(request):
                fields["temperature"] = request.temperature
        wants_format = request.output_schema and self._for_schema("format") not in self._refused
        if wants_format and (schema := for_claude(request.output_schema or {})):
            form = {"type": "json_schema", "schema": schema}
            fields["output_config"] = fields.get("output_config", {}) | {"format": form}
        if request.provider_tools and (container := self._container([*request.messages, paused])):
            fields["container"] = container
        return merged(fields, model.model_params)

    def _refusable(self, error_text: str) -> list[str]:
        sent, causes = self._sent, []
        if (most := re.search(r"max_tokens: \d+ > (\d+)", error_text)) and int(most[1]):
            self._max_tokens = int(most[1])
            causes.append("max_tokens")
        if "format" in sent.get("output_config", ()) and re.search(
            r"output.(config.)?format|structured output|grammar|(?<!input_)schema", error_text
        ):
            causes.append(self._for_schema("format"))
        causes += [n for n in ("temperature", "tool_choice") if n in sent and n in error_text]
        if "container" in sent and "container" in error_text:
            causes.append(sent["container"])
        sets_thinking = "thinking" in sent or "effort" in sent.get("output_config", ())
        if sets_thinking and re.search("thinking|effort", error_text):
            causes.append("thinking")
        return [*causes, "cache_control"] if "cache_control" in error_text else causes

    def _container(self, messages: Sequence[Any]) -> str | None:
        """The sandbox of the last code that ran, which has its files, if it still exists."""
        for message in reversed(messages):
            container = (getattr(message, "provider_data", None) or {}).get("container")
            if container and self._is_own(message) and container["id"] not in self._refused:
                expiry = container.get("expires_at")
                is_live = not expiry or datetime.fromisoformat(expiry).timestamp() > time.time()
                return str(container["id"]) if is_live else None
        return None

    def _turns(self, paused: AssistantMessage) -> list[bytes]:
        turns = self._encoded_history((self._unpaired, len(self._stale_thinking)), append_turn)
        if self._has_provider_blocks and (unpaired := self._find_unpaired()) != self._unpaired:
            self._unpaired = unpaired
            turns = self._encoded_history((unpaired, len(self._stale_thinking)), append_turn)
        turns = turns[:] if turns and turns[0].startswith(_USER_TURN) else [_OPENING_TURN, *turns]
        if paused.content:
            blocks = (self._reply_block(part, is_own=True) for part in paused.content)
            append_turn(turns, turn("assistant", "content", [encode(b) for b in blocks if b]))
        elif not turns[-1].startswith(_USER_TURN) and not self._takes_prefill():
            turns.append(_CLOSING_TURN)
        return turns

    def _takes_prefill(self) -> bool:
        """Whether the model accepts a request that ends with an assistant turn."""
        family, version = claude_generation(self._request.model.id)
        thinks = "budget_tokens" in self._sent.get("thinking", ())
        return bool(family) and version < (4, 6) and not (thinks or "output_config" in self._sent)

    def _find_unpaired(self) -> frozenset[str]:
        """The ids of the provider's own calls and results whose counterpart cannot be sent.

        Anthropic postpones its own call if the same reply calls one of our tools, and the result
        then opens the next reply. A prompt in between leaves the call unanswered for good.
        """
        unpaired: set[str] = set()
        waiting: set[str] = set()
        for message, _ in valid_rounds(self._request.messages):
            is_own = isinstance(message, AssistantMessage) and self._is_own(message)
            content: Any = message.content if is_own else ()
            blocks = [block for block in content if block.type == "provider"]
            late = set()
            for block in blocks:
                if "tool_use_id" not in block.data:
                    break
                late.add(block.data["tool_use_id"])
            unpaired |= waiting ^ late
            waiting = {block.data["id"] for block in blocks if block.is_pending}
        return frozenset(unpaired)

    def _write_round(self, round: Round) -> list[bytes]:
        message, results = round
        if not isinstance(message, AssistantMessage):
            return [turn("user", "content", list(map(encode, self._content(message.content))))]
        is_own = self._is_own(message)
        blocks = [b for part in message.content if (b := self._reply_block(part, is_own))]
        if self._stale_thinking and reply_key(message) in self._stale_thinking:
            blocks = [block for block in blocks if not block["type"].endswith("thinking")]
        turns = [turn("assistant", "content", list(map(encode, blocks)))]
        if results:
            ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
            turns.append(turn("user", "content", list(map(self._result, ids, results))))
        return turns

    def _reply_block(self, block: ReplyContent, is_own: bool) -> Json | None:
        if block.type == "text":
            cited = block.provider_data if is_own else None
            text = {"type": "text", "text": block.text, **(cited or {})}
            return text if block.text.strip() else None
        if block.type == "toolCall":
            id = self._history.call_id(block.id, LONG_CALL_ID)
            call = {"type": "tool_use", "id": id, "name": safe_name(block.name)}
            extra = (block.provider_data or {}).get("tool_use", {}) if is_own else {}
            return {**call, "input": block.arguments, **extra}
        if block.type == "file":  # The code execution result that made the file already has its id.
            return None if is_own and block.file_id else {"type": "text", "text": note_for(block)}
        if not is_own:
            return None
        if block.type == "provider":
            self._has_provider_blocks = True
            pair_id = block.data.get("tool_use_id") or block.data.get("id")
            return None if pair_id in self._unpaired else block.data
        if not block.thinking_signature:
            return None
        if block.redacted:
            return {"type": "redacted_thinking", "data": block.thinking_signature}
        signature = block.thinking_signature
        return {"type": "thinking", "thinking": block.thinking, "signature": signature}

    def _result(self, id: str, result: ToolResultMessage) -> bytes:
        block = {"type": "tool_result", "tool_use_id": id, "content": self._content(result.content)}
        return encode({**block, "is_error": True} if result.is_error else block)

    def _content(self, content: str | Sequence[Content]) -> list[Json]:
        blocks: list[Json] = []
        for part in self._attachments.usable(content, self._request.model):
            if part.type == "text":
                blocks += [{"type": "text", "text": part.text}] if part.text.strip() else []
                continue
            source = {"type": "base64", "media_type": part.mime_type, "data": part.data}
            if part.type == "file" and part.url:
                source = {"type": "url", "url": part.url}
            elif part.type == "file" and part.file_id:
                source, self._has_file_ids = {"type": "file", "file_id": part.file_id}, True
            if part.type == "image" or part.kind == "image":
                blocks.append({"type": "image", "source": source})
            else:
                title = {"title": part.name} if part.name else {}
                blocks.append({"type": "document", "source": source, **title})
        return blocks or [{"type": "text", "text": "(no text)"}]


def _path_for(model: Model) -> str:
    if model.provider == "vertex_ai":
        return f"/models/{quote(model.id, safe='@')}:streamRawPredict"
    # People also give an address that ends in /v1 or /v1/messages.
    base = (model.base_url or "").partition("?")[0]
    if base.endswith("/v1/messages"):
        return ""
    return "/messages" if base.endswith("/v1") else "/v1/messages"


def _mark_encoded(body: Body, mark: Json) -> None:
    """Add cache marks as `add_marks` does, but without decoding the history."""
    ending = b',"cache_control":%b}' % encode(mark)
    turns = body.lists["messages"]
    last_user_turn = len(turns) - (1 if turns[-1].startswith(_USER_TURN) else 2)
    for index in (last_user_turn, last_user_turn - 2):  # The roles alternate.
        if index >= 0:
            turns[index] = b"%b%b]}" % (turns[index][: -len(b"}]}")], ending)
    if isinstance(system := body.fields.get("system"), list):
        body.fields["system"] = [*system[:-1], system[-1] | {"cache_control": mark}]
    elif tools := body.lists.get("tools"):
        tools[-1] = tools[-1][:-1] + ending
