"""Checking what a client says about a pending call, and turning it into a decision."""

from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices, Field

from cyclops.core import Answer, Approve, Deny, PendingApproval
from cyclops.server._http.bodies import ExactBody, Json, parsed
from cyclops.server._http.failures import Refusal
from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.toolkit._addons import SchemaParameters

# A model may have written the schema, and these could stall the server or make it fetch an address.
_UNCHECKED_KEYWORDS = ("pattern", "patternProperties", "$ref", "$dynamicRef", "uniqueItems")
_LARGEST_EXACT_IN_JAVASCRIPT = 2**53

VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "All the arguments, to replace these."},
        "reason": {"type": "string", "description": "Why it is denied."},
    },
    "required": ["approved"],
    "additionalProperties": False,
}


class Verdict(ExactBody):
    """A person's decision on a pending call. Who decided comes from the sign-in, not from here."""

    approved: bool
    # The second name is AG-UI's.
    arguments: Json | None = Field(None, validation_alias=AliasChoices("arguments", "editedArgs"))
    always: bool = False
    reason: str | None = Field(default=None, max_length=10_000)


@dataclass(frozen=True)
class RawDecision:
    """A decision as it was sent. `value` is a `Verdict`'s fields, or an external call's result."""

    value: Any = None
    is_result: bool | None = None  # With `None`, the call's kind decides.

    def checked(self, call: PendingApproval, user: str) -> Approve | Deny | Answer:
        if self.is_result or (self.is_result is None and call.kind == "external"):
            return Answer(_validated_answer(self.value, form_of(call)))
        given = {"approved": self.value} if isinstance(self.value, bool) else self.value
        verdict = parsed(Verdict, given)
        if not verdict.approved:
            return Deny(verdict.reason or "")
        return Approve(verdict.arguments, by=user, always=verdict.always)


def form_of(call: PendingApproval) -> Json | None:
    """The JSON Schema that the answer to a question has to fit, if it has one."""
    schema = call.arguments.get("requested_schema") if call.kind == "external" else None
    return (
        schema if isinstance(schema, dict) and isinstance(schema.get("properties"), dict) else None
    )


def question_of(call: PendingApproval) -> str:
    asked = (call.arguments.get(name) for name in ("message", "question"))
    return next((text for text in asked if isinstance(text, str)), f"{call.name} needs an answer.")


def require_unrounded(asked: Any, edited: Any) -> None:
    """JavaScript rounds a long id as it reads it, and an edit would send that back as a new id."""
    if isinstance(asked, dict) and isinstance(edited, dict):
        for key in asked.keys() & edited.keys():
            require_unrounded(asked[key], edited[key])
    elif isinstance(asked, list) and isinstance(edited, list):
        for pair in zip(asked, edited, strict=False):
            require_unrounded(*pair)
    elif (
        isinstance(asked, int)
        and isinstance(edited, int | float)
        and abs(asked) > _LARGEST_EXACT_IN_JAVASCRIPT
        and 0 < abs(asked - int(edited)) * _LARGEST_EXACT_IN_JAVASCRIPT // 4 < abs(asked)
    ):
        raise Refusal(400, f"{asked} came back rounded, as {edited}. Send it as text.")


def _validated_answer(answer: Any, schema: Json | None) -> Any:
    if schema is None or isinstance(answer, bool):  # An MCP server takes a plain yes or no too.
        return answer
    if not isinstance(answer, dict):
        raise Refusal(400, "The answer must be an object with the form's fields.")
    fields = {name: f for name, f in schema["properties"].items() if isinstance(f, dict)}
    defaults = {name: f["default"] for name, f in fields.items() if f.get("default") is not None}
    checked = _without_unchecked_keywords(schema) | {"additionalProperties": False}
    try:
        return SchemaParameters(checked).parse(defaults | answer)
    except ToolDefinitionError:  # It is no valid schema, so there is nothing to check.
        return answer
    except ToolError as error:
        raise Refusal(400, f"The answer does not fit the form: {error.args[0]}.") from None


def _without_unchecked_keywords(schema: Any, are_names: bool = False) -> Any:
    if isinstance(schema, list):
        return [_without_unchecked_keywords(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_unchecked_keywords(value, key == "properties" and not are_names)
        for key, value in schema.items()
        if are_names or key not in _UNCHECKED_KEYWORDS
    }
