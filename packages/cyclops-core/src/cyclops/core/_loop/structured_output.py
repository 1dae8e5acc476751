"""Structured output: the schema that is sent, and the reading of the reply."""

import bisect
import json
import re
from typing import Any

from pydantic import PydanticUserError, ValidationError
from pydantic_core import PydanticCustomError

from cyclops.core._conversation.changes import Noted
from cyclops.core._conversation.conversation import OUTPUT_SCHEMA_NOTE, Conversation
from cyclops.core._data.errors import ConfigurationError, OutputError
from cyclops.core._data.json_in_text import find_json
from cyclops.core._data.messages import AssistantMessage, Json, UserMessage, gap_before
from cyclops.core._models.request import ModelRequest

_FENCED = re.compile(r"```(?:jsonc?)?(.*?)```", re.DOTALL | re.IGNORECASE)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}
_RULE = "Give your final answer as JSON that matches this schema, with no other text:"


def output_schema_of(response_model: Any) -> Json:
    from cyclops.toolkit._addons import schema_of

    try:
        return schema_of(response_model)
    except PydanticUserError as error:
        raise ConfigurationError(f"response_model has no JSON Schema: {error.message}") from None


class StructuredOutput:
    """With no `response_model`, the answer is checked against the schema alone, and stays text."""

    def __init__(
        self, conversation: Conversation, response_model: Any, schema: Json, retries: int
    ) -> None:
        from cyclops.toolkit._addons import adapter_for, type_matching

        self.has_type = response_model is not None
        self._adapter = adapter_for(response_model if self.has_type else type_matching(schema))
        self._conversation, self._schema, self._retries = conversation, schema, retries
        self._corrections, self._is_correcting = 0, False
        self.value: Any = None
        self.has_value = False

    def record_schema(self) -> None:
        """Save the schema, so that a resume which is not given the type still has it."""
        if self._conversation.notes.get(OUTPUT_SCHEMA_NOTE) != self._schema:
            self._conversation.record(Noted(OUTPUT_SCHEMA_NOTE, self._schema))

    def with_schema(self, request: ModelRequest) -> ModelRequest:
        """Add the schema, to the prompt as well, since not every server enforces it."""
        schema, is_correcting = json.dumps(self._schema, ensure_ascii=False), self._is_correcting
        self._is_correcting = False
        return request._with(
            system_prompt=f"{request.system_prompt}\n\n{_RULE}\n{schema}".lstrip(),
            may_call_tools=not is_correcting,
            output_schema=self._schema,
        )

    def take_answer(
        self, reply: AssistantMessage, may_correct: bool, is_incomplete: bool
    ) -> list[UserMessage] | None:
        """Keep the answer in `value`, or give a correction to send.

        Raises when out of retries, unless the run will be reported as incomplete anyway.
        """
        try:
            self.value, self.has_value = self.parse(reply), True
            return None
        except ValidationError as error:
            if not may_correct or self._corrections >= self._retries:
                if is_incomplete or not may_correct:
                    return None
                # The run is over, and the caller is told. A resume may now read the reply as text.
                self._conversation.record(Noted(OUTPUT_SCHEMA_NOTE, None))
                raise OutputError._of(error) from None
            correction = OutputError.correction_for(error)
        self._corrections, self._is_correcting = self._corrections + 1, True
        return [UserMessage(content=correction, synthetic=True)]

    def parse(self, reply: AssistantMessage) -> Any:
        try:
            return self._parse(reply)
        except ValidationError:
            # What comes before the provider's own tool, or before more reasoning, is a preamble.
            blocks = reply.content
            gaps = [index for index in range(len(blocks)) if gap_before(blocks, index)]
            if not gaps:
                raise
            return self._parse(reply.model_copy(update={"content": blocks[gaps[-1] :]}))

    def _parse(self, reply: AssistantMessage) -> Any:
        text, errors, values = reply.answer, [], []
        if reply.stop_reason == "length" and not _is_closed_json(text.strip()):
            # What looks whole may be the start of a number, or one item of a longer list.
            cut_off = PydanticCustomError("cut_off", "The reply was cut off at the token limit")
            raise ValidationError.from_exception_data("JSON", [{"type": cut_off, "input": text}])
        for candidate in dict.fromkeys((text.strip(), *_values_in(text))):
            try:
                values.append(self._adapter.validate_json(_with_escaped_line_breaks(candidate)))
            except ValidationError as error:
                errors.append(error)
            if values and not errors:
                break
        # With two that match, such as an example and the answer, picking one would be a guess.
        if len(values) == 1:
            return values[0]
        # The complaint about a JSON value helps more than "the prose around it is not JSON".
        about_values = (e for e in errors if not values and e.errors()[0]["type"] != "json_invalid")
        raise next(about_values, errors[0])


def _values_in(text: str) -> list[str]:
    """Each object and array, and each code fence that holds another kind of value."""
    spans = [(start, end) for start, end, _ in find_json(text, "{[")]
    fences = [
        fence
        for fence in _FENCED.finditer(text)
        if fence[1].strip()[:1] not in "{[" and not _is_within(fence.start(), spans)
    ]
    strings = [fence.span() for fence in fences if fence[1].lstrip().startswith('"')]
    inside = [text[start:end] for start, end in spans if not _is_within(start, strings)]
    return [*inside, *(fence[1].strip() for fence in fences)]


def _is_within(position: int, spans: list[tuple[int, int]]) -> bool:
    """The spans are in order and do not overlap."""
    before = bisect.bisect_left(spans, (position,))
    return before > 0 and position < spans[before - 1][1]


def _is_closed_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict | list | str)
    except (ValueError, RecursionError):
        return False


def _with_escaped_line_breaks(text: str) -> str:
    """Models write raw newlines and tabs inside strings, which JSON forbids."""
    if text.isprintable():
        return text
    return _STRING.sub(lambda found: found[0].translate(_ESCAPES), text)
