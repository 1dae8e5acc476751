"""The activities: an attempt kept alive by heartbeats, the look-up of an outcome, and parking."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from cyclops.core import ConfigurationError
from cyclops.core._addons import notes_in
from cyclops.memory import Store, StoreError
from cyclops.memory._addons import Attempt, Factories, error_from, error_outcome, is_transient
from cyclops.temporal import _parking as parking
from cyclops.temporal._attempt import TemporalAttempt, saved_outcome
from cyclops.temporal._outcomes import to_sent_outcome
from cyclops.temporal._payloads import SentOutcome, SentRequest, Step
from cyclops.temporal._signals import follow_signals
from cyclops.temporal._workflow import ADVANCE, CHECK, LOOK_UP, PARK
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._addons import log

_IMMEDIATE_RETRY = timedelta(milliseconds=1)


class Activities:
    def __init__(self, factories: Factories, store: Store, max_attempts: int) -> None:
        self._factories, self._store, self._max_attempts = factories, store, max_attempts

    @activity.defn(name=ADVANCE)
    async def advance(self, step: Step) -> SentOutcome:
        info = activity.info()
        parked = [request for request in (step.request, *step.joining) if request.is_parked]
        if parked:
            with _retried_on_store_error():
                await parking.restore_parked(self._store, step)
        attempt = TemporalAttempt(step, self._store, self._factories)
        times = info.scheduled_time.timestamp(), info.started_time.timestamp()
        work = asyncio.create_task(attempt.advance(*times, self._max_attempts))
        helpers = [
            asyncio.create_task(
                follow_signals(attempt.on_request, attempt.abort, attempt.caught_up)
            ),
            asyncio.create_task(_send_heartbeats(info.heartbeat_timeout)),
            asyncio.create_task(_release_on_shutdown(attempt)),
        ]
        try:
            done, _ = await asyncio.wait([work, *helpers], return_when=asyncio.FIRST_COMPLETED)
            error = (work if work.done() else done.pop()).exception()
            if error is None:
                with _retried_on_store_error():
                    await parking.delete_finished(self._store, parked, step, work.result())
                return to_sent_outcome(work.result())
        finally:
            attempt.release()  # This comes first, so that the run does not record an abort.
            for task in (work, *helpers):
                task.cancel()
            await asyncio.gather(work, *helpers, return_exceptions=True)
        raise _retryable_error(error)

    @activity.defn(name=CHECK)
    async def check(self, step: Step) -> str:
        with _retried_on_store_error():
            attempt = TemporalAttempt(step, self._store, self._factories)
            return await attempt.check_decisions()

    @activity.defn(name=LOOK_UP)
    async def look_up(self, conversation: str, id: str) -> SentOutcome:
        try:
            notes = notes_in(await self._store.session(conversation).read())
        except CyclopsError as error:
            if is_transient(error):
                raise
            return to_sent_outcome(error_outcome(error))
        unknown = ConfigurationError(f"Conversation {conversation!r} has no run {id!r}.")
        return to_sent_outcome(saved_outcome(notes, id) or error_outcome(unknown))

    @activity.defn(name=PARK)
    async def park(self, requests: list[SentRequest]) -> None:
        with _retried_on_store_error():
            await parking.park(self._store, requests)


@contextlib.contextmanager
def _retried_on_store_error() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise _retryable_error(error) from None


async def _send_heartbeats(timeout: timedelta | None) -> None:
    assert timeout is not None
    while True:
        await asyncio.sleep(timeout.total_seconds() / 3)
        activity.heartbeat()


async def _release_on_shutdown(attempt: Attempt) -> None:
    await activity.wait_for_worker_shutdown()
    await attempt.release_after_tool_calls()
    await asyncio.Future()  # Never return: `advance` expects a helper to end only by raising.


def _retryable_error(error: BaseException) -> ApplicationError:
    """An error for Temporal to retry. It has no cause, because Temporal would store that."""
    benign = ApplicationErrorCategory.BENIGN
    if activity.is_worker_shutdown():
        return ApplicationError("Handed over.", next_retry_delay=_IMMEDIATE_RETRY, category=benign)
    described = error_outcome(error, activity.info().workflow_id or "").error or {}
    log.warning(
        "A run will be tried again: %s", error_from(described), extra={"cyclops_event": "run_retry"}
    )
    wait = getattr(error, "retry_after", None)
    return ApplicationError(
        described["message"],
        type=described["type"],
        next_retry_delay=timedelta(seconds=wait) if wait else None,
        category=benign,
    )
