"""An attempt at a run that this process has claimed."""

from collections.abc import Callable

from cyclops.core import (
    Agent,
    AgentEvent,
    ConfigurationError,
    CyclopsError,
    ProviderError,
    RunAborted,
    SessionConflict,
    StoreError,
)
from cyclops.memory._addons import (
    DELETED_MESSAGE,
    JOINED_PREFIX,
    Attempt,
    AttemptSession,
    Database,
    Lease,
    Outcome,
    Sql,
    Worker,
    error_outcome,
)
from cyclops.runner._settings import Settings
from cyclops.runner._tables.claims import Step
from cyclops.runner._tables.endings import endings_in, record_endings
from cyclops.runner._tables.rows import RunRow
from cyclops.toolkit._addons import PerProcess, log

_ERASED = "'{{}}'"


class RunSession(AttemptSession):
    """An attempt's first entry is saved only if its worker still has the run."""

    def __init__(
        self, database: Database, run: RunRow, worker: Worker, on_progress: Callable[[], None]
    ) -> None:
        super().__init__(database, run.session_id, PerProcess(lambda: worker))
        self._run, self.on_progress = run, on_progress
        self.appends = self.finished_calls = 0
        self.keeps_request = False
        self.unended_calls: dict[str, str] = {}

    async def append(
        self, position: int, entry: str, after: str, lease: Lease | None = None
    ) -> None:
        await super().append(position, entry, after, lease)
        self.appends += 1
        self.on_progress()

    def _along_with(self, position: int, entry: str) -> Callable[[Sql], None] | None:
        is_first, endings = not self.appends, endings_in(entry, self.unended_calls)
        for id in endings:
            del self.unended_calls[id]

        def write(sql: Sql) -> None:
            if is_first:
                self._begin(sql, position)
            record_endings(sql, endings)

        return write if is_first or endings else None

    def _begin(self, sql: Sql, position: int) -> None:
        if not sql(
            "UPDATE cyclops_runs SET first_position = COALESCE(first_position, ?), "
            "attempts = CASE WHEN progress <> ? THEN 1 ELSE attempts END, progress = ?, "
            # The prompt is in this entry, as the guardrails left it, so the raw one is erased.
            f"request = {'request' if self.keeps_request else _ERASED} "
            "WHERE seq = ? AND created_at = ? AND worker = ?",
            *(position, self.finished_calls, self.finished_calls),
            *(*self._run.identity, self._run.worker),
        ).rowcount:
            raise SessionConflict("The run has been deleted, or taken over by another worker.")


class RunnerAttempt(Attempt):
    """`advance` returns an outcome, or raises an error that is worth another attempt."""

    session: RunSession

    def __init__(self, step: Step, session: RunSession, settings: Settings) -> None:
        super().__init__(step.request, step.joining, step.decisions, session, settings.factories)
        self._settings, self._row, self.number = settings, step.run, step.run.attempts
        session.keeps_request = step.request.only_continues  # It says how to continue.
        session.unended_calls = dict(step.unended_calls)
        self.refused_ids: list[str] = []  # Of the calls whose decisions do not fit.
        self.read_by: str | None = None  # An earlier run that has read this one's message.
        self.tool_updates: dict[str, AgentEvent] = {}  # The latest of each running call.
        self._followed: Agent | None = None

    def follow(self) -> None:
        """Report deltas from now on. A run that nobody follows builds no events, and saves less."""
        if self._followed is not self.agent:
            self._followed = self.agent
            self.agent.subscribe(self._on_event)

    def take_news(self, step: Step) -> None:
        if step.request.aborted:
            self.abort(None)
        for message in step.joining:
            if message.aborted:
                self.abort(message.id)
            self.on_request(message)
        self.conversation.save_soon()  # So that other processes can show what is queued.

    async def advance(self) -> Outcome:
        limit = self._settings.max_attempts
        is_given_up = self.number > limit
        given_up = CyclopsError(f"The run was given up after {limit} attempts.")
        if self.number > limit + 1:  # Even reading the session seems to end the process.
            return error_outcome(given_up)
        factory_error = None
        if is_given_up or self.request.aborted:
            await self.conversation.read()
        else:
            factory_error = await self._load()
        has_begun = self._has_begun
        # A run that was given up could not record which of its queued messages it had read.
        if self._is_known(self.request.id):
            self._withdraw({JOINED_PREFIX + self.request.id})
            self.read_by = self.conversation.notes.get(JOINED_PREFIX + self.request.id)
            if self.read_by:
                return Outcome()
        self.session.finished_calls = self.conversation.finished_calls
        if self._row.progress not in (None, self.session.finished_calls):
            self.number = 1
        # What a run has done and people have decided is worth waiting for a factory to work again.
        is_worth_waiting = (has_begun or self.decisions) and not self.request.aborted
        if factory_error and is_worth_waiting and self.number < limit:
            raise factory_error
        try:
            if self.request.aborted:
                raise RunAborted("The run was aborted.")
            if is_given_up or factory_error:
                raise factory_error or given_up
            if not (has_begun or self.request.message):
                raise RunAborted(DELETED_MESSAGE)
            self._drop_invalid_decisions()
            outcome = await self._run()
        except Exception as error:
            is_outage = isinstance(error, ProviderError) and error.retryable
            tries_again = is_outage and self._settings.retry_outages and self.number < limit
            is_lost = isinstance(error, SessionConflict | StoreError) or not self.session.is_owned
            if tries_again or is_lost:
                raise
            outcome = error_outcome(error, self.session.id)
        if outcome.pending:
            outcome.joined = self._joined_ids()
        elif has_begun or self.session.appends or self._row.end_position is not None:
            outcome.joined = self._end_run()
        else:  # The prompt was refused, so nothing that came with it is saved.
            return outcome
        await self.conversation.save()
        return outcome

    def _drop_invalid_decisions(self) -> None:
        """A client without the agent's factory cannot check edited arguments."""
        for call in self.agent.state.pending_approvals:
            if call.id in self.decisions:
                try:
                    self.conversation.check({call.id: self.decisions[call.id]})
                except ConfigurationError as error:
                    log.warning("A decision in %s was not taken. %s", self.session.id, error)
                    del self.decisions[call.id]
                    self.refused_ids.append(call.id)

    def _on_event(self, event: AgentEvent, _: object) -> None:
        if event.type == "tool_execution_update":
            self.tool_updates[event.tool_call_id] = event
        elif event.type == "tool_execution_end":
            self.tool_updates.pop(event.tool_call_id, None)
        self.session.on_progress()
