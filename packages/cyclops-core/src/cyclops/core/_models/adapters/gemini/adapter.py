"""A request as a Gemini body, adapted to what the server has refused."""

import base64
import re
from collections.abc import Sequence
from typing import ClassVar
from urllib.parse import quote

from cyclops.core import (
    AssistantMessage,
    ConfigurationError,
    Model,
    ModelRequest,
    ReplyWriter,
    ThinkingContent,
    ToolCallContent,
    ToolResultMessage,
)
from cyclops.core._models.adapters.common import http
from cyclops.core._models.adapters.common.attachments import carrying, note_for
from cyclops.core._models.adapters.common.base import (
    CONTINUE,
    SAFE_CALL_ID,
    BaseAdapter,
    append_turn,
    merged,
    read_events,
    turn,
)
from cyclops.core._models.adapters.common.body import Body
from cyclops.core._models.adapters.common.generations import (
    gemini_generation,
    is_google_api_key,
    sends_temperature,
)
from cyclops.core._models.adapters.common.history import Round, ToolCache, encode, safe_name
from cyclops.core._models.adapters.common.sse import EventDecoder
from cyclops.core._models.adapters.common.thinking import gemini_thinking
from cyclops.core._models.adapters.common.types import Content, Json
from cyclops.core._models.adapters.gemini.events import GeminiReader, gemini_name
from cyclops.toolkit import TextContent

_NAME = "the Gemini API"
# Gemini 3 wants a signature on a turn's first call. This one stands in for another model's.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
_OPENING_TURN = turn("user", "parts", [b'{"text":"(The conversation begins.)"}'])
_CLOSING_TURN = turn("user", "parts", [encode({"text": CONTINUE})])
_FILES_URL = "https://generativelanguage.googleapis.com/v1beta/files"
_RESULTS_TURN = b'{"role":"user","parts":[{"functionResponse"'
_MIME_TYPES = {"audio/mpeg": "audio/mp3", "audio/x-wav": "audio/wav", "audio/x-aiff": "audio/aiff"}
_ERROR_WORDS = {
    "temperature": "temperature",
    "thinkingConfig": r"thinking.?(config|level|budget)|budget \d",
    "responseJsonSchema": r"response.?(json.?)?(schema|mime)|json mode",
}


_tools = ToolCache(
    lambda name, description, schema: {
        "name": gemini_name(name),
        "description": description,
        "parametersJsonSchema": schema,
    }
)


class GeminiAdapter(BaseAdapter):
    api = "google-generative-ai"
    file_kinds = carrying("image pdf audio video text", "", "url", "gs", "id")
    provider_tools: ClassVar = {
        "web_search": {"googleSearch": {}},
        "code_execution": {"codeExecution": {}},
    }
    stale_data_error = r"thought.?signature"
    _continuation: tuple[ReplyWriter | None, str] = None, ""  # A paused reply, and its token.

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        self._begin(request, reply)
        model = request.model
        self._is_gemini_3 = gemini_generation(model.id) >= (3, 0)
        name = quote(request.model.id.removeprefix("models/"), safe="")
        path = f"/models/{name}:streamGenerateContent?alt=sse"
        body, reader = self._body(request), GeminiReader(reply, request)
        if self._continuation[0] is reply:
            body.fields["continuationToken"] = self._continuation[1]
        reads = await self._post(request, path, await body.to_bytes(request), EventDecoder(_NAME))
        await read_events(reads, reader.read, reply, _NAME)
        token = reader.end()
        self._continuation = reply if token else None, token

    def _own_headers(self, model: Model) -> dict[str, str]:
        if model.provider == "vertex_ai" and not is_google_api_key(model.api_key):
            return http.bearer(model)
        return {"x-goog-api-key": str(model.api_key)} if model.api_key else {}

    def _body(self, request: ModelRequest) -> Body:
        fields: Json = {"generationConfig": self._generation_config(request)}
        has_no_system_role = "systemInstruction" in self._refused  # Gemma has no system role.
        if request.system_prompt and not has_no_system_role:
            fields["systemInstruction"] = {"parts": [{"text": request.system_prompt}]}
        tools = list(map(encode, self._provider_tool_entries()))
        if tools and request.tools:
            if not self._is_gemini_3:
                raise ConfigurationError(
                    f"{request.model} cannot use provider_tools beside other tools. Gemini 3 can."
                )
            fields["toolConfig"] = {"includeServerSideToolInvocations": True}
        if request.tools:
            tools.append(b'{"functionDeclarations":[%b]}' % b",".join(self._encoded_tools(_tools)))
            if not request.may_call_tools:
                fields.setdefault("toolConfig", {})["functionCallingConfig"] = {"mode": "NONE"}
        fields = merged(fields, request.model.model_params)
        tools += map(encode, fields.pop("tools", ()))
        turns = self._encoded_history(append=_append_turn)
        if has_no_system_role and request.system_prompt:
            turns = [turn("user", "parts", [encode({"text": request.system_prompt})]), *turns]
        if not (turns and turns[0].startswith(b'{"role":"user"')):
            turns = [_OPENING_TURN, *turns]
        if not turns[-1].startswith(b'{"role":"user"'):
            turns = [*turns, _CLOSING_TURN]
        return Body(fields, {"tools": tools, "contents": turns} if tools else {"contents": turns})

    def _generation_config(self, request: ModelRequest) -> Json:
        config: Json = {}
        if thinking := gemini_thinking(request):
            config["thinkingConfig"] = thinking
        if limit := request.max_tokens:  # Thinking counts towards the limit.
            budget = thinking.get("thinkingBudget", 0)
            config["maxOutputTokens"] = limit + budget if limit <= budget else limit
        if sends_temperature(request):
            config["temperature"] = request.temperature
        can_enforce = self._is_gemini_3 or not (request.tools or request.provider_tools)
        if (
            request.output_schema
            and can_enforce
            and self._for_schema("format") not in self._refused
        ):
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = request.output_schema
        self._sent = {name: value for name, value in config.items() if name not in self._refused}
        return self._sent

    def _refusable(self, error_text: str) -> list[str]:
        named = (name for name, words in _ERROR_WORDS.items() if re.search(words, error_text))
        causes = [
            self._for_schema("format") if name == "responseJsonSchema" else name
            for name in named
            if name in self._sent
        ]
        return [*causes, "systemInstruction"] if "developer instruction" in error_text else causes

    def _write_round(self, round: Round) -> list[bytes]:
        message, results = round
        if not isinstance(message, AssistantMessage):
            parts = self._parts(message.content) or [{"text": "(no text)"}]
            return [turn("user", "parts", list(map(encode, parts)))]
        parts = self._reply_parts(message)
        turns = [turn("model", "parts", list(map(encode, parts)))]
        if results:
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            beside: list[Json] = []
            responses = [self._response(*pair, beside) for pair in zip(calls, results, strict=True)]
            turns.append(turn("user", "parts", list(map(encode, responses))))
            turns += [turn("user", "parts", list(map(encode, beside)))] if beside else []
        return turns

    def _reply_parts(self, message: AssistantMessage) -> list[Json]:
        is_own, is_first_call = self._is_own(message), True
        parts: list[Json] = []
        for block in message.content:
            if block.type == "toolCall":
                name, id = gemini_name(safe_name(block.name)), block.id.partition("__thought__")[0]
                id = self._history.call_id(id, SAFE_CALL_ID)
                parts.append({"functionCall": {"id": id, "name": name, "args": block.arguments}})
                stand_in = _NO_SIGNATURE if is_first_call and self._is_gemini_3 else None
                if signature := (is_own and _signature_of(block)) or stand_in:
                    parts[-1]["thoughtSignature"] = signature
                is_first_call = False
            elif block.type == "provider":
                parts += [block.data] if is_own else []
            elif block.type == "file":
                if not (is_own and block.data and block.kind != "audio"):
                    parts.append({"text": note_for(block)})
                    continue
                # Its signature is kept in a block of its own, right before it.
                signed = parts.pop() if parts and parts[-1].get("inlineData") == {} else {}
                parts.append(
                    signed | {"inlineData": {"mimeType": block.mime_type, "data": block.data}}
                )
            else:
                parts += _text_parts(block, is_own)
        return [part for part in parts if part.get("inlineData") != {}]

    def _response(self, call: Json, result: ToolResultMessage, beside: list[Json]) -> Json:
        """Media that the response itself cannot hold is added to `beside`."""
        parts = self._parts(result.content)
        text = "\n".join(part["text"] for part in parts if "text" in part)
        answer = {"error" if result.is_error else "output": text}
        response = {"id": call["id"], "name": call["name"], "response": answer}
        for part in parts:
            if media := part.get("inlineData"):
                fits = self._is_gemini_3 and not media["mimeType"].startswith(("audio/", "video/"))
                (response.setdefault("parts", []) if fits else beside).append(part)
            elif "fileData" in part:
                beside.append(part)
        return {"functionResponse": response}

    def _parts(self, content: str | Sequence[Content]) -> list[Json]:
        parts: list[Json] = []
        for part in self._attachments.usable(content, self._request.model):
            if part.type == "file" and not part.data:
                uri = part.url or part.file_id or ""
                uri = uri if "://" in uri else f"{_FILES_URL}/{uri.removeprefix('files/')}"
                mime_type = _MIME_TYPES.get(part.mime_type, part.mime_type)
                parts.append({"fileData": {"mimeType": mime_type, "fileUri": uri}})
            elif part.type != "text":
                mime_type = _MIME_TYPES.get(part.mime_type, part.mime_type)
                parts.append({"inlineData": {"mimeType": mime_type, "data": part.data}})
            elif part.text:
                parts.append({"text": part.text})
        return parts


def _append_turn(turns: list[bytes], new: bytes) -> None:
    """Append a turn, but never merge it into tool results, which Gemini wants on their own."""
    if turns and turns[-1].startswith(_RESULTS_TURN):
        turns.append(new)
    else:
        append_turn(turns, new)


def _signature_of(call: ToolCallContent) -> str | None:
    """A call's thought signature, which LiteLLM keeps in the call's id or in a field of its own."""
    fields = (call.provider_data or {}).get("provider_specific_fields") or {}
    from_litellm = fields.get("thought_signature") or call.id.partition("__thought__")[2]
    return call.thought_signature or from_litellm or None


def _text_parts(block: TextContent | ThinkingContent, is_own: bool) -> list[Json]:
    """Split a block into its signed parts and the rest. Unsigned thinking is dropped."""
    text, flag = (block.text, {}) if block.type == "text" else (block.thinking, {"thought": True})
    parts: list[Json] = []
    position = 0
    for start, end, signature in (block.provider_data or {}).get("signed", ()) if is_own else ():
        parts += [{"text": text[position:start]}] if text[position:start] and not flag else []
        parts.append({"text": text[start:end], **flag, "thoughtSignature": signature})
        position = end
    return [*parts, {"text": text[position:]}] if text[position:] and not flag else parts
