"""Typed answers: the schema that is sent, and the reading of the reply."""

import dataclasses
import json
from typing import Any

from pydantic import PydanticUserError, ValidationError

from cyclops.core._data.errors import ConfigurationError, OutputError
from cyclops.core._data.json_in_text import find_json
from cyclops.core._data.messages import AssistantMessage, Json, UserMessage
from cyclops.core._loop.feature import Continue, Feature, Stop, TurnResult
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit._errors import describe_problems

_RULE = "Give your final answer as JSON that matches this schema, with no other text:"


def output_schema_of(response_model: Any) -> Json:
    from cyclops.toolkit._json_schema import schema_of

    try:
        return schema_of(response_model)
    except PydanticUserError as error:
        raise ConfigurationError(f"response_model has no JSON Schema: {error.message}") from None


class TypedOutput(Feature):
    def __init__(self, response_model: Any, schema: Json, retries: int) -> None:
        from cyclops.toolkit._json_schema import adapter_for

        self._adapter = adapter_for(response_model)
        self._schema, self._retries, self._corrections = schema, retries, 0
        self.value: Any = None

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if request.purpose == "turn":
            # The schema always goes in the prompt too, since not every server can enforce one.
            schema = json.dumps(self._schema, ensure_ascii=False)
            request = dataclasses.replace(
                request,
                system_prompt=f"{request.system_prompt}\n\n{_RULE}\n{schema}".lstrip(),
                may_call_tools=request.may_call_tools and not self._corrections,
                output_schema=self._schema,
            )
        return await inner(request, on_event)

    async def before_stop(self, turn: TurnResult, stop: Stop) -> Continue | None:
        """Keep the answer in `value`, or send a correction. Raises when out of retries."""
        text, errors, values = turn.reply.text, [], []
        inside = [text[start:end] for start, end, _ in find_json(text, "{[")]
        for candidate in dict.fromkeys((text.strip(), *inside)):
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
        clearest = next(about_values, errors[0])
        if self._corrections >= self._retries:
            raise OutputError._of(clearest)
        self._corrections += 1
        problem = f"That reply does not match the schema: {describe_problems(clearest)}."
        return Continue([UserMessage(content=f"{problem} Answer again, with only the JSON.")])
