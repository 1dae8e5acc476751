"""What a client asks for. Running workflows store these, so a field is only ever added."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cyclops.core import ConfigurationError, UserMessage
from cyclops.core._addons import Decision, output_schema_of, problem_with_decision, to_message
from cyclops.memory._database.database import require_name

Kind = Literal["prompt", "steering", "follow_up"]

MAX_ID_CHARS = 200
MAX_DATA_BYTES = 2**20


class AnnotatedPrompt(NamedTuple):
    """A prompt, with changes to the session that are saved in the same entry, or not at all."""

    messages: Sequence[UserMessage]
    notes: Mapping[str, Any] = {}
    rewind_to: int | None = None  # How many messages of the history are kept.


@dataclass
class Request:
    """A prompt, or a message that joins the current run. With no run, it starts one."""

    id: str
    kind: Kind
    message: dict[str, Any]  # One message, or an `AnnotatedPrompt`. Empty once it has been saved.
    agent: str | None = None
    aborted: bool = False
    # These two are text, because Temporal sorts a dict's keys.
    output_schema_json: str | None = None
    data_json: str | None = None

    @property
    def prompt(self) -> AnnotatedPrompt:
        fields: Any = self.message if "messages" in self.message else {"messages": [self.message]}
        messages = [UserMessage.model_validate(message) for message in fields["messages"]]
        return AnnotatedPrompt(messages, fields.get("notes", {}), fields.get("rewind_to"))

    @property
    def only_continues(self) -> bool:
        return self.message.get("messages") == []

    @property
    def schema(self) -> dict[str, Any] | None:
        return json.loads(self.output_schema_json) if self.output_schema_json else None


def new_request(
    kind: Kind,
    prompt: Any,
    id: str | None,
    agent: str | None = None,
    response_model: Any = None,
    data: Any = None,
) -> Request:
    """Build a request. Raises `ConfigurationError` for invalid arguments."""
    return Request(
        id=uuid.uuid4().hex if id is None else checked_name(id, "A run's id"),
        kind=kind,
        message=_stored_prompt(kind, prompt),
        agent=None if agent is None else checked_name(agent, "An agent's name"),
        output_schema_json=None
        if response_model is None
        else as_text(output_schema_of(response_model)),
        data_json=data_as_text(data),
    )


def data_as_text(data: Any) -> str | None:
    try:
        text = None if data is None else json.dumps(data, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"data cannot be saved as JSON: {error}.") from None
    if text and len(text) > MAX_DATA_BYTES:
        raise ConfigurationError("data can be at most 1 MiB as JSON. Pass an id to look up.")
    return text


def checked_name(name: str, what: str) -> str:
    if len(require_name(name, what)) > MAX_ID_CHARS:
        raise ConfigurationError(f"{what} can have at most {MAX_ID_CHARS} characters.")
    return name


def require_fitting(decisions: Mapping[str, Decision], kinds: Mapping[str, str]) -> None:
    """Raise unless each decision fits its pending call. `kinds` has each call's kind, by id."""
    if not isinstance(decisions, Mapping):
        raise ConfigurationError("Answer with a dict: {id: True, False or Deny(reason)}.")
    for id, decision in decisions.items():
        if problem := problem_with_decision(decision, id, kinds.get(id)):
            raise ConfigurationError(problem)


def as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _stored_prompt(kind: Kind, prompt: Any) -> dict[str, Any]:
    if prompt is None and kind == "prompt":
        prompt = AnnotatedPrompt([])
    if isinstance(prompt, AnnotatedPrompt):
        return prompt._asdict() | {
            "messages": [message.model_dump() for message in prompt.messages]
        }
    message = to_message(prompt)
    if not isinstance(message, UserMessage):
        raise ConfigurationError("A run takes text, a user's chat dict or a UserMessage.")
    return message.model_dump()
