"""One run: its snapshot of the agent, what it has spent, and its way out to listeners."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cyclops.core._approval import Approver
from cyclops.core._config import TaintPolicy
from cyclops.core._events import AgentEvent, AgentMessageEndEvent, AgentMessageStartEvent
from cyclops.core._hooks import AgentHooks
from cyclops.core._output import Output
from cyclops.core._tools import resolve_tools, tools_by_name
from cyclops.core._usage import Spending, Usage
from cyclops.toolkit import CancellationToken
from cyclops.toolkit._log import log
from cyclops.toolkit._runtime.threads import maybe_await

if TYPE_CHECKING:
    from cyclops.core.agent import Agent

Listener = Callable[[AgentEvent, CancellationToken], Any]
current_run: ContextVar["Run | None"] = ContextVar("current_run", default=None)
_STRICTNESS: list[TaintPolicy] = ["track", "ask", "block"]


class Run:
    """`emit`, `add` and `save` never raise: a failure winds the run down, as abort does."""

    def __init__(self, agent: "Agent", token: CancellationToken, output: Output | None) -> None:
        self.agent, self.token, self.output = agent, token, output
        self.settings, self.state = agent.config, agent.state
        self.conversation = self.state._conversation
        self.model, self.thinking_level = self.state.model, self.state.thinking_level
        self.system_prompt = self.state.system_prompt
        self.tools = tools_by_name(resolve_tools(self.state.tools, self.state._registry))
        hooks = self.settings.hooks or []
        self.hooks = [hooks] if isinstance(hooks, AgentHooks) else hooks

        self.parent = parent = agent._parent
        self.taint_policy: TaintPolicy = self.settings.taint_policy
        self.approver: Approver | None = self.settings.approver
        if parent is not None:
            self.taint_policy = max(self.taint_policy, parent.taint_policy, key=_STRICTNESS.index)
            self.approver = parent.approver or self.approver

        self.ended = CancellationToken()
        self.listeners: list[Listener] = []
        self.tool_scopes: list[Callable[[str], AbstractContextManager[object]]] = []
        self.failure: BaseException | None = None
        self.stop_reason = "stop"
        self.messages: list[Any] = []
        self.start = self.rounds = self.cut_offs = 0
        self.taint: frozenset[str] = frozenset()
        # What each tool returned, by the id() of its result message.
        self.values: dict[int, Any] = {}
        self.spending = Spending()
        self._clock = time.monotonic()

    def claim(self, resumes: bool) -> None:
        """Take the conversation as it is now, for a new run or to go on with its last one."""
        conversation = self.conversation
        with conversation.lock:
            conversation.change("claim", resumes=resumes)
            self.messages, self.taint = list(conversation.messages), conversation.taint
            self.start, self.summary = conversation.run_start, conversation.summary
            self.history = conversation.messages
        self.spending = self.state._spending = Spending.restored(conversation.spent)
        self.rounds = sum(
            bool(getattr(each, "tool_calls", 0)) for each in self.messages[self.start :]
        )

    @property
    def at_round_limit(self) -> bool:
        limit = self.settings.max_iterations
        return limit is not None and self.rounds >= limit

    def fail(self, error: BaseException) -> None:
        if self.failure is None or isinstance(error, asyncio.CancelledError):
            self.failure = error
        self.token.cancel()

    async def emit(self, event: AgentEvent) -> None:
        for listener in (*self.agent._listeners, *self.listeners):
            try:
                if (pending := listener(event, self.token)) is not None:
                    await maybe_await(pending)
            except (Exception, asyncio.CancelledError) as error:
                log.debug("A listener failed on %s", event.type, exc_info=True)
                self.fail(error)

    async def add(
        self, message: Any, queued_id: str | None = None, announced: bool = False
    ) -> None:
        """Put a message in the history. Listeners hear of its end only once it is saved."""
        if not announced:
            self.state._streaming_message = message
            await self.emit(AgentMessageStartEvent(message))
        self.messages.append(message)
        if taint := getattr(message, "taint", None):
            self.taint = self.taint.union(taint)
        self.conversation.change("message", message=message, queued_id=queued_id)
        self.state._streaming_message = None
        await self.save()
        await self.emit(AgentMessageEndEvent(message))

    async def save(self) -> None:
        if (session := self.agent._session) is not None:
            self.note_spending()
            try:
                await session.save()
            except (Exception, asyncio.CancelledError) as error:
                self.fail(error)

    def note_spending(self) -> None:
        self._tick()
        self.conversation.change("spent", spent=self.spending.saved())

    def spend(self, usage: Usage) -> None:
        self.spending.add(usage)
        if self.parent is not None:
            self.parent.spend(usage)

    def check_budget(self) -> None:
        if (budget := self.settings.budget) is not None:
            self._tick()
            self.spending.check(budget)
        if self.parent is not None:
            self.parent.check_budget()

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Waiting for a person spends no budget."""
        self._tick()
        try:
            with self.parent.clock_stopped() if self.parent else nullcontext():
                yield
        finally:
            self._clock = time.monotonic()

    @property
    def caps_cost(self) -> bool:
        budget = self.settings.budget
        return bool((budget and budget.cost is not None) or (self.parent and self.parent.caps_cost))

    def overrides(self, hook: str) -> bool:
        """Whether any hook has this method of its own, so that its arguments are worth building."""
        base = getattr(AgentHooks, hook)
        return any(
            getattr(getattr(each, hook), "__func__", None) is not base for each in self.hooks
        )

    async def notify(self, hook: str, *arguments: Any) -> list[Any]:
        return [await maybe_await(getattr(each, hook)(*arguments)) for each in self.hooks]

    def _tick(self) -> None:
        now = time.monotonic()
        self.spending.seconds += now - self._clock
        self._clock = now
