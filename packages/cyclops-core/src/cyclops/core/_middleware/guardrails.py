"""`input_guardrails` and `output_guardrails`."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError

from cyclops.core import (
    AssistantMessage,
    CallModel,
    ConfigurationError,
    Continue,
    GuardrailError,
    Middleware,
    ModelRequest,
    ModelRetry,
    RunContext,
    Stop,
    TextContent,
    Turn,
    UserMessage,
)
from cyclops.toolkit import maybe_await


class InputGuardrail(Middleware):
    def __init__(self, guardrail: Callable[..., Any]) -> None:
        self._guardrail = guardrail

    async def check_input(self, message: UserMessage, context: RunContext) -> UserMessage | None:
        answer = await maybe_await(self._guardrail(message, context))
        if isinstance(answer, UserMessage | None):
            return answer
        if not isinstance(answer, str):
            raise ConfigurationError(
                f"An input guardrail returned a {type(answer).__name__}. Return None, text or a "
                "UserMessage, or raise GuardrailError to refuse."
            )
        blocks = () if isinstance(message.content, str) else message.content
        attachments = [block for block in blocks if block.type != "text"]
        content = [TextContent(text=answer), *attachments] if attachments else answer
        return message.model_copy(update={"content": content})


class OutputGuardrails(Middleware):
    """No listener gets a reply before it has passed.

    An answer that is sent back joins the history as an empty reply. Its content is kept in
    `context.state`, under its position, so that only the model reads it again.
    """

    reaches_sub_agents = False

    def __init__(self, guardrails: Sequence[Callable[..., Any]], retries: int) -> None:
        self._guardrails, self._retries = guardrails, retries
        self._passed_text: str | None = None

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        messages = context.messages
        if sent_back := self._sent_back(context):
            for position, kept in sent_back.items():
                messages[position] = AssistantMessage.model_validate(kept["reply"])
            request = request.replace(messages=messages)
        reply = await call_next(request, stream=False)
        is_answer = not (reply.tool_calls and request.may_call_tools)
        if is_answer and await self._is_sent_back(reply, len(messages), context):
            return reply.model_copy(update={"content": [], "provider_data": None, "citations": ()})
        return reply

    async def after_turn(self, turn: Turn, context: RunContext) -> Continue | None:
        position = max(i for i, message in enumerate(context.messages) if message is turn.reply)
        # A run may also end on text beside a tool call, or on a reply from before a resume.
        is_unchecked = isinstance(turn.outcome, Stop) and turn.reply.text != self._passed_text
        if position in self._sent_back(context) or (
            is_unchecked and await self._is_sent_back(turn.reply, position, context)
        ):
            return Continue(context.state[str(position)]["correction"])
        return None

    async def ask_all(self, answer: Any, context: RunContext) -> None:
        """Raises what a guardrail raises."""
        for guardrail in self._guardrails:
            verdict = await maybe_await(guardrail(answer, context))
            if not (verdict is None or verdict is answer or verdict is True):
                raise ConfigurationError(
                    "An output guardrail must return None. To turn an answer down, "
                    "raise ModelRetry or GuardrailError."
                )

    async def _is_sent_back(
        self, reply: AssistantMessage, position: int, context: RunContext
    ) -> bool:
        try:
            answer = context.answer_in(reply)
        except ValidationError:
            return False  # It is no answer yet, and goes back to the model for that.
        try:
            await self.ask_all(answer, context)
        except ModelRetry as retry:
            if sum(at >= context.run_start for at in self._sent_back(context)) >= self._retries:
                raise GuardrailError(f"No answer passed the guardrails: {retry}") from None
            correction = f"Your answer was not accepted: {retry}"
            kept = {"reply": reply.model_dump(mode="json"), "correction": correction}
            context.state[str(position)] = kept
            return True
        self._passed_text = reply.text
        return False

    def _sent_back(self, context: RunContext) -> dict[int, Any]:
        """By position, less those that an edit of the history has removed or moved."""
        messages = context.messages if context.state else []
        return {
            int(position): kept
            for position, kept in context.state.items()
            for message in messages[int(position) : int(position) + 1]
            if isinstance(message, AssistantMessage) and not message.has_failed
            if message.timestamp == kept["reply"]["timestamp"]
        }
