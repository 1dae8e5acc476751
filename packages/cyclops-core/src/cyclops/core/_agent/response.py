"""What a run gives back."""

from typing import Any, Generic

from pydantic import BaseModel, ConfigDict, Field, field_serializer
from typing_extensions import TypeVar

from cyclops.core._data.citations import unnumbered_sources
from cyclops.core._data.messages import (
    AssistantMessage,
    Citation,
    ToolCallContent,
    ToolResultMessage,
    has_failed,
)
from cyclops.core._loop.run import Run
from cyclops.toolkit import CyclopsError, FileContent, to_plain

T = TypeVar("T", default=Any)

_CAUSES = {
    "empty": "The model's answer is empty. Send the prompt again, or reword it.",
    "length": "The answer was cut off at the token limit. Raise max_tokens, or ask for less.",
    "max_iterations": "The run used all its rounds of tool calls, so work may be left undone. "
    "Raise max_iterations, or send a prompt such as 'Continue.'",
}


class ToolCall(BaseModel):
    """A call made during a run. `result` is what the tool returned, or the text of its error."""

    model_config = ConfigDict(defer_build=True)

    id: str
    name: str
    arguments: dict[str, Any]
    result: Any = None
    is_error: bool = False

    @field_serializer("result", "arguments", when_used="json")
    def _as_json(self, value: Any) -> Any:
        return to_plain(value)


class AgentResponse(BaseModel, Generic[T]):
    """A run's answer. Tokens and cost sum all of its model calls, and are `None` where unknown.

    `stop_reason` is `stop`, `length`, `max_iterations`, `empty`, or that of a middleware's `Stop`.
    `output` is the parsed `response_model`. `citations` has the passages that the answer cites, and
    then the web pages that providers' searches gave during the run.
    """

    model_config = ConfigDict(defer_build=True)

    content: str
    tool_calls: list[ToolCall] = Field(default=[])
    files: list[FileContent] = Field(default=[])
    """The images, audio and other files that the model made during the run."""
    agent_name: str | None = None
    """The `name` of the agent that answered, which may be a handoff's target."""
    model: str = ""
    tokens_used: int | None = None
    cost: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    stop_reason: str = "stop"
    output: T = None  # type: ignore[assignment]
    citations: list[Citation] = Field(default=[])


class IncompleteAnswer(CyclopsError):
    """The run ended without a whole answer. `response` has what there is."""

    def __init__(self, response: AgentResponse[Any]) -> None:
        super().__init__(response)
        self.response = response

    def __str__(self) -> str:
        reason = self.response.stop_reason
        cause = _CAUSES.get(reason, f"A middleware stopped the run before an answer ({reason}).")
        return f"{cause} What there is of the answer is in this error's `response`."


def answer_text(run: Run) -> str:
    at_limit = run.stop_reason == "max_iterations"
    return _last_reply(run).answer or ("Reached maximum tool call iterations." if at_limit else "")


def response_of(run: Run, model_name: str | None) -> AgentResponse:
    """With no `model_name`, the response names the model that gave the last reply."""
    asked: list[tuple[ToolCallContent, dict[str, ToolResultMessage]]] = []
    results: dict[str, ToolResultMessage] = {}
    for message in run.messages[run.start :]:
        if isinstance(message, AssistantMessage):
            results = {}
            asked += [(call, results) for call in message.tool_calls]
        elif isinstance(message, ToolResultMessage):
            results[message.tool_call_id] = message
    calls = [
        ToolCall(
            id=call.id,
            name=call.name,
            arguments=call.arguments
            if result.edited_arguments is None
            else result.edited_arguments,
            result=run.tool_values.get(id(result), result.labelled_text),
            is_error=result.is_error,
        )
        for call, answers in asked
        if (result := answers.get(call.id))
    ]
    cited = [source for source in _last_reply(run).citations if source.number is not None]
    usage = None if run.meter.spent.uncounted_calls else run.meter.spent.usage
    return AgentResponse(
        content=answer_text(run),
        tool_calls=calls,
        files=_files_made_in(run),
        agent_name=run.agent.name,
        model=model_name or _last_reply(run).model,
        tokens_used=usage.total_tokens if usage else None,
        prompt_tokens=usage.input + usage.cache_read + usage.cache_write if usage else None,
        completion_tokens=usage.output if usage else None,
        cost=usage.cost.total if usage and usage.cost else None,
        stop_reason=run.stop_reason,
        output=run.output.value if run.output else None,
        citations=[*cited, *unnumbered_sources(run.messages[run.start :])],
    )


def _files_made_in(run: Run) -> list[FileContent]:
    replies = (
        message for message in run.messages[run.start :] if isinstance(message, AssistantMessage)
    )
    return [file for reply in replies if not reply.has_failed for file in reply.files]


def _last_reply(run: Run) -> AssistantMessage:
    replies = (
        message for message in reversed(run.messages) if isinstance(message, AssistantMessage)
    )
    return next(reply for reply in replies if not has_failed(reply))
