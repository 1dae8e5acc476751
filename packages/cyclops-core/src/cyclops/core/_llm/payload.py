"""The one request builder, and how it adapts to what a server refuses."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from cyclops.core._chat import Json
from cyclops.core._config import Settings
from cyclops.core._errors import ProviderError
from cyclops.core._llm import naive
from cyclops.core._llm.encoder import HistoryEncoder, Native, encode, tool_entry
from cyclops.core._llm.model import accepts_temperature, is_openai_reasoner, reasoning_effort
from cyclops.core._llm.request import Request
from cyclops.core._llm.route import Route
from cyclops.core._llm.table import find_row
from cyclops.toolkit._log import log

_OPTIONAL = ("temperature", "stream_options", "reasoning_effort", "prompt_cache_key", "tool_choice")
_NO_TOOLS = (
    r"(not|n't) support(ed)? (for )?(parameters: \[)?['\"]?(native )?(tools?\b|function.call)"
    r"|(\btools?|tool.(use|call\w*)|function.call\w*)['\"`]? (is |are )?"
    r"(not |un)(supported|enabled)"
    r"|(unsupported|unknown|unrecognized) (parameter|field|request argument)[\w ]*:? ['\"`]?tools\b"
    r"|enable-auto-tool-choice|tools param requires|no endpoints found that support tool"
)
_THINKING_TOKENS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192}


@dataclass(slots=True)
class Payload:
    """A request body. Messages and tools are already encoded."""

    fields: Json
    messages: list[bytes]
    tools: list[bytes]
    naive: bool

    def body(self) -> bytes:
        tools = b',"tools":[%b]' % b",".join(self.tools) if self.tools else b""
        return b'%b,"messages":[%b]%b}' % (
            encode(self.fields)[:-1],
            b",".join(self.messages),
            tools,
        )

    def as_dict(self) -> Json:
        lists = {"messages": self.messages, "tools": self.tools}
        decoded = {k: json.loads(b"[%b]" % b",".join(v)) for k, v in lists.items() if v}
        return self.fields | decoded


@dataclass
class PayloadBuilder:
    """Builds requests for one model, and remembers what its server has refused."""

    settings: Settings
    _refused: set[str] = field(default_factory=set)
    _history: HistoryEncoder = field(default_factory=HistoryEncoder)

    def build(self, request: Request, route: Route) -> Payload:
        fields = self._fields(request, route)
        system = (
            [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []
        )
        is_naive = self._is_naive(request, route)
        schema, tools = request.output_schema, []
        if is_naive:
            history = self._history.encode(request.messages, naive.Prompted(bool(request.tools)))
            if request.tools:
                system = naive.opening(request.system_prompt, request.tools)
                schema = naive.reply_schema(request.tools if request.may_call_tools else (), schema)
        else:
            model = request.model
            write = Native(
                model.provider, model.id, self._sends_reasoning(request), not route.direct
            )
            history = self._history.encode(request.messages, write)
            tools = [tool_entry(tool) for tool in request.tools]
            if tools and not request.may_call_tools:
                fields["tool_choice"] = "none"
            elif tools and not route.is_openai:
                schema = None  # Most servers would force the schema, and no tool would be called.
        if schema is not None:
            fields |= self._response_format(schema)
        fields |= self.settings.model_params
        for name in self._refused.intersection(_OPTIONAL):
            fields.pop(name, None)
        return Payload(
            fields, [*map(encode, system), *history], tools, is_naive and bool(request.tools)
        )

    def adapt(self, error: ProviderError, sent: Payload) -> bool:
        """Learn from a refusal that names something we can do without. False if it does not."""
        if error.status_code not in (400, 404, 422, 500, 501):
            return False
        text = f"{error.param} {error}".lower()
        causes = []
        if sent.tools and self.settings.tool_mode == "auto" and re.search(_NO_TOOLS, text):
            causes.append("tools")
        if error.status_code in (400, 422):
            if "reasoning_content" in text and self.settings.send_reasoning is None:
                causes.append("reasoning_content")
            if "max_tokens" in sent.fields and "max_completion_tokens" in text:
                causes.append("max_tokens")
            if "response_format" in sent.fields and re.search(
                "response.format|json.schema|grammar", text
            ):
                causes.append(sent.fields["response_format"]["type"])
            causes += [name for name in _OPTIONAL if name in sent.fields and name in text]
        cause = next((cause for cause in causes if cause not in self._refused), None)
        if cause is None:
            return False
        self._refused.add(cause)
        if cause == "tools":
            log.warning("%s refuses native tools: using tool_mode='naive'", sent.fields["model"])
        elif cause in {
            *self.settings.model_fields_set,
            *self.settings.model_params,
            "reasoning_effort",
        }:
            log.warning(
                "%s refuses %s as it was set: going on without", sent.fields["model"], cause
            )
        return True

    def _fields(self, request: Request, route: Route) -> Json:
        settings, model = self.settings, request.model
        fields: Json = {
            "model": model.id,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        effort = reasoning_effort(model, request.thinking_level)
        if settings.temperature is not None and (
            "temperature" in settings.model_fields_set or accepts_temperature(model, bool(effort))
        ):
            fields["temperature"] = settings.temperature
        limit = request.max_tokens or settings.max_tokens
        if effort:
            fields["reasoning_effort"] = effort
            if "claude" in model.id and not find_row(model.provider, model.id).get(
                "supports_adaptive_thinking"
            ):
                budget = (_THINKING_TOKENS | (settings.thinking_budgets or {}))[effort]
                if effort in (settings.thinking_budgets or ()):
                    del fields["reasoning_effort"]
                    fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
                if limit and limit <= budget:  # There the limit includes the thinking.
                    limit += budget
        if limit:
            renamed = "max_tokens" in self._refused or is_openai_reasoner(model)
            fields["max_completion_tokens" if renamed else "max_tokens"] = limit
        if settings.session_id and model.provider == "openai":
            fields["prompt_cache_key"] = settings.session_id
        return fields

    def _is_naive(self, request: Request, route: Route) -> bool:
        if self.settings.tool_mode != "auto":
            return self.settings.tool_mode == "naive"
        if route.started is not None:
            return not route.started.supports_tools
        row = find_row(request.model.provider, request.model.id)
        return "tools" in self._refused or row.get("supports_function_calling") is False

    def _sends_reasoning(self, request: Request) -> bool:
        if self.settings.send_reasoning is not None:
            return self.settings.send_reasoning
        usual = request.model.provider in ("deepseek", "moonshot")
        return usual != ("reasoning_content" in self._refused)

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
