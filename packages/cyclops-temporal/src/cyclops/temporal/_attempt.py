"""One attempt at a step: the ordinary agent, driven on its saved conversation."""

import asyncio
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cyclops.core import (
    Agent,
    ApprovalRequired,
    ConfigurationError,
    Deny,
    ProviderError,
    SessionConflict,
    UserMessage,
)
from cyclops.core._addons import Prompt, Resume, SessionHandle, SessionLog, drive, session_of
from cyclops.memory import StoreError
from cyclops.temporal._outcomes import answered, failed, paused
from cyclops.temporal._payloads import Outcome, Request, Step
from cyclops.toolkit import CyclopsError, RunAborted
from cyclops.toolkit._runtime.threads import maybe_await

Factories = Mapping[str, Callable[..., Any]]

# The session's notes. The first names the latest run, its agent, its step and its attempt.
_CURRENT, _OUTCOME, _JOINED = "temporal.current", "temporal.outcome/", "temporal.joined/"
_DELETED = "The conversation was deleted, so the run has stopped."


class _HeldSession:
    """A session that this worker can let go of. It then looks as if the worker had crashed."""

    def __init__(self, session: SessionLog) -> None:
        self.id, self._session, self.is_held = session.id, session, True

    async def read(self) -> Sequence[str]:
        return await self._session.read()

    async def append(self, position: int, entry: str, after: str) -> None:
        if not self.is_held:
            raise SessionConflict("This worker has handed the run over.")
        await self._session.append(position, entry, after)


def saved_outcome(notes: Mapping[str, Any], id: str) -> Outcome | None:
    saved = notes.get(_OUTCOME + (notes.get(_JOINED + id) or id))
    return Outcome(**saved) if saved else None


class Attempt:
    """`advance` returns an outcome, or raises what a later attempt may get past."""

    def __init__(self, step: Step, session: SessionLog, factories: Factories) -> None:
        self._step, self._request, self._factories = step, step.request, factories
        self._session = _HeldSession(session)
        self._agent = Agent(session=self._session)  # Until there is a real one, this keeps notes.
        self._saved = SessionHandle(self._agent)
        self._joining = {each.id: each for each in step.joining}
        self._dropped = {each.id for each in step.joining if each.aborted}
        self._is_open = False
        self.caught_up = asyncio.Event()

    def hand_over(self) -> None:
        """A model call can be made again elsewhere. A tool call cannot, so it gets to finish."""

        def let_go_between_tools(*_: object) -> None:
            if not self._agent.state.pending_tool_calls:
                self.let_go()

        self._agent.subscribe(let_go_between_tools)
        let_go_between_tools()

    def let_go(self) -> None:
        self._session.is_held = False
        self._agent.abort()

    def hear(self, request: Request) -> None:
        if request.kind != "prompt" and not self._request.aborted:
            self._joining.setdefault(request.id, request)
            if self._is_open:
                self._take_joining()

    def abort(self, id: str | None) -> None:
        if id is None or id == self._request.id:
            self._request.aborted = True
            if self._is_open:
                self._agent.abort()
        else:
            self._dropped.add(id)
            if self._is_open:
                self._take_joining()

    async def advance(self, scheduled: float, began: float, limit: int) -> Outcome:
        """By Temporal's clock, the step was `scheduled` then, and this attempt `began` then."""
        try:
            return await self._advance(scheduled, began, limit)
        except SessionConflict:
            if self._session.is_held and not await self._session.read():
                return failed(RunAborted(_DELETED))  # A retry would start it from its prompt.
            raise
        except (StoreError, ProviderError):
            raise
        except CyclopsError as error:  # The session cannot be read or saved, now or later.
            return failed(error)

    async def _advance(self, scheduled: float, began: float, limit: int) -> Outcome:
        request, fault = self._request, await self._load()
        if outcome := saved_outcome(self._saved.notes, request.id):
            return outcome
        current = self._saved.notes.get(_CURRENT, {})
        if current.get("began", 0) > began:  # This worker stalled before it read the session.
            raise SessionConflict("A later attempt has taken the run over.")
        has_begun = current.get("id") == request.id and self._saved.run_has_prompt()
        if self._step.decisions and not has_begun:
            raise RunAborted(_DELETED)
        # Counted in the session, so that attempts while the database is down cost nothing.
        number = current["attempt"] + 1 if current.get("scheduled") == scheduled else 1
        await self.caught_up.wait()
        try:
            if fault is not None:
                raise fault
            if number > limit:
                raise CyclopsError(f"The run was given up after {limit} attempts.")
            if request.aborted:
                raise RunAborted("The run was aborted.")
            attempt = {"scheduled": scheduled, "began": began, "attempt": number}
            self._saved.set_note(_CURRENT, {"id": request.id, "agent": request.agent, **attempt})
            outcome = await self._run(has_begun)
        except ApprovalRequired as pause:
            outcome = paused(pause.calls)
        except (SessionConflict, StoreError):
            raise
        except Exception as error:
            if isinstance(error, ProviderError) and error.retryable and number < limit:
                raise
            outcome = failed(error)
        finally:
            self._is_open = False
        return await self._save(outcome)

    async def _load(self) -> Exception | None:
        """Make the agent and read its session. Returns why it could not be made."""
        request, fault = self._request, None
        if request.agent is None:
            await self._agent.aload()
            request.agent = self._saved.notes.get(_CURRENT, {}).get("agent")
        try:
            self._agent, self._saved = await self._make(request.agent)
        except StoreError:
            raise
        except Exception as error:
            fault = error
        await self._saved.read()
        return fault

    async def _make(self, name: str | None) -> tuple[Agent, SessionHandle]:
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
        held = {call.id for call in agent.state.pending_approvals}
        decisions = {
            id: Deny(decision) if isinstance(decision, str) else decision
            for id, decision in self._step.decisions.items()
            if id in held  # An earlier attempt may have saved the others.
        }
        self._is_open = True
        self._take_joining()
        prompt = Prompt([UserMessage.model_validate(request.message)])
        start = Resume(decisions) if has_begun else prompt
        while True:
            response = await drive(agent, start, output_schema=request.output_schema)
            came_late = agent.has_queued_messages() and response.stop_reason == "stop"
            if request.aborted or not came_late:
                return answered(response)
            start = Resume({})

    async def _save(self, outcome: Outcome) -> Outcome:
        agent, request = self._agent, self._request
        if outcome.pending and request.aborted:
            outcome = failed(RunAborted("The run was aborted."))
        if request.aborted:
            agent.abort()
            agent.clear_all_queues()
        if not outcome.pending:
            self._give_back({key for key in self._saved.notes if key.startswith(_JOINED)})
            outcome.joined = [
                key.removeprefix(_JOINED)
                for key, run_id in self._saved.notes.items()
                if key.startswith(_JOINED) and run_id == request.id
            ]
            self._saved.set_note(_OUTCOME + request.id, dataclasses.asdict(outcome))
        await agent.wait_for_idle()
        return outcome

    def _take_joining(self) -> None:
        """A message and the note that it was taken are saved as one entry."""
        for id, request in self._joining.items():
            is_known = self._saved.notes.get(_JOINED + id) or _OUTCOME + id in self._saved.notes
            if not (is_known or id == self._request.id or id in self._dropped):
                message = UserMessage.model_validate(request.message)
                queue: Any = request.kind  # Never "prompt": only queued messages join a run.
                self._saved.enqueue(_JOINED + id, queue, message)
                self._saved.set_note(_JOINED + id, self._request.id)
        self._joining = {}
        self._give_back({_JOINED + id for id in self._dropped})

    def _give_back(self, keys: set[str]) -> None:
        """Take unread messages out of this run. The workflow then makes each a run of its own."""
        for key in self._saved.withdraw(keys):
            self._saved.set_note(key, None)
