"""A conversation's workflow. It puts runs in order, and closes when none is left.

Running workflows are replayed against this code: change its commands under `workflow.patched`.
"""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from cyclops.temporal._payloads import (
    MAX_PAYLOAD_BYTES,
    Backlog,
    SentDecision,
    SentOutcome,
    SentRequest,
    Step,
    next_step,
    size_of,
)

ADVANCE, LOOK_UP, PARK = "cyclops.advance", "cyclops.look_up", "cyclops.park"
CHECK = "cyclops.check"
TOO_MANY_WATCHERS = "Crowded"  # The type of a refusal after which the client asks again.
IS_FULL = "is_full"  # The memo that tells clients to submit nothing more.
_RETRY = RetryPolicy(maximum_interval=timedelta(minutes=1))
_MAX_WATCHERS = 8  # Temporal allows 10 updates at once, and answers must still get through.
_MAX_BACKLOG = 2_000
# Temporal ends an execution at 50 MB of history, and refuses updates after 2,000. The workflow
# continues as new at the first limit of each pair. If a step delays that, it refuses watchers at
# the second.
_LONG_HISTORY_BYTES, _MAX_WATCHED_HISTORY_BYTES = 4 * 2**20, 8 * 2**20
_MANY_WATCHES, _MAX_WATCHES = 500, 1_000


@workflow.defn(name="cyclops.conversation", sandboxed=False)
class ConversationWorkflow:
    @workflow.init
    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._requests = backlog, backlog.requests
        self._outcomes: dict[str, SentOutcome] = {}
        self._step: workflow.ActivityHandle[SentOutcome] | None = None
        self._finished_steps = self._watchers = 0
        self._is_continuing_as_new = self._limits_history = False
        self._watches = 0
        # The workflow task in which the history's size was last checked.
        self._last_history_check: int | None = None
        self._reply_bytes: dict[int, int] = {}  # Sent so far, for the current workflow task only.

    @workflow.run
    async def run(self, backlog: Backlog) -> None:
        while True:
            await workflow.wait_condition(
                lambda: (
                    self._can_step() or self._needs_history_check()
                    if self._requests
                    else workflow.all_handlers_finished()
                )
            )
            if not self._requests:
                return
            self._tell_clients_if_full()
            if self._is_history_long():
                self._last_history_check = _current_task()
                if self._is_patched():
                    await self._park_and_continue_as_new()
                elif self._can_step() and workflow.info().is_continue_as_new_suggested():
                    await self._continue_as_new()
            if self._can_step():
                await self._take_step()

    @workflow.signal
    def submit(self, request: SentRequest) -> None:
        """Queue a new request. An id from an earlier execution is caught by its saved outcome."""
        if request.id not in self._outcomes and not self._is_in_backlog(request.id):
            self._requests.append(request)

    @workflow.signal
    def abort(self, id: str | None) -> None:
        if not self._requests:
            return
        stops_current = id in (None, self._requests[0].id)
        for request in self._requests:
            is_current = request is self._requests[0] or request.kind != "prompt"
            request.aborted |= request.id == id or (stops_current and is_current)
        if stops_current and self._step is not None:
            self._step.cancel()  # A step that waits for a retry is not reading signals.

    @workflow.query
    def pending(self) -> list[dict[str, Any]]:
        answered_ids = self._backlog.decisions
        return [call for call in self._backlog.pending if call["id"] not in answered_ids]

    @workflow.update
    def answer(self, decisions: dict[str, SentDecision]) -> str:
        self._backlog.decisions |= decisions
        return self._requests[0].id

    @answer.validator
    def _require_pending(self, decisions: dict[str, SentDecision]) -> None:
        pending = [call["id"] for call in self.pending()]
        if not decisions:
            raise ApplicationError("There are no decisions. Pass {id: True}.")
        if unknown := [id for id in decisions if id not in pending]:
            raise ApplicationError(
                f"Unknown approval id {unknown[0]!r}: it was never given out, or is already "
                f"answered. Pending: {', '.join(pending) or 'none'}."
            )

    @workflow.update
    async def check(self, decisions: dict[str, SentDecision]) -> str:
        """Why edited arguments do not fit, which only a worker knows. Empty if they fit."""
        if not self._requests:
            return ""
        request = SentRequest("", "prompt", {})  # The session knows its agent and its data.
        problem: str = await workflow.execute_activity(
            CHECK,
            Step(self._backlog.conversation, request, [], decisions),
            result_type=str,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=_RETRY,
        )
        return problem

    @workflow.update
    async def watch(self, id: str, through_pauses: bool) -> SentOutcome | None:
        """The outcome, or `None` after the next step: the caller then asks again."""
        self._watches += 1
        outcome = await self._wait_for_outcome(id, through_pauses)
        await self._wait_for_room(size_of(outcome))
        return outcome

    async def _wait_for_outcome(self, id: str, through_pauses: bool) -> SentOutcome | None:
        if self._must_wait(id, through_pauses):
            seen = self._finished_steps
            self._watchers += 1
            await workflow.wait_condition(
                lambda: self._finished_steps != seen or self._is_continuing_as_new
            )
            self._watchers -= 1
            return self._known_outcome(id, through_pauses)
        return self._known_outcome(id, through_pauses) or await self._look_up(id)

    @watch.validator
    def _require_watcher_slot(self, id: str, through_pauses: bool) -> None:
        if (
            (self._watchers >= _MAX_WATCHERS and self._must_wait(id, through_pauses))
            or self._is_continuing_as_new
            or self._watches >= _MAX_WATCHES
            or workflow.info().get_current_history_size() > _MAX_WATCHED_HISTORY_BYTES
        ):
            raise ApplicationError("Too many callers are waiting.", type=TOO_MANY_WATCHERS)

    async def _wait_for_room(self, size: int) -> None:
        """Wait for a task with room for this reply, since 4 MB in one task ends the workflow."""
        while (sent := self._reply_bytes.get(_current_task(), 0)) and (
            sent + size > MAX_PAYLOAD_BYTES and self._is_patched()
        ):
            await workflow.sleep(0.01)  # A timer ends in a later task.
        self._reply_bytes = {_current_task(): sent + size}

    def _is_patched(self) -> bool:
        """False while replaying what version 0.1.0 ran, which did not limit its history.

        The SDK remembers a False for each id. With an id for each task, an open workflow of that
        version takes up the limits as soon as its replay is over.
        """
        if not self._limits_history:
            self._limits_history = workflow.patched(f"limit-history-{_current_task()}")
        return self._limits_history

    def _is_history_long(self) -> bool:
        info = workflow.info()
        return (
            info.is_continue_as_new_suggested()
            or info.get_current_history_size() > _LONG_HISTORY_BYTES
            or self._watches >= _MANY_WATCHES
        )

    def _needs_history_check(self) -> bool:
        return self._last_history_check != _current_task() and self._is_history_long()

    def _tell_clients_if_full(self) -> None:
        is_full = len(self._requests) > _MAX_BACKLOG
        if is_full != workflow.memo_value(IS_FULL, False) and self._is_patched():
            workflow.upsert_memo({IS_FULL: is_full})

    def _is_in_backlog(self, id: str) -> bool:
        return any(request.id == id for request in self._requests)

    def _must_wait(self, id: str, through_pauses: bool) -> bool:
        return self._is_in_backlog(id) and self._known_outcome(id, through_pauses) is None

    def _known_outcome(self, id: str, through_pauses: bool) -> SentOutcome | None:
        is_current = any(
            request.id == id and (request is self._requests[0] or request.kind != "prompt")
            for request in self._requests
        )
        if is_current and not (through_pauses or self._can_step()):
            return SentOutcome(pending=self.pending())
        return self._outcomes.get(id)

    def _can_step(self) -> bool:
        backlog = self._backlog
        return bool(self._requests) and bool(
            not backlog.pending or backlog.decisions or self._requests[0].aborted
        )

    async def _take_step(self) -> None:
        backlog, request = self._backlog, self._requests[0]
        self._step = workflow.start_activity(
            ADVANCE,
            next_step(backlog),
            result_type=SentOutcome,
            start_to_close_timeout=timedelta(days=365),  # Heartbeats find a lost worker.
            retry_policy=_RETRY,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            outcome = await self._step
        except ActivityError:
            if request.aborted:  # The next step records the abort.
                return
            raise
        finally:
            self._step = None
        self._finished_steps += 1
        backlog.pending = outcome.pending
        still_pending = {call["id"] for call in outcome.pending}
        backlog.decisions = {id: d for id, d in backlog.decisions.items() if id in still_pending}
        if not outcome.pending:
            self._outcomes |= dict.fromkeys([request.id, *outcome.joined], outcome)
            self._requests[:] = [
                request for request in self._requests if request.id not in self._outcomes
            ]

    async def _look_up(self, id: str) -> SentOutcome:
        outcome: SentOutcome = await workflow.execute_activity(
            LOOK_UP,
            args=[self._backlog.conversation, id],
            result_type=SentOutcome,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=_RETRY,
        )
        return outcome

    async def _park_and_continue_as_new(self) -> None:
        """Continue as new. This returns only if the backlog is too large even when it is parked."""
        while await self._park_until_backlog_fits():
            await self._continue_as_new()

    async def _park_until_backlog_fits(self) -> bool:
        """Move the largest messages to the database, a payload's worth at a time."""
        while size_of(self._backlog) >= MAX_PAYLOAD_BYTES:
            batch, room = list[SentRequest](), MAX_PAYLOAD_BYTES
            for request in sorted(self._requests, key=size_of, reverse=True):
                if not request.is_parked and ((size := size_of(request)) < room or not batch):
                    batch.append(request)
                    room -= size
            if not batch:
                return False
            await workflow.execute_activity(
                PARK, batch, start_to_close_timeout=timedelta(minutes=5), retry_policy=_RETRY
            )
            for request in batch:
                request.message, request.is_parked = {}, True
                request.output_schema = request.output_schema_json = request.data_json = None
        return True

    async def _continue_as_new(self) -> None:
        """Go on as a new execution, as soon as the backlog fits into its one argument."""
        if size_of(self._backlog) < MAX_PAYLOAD_BYTES:
            self._is_continuing_as_new = True
            await workflow.wait_condition(workflow.all_handlers_finished)
            self._is_continuing_as_new = False
        if size_of(self._backlog) < MAX_PAYLOAD_BYTES:  # It may have grown during that wait.
            workflow.continue_as_new(self._backlog)


def _current_task() -> int:
    """A number that is the same throughout a workflow task, and on its replay."""
    return workflow.info().get_current_history_length()
