"""One run: its copy of the history, and its ways out to the session and to listeners."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from cyclops.core._conversation.changes import Claimed, MessageAdded, Spent
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.session import SessionWriter
from cyclops.core._data.callbacks import Listener
from cyclops.core._data.events import AgentEvent, AgentMessageEndEvent, AgentMessageStartEvent
from cyclops.core._data.messages import AssistantMessage, HistoryMessage
from cyclops.core._loop.feature import Features, TurnSetup
from cyclops.core._loop.meter import Meter
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import CancellationToken, ToolContext
from cyclops.toolkit._cancellation import ThreadSafeEvent
from cyclops.toolkit._log import log
from cyclops.toolkit._runtime.threads import maybe_await

current_run: ContextVar["Run | None"] = ContextVar("current_run", default=None)


class Status:
    """What an agent's runs show of themselves in its state."""

    def __init__(self) -> None:
        self.is_running = False
        self.streaming_message: HistoryMessage | None = None
        self.pending_tool_calls: set[str] = set()
        self.error_message: str | None = None
        self.meter: Meter | None = None


class ToolRules(NamedTuple):
    one_at_a_time: bool
    max_result_chars: int
    new_context: Callable[..., ToolContext]
    # Where results may be redacted: what stands in for one that a crash kept from `edit_result`.
    unedited_result_text: str | None


class Run:
    """All that a feature sees. `emit`, `add` and `save` never raise: a failure ends the run."""

    call_provider: CallModel  # The innermost model call. It is set with the features.

    def __init__(
        self,
        conversation: Conversation,
        session: SessionWriter | None,
        listeners: list[Listener],
        status: Status,
        setup: TurnSetup,
        tool_rules: ToolRules,
        token: CancellationToken,
        parent: "Run | None",
    ) -> None:
        self.conversation, self._session, self._listeners = conversation, session, listeners
        self.status, self.tool_rules, self.token, self.parent = status, tool_rules, token, parent
        self.initial_setup = self.setup = setup
        self.features = Features()
        self.meter: Meter = Meter(parent.meter if parent else None)
        self.ended = ThreadSafeEvent()
        self.failure: BaseException | None = None
        self.stop_reason = "stop"

    def claim(self, resumes: bool) -> None:
        """Take the conversation as it is now, for a new run or to go on with its last one."""
        conversation = self.conversation
        with conversation.lock:
            conversation.record(Claimed(resumes))
            self.messages, self.taint = list(conversation.messages), conversation.taint
            self.start, self._revision = conversation.run_start, conversation.revision
            self.meter.spent, self.status.meter = conversation.spent, self.meter

    @property
    def is_history_edited(self) -> bool:
        """Whether the user has reset or changed the history since this run took its copy."""
        return self.conversation.revision != self._revision

    def fail(self, error: BaseException) -> None:
        if self.failure is None or isinstance(error, asyncio.CancelledError):
            self.failure = error
        self.token.cancel()

    async def call_model(self, request: ModelRequest) -> AssistantMessage:
        """For an aside, whose events no listener hears."""
        call: CallModel = self.features.around("call_model", self.call_provider)
        return await call(request, _ignore)

    async def emit(self, event: AgentEvent) -> None:
        for listener in self._listeners[:]:
            try:
                if (pending := listener(event, self.token)) is not None:
                    await maybe_await(pending)
            except (Exception, asyncio.CancelledError) as error:
                log.debug("A listener failed on %s", event.type, exc_info=True)
                self.fail(error)
        for feature in self.features.overriding["on_event"]:
            try:
                if (waiting := feature.on_event(event)) is not None:
                    await waiting
            except (Exception, asyncio.CancelledError) as error:
                self.fail(error)

    async def add(
        self, message: HistoryMessage, queued_id: str | None = None, has_started: bool = False
    ) -> None:
        """Put a message in the history. Listeners hear of its end only once it is saved."""
        if not has_started:
            self.status.streaming_message = message
            await self.emit(AgentMessageStartEvent(message))
        self.messages.append(message)
        if taint := getattr(message, "taint", None):
            self.taint = self.taint.union(taint)
        self.conversation.record(MessageAdded(message, queued_id))
        self.status.streaming_message = None
        await self.save()
        await self.emit(AgentMessageEndEvent(message))

    async def save(self) -> None:
        if self._session is not None:
            self.conversation.record(Spent(self.meter.read()))
            try:
                await self._session.save()
            except (Exception, asyncio.CancelledError) as error:
                self.fail(error)


async def _ignore(event: object) -> None:
    pass
