"""Reading the reply of a model that was told about its tools in the prompt."""

import json
import re
from collections.abc import Collection
from typing import Any, Literal

from cyclops.core._data.json_in_text import find_json
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.model import Model
from cyclops.core._data.stream_events import AssistantMessageEvent
from cyclops.core._models.reply_writer import OnEvent, ReplyWriter

_ANSWER_OPENING = re.compile(r'\s*\{\s*(?:"tool"\s*:\s*(?:"none"|null)\s*,\s*)?"answer"\s*:\s*"')
_ANSWER_CLOSING = re.compile(r'"\s*(?:,\s*"tool"\s*:\s*(?:"none"|null)\s*)?(?:\}|$)')
_CALL_OPENING = re.compile(r'\{\s*"(tool|name)"\s*:\s*"(?!none")([^"]+)"')
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]+|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])[0-9a-fA-F]{4}|\\["\\/bfnrt])*'
)
_TAGS = ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>")  # Those of Qwen, Mistral and Llama.
_HALF_TAGS = [re.escape(tag[:end]) + "$" for tag in _TAGS for end in range(1, len(tag))]
# Where a call may begin: a brace, a list of objects, a code fence, a tag, or half a tag at the end.
_MAYBE_A_CALL = re.compile("|".join([r"[{`]|\[\s*(\{|$)", *map(re.escape, _TAGS), *_HALF_TAGS]))
_LIST_OPENING = re.compile(r"\[\s*\{")
_NO_TOOL = ("none", "None", None)


class PromptedReply(ReplyWriter):
    """Reads a reply as it streams: an answer's text comes out at once, calls at the end."""

    def __init__(self, model: Model, on_event: OnEvent | None, tools: Collection[str]) -> None:
        super().__init__(model, on_event)
        self._tool_names, self._buffer, self._mode = tools, "", "undecided"
        self._forwarded_chars = 0

    def text(self, delta: str) -> None:
        super().text(self._text_for_the_user(delta))

    def forward(self, event: AssistantMessageEvent) -> None:
        if event.type == "text_delta":
            self._forwarded_chars += len(event.delta)
            self.text(event.delta)
        elif event.type == "thinking_delta":
            self.thinking(event.delta)

    def finish_with(self, message: AssistantMessage) -> None:
        self.text(message.text[self._forwarded_chars :])
        for call in message.tool_calls:
            self.tool_call(call.id, call.name, json.dumps(call.arguments))
        for file in message.files:
            self.file(file)
        self._count(message.usage)
        self.set(taint=message.taint)
        self.finish("length" if message.stop_reason == "length" else "stop")

    def finish(
        self, reason: Literal["stop", "length"] = "stop", *, response_id: str | None = None
    ) -> None:
        text, calls = self._read_buffer()
        super().text(text)
        for name, given in calls:
            arguments = (
                given if isinstance(given, str) else "" if given is None else json.dumps(given)
            )
            self.call_arguments(self.start_call("", name), arguments)
        super().finish(reason, response_id=response_id)

    def _text_for_the_user(self, text: str) -> str:
        """The part of `text` that is surely no tool call. The rest is held back."""
        self._grow(len(text) if self._buffer else 0)
        self._buffer += text
        if self._mode == "undecided":
            start = self._buffer.lstrip()
            if opened := _ANSWER_OPENING.match(self._buffer):
                self._mode, self._buffer = "answer", self._buffer[opened.end() :]
            elif start and not _MAYBE_A_CALL.match(start):
                self._mode = "prose"
        if self._mode == "answer" and (whole := _WHOLE_CHARACTERS.match(self._buffer)):
            self._buffer = self._buffer[whole.end() :]
            return str(json.loads(f'"{whole[0]}"', strict=False))
        if self._mode == "prose":
            found = _MAYBE_A_CALL.search(self._buffer)
            end = found.start() if found else len(self._buffer)
            ready, self._buffer = self._buffer[:end], self._buffer[end:]
            return ready
        return ""

    def _read_buffer(self) -> tuple[str, list[tuple[str, Any]]]:
        """The text that was held back or, if it holds calls, their tools' names and arguments."""
        text, answer = self._buffer, None
        calls: list[tuple[str, Any]] = []
        if self._mode == "answer":  # What is left is the closing quote, or badly escaped text.
            closings = list(_ANSWER_CLOSING.finditer(text))
            return text[: closings[-1].start()] if closings else text, []
        is_tagged = any(tag in text for tag in _TAGS)
        is_list = bool(_LIST_OPENING.search(text, 0, text.find("{") + 1))
        for start, _, value in find_json(text, "{", lenient=True):
            if value is None:
                named = _CALL_OPENING.match(text, start)
                if named and (named[1] == "tool" or named[2] in self._tool_names):
                    return "", [*calls, (named[2], text[start:])]
            elif wrapper := _as_answer(value):
                if answer is None and (self._mode != "prose" or "tool" in value):
                    given = wrapper["answer"]
                    answer = (
                        given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
                    )
            elif isinstance(listed := value.get("tool_calls"), list):
                found = (self._as_call(item, True) for item in listed if isinstance(item, dict))
                calls += filter(None, found)
            # A model that goes on after a bare call often makes up its result and next step.
            elif (call := self._as_call(value, is_tagged)) and (not calls or is_tagged or is_list):
                calls.append(call)
        return ("", calls) if calls else (text if answer is None else answer, [])

    def _as_call(self, value: dict[str, Any], is_tagged: bool) -> tuple[str, Any] | None:
        """Read a call in the form that the prompt asks for, or in one that models know."""
        if isinstance(value.get("function"), dict):
            value = value["function"]
        key = next(
            (key for key in ("args", "arguments", "parameters", "input") if key in value), None
        )
        tool, name = value.get("tool"), value.get("name")
        if isinstance(tool, str) and tool not in _NO_TOOL and (key or len(value) == 1):
            return tool, value.get(key or "")
        is_named = isinstance(name, str) and (is_tagged or name in self._tool_names)
        if is_named and key and "description" not in value:
            return str(name), value[key]
        return None


def _as_answer(value: dict[str, Any]) -> dict[str, Any] | None:
    """The object that has the key `answer`, if `value` only wraps an answer."""
    if value.get("tool") not in _NO_TOOL or not value.keys() <= {"tool", "args", "answer"}:
        return None
    places = (value, value.get("args"))
    return next((place for place in places if isinstance(place, dict) and "answer" in place), None)
