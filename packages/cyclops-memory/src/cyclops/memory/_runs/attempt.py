"""One attempt to take a run to its end or next pause: the ordinary agent, on its saved session."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from cyclops.core import Agent, ApprovalRequired, ConfigurationError, SessionConflict
from cyclops.core._addons import Decision, Prompt, Resume, Retry, SessionHandle, drive, session_of
from cyclops.memory._database.driver import StoreError
from cyclops.memory._runs.outcomes import Outcome
from cyclops.memory._runs.requests import Request
from cyclops.memory._sessions.leases import Lease
from cyclops.memory._sessions.session import Session
from cyclops.toolkit import CancellationToken, CyclopsError, maybe_await
from cyclops.toolkit._addons import Interruptible, describe_error

Factories = Mapping[str, Callable[..., Any]]

MAX_FACTORY_S = 300
# The keys of notes in the session. They say "temporal" because stored sessions have them so.
CURRENT_NOTE = "temporal.current"  # The latest run's id and agent.
# Followed by a queued message's id. The note names the run that took the message.
JOINED_PREFIX = "temporal.joined/"
DELETED_MESSAGE = "The conversation was deleted, so the run has stopped."
_HANDED_OVER = "This worker has handed the run over."


class AttemptSession(Session):
    """A session that refuses writes once it is released, as if the worker had crashed."""

    is_owned = True

    async def append(
        self, position: int, entry: str, after: str, lease: Lease | None = None
    ) -> None:
        if not self.is_owned:
            raise SessionConflict(_HANDED_OVER)
        await super().append(position, entry, after, lease)


class Attempt:
    """One attempt at a run. The runner and Temporal each have a subclass."""

    def __init__(
        self,
        request: Request,
        joining: Iterable[Request],
        decisions: Mapping[str, Decision],
        session: AttemptSession,
        factories: Factories,
    ) -> None:
        self.request, self.decisions, self._factories = request, dict(decisions), factories
        self.session = session
        # This placeholder saves notes until the factory has made the agent.
        self.agent = Agent(session=session)
        self.conversation = SessionHandle(self.agent)
        self._joining = {message.id: message for message in joining}
        self._aborted_ids = {id for id, message in self._joining.items() if message.aborted}
        self._is_running = False
        self._stopped = CancellationToken()  # Cancelling it ends the wait for an async factory.

    async def release_after_tool_calls(self) -> None:
        """Hand the run over once its tool calls end, since only model calls can be repeated."""
        await self.conversation.drain_tool_calls()
        # Before that, an input check may still refuse the prompt.
        if self.conversation.has_started:
            await self.conversation.save()
        self.release()

    def release(self) -> None:
        self.session.is_owned = False
        self._stop_run()

    def on_request(self, request: Request) -> None:
        if request.kind != "prompt" and not self.request.aborted:
            self._joining.setdefault(request.id, request)
            if self._is_running:
                self._enqueue_joining()

    def abort(self, id: str | None) -> None:
        if id is None or id == self.request.id:
            self.request.aborted = True
            self._stop_run()
        else:
            self._aborted_ids.add(id)
            if self._is_running:
                self._enqueue_joining()

    async def check_decisions(self) -> str:
        """Why the decisions do not fit the pending calls. Empty if they fit."""
        try:
            if factory_error := await self._load():
                return f"The agent could not be made: {describe_error(factory_error)}"
            self.conversation.check(self.decisions)
        except CyclopsError as error:
            if is_transient(error):
                raise
            return str(error)
        return ""

    @property
    def _has_begun(self) -> bool:
        """Whether an earlier attempt has saved the prompt."""
        is_current = self.conversation.notes.get(CURRENT_NOTE, {}).get("id") == self.request.id
        return is_current and (self.request.only_continues or self.conversation.run_has_prompt())

    async def _load(self) -> Exception | None:
        """Make the agent and read its session. Returns the factory's error, if it raised one."""
        factory_error = None
        try:
            self.agent, self.conversation = await self._make_agent()
        except StoreError:
            raise
        except Exception as error:
            factory_error = error
        await self.conversation.read()
        return factory_error

    async def _make_agent(self) -> tuple[Agent, SessionHandle]:
        request = self.request
        name = agent_among(request.agent, self._factories)
        factory, data = self._factories[name], json.loads(request.data_json or "null")
        made = factory(self.session, data=data) if takes_data(factory) else factory(self.session)
        agent = await self._wait_for_factory(made, name) if inspect.isawaitable(made) else made
        saved = session_of(agent)
        if saved is None or saved.log is not self.session:
            raise ConfigurationError(
                f"The factory of {name!r} must return a new Agent(..., session=session), "
                "with the session that it was given."
            )
        request.agent = name
        return agent, saved

    async def _wait_for_factory(self, made: Awaitable[Any], name: str) -> Any:
        limit = asyncio.timeout(MAX_FACTORY_S)
        try:
            async with limit:
                with Interruptible(self._stopped):
                    return await maybe_await(made)
        except Exception:
            if not self.session.is_owned:
                raise SessionConflict(_HANDED_OVER) from None
            if limit.expired():
                problem = f"The factory of {name!r} took more than {MAX_FACTORY_S} seconds."
                raise CyclopsError(problem) from None
            raise
        finally:
            if inspect.iscoroutine(made):  # If the run was already stopped, it was never awaited.
                made.close()

    async def _run(self, **noted: Any) -> Outcome:
        """Run the agent, and raise if it fails. `noted` is saved with the run's first entry."""
        agent, request, start = self.agent, self.request, self._start()
        current = {"id": request.id, "agent": request.agent, **noted}
        self.conversation.set_note(CURRENT_NOTE, current)
        self._is_running = True
        try:
            self._enqueue_joining()
            while True:
                response = await drive(agent, start, output_schema=request.schema)
                has_late_messages = agent.has_queued_messages() and response.stop_reason == "stop"
                if request.aborted or not has_late_messages:
                    return Outcome(response=response.model_dump(mode="json"))
                start = Resume({})
        except ApprovalRequired as pause:
            return Outcome(pending=[call.model_dump(mode="json") for call in pause.calls])
        finally:
            self._is_running = False

    def _start(self) -> Prompt | Resume | Retry:
        pending_ids = {call.id for call in self.agent.state.pending_approvals}
        if self._has_begun or (self.request.only_continues and pending_ids):
            # An earlier attempt may have saved the other decisions.
            return Resume({id: self.decisions[id] for id in self.decisions if id in pending_ids})
        messages, notes, rewind_to = self.request.prompt
        if rewind_to is not None:
            self.conversation.rewind(rewind_to)
        for key, value in notes.items():
            self.conversation.set_note(key, value)
        return self.conversation.prompt(list(messages)) if messages else Retry()

    def _end_run(self) -> list[str]:
        """Close what the run left open. Returns the ids of the queued messages that it took."""
        if self.request.aborted:
            self.conversation.close_open_calls()
            self.conversation.clear_queues()
        self._withdraw({key for key in self.conversation.notes if key.startswith(JOINED_PREFIX)})
        return self._joined_ids()

    def _joined_ids(self) -> list[str]:
        return [
            key.removeprefix(JOINED_PREFIX)
            for key, run_id in self.conversation.notes.items()
            if key.startswith(JOINED_PREFIX) and run_id == self.request.id
        ]

    def _is_known(self, id: str) -> bool:
        """Whether this run or an earlier one has taken the message."""
        return bool(self.conversation.notes.get(JOINED_PREFIX + id))

    def _stop_run(self) -> None:
        self._stopped.cancel()
        if self._is_running and self.agent.state.is_streaming:
            self.agent.abort()

    def _enqueue_joining(self) -> None:
        """Queue the joining messages, each in one entry with the note that this run took it."""
        for id, request in self._joining.items():
            if not (self._is_known(id) or id == self.request.id or id in self._aborted_ids):
                (message,), notes, _ = request.prompt
                queue: Any = request.kind  # Never "prompt": only queued messages join a run.
                key = JOINED_PREFIX + id
                self.conversation.enqueue(key, queue, message, {key: self.request.id, **notes})
        self._joining = {}
        self._withdraw({JOINED_PREFIX + id for id in self._aborted_ids})

    def _withdraw(self, keys: set[str]) -> None:
        """Take unread messages out of this run. Each then becomes a run of its own."""
        for key in self.conversation.withdraw(keys):
            self.conversation.set_note(key, None)


def agent_among(name: str | None, names: Iterable[str]) -> str:
    """The agent that was asked for, or else the only one."""
    known = list(names)
    if not name and len(known) == 1:
        return known[0]
    if name is None or name not in known:
        wanted = f"There is no agent {name!r}" if name else "Name the agent with agent="
        raise ConfigurationError(f"{wanted}. The agents are: {', '.join(known)}.")
    return name


def takes_data(factory: Callable[..., Any]) -> bool:
    return "data" in inspect.signature(factory).parameters


def is_transient(error: BaseException) -> bool:
    """Whether the store may work later. A damaged session never will."""
    return isinstance(error, StoreError) and error.retryable
