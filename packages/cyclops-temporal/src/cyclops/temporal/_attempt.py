"""One attempt at a step: the ordinary agent, driven on its saved conversation."""

import asyncio
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cyclops.core import (
    Agent,
    ApprovalRequired,
    ConfigurationError,
    ProviderError,
    SessionConflict,
    UserMessage,
)
from cyclops.core._addons import Prompt, Resume, SessionHandle, SessionLog, drive, session_of
from cyclops.memory import StoreError
from cyclops.memory._addons import Session
from cyclops.temporal._decisions import from_sent
from cyclops.temporal._outcomes import error_outcome, paused_outcome, response_outcome
from cyclops.temporal._payloads import Outcome, Request, Step
from cyclops.toolkit import CyclopsError, RunAborted, maybe_await

Factories = Mapping[str, Callable[..., Any]]

# Keys of the notes that are saved in the session.
_CURRENT_NOTE = "temporal.current"  # The latest run's id, agent, step and attempt.
_OUTCOME_PREFIX = "temporal.outcome/"  # With a run's id: its outcome.
_JOINED_PREFIX = "temporal.joined/"  # With a queued message's id: the run that took it.
_DELETED_MESSAGE = "The conversation was deleted, so the run has stopped."


class _ReleasableSession:
    """Once released, it refuses writes, so the session looks as if the worker had crashed."""

    def __init__(self, session: SessionLog) -> None:
        assert isinstance(session, Session)
        session.takes_over = True  # Temporal has already given up on any earlier attempt.
        self.id, self._session, self.is_owned = session.id, session, True
        self._lease_for_run = session._lease_for_run

    async def read(self) -> Sequence[str]:
        return await self._session.read()

    async def append(self, position: int, entry: str, after: str, **lease: Any) -> None:
        if not self.is_owned:
            raise SessionConflict("This worker has handed the run over.")
        await self._session.append(position, entry, after, **lease)


def _is_passing(error: CyclopsError) -> bool:
    """Whether the store may work later. A damaged session never will."""
    return isinstance(error, StoreError) and error.retryable


def saved_outcome(notes: Mapping[str, Any], id: str) -> Outcome | None:
    saved = notes.get(_OUTCOME_PREFIX + (notes.get(_JOINED_PREFIX + id) or id))
    return Outcome(**saved) if saved else None


class Attempt:
    """`advance` returns an outcome, or raises an error that is worth a retry."""

    def __init__(self, step: Step, session: SessionLog, factories: Factories) -> None:
        self._step, self._request, self._factories = step, step.request, factories
        self._session = _ReleasableSession(session)
        self._agent = Agent(session=self._session)  # Saves notes until the factory's agent exists.
        self._conversation = SessionHandle(self._agent)
        self._joining = {each.id: each for each in step.joining if not each.is_parked}
        self._aborted_ids = {each.id for each in step.joining if each.aborted}
        self._is_running = False
        self.caught_up = asyncio.Event()

    def release_after_tool_calls(self) -> None:
        """A model call can be made again elsewhere. A tool call cannot, so it gets to finish."""

        def release_if_no_tool_runs(*_: object) -> None:
            if not self._agent.state.pending_tool_calls:
                self.release()

        self._agent.subscribe(release_if_no_tool_runs)
        release_if_no_tool_runs()

    def release(self) -> None:
        self._session.is_owned = False
        self._stop_run()

    def on_request(self, request: Request) -> None:
        if request.kind != "prompt" and not self._request.aborted:
            self._joining.setdefault(request.id, request)
            if self._is_running:
                self._enqueue_joining()

    def abort(self, id: str | None) -> None:
        if id is None or id == self._request.id:
            self._request.aborted = True
            self._stop_run()
        else:
            self._aborted_ids.add(id)
            if self._is_running:
                self._enqueue_joining()

    async def advance(self, scheduled: float, began: float, limit: int) -> Outcome:
        """`scheduled` is the step's time and `began` is this attempt's, by Temporal's clock."""
        try:
            return await self._advance(scheduled, began, limit)
        except SessionConflict:
            if self._session.is_owned and not await self._session.read():
                # Not raised, since a retry would run the deleted conversation from its prompt.
                return error_outcome(RunAborted(_DELETED_MESSAGE))
            raise
        except CyclopsError as error:
            if isinstance(error, ProviderError) or _is_passing(error):
                raise
            return error_outcome(error)

    async def check_decisions(self) -> str:
        """Why the step's decisions do not fit the pending calls. Empty if they fit."""
        try:
            if factory_error := await self._load():
                return f"The agent could not be made: {factory_error}"
            self._conversation.check({id: from_sent(d) for id, d in self._step.decisions.items()})
        except CyclopsError as error:
            if _is_passing(error):
                raise
            return str(error)
        return ""

    async def _advance(self, scheduled: float, began: float, limit: int) -> Outcome:
        request, factory_error = self._request, await self._load()
        if outcome := saved_outcome(self._conversation.notes, request.id):
            return outcome
        current = self._conversation.notes.get(_CURRENT_NOTE, {})
        if current.get("began", 0) > began:  # This worker stalled before it read the session.
            raise SessionConflict("A later attempt has taken the run over.")
        has_begun = current.get("id") == request.id and self._conversation.run_has_prompt()
        if request.is_parked or (self._step.decisions and not has_begun):
            raise RunAborted(_DELETED_MESSAGE)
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
            attempt = {"scheduled": scheduled, "began": began, "attempt": number}
            self._conversation.set_note(
                _CURRENT_NOTE, {"id": request.id, "agent": request.agent, **attempt}
            )
            outcome = await self._run(has_begun)
        except ApprovalRequired as pause:
            outcome = paused_outcome(pause.calls)
        except (SessionConflict, StoreError):
            raise
        except Exception as error:
            if isinstance(error, ProviderError) and error.retryable and number < limit:
                raise
            outcome = error_outcome(error)
        finally:
            self._is_running = False
        return await self._save(outcome)

    async def _load(self) -> Exception | None:
        """Make the agent and read its session. Returns why it could not be made."""
        request, factory_error = self._request, None
        if request.agent is None:
            await self._agent.aload()
            request.agent = self._conversation.notes.get(_CURRENT_NOTE, {}).get("agent")
        try:
            self._agent, self._conversation = await self._make_agent(request.agent)
        except StoreError:
            raise
        except Exception as error:
            factory_error = error
        await self._conversation.read()
        return factory_error

    async def _make_agent(self, name: str | None) -> tuple[Agent, SessionHandle]:
        if name is None and len(self._factories) == 1:
            (name,) = self._factories
        if name is None or name not in self._factories:
            wanted = f"There is no agent {name!r}" if name else "Name the agent with agent="
            raise ConfigurationError(f"{wanted}. The worker has: {', '.join(self._factories)}.")
        agent = await maybe_await(self._factories[name](self._session))
        saved = session_of(agent)
        if saved is None or saved.log is not self._session:
            raise ConfigurationError(
                f"The factory of {name!r} must return a new Agent(..., session=session), "
                "with the session that it was given."
            )
        self._request.agent = name
        return agent, saved

    async def _run(self, has_begun: bool) -> Outcome:
        agent, request = self._agent, self._request
        pending_ids = {call.id for call in agent.state.pending_approvals}
        decisions = {
            id: from_sent(decision)
            for id, decision in self._step.decisions.items()
            if id in pending_ids  # An earlier attempt may have saved the others.
        }
        self._is_running = True
        self._enqueue_joining()
        start = (
            Resume(decisions)
            if has_begun
            else Prompt([UserMessage.model_validate(request.message)])
        )
        as_text = request.output_schema_json
        schema = request.output_schema if as_text is None else json.loads(as_text)
        while True:
            response = await drive(agent, start, output_schema=schema)
            has_late_messages = agent.has_queued_messages() and response.stop_reason == "stop"
            if request.aborted or not has_late_messages:
                return response_outcome(response)
            start = Resume({})

    async def _save(self, outcome: Outcome) -> Outcome:
        agent, request = self._agent, self._request
        if outcome.pending and request.aborted:
            outcome = error_outcome(RunAborted("The run was aborted."))
        if request.aborted:
            self._conversation.close_open_calls()
            self._conversation.clear_queues()
        if not outcome.pending:
            self._withdraw(
                {key for key in self._conversation.notes if key.startswith(_JOINED_PREFIX)}
            )
            outcome.joined = [
                key.removeprefix(_JOINED_PREFIX)
                for key, run_id in self._conversation.notes.items()
                if key.startswith(_JOINED_PREFIX) and run_id == request.id
            ]
            saved = dataclasses.asdict(outcome)
            del saved["response_json"]  # Only for the way through Temporal.
            self._conversation.set_note(_OUTCOME_PREFIX + request.id, saved)
        await agent.wait_for_idle()
        return outcome

    def _stop_run(self) -> None:
        if self._agent.state.is_streaming:
            self._agent.abort()

    def _enqueue_joining(self) -> None:
        """A message and the note that it was taken are saved as one entry."""
        for id, request in self._joining.items():
            is_known = (
                self._conversation.notes.get(_JOINED_PREFIX + id)
                or _OUTCOME_PREFIX + id in self._conversation.notes
            )
            if not (is_known or id == self._request.id or id in self._aborted_ids):
                message = UserMessage.model_validate(request.message)
                queue: Any = request.kind  # Never "prompt": only queued messages join a run.
                self._conversation.enqueue(_JOINED_PREFIX + id, queue, message, self._request.id)
        self._joining = {}
        self._withdraw({_JOINED_PREFIX + id for id in self._aborted_ids})

    def _withdraw(self, keys: set[str]) -> None:
        """Take unread messages out of this run. The workflow then makes each a run of its own."""
        for key in self._conversation.withdraw(keys):
            self._conversation.set_note(key, None)
