"""The working half of a runner: it finds runs and notices that are due, and sees each through."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from cyclops.core import CyclopsError, ProviderError, SessionBusy, StoreError
from cyclops.memory._addons import RENEW_EVERY_S, Database, Outcome, Sql, Worker, error_outcome
from cyclops.runner import _notices as notices
from cyclops.runner._attempt import RunnerAttempt, RunSession
from cyclops.runner._settings import Settings
from cyclops.runner._tables import approvals, claims, queue
from cyclops.runner._tables.claims import RUNS, Notice
from cyclops.runner._tables.rows import RunRow
from cyclops.runner._watchers import Watchers
from cyclops.toolkit._addons import call_soon, describe_error, log

POLL_S = 0.25
_UPKEEP_S = 0.7  # How often it looks for dead workers, expired approvals and notices to repeat.
_MAX_NOTICES_AT_ONCE = 100
_RETRY_S = 1
_STOP_WAIT_S = 2
_STOP_POLL_S = 0.01


@dataclass
class _Job:
    run: RunRow
    attempt: RunnerAttempt | None = None
    following: RunRow | None = None  # Claimed in the same session, while this job was ending.
    has_unread_news: bool = False  # A read of its messages and aborts was cut off.


class _Found(NamedTuple):
    runs: list[RunRow]  # All that this worker has, with those that it has just claimed.
    notices: list[Notice]


class Dispatcher:
    def __init__(self, database: Database, settings: Settings, watchers: Watchers) -> None:
        self._database, self._settings, self._watchers = database, settings, watchers
        self._worker, self._loop = Worker(database), asyncio.get_running_loop()
        # A run must not inherit the context, such as the trace, of whichever request started it.
        self._context = contextvars.copy_context()
        self._jobs: dict[str, _Job] = {}  # By session.
        self._notices: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._left_queued = 0  # Above 0 while older runs may wait. New ones then queue too.
        self._reserved = 0  # Places for runs that are being claimed.
        self._is_due, self._is_stopping = asyncio.Event(), False
        self._needs_upkeep_at = self._trusts_expiry_at = 0.0

    async def start(self) -> None:
        def register(sql: Sql) -> None:
            with sql.transaction():
                self._worker.renew(sql)
                for name in sorted(self._settings.factories):
                    sql("INSERT INTO cyclops_agents VALUES (?) ON CONFLICT DO NOTHING", name)

        began_at = time.monotonic()
        await self._database.run(register)
        self._worker.note_renewal(began_at)
        self._worker.stay_alive_for(self)
        self._distrust_expiry()
        self._polling = asyncio.create_task(self._keep_polling())

    async def stop(self) -> None:
        """Let tools and callbacks finish for a while, and then hand every run back."""
        self._is_stopping = True
        self._is_due.set()
        try:
            await asyncio.wait([self._polling], timeout=_STOP_WAIT_S)
            for attempt in self._attempts():
                self._spawn(attempt.release_after_tool_calls())
            if self._settings.on_pause or self._settings.on_end:
                self._spawn(self._deliver_last_notices())
            await self._wait_for_tasks(self._settings.shutdown_grace)
            for attempt in self._attempts():
                attempt.release()
            await self._wait_for_tasks(_STOP_WAIT_S if self._jobs else 0)
        finally:
            for attempt in self._attempts():
                attempt.release()
            for task in (self._polling, *self._tasks):
                task.cancel()
            self._worker.forget(self)
        await self._wait_for_tasks(_STOP_WAIT_S)
        try:
            await self._database.run(self._sign_off)
        except StoreError as error:
            log.warning("Other workers will take this one's runs once its lease lapses. %s", error)

    def attempt_on(self, session_id: str) -> RunnerAttempt | None:
        job = self._jobs.get(session_id) if self._is_on_own_loop() else None
        return job.attempt if job else None

    def is_working_on(self, session_id: str) -> bool:
        return session_id in self._jobs

    def look_for_work(self) -> None:
        """Safe from any thread."""
        self._needs_upkeep_at = 0
        call_soon(self._loop, self._is_due.set)

    async def add(self, insert: Callable[[str | None, Sql], RunRow | None]) -> RunRow | None:
        """Add a run, and claim it in the same transaction if there is room for it here."""
        has_room = self._room > 0 and not self._left_queued
        claims_it = has_room and self._is_on_own_loop() and not self._worker.needs_renewal
        self._reserved += claims_it
        try:
            run = await self._database.run(partial(insert, self._worker.id if claims_it else None))
        finally:
            self._reserved -= claims_it
        if run and run.worker == self._worker.id and self._is_on_own_loop():
            self._start(run)
        elif run:
            self._left_queued += 1
            self.look_for_work()
        return run

    async def pass_on_news(self, session_id: str) -> None:
        if attempt := self.attempt_on(session_id):
            job = self._jobs[session_id]
            job.has_unread_news = False
            read = partial(claims.read_step, claimed=job.run, only_news=True)
            try:
                step = await self._database.run(read)
            except BaseException:
                job.has_unread_news = True  # The read may have cleared the run's `has_news`.
                raise
            if step:
                attempt.take_news(step)

    @property
    def _room(self) -> int:
        taken = len(self._jobs) + self._reserved
        return 0 if self._is_stopping else self._settings.max_runs - taken

    def _is_on_own_loop(self) -> bool:
        return asyncio.get_running_loop() is self._loop

    def _attempts(self) -> list[RunnerAttempt]:
        return [job.attempt for job in self._jobs.values() if job.attempt]

    def _distrust_expiry(self) -> None:
        """After an outage every lease has lapsed. Workers that are alive need time to renew."""
        self._trusts_expiry_at = time.monotonic() + RENEW_EVERY_S * 1.5

    async def _keep_polling(self) -> None:
        is_failing = False
        while not self._is_stopping:
            self._is_due.clear()
            try:
                await self._poll()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    log.warning("The runner cannot look for work: %s", describe_error(error))
                is_failing = True
                self._distrust_expiry()
            timer = self._loop.call_later(POLL_S, self._is_due.set)
            await self._is_due.wait()
            timer.cancel()

    async def _poll(self) -> None:
        now, jobs, notice_seqs = time.monotonic(), dict(self._jobs), set(self._notices)
        does_upkeep = now >= self._needs_upkeep_at
        if does_upkeep:
            self._needs_upkeep_at = now + _UPKEEP_S
        # Half of the places at a time, so that a `submit` meanwhile can still claim its run.
        room, left_queued = (self._room + 1) // 2, self._left_queued
        self._reserved += room
        try:
            found = await self._database.run(partial(self._find, room, bool(jobs), does_upkeep))
        finally:
            self._reserved -= room
        owned = {run.identity for run in found.runs}
        for job in jobs.values():
            if job.attempt and job.run.identity not in owned:  # It was deleted or taken over.
                job.attempt.release()
        before = len(self._jobs)
        for run in found.runs:
            self._start(run)
            active = self._jobs.get(run.session_id)
            if run.has_news or (active and active.has_unread_news):
                await self.pass_on_news(run.session_id)
        if room and len(self._jobs) - before >= room:
            self._left_queued += 1
            self._is_due.set()
        elif room:
            self._left_queued -= left_queued
        for notice in found.notices:
            if notice.seq not in notice_seqs:
                self._notices.add(notice.seq)
                self._spawn(self._deliver(notice))

    def _find(self, room: int, has_jobs: bool, does_upkeep: bool, sql: Sql) -> _Found:
        worker, agents, found_notices = self._worker, self._settings.factories, []
        if worker.needs_renewal:
            began_at = time.monotonic()
            worker.renew(sql)
            worker.note_renewal(began_at)
        if does_upkeep:
            claims.take_over_from_dead(sql, worker.id, time.monotonic() > self._trusts_expiry_at)
            approvals.deny_expired(sql)
            claims.claim_notices(sql, agents, worker.id, _MAX_NOTICES_AT_ONCE - len(self._notices))
            found_notices = claims.notices_of(sql, worker.id)
        runs = claims.claim_runs(sql, agents, worker.id, room)
        # A claim may have been saved although its answer was lost.
        if has_jobs or does_upkeep:
            runs = claims.runs_of(sql, worker.id)
        return _Found(runs, found_notices)

    def _start(self, run: RunRow) -> None:
        if job := self._jobs.get(run.session_id):
            job.following = run if run != job.run else None
        elif not self._is_stopping:
            self._jobs[run.session_id] = job = _Job(run)
            self._spawn(self._work(job))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._forget_task)

    def _forget_task(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning("The runner could not save a step: %s", describe_error(error))

    async def _wait_for_tasks(self, timeout: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def _deliver_last_notices(self) -> None:
        """Otherwise a run that has just ended would be announced only when a runner next starts."""

        def claim(sql: Sql) -> list[Notice]:
            agents = self._settings.factories
            return claims.claim_notices(sql, agents, self._worker.id, _MAX_NOTICES_AT_ONCE)

        while self._jobs:
            await asyncio.sleep(_STOP_POLL_S)
        await asyncio.gather(*map(self._deliver, await self._database.run(claim)))

    async def _deliver(self, notice: Notice) -> None:
        try:
            await notices.deliver(notice, self._database, self._worker.id, self._settings)
        finally:
            if len(self._notices) >= _MAX_NOTICES_AT_ONCE:
                self.look_for_work()
            self._notices.discard(notice.seq)

    async def _work(self, job: _Job) -> None:
        session_id, has_work = job.run.session_id, False
        try:
            ending = await self._attempt(job)
            while ending is not None:
                try:
                    has_work, ending = await self._database.run(ending), None
                except StoreError:
                    if self._is_stopping:
                        raise
                    await asyncio.sleep(_RETRY_S)
        finally:
            was_full = len(self._jobs) >= self._settings.max_runs
            del self._jobs[session_id]
            self._watchers.wake(session_id)
            if job.following:
                self._start(job.following)
            if has_work:
                self.look_for_work()
            elif was_full:
                self._is_due.set()

    async def _attempt(self, job: _Job) -> Callable[[Sql], bool] | None:
        """Returns the write that records the attempt's end. That says whether work is left."""
        run, settings = job.run, self._settings
        try:
            step = await self._database.run(partial(claims.read_step, claimed=run))
            if step is None or self._is_stopping:
                return None
            if not run.agent and len(settings.factories) == 1:
                (agent,) = settings.factories
                await self._database.run(lambda sql: queue.name_agent(sql, run.session_id, agent))
            on_progress = partial(self._watchers.wake, run.session_id, is_progress=True)
            session = RunSession(self._database, run, self._worker, on_progress)
            job.attempt = RunnerAttempt(step, session, settings)
            return self._recording(job, await job.attempt.advance())
        except Exception as error:
            return self._after_failure(job, error)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            problem = "The agent's factory, or a hook or middleware, raised CancelledError."
            return self._after_failure(job, CyclopsError(problem))

    def _after_failure(self, job: _Job, error: Exception) -> Callable[[Sql], bool]:
        run, attempt = job.run, job.attempt
        number = attempt.number if attempt else run.attempts
        delay, counts = claims.retry_delay(number), True
        if attempt and not attempt.session.is_owned:
            delay, counts = 0, False
        elif isinstance(error, SessionBusy):  # An agent outside the runner is using the session.
            delay, counts = _RETRY_S, False
        elif number >= self._settings.max_attempts or not getattr(error, "retryable", True):
            return self._recording(job, error_outcome(error, run.session_id))
        else:
            if isinstance(error, ProviderError):
                delay = error.retry_after or delay
            log.warning(
                "A run of %s will be tried again: %s", run.session_id, describe_error(error)
            )

        def hand_back(sql: Sql) -> bool:
            claims.hand_back(sql, RUNS, run.seq, self._worker.id, delay, counts=counts)
            return False

        return hand_back

    def _recording(self, job: _Job, outcome: Outcome) -> Callable[[Sql], bool]:
        if job.attempt and job.attempt.read_by:
            return partial(queue.finish_as_joined, run=job.run, read_by=job.attempt.read_by)
        settings = self._settings
        return partial(
            queue.finish,
            run=job.run,
            outcome=outcome,
            refused_ids=job.attempt.refused_ids if job.attempt else (),
            notify=queue.Notify(bool(settings.on_pause), bool(settings.on_end)),
            approval_timeout=settings.approval_timeout,
        )

    def _sign_off(self, sql: Sql) -> None:
        claims.hand_back_all(sql, self._worker.id, counts=False)
        sql("DELETE FROM cyclops_workers WHERE id = ?", self._worker.id)
