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
    OutputError,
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
    """Checks each answer before any listener gets its text.

    Any other reply joins the history without its text: one that is sent back, and one with tool
    calls. The whole reply is kept in `context.state`, under its position, for the model to read.
    """

    reaches_sub_agents = False

    def __init__(self, guardrails: Sequence[Callable[..., Any]], retries: int) -> None:
        self._guardrails, self._retries = guardrails, retries
        self._passed_text: str | None = None
        # Each is built only once, because adapters cache their encoding by object.
        self._restored: dict[int, AssistantMessage] = {}

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        messages = context.messages
        if withheld := self._withheld(context):
            for position, kept in withheld.items():
                if position not in self._restored:
                    self._restored[position] = AssistantMessage.model_validate(kept["reply"])
                messages[position] = self._restored[position]
            request = request.replace(messages=messages)
        reply = await call_next(request, stream=False)
        if not reply.text.strip():
            return reply
        is_answer = not (reply.tool_calls and request.may_call_tools)
        if is_answer and await self._is_sent_back(reply, len(messages), context):
            return reply.model_copy(update={"content": [], "provider_data": None, "citations": ()})
        if is_answer and reply.answer == reply.text:
            return reply
        context.state[str(len(messages))] = {"reply": reply.model_dump(mode="json")}
        shown = [
            block
            for block in reply.content
            if block.type != "text" or (is_answer and block.phase != "commentary")
        ]
        return reply.model_copy(update={"content": shown})

    async def after_turn(self, turn: Turn, context: RunContext) -> Continue | None:
        position = max(i for i, message in enumerate(context.messages) if message is turn.reply)
        # After a resume, the final reply may not have passed through `wrap_model_call` in this run.
        text = turn.reply.answer
        if isinstance(turn.outcome, Stop) and text.strip() and text != self._passed_text:
            await self._is_sent_back(turn.reply, position, context)
        correction = self._withheld(context).get(position, {}).get("correction")
        return Continue(correction) if correction else None

    async def ask_all(self, answer: Any, context: RunContext) -> None:
        """Pass the answer to each guardrail, and let their exceptions through."""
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
        withheld = self._withheld(context).items()
        retries = sum(at >= context.run_start and "correction" in kept for at, kept in withheld)
        try:
            answer = context.answer_in(reply)
        except ValidationError as error:
            if retries >= self._retries:
                raise OutputError.without_input(error) from None
            correction = OutputError.correction_for(error)
        else:
            try:
                await self.ask_all(answer, context)
            except ModelRetry as retry:
                if retries >= self._retries:
                    raise GuardrailError(f"No answer passed the guardrails: {retry}") from None
                correction = f"Your answer was not accepted: {retry}"
            else:
                self._passed_text = reply.answer
                return False
        kept = {"reply": reply.model_dump(mode="json"), "correction": correction}
        context.state[str(position)] = kept
        return True

    def _withheld(self, context: RunContext) -> dict[int, Any]:
        """The withheld replies by position, except any that an edit of the history has moved."""
        messages = context.messages if context.state else []
        return {
            int(position): kept
            for position, kept in context.state.items()
            for message in messages[int(position) : int(position) + 1]
            if isinstance(message, AssistantMessage) and not message.has_failed
            if message.timestamp == kept["reply"]["timestamp"]
        }
