"""Tool calls by prompt, for models that have no native ones. Only the wire differs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from cyclops.core._chat import Json, parts, result_text, to_chat
from cyclops.core._llm.encoder import Group
from cyclops.core._messages import AssistantMessage, text_of
from cyclops.toolkit import BaseTool, ImageContent, ToolExample
from cyclops.toolkit._content import to_result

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
_ANSWER_OPENING = re.compile(r'\s*\{\s*(?:"tool"\s*:\s*(?:"none"|null)\s*,\s*)?"answer"\s*:\s*"')
_ANSWER_CLOSING = re.compile(r'"\s*(?:,\s*"tool"\s*:\s*(?:"none"|null)\s*)?(?:\}\s*)?$')
_CALL_OPENING = re.compile(r'\{\s*"tool"\s*:\s*"(?!none")([^"]+)"')
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])[0-9a-fA-F]{4}|\\["\\/bfnrt])*'
)
_MAX_SPANS_TRIED = 50


def opening(system_prompt: str, tools: Sequence[BaseTool]) -> list[Json]:
    """The system prompt with the tools described, then each tool's examples as earlier turns."""
    listing = "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {_dump(tool._parameters.schema)}"
        for tool in tools
    )
    system = (
        f"{system_prompt or 'You are a helpful assistant.'}\n\n{_PROTOCOL.format(tools=listing)}"
    )
    examples = _examples(tools)
    return [{"role": "system", "content": system + (_EXAMPLES_NOTE if examples else "")}, *examples]


def _examples(tools: Sequence[BaseTool]) -> list[Json]:
    """Small models repeat what they saw last, so the tools and plain answers take turns."""
    turns: list[Json] = []
    rows = zip_longest(*(tool.examples for tool in tools))
    for index, row in enumerate(rows):
        for tool, example in zip(tools, row, strict=True):
            if example is not None:
                turns += _worked(tool.name, example)
        for question, answer in _PLAIN_EXAMPLES[index : index + 1]:
            turns += [{"role": "user", "content": question}, _answered(answer)]
    return turns


def _worked(tool_name: str, example: ToolExample) -> list[Json]:
    result = text_of(to_result(example.result).content, "\n")
    return [
        {"role": "user", "content": example.prompt},
        _said({"tool": tool_name, "args": example.arguments}),
        {"role": "user", "content": f"Tool result: {result}"},
        _answered(example.answer),
    ]


def reply_schema(tools: Sequence[BaseTool], answer: Json | None) -> Json:
    """Allows one call of one of `tools`, or an answer."""
    definitions: Json = {}

    def embedded(schema: Json) -> Json:
        """References start at their own schema's root, so that root moves with them."""
        text, name = _dump(schema), f"schema{len(definitions)}"
        if '"$ref": "#' not in text:
            return schema
        definitions[name] = json.loads(text.replace('"$ref": "#', f'"$ref": "#/$defs/{name}'))
        return {"$ref": f"#/$defs/{name}"}

    choices = [
        _object({"tool": {"const": tool.name}, "args": embedded(tool._parameters.schema)})
        for tool in tools
    ]
    text = embedded(answer or {"type": "string"})
    choices.append(_object({"tool": {"const": "none"}, "answer": text}))
    schema: Json = {"anyOf": choices} if tools else choices[0]
    return schema | {"$defs": definitions} if definitions else schema


@dataclass(frozen=True)
class Prompted:
    """Writes a group as plain turns. With `wrap_answers`, answers are in the JSON form too."""

    wrap_answers: bool

    def __call__(self, group: Group) -> list[Json]:
        message, results = group
        if not isinstance(message, AssistantMessage):
            return [to_chat(message)]
        if not results:
            return [_answered(message.text) if self.wrap_answers else to_chat(message)]
        turns = []
        for call, result in zip(message.tool_calls, results, strict=True):
            text = f"Tool result: {result_text(result)}"
            images = parts(block for block in result.content if isinstance(block, ImageContent))
            content = [{"type": "text", "text": text}, *images] if images else text
            turns += [
                _said({"tool": call.name, "args": call.arguments}),
                {"role": "user", "content": content},
            ]
        return turns


class ReplyReader:
    """Reads a reply as it streams: an answer's text comes out at once, a call at the end."""

    def __init__(self) -> None:
        self._held = ""
        self._mode = "undecided"

    def feed(self, text: str) -> str:
        """The part of `text` that is surely meant for the user."""
        self._held += text
        if self._mode == "undecided":
            if opened := _ANSWER_OPENING.match(self._held):
                self._mode, self._held = "answer", self._held[opened.end() :]
            elif self._held.strip() and self._held.lstrip()[0] not in "{`":
                self._mode = "prose"
        if self._mode == "answer" and (whole := _WHOLE_CHARACTERS.match(self._held)):
            self._held = self._held[whole.end() :]
            return str(json.loads(f'"{whole[0]}"', strict=False))
        if self._mode == "prose":  # A call may still follow, from a brace or a code fence on.
            ready = re.split("[{`]", self._held, maxsplit=1)[0]
            self._held = self._held[len(ready) :]
            return ready
        return ""

    def end(self) -> tuple[str, Json | None]:
        """The text that was held back, and the call, if the reply is one."""
        held = self._held
        if self._mode == "answer":  # Left over is the closing quote, or badly escaped text.
            return _ANSWER_CLOSING.sub("", held), None
        for brace in list(re.finditer(r"\{", held))[:_MAX_SPANS_TRIED]:
            try:
                value, _ = json.JSONDecoder(strict=False).raw_decode(held, brace.start())
            except (ValueError, RecursionError):
                if named := _CALL_OPENING.match(held, brace.start()):
                    return "", {"name": named[1], "arguments": held[brace.start() :]}
                continue
            if value.get("tool") in ("none", None) and "answer" in value:
                value = {key: each for key, each in value.items() if key not in ("tool", "args")}
            if isinstance(value.get("tool"), str) and ("args" in value or len(value) == 1):
                return "", {"name": value["tool"], "arguments": value.get("args")}
            if self._mode == "undecided" and list(value) == ["answer"]:
                answer = value["answer"]
                return answer if isinstance(answer, str) else _dump(answer), None
            break
        return held, None


def _answered(text: str) -> Json:
    return _said({"tool": "none", "answer": text})


def _said(reply: Json) -> Json:
    return {"role": "assistant", "content": _dump(reply)}


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _object(properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
