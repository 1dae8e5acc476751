"""Typed answers: the schema that is sent, and the reading of the reply."""

import json
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from cyclops.core._errors import ConfigurationError, OutputError
from cyclops.core._messages import UserMessage
from cyclops.toolkit._errors import describe_problems

_MAX_SPANS_TRIED = 50


class Output:
    def __init__(self, response_model: Any, retries: int) -> None:
        from cyclops.toolkit._json_schema import schema_of

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(response_model)
            self.schema = schema_of(response_model)
        except PydanticUserError as error:
            raise ConfigurationError(
                f"response_model has no JSON Schema: {error.message}"
            ) from None
        self.value: Any = None
        self.corrections = 0
        self._retries = retries

    def instruct(self, system_prompt: str) -> str:
        """The schema always goes in the prompt, since not every server can enforce one."""
        rule = "Give your final answer as JSON that matches this schema, with no other text:"
        return f"{system_prompt}\n\n{rule}\n{json.dumps(self.schema, ensure_ascii=False)}".lstrip()

    def read(self, text: str) -> UserMessage | None:
        """Keep the answer in `value`, or return a correction. Raises when out of retries."""
        errors, values = [], []
        for candidate in dict.fromkeys((text.strip(), *_json_spans(text))):
            try:
                values.append(self._adapter.validate_json(candidate))
            except ValidationError as error:
                errors.append(error)
            if values and not errors:
                break
        # With two that match, such as an example and the answer, picking one would be a guess.
        if len(values) == 1:
            self.value = values[0]
            return None
        # The complaint about a JSON value helps more than "the prose around it is not JSON".
        about_values = (e for e in errors if not values and e.errors()[0]["type"] != "json_invalid")
        telling = next(about_values, errors[0])
        if self.corrections >= self._retries:
            raise OutputError._of(telling)
        self.corrections += 1
        return UserMessage(
            content=f"That reply does not match the schema: {describe_problems(telling)}. "
            "Answer again, with only the JSON."
        )


def _json_spans(text: str) -> list[str]:
    """The outermost JSON values inside prose or code fences."""
    spans, position, opening = [], 0, re.compile(r"[{\[]")
    for _ in range(_MAX_SPANS_TRIED):
        if not (found := opening.search(text, position)):
            break
        try:
            position = json.JSONDecoder().raw_decode(text, found.start())[1]
            spans.append(text[found.start() : position])
        except json.JSONDecodeError as error:  # Parts of a broken value are no answer: skip them.
            position = (
                len(text) if error.msg.startswith("Unterminated") else max(error.pos, found.end())
            )
        except (ValueError, RecursionError):
            break
    return spans
