"""One run: its copy of the history, its saves and its events."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from cyclops.core._conversation.changes import (
    Claimed,
    HistoryReplaced,
    MessageAdded,
    Queued,
    QueueName,
    Spent,
)
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.writer import SessionWriter
from cyclops.core._data.callbacks import Listener
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.events import AgentEvent, AgentMessageEndEvent, AgentMessageStartEvent
from cyclops.core._data.messages import (
    AssistantMessage,
    Citation,
    HistoryMessage,
    ToolResultMessage,
)
from cyclops.core._data.usage import NOTHING_SPENT
from cyclops.core._loop.context import MiddlewareState
from cyclops.core._loop.drain import Drain
from cyclops.core._loop.layers import Layer
from cyclops.core._loop.meter import Meter
from cyclops.core._loop.results import ToolRules
from cyclops.core._loop.structured_output import StructuredOutput
from cyclops.core._models.client import ModelCaller
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import BaseTool, CancellationToken, maybe_await
from cyclops.toolkit._addons import (
    Approver,
    ThreadSafeEvent,
    ThreadSafeLock,
    is_on_loop_thread,
    log,
)

Incoming = Sequence[HistoryMessage | Queued]  # The messages that open a turn.


class Status:
    """The live values that `agent.state` shows of the current or last run."""

    def __init__(self) -> None:
        self.run: Run | None = None
        self.lock = threading.RLock()  # For starting and ending a run.
        self.streaming_message: HistoryMessage | None = None
        self.pending_tool_calls: set[str] = set()
        self.error_message: str | None = None
        self.meter: Meter | None = None


class AnsweringAgent(NamedTuple):
    """The agent that answers now, which is the first agent or the target of a handoff."""

    name: str | None
    request: ModelRequest  # It has all the tools. Each turn adds its messages.
    client: ModelCaller
    tools: Mapping[str, BaseTool]  # This includes `added_tools`.
    # For an agent with a prompt function or `select_tools`: the turn's system prompt and tools.
    choose: Callable[["Run"], Awaitable[tuple[str, Mapping[str, BaseTool]]]] | None
    added_tools: Mapping[str, BaseTool]  # The tools that middleware adds.
    approvers: Sequence[Approver]
    tool_rules: ToolRules


class Team(Protocol):
    """The agents that can answer in a run. It is the loop's only link to their settings."""

    checks_input: bool
    queue_mode: Callable[[QueueName], str]

    @property
    def by_handoff(self) -> Mapping[str, Any]: ...

    def activate(self, run: "Run", history: Sequence[HistoryMessage]) -> None:
        """Set `run.agent` and `run.layers`, for whoever answers after this history."""

    def input_checks(self, run: "Run") -> tuple[list[str], Sequence[Layer]]:
        """The keys of the agents that will read a message sent now, and their checks."""


class Caller(NamedTuple):
    """The run that called a sub-agent."""

    run: "Run"
    saves_child: bool
    can_pause: bool


class Run:
    """`emit`, `add` and `save` never raise: a failure ends the run."""

    team: Team
    agent: AnsweringAgent
    layers: dict[str, tuple[Layer, ...]]  # By method, outermost first.
    system_prompt: str  # This and the tools are those of the current turn.
    tools: Mapping[str, BaseTool]
    output: StructuredOutput | None = None
    last_request: ModelRequest | None = None  # The one that the latest reply answers.
    needs_answer = False  # If it is true, an empty reply is retried once.
    is_incomplete = False
    loop: asyncio.AbstractEventLoop
    is_aborted = False  # Set by `abort()`, the only stop that denies pending calls.
    has_started = False  # Whether `agent_start` has been emitted.
    turns = 0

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
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.meter: Meter = Meter(self.parent.meter if self.parent else None)
        self.drain: Drain = caller.run.drain if caller and caller.saves_child else Drain()
        self.ended, self.first_save_is_over = ThreadSafeEvent(), ThreadSafeEvent()
        # The saves of changes such as `steer`. The run ends only after them.
        self.outside_saves: list[Future[None]] = []
        self.input_lock = ThreadSafeLock()
        self.unentered: list[Layer] = []  # The layers whose `wrap_run` has not been called yet.
        self.states: dict[tuple[str, str], MiddlewareState] = {}  # By agent and middleware.
        self.failure: BaseException | None = None
        # It ends the run once the other calls of the turn are over, with its own call left open.
        self.failure_after_batch: Exception | None = None
        # Listeners for this run alone. They hear each event last.
        self.observers: Sequence[Callable[[AgentEvent], Awaitable[None] | None]] = ()
        self.refused_input: dict[str | None, Exception] = {}  # By the id of the queued message.
        self.stop_reason = "stop"
        self.tool_values: dict[int, Any] = {}  # What tools returned, by the `id()` of the result.
        self.numbered_sources: dict[int, Citation] = {}  # Also those of calls that still run.
        # These are saved, but not yet in the history.
        self.saved_with_claim: list[MessageAdded] = []
        self.queued_with_claim: list[str] = []  # The ids of prompts that wait behind a pause.
        self.has_failed_save = self._is_suspended = False

    def copy_conversation(self, resumes: bool) -> None:
        """Take the conversation as it is now, for a new run or to resume its last one."""
        conversation = self.conversation
        with conversation.lock:
            self.messages, self.taint = list(conversation.messages), conversation.taint
            self.start = conversation.run_start if resumes else len(self.messages)
            self.summary, self._revision = conversation.summary, conversation.revision
            self.meter.spent = conversation.spent if resumes else NOTHING_SPENT

    def claim(self, resumes: bool) -> None:
        """Record that this run has begun. A stale writer fails when that is saved."""
        with self.conversation.lock:
            self.conversation.record(Claimed(resumes))
            self.copy_conversation(resumes)
            self.status.meter = self.meter

    async def save_claim(self, opening: Sequence[MessageAdded]) -> None:
        """Save the claim in one entry with `opening`, so that no crash can come between them.

        Listeners still see those messages join the history one by one. A failure is raised.
        """
        conversation = self.conversation
        self.saved_with_claim = list(opening)
        self.record_states()
        for change in self.saved_with_claim:
            conversation.save_later(change)
        try:
            if self._session is not None:
                await self._session.save()
        except asyncio.CancelledError:  # The write itself is not cancelled.
            for change in self.saved_with_claim:
                conversation.apply(change)
            raise
        except Exception:
            with conversation.lock:
                unsaved = conversation.unsaved or []
                unsaved[:] = [change for change in unsaved if change not in self.saved_with_claim]
                for id in self.queued_with_claim:  # The caller will send them again.
                    conversation.withdraw(id)
            raise

    @property
    def is_history_edited(self) -> bool:
        """Whether the user has reset or changed the history since this run took its copy."""
        return self.conversation.revision != self._revision

    @property
    def leaves_calls_open(self) -> bool:
        """Whether the run stops as a crash would stop it, so that a resume finds its open calls.

        That is so after a failed save or a suspension, and after any stop but `abort()` while a
        call waits for a person.
        """
        caller = self._caller
        if self._is_suspended or (caller and caller.saves_child and caller.run.leaves_calls_open):
            return True
        is_stopped = self.token.is_cancelled and not self.at_depth(0).is_aborted
        return is_stopped and self.conversation.has_pending_calls

    @property
    def has_listeners(self) -> bool:
        """Whether anything receives events. If not, they need not be built."""
        return bool(self._listeners or self.observers or self.layers["on_event"])

    @property
    def may_join_saves(self) -> bool:
        """Whether a save may be merged into the next one, where that follows at once.

        It may not if a listener or a wrapper runs in between, because they see only what is saved.
        """
        return not (self.has_listeners or self.layers["wrap_tool_call"])

    @property
    def session_id(self) -> str | None:
        if self._session is not None:
            return str(self._session.log.id)
        return self.parent.session_id if self.parent else None

    @property
    def can_pause(self) -> bool:
        return self._caller is None or self._caller.can_pause

    def is_in_history(self, call_id: str) -> bool:
        """False for a call of the current turn whose reply the user has removed meanwhile."""
        if not self.is_history_edited:
            return True
        batch = self.conversation.open_batch()
        return batch is not None and any(call.id == call_id for call in batch[1])

    async def prepare_turn(self) -> None:
        """Choose the system prompt and the tools. A paused turn needs them again for its calls."""
        agent = self.agent
        self.system_prompt, self.tools = agent.request.system_prompt, agent.tools
        if agent.choose is not None:
            self.system_prompt, chosen = await agent.choose(self)
            self.tools = {**chosen, **agent.added_tools}

    def at_depth(self, depth: int) -> "Run":
        """This run, or one above it."""
        return self.parent.at_depth(depth) if self.parent and self.depth > depth else self

    def unknown_tool(self, name: str) -> str:
        return (
            f"Error: Tool '{name}' not found. Available tools: {', '.join(self.tools) or 'none'}."
        )

    def fail(self, error: BaseException) -> None:
        if self.failure is None or isinstance(error, asyncio.CancelledError):
            self.failure = error
        if isinstance(error, asyncio.CancelledError) and not (self.parent or self.is_aborted):
            self._is_suspended |= self._session is not None
            # Without a session there is nothing to resume, so this is an abort. On a sync call's
            # loop it is Ctrl-C, which does not deny pending calls.
            self.is_aborted = not (self._is_suspended or is_on_loop_thread())
        self.token.cancel()

    def suspend(self) -> None:
        self._is_suspended = True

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
        for layer in self.layers["on_event"]:
            try:
                await layer.call("on_event", event)
            except (Exception, asyncio.CancelledError) as error:
                self._fail_or_keep(error, errors, passes_on_cancel)
        for observer in self.observers:
            try:
                if (waiting := observer(event)) is not None:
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
        """Add the message to the conversation. Returns True if it is already saved."""
        conversation = self.conversation
        saved = self.saved_with_claim.pop(0) if self.saved_with_claim else None
        with conversation.lock:
            if not self.is_history_edited:
                if saved is not None:
                    conversation.apply(saved)
                else:
                    conversation.record(MessageAdded(message, queued_id))
                return saved is not None
            if isinstance(message, AssistantMessage) and self.taint - conversation.taint:
                # The model has read messages that are no longer in the history.
                message = message.model_copy(update={"taint": tuple(sorted(self.taint))})
            if not isinstance(message, ToolResultMessage) or self.is_in_history(
                message.tool_call_id
            ):
                conversation.record(MessageAdded(message, saved.queued_id if saved else queued_id))
            if saved is not None:  # The session has it in the wrong place, before the edit.
                conversation.save_later(HistoryReplaced(list(conversation.messages)))
        return False

    def record_states(self) -> bool:
        """Whether any middleware has changed its state."""
        has_changed = False
        for state in self.states.values():
            try:
                if change := state.take_change():
                    self.conversation.record(change)
                    has_changed = True
            except ConfigurationError as error:
                self.fail(error)
        return has_changed

    async def save(self, is_last: bool = False) -> None:
        caller = self._caller
        if self.states:
            self.record_states()
        if self._session is not None:
            self.conversation.record(Spent(self.meter.read()))
            if is_last:
                self._session.expect_last_entry()
            try:
                await self._session.save()
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, Exception):
                    self.has_failed_save = self._is_suspended = True
                self.fail(error)
        elif caller is not None and caller.saves_child:
            self.conversation.record(Spent(self.meter.read()))
            # Shielded, since a timeout of the sub-agent must not end the run above it.
            try:
                await asyncio.shield(caller.run.save())
            except asyncio.CancelledError as error:
                self.fail(error)
            if caller.run.has_failed_save and caller.run.failure is not None:
                self.has_failed_save = True
                self.fail(caller.run.failure)
