"""`output_guardrails`: checking an answer before it joins the history."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError

from cyclops.core._data.callbacks import OutputGuardrail
from cyclops.core._data.errors import ConfigurationError, GuardrailError, ModelRetry
from cyclops.core._data.messages import AssistantMessage, UserMessage
from cyclops.core._loop.feature import Continue, Feature, Stop, TurnResult
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import maybe_await
from cyclops.toolkit._addons import Interruptible

_CORRECTION = "Your answer was not accepted: "


class OutputGuardrails(Feature):
    """The check is part of the model call, so a refused answer is never saved."""

    def __init__(
        self,
        run: Run,
        guardrails: Sequence[OutputGuardrail[Any]],
        retries: int,
        parse: Callable[[AssistantMessage], Any] | None,
    ) -> None:
        self._run, self._guardrails, self._retries, self._parse = run, guardrails, retries, parse
        self._has_checked_reply = False
        self._retry: Continue | None = None

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if request.purpose != "turn":
            return await inner(request, on_event)
        self._has_checked_reply, self._retry = False, None
        try:
            reply = await inner(request, on_event)
            if not (reply.tool_calls and request.may_call_tools):
                await self._check(reply)
        except BaseException:
            # The record of a failed turn keeps the text so far, and this text has not passed.
            status = self._run.status
            if isinstance(partial := status.streaming_message, AssistantMessage):
                blank: dict[str, Any] = {"content": [], "provider_data": None, "citations": ()}
                status.streaming_message = partial.model_copy(update=blank)
            raise
        return reply

    async def after_turn(self, turn: TurnResult) -> Continue | None:
        return self._retry

    async def before_stop(self, turn: TurnResult, stop: Stop) -> Continue | None:
        # After a crash, the last reply may be one that was about to be sent back.
        if not self._has_checked_reply:
            await self._check(turn.reply)
        return self._retry

    async def ask_all(self, answer: Any) -> None:
        """Raises what a guardrail raises."""
        for guardrail in self._guardrails:
            verdict = await maybe_await(guardrail(answer, self._run.context()))
            if not (verdict is None or verdict is answer or verdict is True):
                raise ConfigurationError(
                    "An output guardrail must return None. To turn an answer down, "
                    "raise ModelRetry or GuardrailError."
                )

    async def _check(self, reply: AssistantMessage) -> None:
        try:
            answer = self._parse(reply) if self._parse else reply.text
        except ValidationError:
            return  # It is no answer yet, and goes back to the model for that.
        try:
            with Interruptible(self._run.token):
                await self.ask_all(answer)
        except ModelRetry as retry:
            if self._retries_so_far() >= self._retries:
                raise GuardrailError(f"No answer passed the guardrails: {retry}") from None
            self._retry = Continue([UserMessage(content=f"{_CORRECTION}{retry}", synthetic=True)])
        self._has_checked_reply = True

    def _retries_so_far(self) -> int:
        conversation = self._run.conversation  # `continue_()` asks before the run has its copy.
        return sum(
            isinstance(each, UserMessage) and each.synthetic and each.text.startswith(_CORRECTION)
            for each in conversation.messages[conversation.run_start :]
        )
