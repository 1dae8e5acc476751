"""Tool calls by prompt, for models that have no native ones: `tool_mode="naive"`.

A request is rewritten as plain turns and its reply read back, so this works with any adapter.
"""

import json
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from cyclops.core._data.errors import ProviderError
from cyclops.core._data.messages import AgentMessage, AssistantMessage, Json, UserMessage, text_of
from cyclops.core._models.adapters.common.history import Round, RoundCache
from cyclops.core._models.request import Endpoint, ModelRequest
from cyclops.toolkit import BaseTool, TextContent, ToolExample
from cyclops.toolkit._addons import log, to_result

# An answer opens as a call does, so the model weighs "none" against each tool. With a key of its
# own it would be weighed against all tools together, and small models then nearly always call one.
_PROTOCOL = """\
You can use these tools:
{tools}

Reply with one JSON object and nothing else.
To use a tool: {{"tool": "<name>", "args": {{...}}}}
To answer the user: {{"tool": "none", "answer": "<text>"}}
Use a tool only when the request needs it. After a tool result, answer from that result."""
_EXAMPLES_NOTE = "\nThe first turns are examples: their results are not real."
_PLAIN_EXAMPLES = (
    ("What do bees make?", "Bees make honey and wax."),
    ("Thanks, that helps.", "You are welcome."),
    ("When did the Berlin Wall fall?", "It fell in 1989."),
    ("Give another word for big.", "Another word for big is large."),
    ("Describe briefly what a volcano is.", "A volcano is a mountain that lets out lava."),
)
_REFUSES_TOOLS = (
    r"(not|n't) support(ed)? (for )?(parameters: \[)?['\"]?(native )?(tools?\b|function.call)"
    r"|(\btools?|tool.(use|call\w*)|function.call\w*)['\"`]? (is |are )?"
    r"(not |un)(supported|enabled)"
    r"|(unsupported|unknown|unrecognized) (parameter|field|request argument)[\w ]*:? ['\"`]?tools\b"
    r"|enable-auto-tool-choice|tools param requires|no endpoints found that support tool"
)


class PromptedTools:
    """Serves one model, and remembers whether its server has refused native tools."""

    def __init__(self) -> None:
        self._was_refused = False
        self._history: RoundCache[AgentMessage] = RoundCache()
        self._tools: Sequence[BaseTool] = ()
        self._examples: list[AgentMessage] = []

    def is_needed(self, request: ModelRequest, endpoint: Endpoint | None) -> bool:
        if request.tool_mode != "auto":
            return request.tool_mode == "naive"
        if endpoint is not None:
            return not endpoint.supports_tools
        known = request.model.capabilities
        return self._was_refused or known.get("supports_function_calling") is False

    def recover(self, error: ProviderError, sent: ModelRequest) -> bool:
        """Whether the error is a clear refusal of native tools."""
        may_switch = sent.tools and sent.tool_mode == "auto" and not self._was_refused
        if not may_switch or error.status_code not in (400, 404, 422, 500, 501):
            return False
        self._was_refused = bool(re.search(_REFUSES_TOOLS, f"{error.param} {error}".lower()))
        if self._was_refused:
            log.warning("%s refuses native tools: using tool_mode='naive'", sent.model.id)
        return self._was_refused

    def rewrite(self, request: ModelRequest) -> ModelRequest:
        """Tools go into the system prompt, and their examples in front of the history."""
        tools = request.tools
        messages = self._history.convert(
            request.messages, lambda round: _plain_turns(round, bool(tools)), bool(tools)
        )
        if not tools:
            return request._with(messages=tuple(messages))
        if (
            tools != self._tools
        ):  # While they stay the same, the adapter need not encode them again.
            self._tools, self._examples = tools, _examples(tools)
        listing = "\n".join(
            f"- {tool.name}: {tool.description} Arguments: {_dump(tool.parameters_schema)}"
            for tool in tools
        )
        system = request.system_prompt or "You are a helpful assistant."
        protocol = _PROTOCOL.format(tools=listing) + (_EXAMPLES_NOTE if self._examples else "")
        schema = _reply_schema(tools if request.may_call_tools else (), request.output_schema)
        return request._with(
            system_prompt=f"{system}\n\n{protocol}",
            messages=(*self._examples, *messages),
            tools=(),
            output_schema=schema,
        )


def _examples(tools: Sequence[BaseTool]) -> list[AgentMessage]:
    """Example turns that alternate between tools and answers, since small models copy the last."""
    turns: list[AgentMessage] = []
    rows = zip_longest(*(tool.examples for tool in tools))
    for index, row in enumerate(rows):
        for tool, example in zip(tools, row, strict=True):
            if example is not None:
                turns += _example_turns(tool.name, example)
        for question, answer in _PLAIN_EXAMPLES[index : index + 1]:
            turns += [UserMessage(content=question), _answered(answer)]
    return turns


def _example_turns(tool_name: str, example: ToolExample) -> list[AgentMessage]:
    result = text_of(to_result(example.result).content, "\n")
    return [
        UserMessage(content=example.prompt),
        _reply(_dump({"tool": tool_name, "args": example.arguments})),
        UserMessage(content=f"Tool result: {result}"),
        _answered(example.answer),
    ]


def _reply_schema(tools: Sequence[BaseTool], answer: Json | None) -> Json:
    """Allows one call of one of `tools`, or an answer."""
    definitions: Json = {}

    def embedded(schema: Json) -> Json:
        """Prepare a schema for nesting, so that its `$ref`s still point into it."""
        text, name = _dump(schema), f"schema{len(definitions)}"
        if '"$ref": "#' not in text:
            return schema
        definitions[name] = json.loads(text.replace('"$ref": "#', f'"$ref": "#/$defs/{name}'))
        return {"$ref": f"#/$defs/{name}"}

    choices = [
        _object({"tool": {"const": tool.name}, "args": embedded(tool.parameters_schema)})
        for tool in tools
    ]
    text = embedded(answer or {"type": "string"})
    choices.append(_object({"tool": {"const": "none"}, "answer": text}))
    schema: Json = {"anyOf": choices} if tools else choices[0]
    return schema | {"$defs": definitions} if definitions else schema


def _plain_turns(round: Round, answers_as_json: bool) -> list[AgentMessage]:
    message, results = round
    if not isinstance(message, AssistantMessage) or (message.files and not results):
        return [message]  # An image model has no tools, and edits the images that it made.
    if not results:
        return [_answered(message.text) if answers_as_json else _reply(message.text)]
    turns: list[AgentMessage] = []
    for call, result in zip(message.tool_calls, results, strict=True):
        text = f"Tool result: {result.labelled_text}"
        files = [block for block in result.content if block.type != "text"]
        turns.append(_reply(_dump({"tool": call.name, "args": call.arguments})))
        turns.append(UserMessage(content=[TextContent(text=text), *files] if files else text))
    return turns


def _answered(text: str) -> AssistantMessage:
    return _reply(_dump({"tool": "none", "answer": text}))


def _reply(text: str) -> AssistantMessage:
    return AssistantMessage(content=[TextContent(text=text)])


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _object(properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
