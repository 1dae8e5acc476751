"""The runner: a client for runs in a database, and inside `async with`, a worker for them."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from cyclops.core import (
    Agent,
    AgentResponse,
    AgentStateError,
    ApprovalRequired,
    Approve,
    ConfigurationError,
    PendingApproval,
    RunAborted,
    StoreError,
)
from cyclops.core._addons import Decision, replay
from cyclops.memory import Store
from cyclops.memory._addons import (
    DELETED_MESSAGE,
    Attempt,
    AttemptSession,
    Request,
    Sql,
    checked_name,
    data_as_text,
    error_from,
    new_request,
    require_fitting,
    require_name,
    response_from,
)
from cyclops.runner._attempt import RunnerAttempt
from cyclops.runner._dispatcher import POLL_S, Dispatcher
from cyclops.runner._events import RunEvent
from cyclops.runner._feed import Feed
from cyclops.runner._settings import OnEnd, OnPause, Settings
from cyclops.runner._tables import approvals, listing, queue, rows
from cyclops.runner._tables.listing import ApprovalInfo, RunInfo
from cyclops.runner._tables.rows import RunRow, Status
from cyclops.runner._watchers import Watch, Watchers
from cyclops.toolkit import run_in_thread
from cyclops.toolkit._addons import log

T = TypeVar("T")

_DELIVERY_WAIT_S = 2
_QUEUED_WARNING_S = 10


class Runner:
    """Starts and controls runs that are kept in a store. A conversation's id is its session's id.

    `agents` maps names to factories: `lambda session: Agent(config, tools, session=session)`.
    Inside `async with`, it also works on up to `max_runs` runs at once, and resumes those whose
    process has died. Outside, or with `max_runs=0`, it is only a client.

    `on_pause(session_id, calls)` and `on_end(session_id, run_id, outcome)` are called at least
    once. The outcome is an `AgentResponse` or an exception. A call that has waited for
    `approval_timeout` seconds is denied.

    A run fails after `max_attempts` crashes or outages in a row in which no tool call has ended.
    Without `retry_outages`, a provider's outage fails it at once. When the block is left, tools
    under way get `shutdown_grace` seconds to finish.
    """

    def __init__(
        self,
        agents: Mapping[str, Callable[..., Agent | Awaitable[Agent]]],
        store: Store,
        *,
        on_pause: OnPause | None = None,
        on_end: OnEnd | None = None,
        approval_timeout: float | None = None,
        max_runs: int = 200,
        max_attempts: int = 10,
        retry_outages: bool = True,
        shutdown_grace: float = 8,
    ) -> None:
        if not isinstance(agents, Mapping):
            raise ConfigurationError("agents is a dict of names to factories: {'name': factory}.")
        if not isinstance(store, Store):
            raise ConfigurationError("store takes what open_store(url) returns.")
        self._settings = Settings(
            factories=dict(agents),
            on_pause=on_pause,
            on_end=on_end,
            approval_timeout=approval_timeout,
            max_runs=max_runs,
            max_attempts=max_attempts,
            retry_outages=retry_outages,
            shutdown_grace=shutdown_grace,
        )
        self._store, self._database = store, store._database
        self._watchers = Watchers(self._database)
        self._dispatcher: Dispatcher | None = None
        self._warned_agents: set[str] = set()

    async def __aenter__(self) -> Self:
        if self._dispatcher is not None:
            raise AgentStateError("This runner is already working. Enter it only once.")
        if self._settings.max_runs:
            dispatcher = Dispatcher(self._database, self._settings, self._watchers)
            await dispatcher.start()
            self._dispatcher = dispatcher
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._dispatcher is not None:
            try:
                await self._dispatcher.stop()
            finally:
                self._dispatcher = None

    async def submit(
        self,
        conversation: str,
        prompt: Any,
        *,
        agent: str | None = None,
        id: str | None = None,
        response_model: Any = None,
        data: Any = None,
    ) -> str:
        """Save a prompt and return the run's id. An `id` that was used before runs nothing.

        `agent` defaults to the conversation's last one, or to the only one. `data` is JSON for a
        factory that has a `data` parameter, and defaults to the last run's. With `None` as the
        prompt, the run continues the conversation, for example after a failure.
        """
        request = new_request("prompt", prompt, id, agent, response_model, data)
        return await self._add(conversation, request)

    async def result(
        self,
        conversation: str,
        id: str,
        *,
        response_model: type[T] | None = None,
        through_pauses: bool = False,
    ) -> AgentResponse[T]:
        """Wait for a run, or raise its error. A pause raises too, unless `through_pauses`."""
        checked_name(id, "A run's id")
        with self._watchers.watching(_checked(conversation)) as watch:
            found = await self._wait_for_run(watch, conversation, id, through_pauses)
        if isinstance(found, list):
            raise ApprovalRequired(found)
        if (outcome := json.loads(found))["error"]:
            raise error_from(outcome["error"])
        return response_from(outcome["response"], response_model)

    async def run(
        self,
        conversation: str,
        prompt: Any,
        *,
        agent: str | None = None,
        id: str | None = None,
        response_model: type[T] | None = None,
        data: Any = None,
    ) -> AgentResponse[T]:
        """`submit`, then `result`. Cancelling the wait leaves the run going."""
        id = await self.submit(
            conversation, prompt, agent=agent, id=id, response_model=response_model, data=data
        )
        return await self.result(conversation, id, response_model=response_model)

    async def steer(self, conversation: str, message: Any, *, id: str | None = None) -> str:
        """Add a message before the run's next model call. With no run, it starts one."""
        return await self._add(conversation, new_request("steering", message, id))

    async def follow_up(self, conversation: str, message: Any, *, id: str | None = None) -> str:
        """Add a message for when the run would end. With no run, it starts one."""
        return await self._add(conversation, new_request("follow_up", message, id))

    async def abort(self, conversation: str, id: str | None = None) -> None:
        """Stop the run under way or paused, or else the one with this id, which must exist."""
        id = id if id is None else checked_name(id, "A run's id")
        abort = partial(queue.abort, session_id=_checked(conversation), id=id)
        if run := await self._database.run(abort):
            self._look_for_work(conversation)
            await self._wait_for_delivery(run)
        elif id is None and await self._saved_approvals(conversation):
            await Agent(session=self._store.session(conversation)).aabort()

    async def pending_approvals(self, conversation: str) -> list[PendingApproval]:
        """The calls that the conversation waits on, also if it was paused outside a runner."""
        return (await self._pending(_checked(conversation)))[1]

    async def answer(
        self,
        conversation: str,
        decisions: Mapping[str, Decision],
        *,
        by: str | None = None,
        data: Any = None,
    ) -> str:
        """Answer pending approvals by id. Returns the id of the run, which continues.

        `by` is recorded as who decided. `data` replaces the run's, or updates it if both are
        dicts.
        """
        run, pending = await self._pending(_checked(conversation))
        require_fitting(decisions, {call.id: call.kind for call in pending})
        approvals.require_pending(decisions, pending, conversation)
        data_as_text(data)
        if by is not None:
            require_name(by, "by")
        if run is None:
            adopt = partial(queue.adopt, session_id=conversation, calls=pending)
            run = await self._database.run(partial(adopt, own_agents=self._settings.factories))
        if any(isinstance(d, Approve) and d.arguments is not None for d in decisions.values()):
            await self._require_valid_edits(run, decisions)
        run = await self._database.run(
            lambda sql: approvals.decide(sql, conversation, decisions, by, data)
        )
        self._look_for_work(conversation)
        return run.id

    async def events(
        self, conversation: str, *, after: str | None = None, run_id: str | None = None
    ) -> AsyncGenerator[RunEvent, None]:
        """The events of the current or latest run, from its start, until it ends or pauses.

        Pass an event's `cursor` as `after` to get all that has been saved since that event.
        """

        def live() -> RunnerAttempt | None:
            return self._dispatcher.attempt_on(conversation) if self._dispatcher else None

        run_id = run_id if run_id is None else checked_name(run_id, "A run's id")
        feed = Feed(_checked(conversation), run_id, after)
        with self._watchers.watching(conversation, wants_progress=True) as watch:
            async for event in feed.follow(watch, live):
                yield event

    async def status(self, conversation: str, run_id: str | None = None) -> Status:
        """That of a run, or else of the conversation's current or latest one."""
        run_id = run_id if run_id is None else checked_name(run_id, "A run's id")
        find = partial(rows.find_run, session_id=_checked(conversation), id=run_id)
        return (await self._database.run(find)).status

    async def list_runs(
        self,
        *,
        prefix: str = "",
        session_id: str | None = None,
        status: Status | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> list[RunInfo]:
        """The runs of the sessions whose ids start with `prefix`, or of one, the newest first."""
        return await self._database.run(
            lambda sql: listing.list_runs(sql, prefix, session_id, status, limit, after)
        )

    async def list_approvals(
        self, *, prefix: str = "", limit: int = 100, after: str | None = None
    ) -> list[ApprovalInfo]:
        """The pending calls of the sessions whose ids start with `prefix`, the oldest first."""
        return await self._database.run(
            lambda sql: listing.list_approvals(sql, prefix, limit, after)
        )

    async def _wait_for_run(
        self, watch: Watch, session_id: str, id: str, through_pauses: bool
    ) -> str | list[PendingApproval]:
        """Its outcome as JSON, or the calls that it waits on."""
        read = partial(_read_progress, session_id=session_id, id=id)
        warn_at, progress = time.monotonic() + _QUEUED_WARNING_S, await watch.read(read)
        while not progress.outcome:
            if progress.was_changed_elsewhere:
                await self._pending(session_id)  # This has the run look at its session again.
            elif progress.calls and not through_pauses:
                return progress.calls
            elif progress.needs_worker and time.monotonic() > warn_at:
                self._warn_of_missing_worker(progress.agent)
            dispatcher = self._dispatcher
            await watch.wait(bool(dispatcher and dispatcher.is_working_on(session_id)))
            try:
                progress = await watch.read(read)
            except ConfigurationError:
                raise RunAborted(DELETED_MESSAGE) from None
        return progress.outcome

    def _warn_of_missing_worker(self, agent: str) -> None:
        works_on_it = self._dispatcher and agent in ("", *self._settings.factories)
        if not (works_on_it or agent in self._warned_agents):
            self._warned_agents.add(agent)
            log.warning(
                "A run is still queued, and no runner with %s has taken it. A runner works only "
                "inside `async with`. If you have renamed the agent, abort the run and submit it "
                "with agent=.",
                f"the agent {agent!r}" if agent else "an agent",
            )

    async def _add(self, session_id: str, request: Request) -> str:
        def insert(worker: str | None, sql: Sql) -> RunRow | None:
            return queue.add(sql, session_id, request, self._settings.factories, worker)

        _checked(session_id)
        dispatcher = self._dispatcher
        run = await (
            dispatcher.add(insert) if dispatcher else self._database.run(partial(insert, None))
        )
        if run and run.id != request.id:
            await self._wait_for_delivery(run)
        return request.id

    def _look_for_work(self, session_id: str) -> None:
        self._watchers.wake(session_id)
        if self._dispatcher:
            self._dispatcher.look_for_work()

    async def _wait_for_delivery(self, run: RunRow) -> None:
        """Until the worker has the message or the abort. Nothing is raised: it is saved."""
        deadline = time.monotonic() + _DELIVERY_WAIT_S
        with contextlib.suppress(StoreError):
            if run.worker and self._dispatcher:
                await self._dispatcher.pass_on_news(run.session_id)
            read = partial(rows.run_by_id, session_id=run.session_id, id=run.id)
            while run.worker and time.monotonic() < deadline:
                if not ((now := await self._database.run(read)) and now.worker and now.has_news):
                    return
                await asyncio.sleep(POLL_S / 4)

    async def _pending(self, session_id: str) -> tuple[RunRow | None, list[PendingApproval]]:
        def read(sql: Sql) -> tuple[RunRow | None, bool, list[PendingApproval]]:
            run = rows.current_run(sql, session_id)
            is_stale = run is not None and approvals.was_changed_elsewhere(sql, run)
            return run, is_stale, approvals.waiting_calls(sql, session_id)

        run, is_stale, listed = await self._database.run(read)
        if run is not None and not is_stale:
            return run, listed
        saved = await self._saved_approvals(session_id)
        if run is None:
            decided = await self._database.run(lambda sql: approvals.decisions_of(sql, session_id))
            return None, [call for call in saved if call.id not in decided]
        ids = {call.id for call in saved}
        await self._database.run(lambda sql: approvals.catch_up(sql, run, ids))
        self._look_for_work(session_id)
        return run, [call for call in listed if call.id in ids]

    async def _saved_approvals(self, session_id: str) -> list[PendingApproval]:
        entries = await self._store.session(session_id).read()
        return (await run_in_thread(lambda: replay(entries))).pending_approvals

    async def _require_valid_edits(self, run: RunRow, decisions: Mapping[str, Decision]) -> None:
        """Without the agent's factory, it is left to the worker, which then asks again."""
        if run.agent in self._settings.factories:
            query = "SELECT data FROM cyclops_runs WHERE seq = ?"
            found = await self._database.run(lambda sql: sql.rows(query, run.seq))
            request = Request(
                run.id, "prompt", {}, run.agent, data_json=found[0][0] if found else None
            )
            session = AttemptSession(self._database, run.session_id, self._store._worker)
            session.is_owned = False
            attempt = Attempt(request, (), decisions, session, self._settings.factories)
            if problem := await attempt.check_decisions():
                raise ConfigurationError(problem)


class _Progress(NamedTuple):
    agent: str
    outcome: str | None = None
    calls: list[PendingApproval] | None = None
    was_changed_elsewhere: bool = False
    needs_worker: bool = False


def _read_progress(sql: Sql, session_id: str, id: str) -> _Progress:
    run = rows.find_run(sql, session_id, id)
    if run.status == "paused":
        calls = approvals.waiting_calls(sql, session_id)
        is_stale = approvals.was_changed_elsewhere(sql, run)
        return _Progress(run.agent, calls=calls, was_changed_elsewhere=is_stale)
    if not run.is_under_way:
        return _Progress(run.agent, outcome=rows.outcome_text(sql, run))
    is_untried = run.status == "queued" and not run.attempts
    needs_worker = is_untried and rows.current_run(sql, session_id) == run
    return _Progress(run.agent, needs_worker=needs_worker)


def _checked(session_id: str) -> str:
    return require_name(session_id, "A conversation's id")
