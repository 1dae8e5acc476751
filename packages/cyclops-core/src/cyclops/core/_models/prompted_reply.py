"""Reading the reply of a model that was told about its tools in the prompt."""

import json
import re
from typing import Any

from cyclops.core._data.json_in_text import find_json
from cyclops.core._models.reply_builder import ReplyBuilder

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


class PromptedReply(ReplyBuilder):
    """Reads a reply as it streams: an answer's text comes out at once, calls at the end."""

    _held = ""
    _mode = "undecided"

    def text(self, delta: str) -> None:
        super().text(self._text_for_the_user(delta))

    def finish(self, *, cut_off: bool, response_id: str | None = None) -> None:
        text, calls = self._read_held_text()
        super().text(text)
        for name, given in calls:
            arguments = (
                given if isinstance(given, str) else "" if given is None else json.dumps(given)
            )
            self.call_arguments(self.start_call("", name), arguments)
        super().finish(cut_off=cut_off, response_id=response_id)

    def _text_for_the_user(self, text: str) -> str:
        """The part of `text` that is surely no tool call. The rest is held back."""
        self._held += text
        if self._mode == "undecided":
            start = self._held.lstrip()
            if opened := _ANSWER_OPENING.match(self._held):
                self._mode, self._held = "answer", self._held[opened.end() :]
            elif start and not _MAYBE_A_CALL.match(start):
                self._mode = "prose"
        if self._mode == "answer" and (whole := _WHOLE_CHARACTERS.match(self._held)):
            self._held = self._held[whole.end() :]
            return str(json.loads(f'"{whole[0]}"', strict=False))
        if self._mode == "prose":
            found = _MAYBE_A_CALL.search(self._held)
            end = found.start() if found else len(self._held)
            ready, self._held = self._held[:end], self._held[end:]
            return ready
        return ""

    def _read_held_text(self) -> tuple[str, list[tuple[str, Any]]]:
        """The text that was held back or, if it holds calls, their tools' names and arguments."""
        held, answer = self._held, None
        calls: list[tuple[str, Any]] = []
        if self._mode == "answer":  # Left over is the closing quote, or badly escaped text.
            closings = list(_ANSWER_CLOSING.finditer(held))
            return held[: closings[-1].start()] if closings else held, []
        is_tagged = any(tag in held for tag in _TAGS)
        is_list = bool(_LIST_OPENING.search(held, 0, held.find("{") + 1))
        for start, _, value in find_json(held, "{", lenient=True):
            if value is None:
                named = _CALL_OPENING.match(held, start)
                if named and (named[1] == "tool" or self._is_tool(named[2])):
                    return "", [*calls, (named[2], held[start:])]
            elif wrapper := _as_answer(value):
                if answer is None and (self._mode != "prose" or "tool" in value):
                    given = wrapper["answer"]
                    answer = (
                        given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
                    )
            elif isinstance(listed := value.get("tool_calls"), list):
                found = (self._as_call(each, True) for each in listed if isinstance(each, dict))
                calls += filter(None, found)
            # A model that goes on after a bare call often makes up its result and next step.
            elif (call := self._as_call(value, is_tagged)) and (not calls or is_tagged or is_list):
                calls.append(call)
        return ("", calls) if calls else (held if answer is None else answer, [])

    def _as_call(self, value: dict[str, Any], is_tagged: bool) -> tuple[str, Any] | None:
        """The form that the prompt asks for, or one that models know from their training."""
        if isinstance(value.get("function"), dict):
            value = value["function"]
        key = next(
            (key for key in ("args", "arguments", "parameters", "input") if key in value), None
        )
        tool, name = value.get("tool"), value.get("name")
        if isinstance(tool, str) and tool not in _NO_TOOL and (key or len(value) == 1):
            return tool, value.get(key or "")
        is_named = isinstance(name, str) and (is_tagged or self._is_tool(name))
        if is_named and key and "description" not in value:
            return str(name), value[key]
        return None

    def _is_tool(self, name: str) -> bool:
        return any(tool.name == name for tool in self._tools)


def _as_answer(value: dict[str, Any]) -> dict[str, Any] | None:
    """The object that has the key `answer`, if `value` only wraps an answer."""
    if value.get("tool") not in _NO_TOOL or not value.keys() <= {"tool", "args", "answer"}:
        return None
    places = (value, value.get("args"))
    return next((each for each in places if isinstance(each, dict) and "answer" in each), None)
