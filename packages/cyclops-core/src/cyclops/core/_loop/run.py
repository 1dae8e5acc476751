"""One run: its copy of the history, and its ways out to the session and to listeners."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from cyclops.core._conversation.changes import Claimed, HistoryReplaced, MessageAdded, Spent
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.session import SessionWriter
from cyclops.core._data.callbacks import Listener, RunContext
from cyclops.core._data.events import AgentEvent, AgentMessageEndEvent, AgentMessageStartEvent
from cyclops.core._data.messages import (
    AssistantMessage,
    HistoryMessage,
    ToolResultMessage,
    UserMessage,
    taint_of,
)
from cyclops.core._data.usage import Usage
from cyclops.core._loop.feature import Features, TurnSetup
from cyclops.core._loop.meter import Meter
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import CancellationToken, maybe_await
from cyclops.toolkit._addons import ThreadSafeEvent, log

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
    # Where it is set, results are kept whole, and this fits each to `max_result_chars` at the end.
    fit_result: Callable[[ToolResultMessage, int], ToolResultMessage] | None
    # Where results may be redacted: what stands in for one that a crash kept from `edit_result`.
    unedited_result_text: str | None


class Caller(NamedTuple):
    """The run that a sub-agent's run answers."""

    run: "Run"
    saves_child: bool
    can_pause: bool


class Run:
    """All that a feature sees. `emit`, `add` and `save` never raise: a failure ends the run."""

    # These are set with the features, and again by a handoff.
    call_provider: CallModel  # The innermost model call.
    initial_setup: TurnSetup
    setup: TurnSetup
    tool_rules: ToolRules
    agent_name: str | None

    def __init__(
        self,
        conversation: Conversation,
        session: SessionWriter | None,
        listeners: list[Listener],
        status: Status,
        token: CancellationToken,
        caller: Caller | None,
        deps: Any,
        memory: Any,
    ) -> None:
        self.conversation, self._session, self._listeners = conversation, session, listeners
        self.status, self.token, self.deps, self.memory = status, token, deps, memory
        self.parent, self._caller = caller.run if caller else None, caller
        self.features = Features()
        self.meter: Meter = Meter(self.parent.meter if self.parent else None)
        self.ended = ThreadSafeEvent()
        self.failure: BaseException | None = None
        # It ends the run once the other calls of the turn are over, with its own call left open.
        self.failure_after_batch: Exception | None = None
        self.stop_reason = "stop"
        self.saved_ahead: list[MessageAdded] = []  # In the session, and yet to join the history.
        self.queued_with_claim: list[str] = []  # The ids of prompts that wait behind a pause.
        self._has_failed_save = False

    def claim(self, resumes: bool) -> None:
        """Take the conversation as it is now, for a new run or to go on with its last one."""
        conversation = self.conversation
        with conversation.lock:
            conversation.record(Claimed(resumes))
            self.messages, self.taint = list(conversation.messages), conversation.taint
            self.start, self._revision = conversation.run_start, conversation.revision
            self.meter.spent, self.status.meter = conversation.spent, self.meter

    async def save_claim(self, opening: Sequence[MessageAdded]) -> None:
        """Save the claim in one entry with `opening`, so that no crash can come between them.

        Listeners still see those messages join the history one by one. A failure is raised.
        """
        conversation = self.conversation
        self.saved_ahead = list(opening)
        for change in self.saved_ahead:
            conversation.save_later(change)
        try:
            if self._session is not None:
                await self._session.save()
        except asyncio.CancelledError:  # The write goes on.
            for change in self.saved_ahead:
                conversation.apply(change)
            raise
        except Exception:
            with conversation.lock:
                unsaved = conversation.unsaved or []
                unsaved[:] = [change for change in unsaved if change not in self.saved_ahead]
                for id in self.queued_with_claim:  # The caller will send them again.
                    conversation.withdraw(id)
            raise

    @property
    def is_history_edited(self) -> bool:
        """Whether the user has reset or changed the history since this run took its copy."""
        return self.conversation.revision != self._revision

    @property
    def has_failed_save(self) -> bool:
        """Such a run stops as a crash would stop it: what has not ended stays open for a resume."""
        caller = self._caller
        return self._has_failed_save or bool(
            caller and caller.saves_child and caller.run.has_failed_save
        )

    @property
    def has_listeners(self) -> bool:
        """Without any, an event is not worth building."""
        return bool(self._listeners or self.features.overriding["on_event"])

    @property
    def may_join_saves(self) -> bool:
        """Whether a save may be left to the next one, where that follows at once.

        Not if a listener or a hook comes in between: what it is told of has to be saved already.
        """
        hooks = self.features.overriding
        return not (self.has_listeners or hooks["edit_arguments"] or hooks["edit_result"])

    @property
    def can_pause(self) -> bool:
        return self._caller is None or self._caller.can_pause

    def is_in_history(self, call_id: str) -> bool:
        """False for a call of the current turn whose reply the user has removed meanwhile."""
        if not self.is_history_edited:
            return True
        batch = self.conversation.open_batch()
        return batch is not None and any(call.id == call_id for call in batch[1])

    def context(self, before: HistoryMessage | None = None) -> RunContext[Any]:
        """For a user's callback. With `before`, as it was before that message."""
        has_begun = hasattr(self, "messages")
        messages = list(self.messages if has_begun else self.conversation.messages)
        taint = self.taint if has_begun else self.conversation.taint
        if before is not None:
            messages = messages[: max(i for i, each in enumerate(messages) if each is before)]
            taint = taint_of(messages)
        usage = self.meter.spent.usage or Usage()
        return RunContext(self.deps, messages, taint, usage, self.agent_name)

    def fail(self, error: BaseException) -> None:
        if self.failure is None or isinstance(error, asyncio.CancelledError):
            self.failure = error
        self.token.cancel()

    def leave_calls_open(self) -> None:
        """End as after a failed save, so that a resume takes the open calls up."""
        self._has_failed_save = True

    async def call_model(self, request: ModelRequest) -> AssistantMessage:
        """For an aside, whose events no listener hears."""
        call: CallModel = self.features.around("call_model", self.call_provider)
        return await call(request, _ignore)

    async def edit_incoming(self, message: HistoryMessage, queued_id: str | None) -> HistoryMessage:
        if isinstance(message, UserMessage):
            for feature in self.features.overriding["edit_incoming"]:
                message = await feature.edit_incoming(message, queued_id)
        return message

    async def emit(self, event: AgentEvent, passes_on_cancel: bool = False) -> None:
        """With `passes_on_cancel`, a cancellation is raised once everyone has heard the event."""
        errors: list[BaseException] = []
        for listener in self._listeners[:]:
            try:
                if (pending := listener(event, self.token)) is not None:
                    await maybe_await(pending)
            except (Exception, asyncio.CancelledError) as error:
                log.debug("A listener failed on %s", event.type, exc_info=True)
                self._fail_or_keep(error, errors, passes_on_cancel)
        for feature in self.features.overriding["on_event"]:
            try:
                if (waiting := feature.on_event(event)) is not None:
                    await waiting
            except (Exception, asyncio.CancelledError) as error:
                self._fail_or_keep(error, errors, passes_on_cancel)
        if errors:
            raise errors[0]

    def _fail_or_keep(self, error: BaseException, kept: list[BaseException], keeps: bool) -> None:
        if keeps and isinstance(error, asyncio.CancelledError):
            kept.append(error)
        else:
            self.fail(error)

    async def add(
        self,
        message: HistoryMessage,
        queued_id: str | None = None,
        *,
        has_started: bool = False,
        saves: bool = True,
    ) -> None:
        """Put a message in the history. Listeners hear of its end only once it is saved."""
        if not has_started and self.has_listeners:
            self.status.streaming_message = message
            await self.emit(AgentMessageStartEvent(message))
        self.messages.append(message)
        if taint := getattr(message, "taint", None):
            self.taint = self.taint.union(taint)
        self.status.streaming_message = None
        if not self._record(message, queued_id) and saves:
            await self.save()
        if self.has_listeners:
            await self.emit(AgentMessageEndEvent(message))

    def _record(self, message: HistoryMessage, queued_id: str | None) -> bool:
        """Add it to the conversation. True if the session has it already."""
        conversation = self.conversation
        ahead = self.saved_ahead.pop(0) if self.saved_ahead else None
        with conversation.lock:
            if not self.is_history_edited:
                if ahead is not None:
                    conversation.apply(ahead)
                else:
                    conversation.record(MessageAdded(message, queued_id))
                return ahead is not None
            if isinstance(message, AssistantMessage) and self.taint - conversation.taint:
                # The model has read messages that are no longer in the history.
                message = message.model_copy(update={"taint": tuple(sorted(self.taint))})
            if not isinstance(message, ToolResultMessage) or self.is_in_history(
                message.tool_call_id
            ):
                conversation.record(MessageAdded(message, ahead.queued_id if ahead else queued_id))
            if ahead is not None:  # The session has it in the wrong place, before the edit.
                conversation.save_later(HistoryReplaced(list(conversation.messages)))
        return False

    async def save(self) -> None:
        caller = self._caller
        if self._session is not None:
            self.conversation.record(Spent(self.meter.read()))
            try:
                await self._session.save()
            except (Exception, asyncio.CancelledError) as error:
                self._has_failed_save |= isinstance(error, Exception)
                self.fail(error)
        elif caller is not None and caller.saves_child:
            self.conversation.record(Spent(self.meter.read()))
            # Shielded, since a timeout of the sub-agent must not end the run above it.
            try:
                await asyncio.shield(caller.run.save())
            except asyncio.CancelledError as error:
                self.fail(error)
            if caller.run.has_failed_save and caller.run.failure is not None:
                self.fail(caller.run.failure)


async def _ignore(event: object) -> None:
    pass
