"""A request as a Chat Completions body, adapted to what the server has refused."""

import re
from typing import Any

from cyclops.core._data.chat_dicts import chat_parts, result_text, to_chat
from cyclops.core._data.errors import ProviderError
from cyclops.core._data.messages import AssistantMessage, Json, ThinkingContent
from cyclops.core._data.model import CHAT_API
from cyclops.core._models.body import Body
from cyclops.core._models.catalog import accepts_temperature, is_openai_reasoner, reasoning_effort
from cyclops.core._models.history import Round, RoundCache, ToolCache, encode, wire_name
from cyclops.core._models.price_table import find_row
from cyclops.core._models.providers import OPENAI_URL
from cyclops.core._models.request import ModelRequest, Route
from cyclops.toolkit import ImageContent
from cyclops.toolkit._log import log

_OPTIONAL = ("temperature", "stream_options", "reasoning_effort", "prompt_cache_key", "tool_choice")
_THINKING_TOKENS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192}

chat_tools = ToolCache(
    lambda name, description, schema: {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": schema},
    }
)


class ChatBodyWriter:
    """The base of the wires that send Chat Completions. Each adds its own `send`."""

    api = CHAT_API

    def __init__(self) -> None:
        self._refused: set[str] = set()
        self._history: RoundCache[bytes] = RoundCache()

    def write_body(self, request: ModelRequest, route: Route) -> Body:
        self._options, self._provider = request.options, request.model.provider
        fields, schema = self._fields(request), request.output_schema
        system = [{"role": "system", "content": request.system_prompt}]
        history = self._history.convert(request.messages, self._write_round, self._sends_reasoning)
        lists = {"messages": [*map(encode, system if request.system_prompt else ()), *history]}
        if request.tools:
            lists["tools"] = [chat_tools.get(tool) for tool in request.tools]
            if not request.may_call_tools:
                fields["tool_choice"] = "none"
            elif route.base_url != OPENAI_URL:
                schema = None  # Most servers would force the schema, and no tool would be called.
        if schema is not None:
            fields |= self._response_format(schema)
        fields |= request.options.model_params
        for name in self._refused.intersection(_OPTIONAL):
            fields.pop(name, None)
        self._sent = fields
        return Body(fields, lists)

    def adapt(self, error: ProviderError) -> bool:
        if error.status_code not in (400, 422):
            return False
        text, sent, options = f"{error.param} {error}".lower(), self._sent, self._options
        causes = []
        if "reasoning_content" in text and options.send_reasoning is None:
            causes.append("reasoning_content")
        if "max_tokens" in sent and "max_completion_tokens" in text:
            causes.append("max_tokens")
        if "response_format" in sent and re.search("response.format|json.schema|grammar", text):
            causes.append(sent["response_format"]["type"])
        causes += [name for name in _OPTIONAL if name in sent and name in text]
        cause = next((cause for cause in causes if cause not in self._refused), None)
        if cause is None:
            return False
        self._refused.add(cause)
        if cause in {*options.set_by_user, *options.model_params, "reasoning_effort"}:
            log.warning("%s refuses %s as it was set: going on without", sent["model"], cause)
        return True

    def _fields(self, request: ModelRequest) -> Json:
        options, model = request.options, request.model
        fields = {"model": model.id, "stream": True, "stream_options": {"include_usage": True}}
        effort, limit = reasoning_effort(model, options.thinking_level), options.max_tokens
        if options.temperature is not None and (
            "temperature" in options.set_by_user or accepts_temperature(model, bool(effort))
        ):
            fields["temperature"] = options.temperature
        if effort:
            fields["reasoning_effort"] = effort
            row = find_row(model.provider, model.id)
            if "claude" in model.id and not row.get("supports_adaptive_thinking"):
                budget = (_THINKING_TOKENS | (options.thinking_budgets or {}))[effort]
                if effort in (options.thinking_budgets or ()):
                    del fields["reasoning_effort"]
                    fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
                if limit and limit <= budget:  # Claude counts thinking towards the limit.
                    limit += budget
        if limit:
            renamed = "max_tokens" in self._refused or is_openai_reasoner(model)
            fields["max_completion_tokens" if renamed else "max_tokens"] = limit
        if options.session_id and model.provider == "openai":
            fields["prompt_cache_key"] = options.session_id
        return fields

    @property
    def _sends_reasoning(self) -> bool:
        if self._options.send_reasoning is not None:
            return self._options.send_reasoning
        usual = self._provider in ("deepseek", "moonshot")
        return usual != ("reasoning_content" in self._refused)

    def _write_round(self, round: Round) -> list[bytes]:
        message, results = round
        written = [
            self._write_reply(message)
            if isinstance(message, AssistantMessage)
            else to_chat(message)
        ]
        for result in results:
            text = result_text(result) or "(no text)"
            written.append({"role": "tool", "tool_call_id": result.tool_call_id, "content": text})
        # A tool message can hold only text, so images follow in a user message.
        if images := [b for each in results for b in each.content if isinstance(b, ImageContent)]:
            note = {"type": "text", "text": "The images from the tool results above:"}
            written.append({"role": "user", "content": [note, *chat_parts(images)]})
        return [encode(chat) for chat in written]

    def _write_reply(self, message: AssistantMessage) -> Json:
        chat = to_chat(message)
        for call, entry in zip(message.tool_calls, chat.get("tool_calls", ()), strict=True):
            entry["function"]["name"] = wire_name(call.name)
            if message.provider in (self._provider, ""):
                entry.update(call.provider_data or {})
        if self._sends_reasoning and "tool_calls" in chat:
            thoughts = [b.thinking for b in message.content if isinstance(b, ThinkingContent)]
            chat["reasoning_content"] = "".join(thoughts)
        return chat

    def _response_format(self, schema: Json) -> Json:
        if "json_schema" not in self._refused:
            named = {"name": "response", "schema": schema, "strict": _is_strict(schema, root=True)}
            return {"response_format": {"type": "json_schema", "json_schema": named}}
        return (
            {} if "json_object" in self._refused else {"response_format": {"type": "json_object"}}
        )


def _is_strict(schema: Any, root: bool = False) -> bool:
    """Whether OpenAI's strict mode takes the schema: closed objects with every field required."""
    if not isinstance(schema, dict) or schema.keys() & {"oneOf", "allOf", "prefixItems", "default"}:
        return False
    if (root and schema.get("type") != "object") or not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    properties = schema.get("properties", {})
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    inner = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    return all(map(_is_strict, [*inner, *([schema["items"]] if "items" in schema else [])]))
