"""An attempt as a Temporal activity. Its count and its outcome are kept in the session."""

import asyncio
import dataclasses
from collections.abc import Mapping
from typing import Any

from cyclops.core import ProviderError, SessionConflict
from cyclops.memory import Store, StoreError
from cyclops.memory._addons import (
    CURRENT_NOTE,
    DELETED_MESSAGE,
    JOINED_PREFIX,
    Attempt,
    AttemptSession,
    Factories,
    Outcome,
    error_outcome,
    is_transient,
    takes_data,
)
from cyclops.temporal._decisions import from_sent
from cyclops.temporal._outcomes import fitted
from cyclops.temporal._payloads import Step
from cyclops.toolkit import CyclopsError, RunAborted

# Followed by a run's id, this is the key of the note with its outcome.
_OUTCOME_PREFIX = "temporal.outcome/"


def saved_outcome(notes: Mapping[str, Any], id: str) -> Outcome | None:
    saved = notes.get(_OUTCOME_PREFIX + (notes.get(JOINED_PREFIX + id) or id))
    return Outcome(**saved) if saved else None


class TemporalAttempt(Attempt):
    """`advance` returns an outcome, or raises an error that is worth a retry."""

    def __init__(self, step: Step, store: Store, factories: Factories) -> None:
        session = AttemptSession(store._database, step.conversation, store._worker)
        session.takes_over = True  # Temporal has already given up on any earlier attempt.
        joining = [message for message in step.joining if not message.is_parked]
        decisions = {id: from_sent(sent) for id, sent in step.decisions.items()}
        super().__init__(step.request, joining, decisions, session, factories)
        self._step = step
        self._aborted_ids |= {message.id for message in step.joining if message.aborted}
        self.caught_up = asyncio.Event()

    async def advance(self, scheduled: float, began: float, limit: int) -> Outcome:
        """`scheduled` is the step's time and `began` is this attempt's, by Temporal's clock."""
        try:
            return await self._advance(scheduled, began, limit)
        except SessionConflict:
            if self.session.is_owned and not await self.session.read():
                # Not raised, since a retry would run the deleted conversation from its prompt.
                return error_outcome(RunAborted(DELETED_MESSAGE))
            raise
        except CyclopsError as error:
            if isinstance(error, ProviderError) or is_transient(error):
                raise
            return error_outcome(error)

    async def _advance(self, scheduled: float, began: float, limit: int) -> Outcome:
        request, factory_error = self._step.request, await self._load()
        if outcome := saved_outcome(self.conversation.notes, request.id):
            return outcome
        current = self.conversation.notes.get(CURRENT_NOTE, {})
        if current.get("began", 0) > began:  # This worker stalled before it read the session.
            raise SessionConflict("A later attempt has taken the run over.")
        if request.is_parked or (self.decisions and not self._has_begun):
            raise RunAborted(DELETED_MESSAGE)
        # Counted in the session, so attempts while the database is down do not use up the limit.
        number = current["attempt"] + 1 if current.get("scheduled") == scheduled else 1
        await self.caught_up.wait()
        try:
            if factory_error is not None:
                raise factory_error
            if number > limit:
                raise CyclopsError(f"The run was given up after {limit} attempts.")
            if request.aborted:
                raise RunAborted("The run was aborted.")
            data = {"data": request.data_json} if request.data_json else {}
            outcome = await self._run(scheduled=scheduled, began=began, attempt=number, **data)
        except (SessionConflict, StoreError):
            raise
        except Exception as error:
            if isinstance(error, ProviderError) and error.retryable and number < limit:
                raise
            outcome = error_outcome(error, self.session.id)
        return await self._save(fitted(outcome))

    async def _load(self) -> Exception | None:
        """The agent and the data default to those of the conversation's last run."""
        request = self.request
        lacks_data = request.data_json is None and any(map(takes_data, self._factories.values()))
        if request.agent is None or lacks_data:
            await self.conversation.read()
            last = self.conversation.notes.get(CURRENT_NOTE, {})
            request.agent = request.agent or last.get("agent")
            request.data_json = request.data_json or last.get("data")
        return await super()._load()

    async def _save(self, outcome: Outcome) -> Outcome:
        if outcome.pending and self.request.aborted:
            outcome = error_outcome(RunAborted("The run was aborted."))
        if not outcome.pending:
            outcome.joined = self._end_run()
            key = _OUTCOME_PREFIX + self.request.id
            self.conversation.set_note(key, dataclasses.asdict(outcome))
        await self.agent.wait_for_idle()
        return outcome

    def _is_known(self, id: str) -> bool:
        return super()._is_known(id) or _OUTCOME_PREFIX + id in self.conversation.notes
