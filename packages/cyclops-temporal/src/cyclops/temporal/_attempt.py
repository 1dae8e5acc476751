"""One attempt at a step: the ordinary agent, driven on its saved conversation."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from cyclops.core import (
    Agent,
    ApprovalRequired,
    ConfigurationError,
    Deny,
    ProviderError,
    SessionConflict,
    UserMessage,
)
from cyclops.core._openings import Opening, by_prompt, by_resuming
from cyclops.core._response import response_of
from cyclops.core._run import Run
from cyclops.core._session import SessionLog
from cyclops.memory import StoreError
from cyclops.temporal._outcomes import answered, failed, paused
from cyclops.temporal._payloads import Outcome, Request, Step
from cyclops.toolkit import CyclopsError, RunAborted
from cyclops.toolkit._json_schema import validator_of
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
        if outcome := saved_outcome(self._notes, request.id):
            return outcome
        current = self._notes.get(_CURRENT, {})
        if current.get("began", 0) > began:  # This worker stalled before it read the session.
            raise SessionConflict("A later attempt has taken the run over.")
        has_begun = current.get("id") == request.id and self._has_prompt()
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
            self._note(_CURRENT, {"id": request.id, "agent": request.agent, **attempt})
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
            request.agent = self._notes.get(_CURRENT, {}).get("agent")
        try:
            self._agent = await self._make(request.agent)
        except StoreError:
            raise
        except Exception as error:
            fault = error
        assert self._agent._session is not None
        await self._agent._session.load()  # Unlike `aload`, this writes nothing yet.
        return fault

    async def _make(self, name: str | None) -> Agent:
        if name is None and len(self._factories) == 1:
            (name,) = self._factories
        if name is None or name not in self._factories:
            wanted = f"There is no agent {name!r}" if name else "Name the agent with agent="
            raise ConfigurationError(f"{wanted}. The worker has: {', '.join(self._factories)}.")
        agent = await maybe_await(self._factories[name](self._session))
        writer = agent._session if isinstance(agent, Agent) else None
        if writer is None or writer._log is not self._session:
            raise ConfigurationError(
                f"The factory of {name!r} must return a new Agent(..., session=session), "
                "with the session that it was given."
            )
        self._request.agent = name
        return agent  # type: ignore[no-any-return]

    async def _run(self, has_begun: bool) -> Outcome:
        agent, request = self._agent, self._request
        held = {call.id for call in agent.state.pending_approvals}
        decisions = {
            id: Deny(decision) if isinstance(decision, str) else decision
            for id, decision in self._step.decisions.items()
            if id in held  # An earlier attempt may have saved the others.
        }

        def opening(run: Run) -> Opening:
            if run.output and request.output_schema:
                run.output.schema = request.output_schema
            if has_begun:
                return by_resuming(run, decisions)
            return by_prompt(run, [UserMessage.model_validate(request.message)])

        self._is_open = True
        self._take_joining()
        while True:
            run = await agent._answer(opening, _matching(request.output_schema))
            came_late = agent.has_queued_messages() and run.stop_reason == "stop"
            if request.aborted or not came_late:
                return answered(response_of(run))
            has_begun, decisions = True, {}

    async def _save(self, outcome: Outcome) -> Outcome:
        agent, request = self._agent, self._request
        if outcome.pending and request.aborted:
            outcome = failed(RunAborted("The run was aborted."))
        if request.aborted:
            agent.abort()
            agent.clear_all_queues()
        if not outcome.pending:
            self._give_back(agent.state._conversation.queued)
            outcome.joined = [
                key.removeprefix(_JOINED)
                for key, run_id in self._notes.items()
                if key.startswith(_JOINED) and run_id == request.id
            ]
            self._note(_OUTCOME + request.id, dataclasses.asdict(outcome))
        await agent.wait_for_idle()
        return outcome

    def _take_joining(self) -> None:
        """A message and the note that it was taken are saved as one entry."""
        conversation = self._agent.state._conversation
        for id, request in self._joining.items():
            is_known = self._notes.get(_JOINED + id) or _OUTCOME + id in self._notes
            if not (is_known or id == self._request.id or id in self._dropped):
                message = UserMessage.model_validate(request.message)
                conversation.change("queued", id=_JOINED + id, queue=request.kind, message=message)
                self._note(_JOINED + id, self._request.id)
        self._joining = {}
        self._give_back(_JOINED + id for id in self._dropped)

    def _give_back(self, keys: Iterable[str]) -> None:
        """Take unread messages out of this run. The workflow then makes each a run of its own."""
        conversation = self._agent.state._conversation
        queued = dict(conversation.queued)
        if not (unread := {key for key in keys if key in queued and key.startswith(_JOINED)}):
            return
        self._agent.clear_all_queues()
        for key, each in queued.items():
            if key in unread:
                self._note(key, None)
            else:
                conversation.change("queued", id=key, queue=each.queue, message=each.message)

    def _has_prompt(self) -> bool:
        conversation = self._agent.state._conversation
        latest = conversation.messages[conversation.run_start :]
        return any(isinstance(message, UserMessage) for message in latest)

    @property
    def _notes(self) -> dict[str, Any]:
        return self._agent.state._conversation.notes

    def _note(self, key: str, value: Any) -> None:
        self._agent.state._conversation.change("note", key=key, value=value)


def _matching(schema: dict[str, Any] | None) -> Any:
    """A `response_model` for a JSON Schema: the caller's class is not on this machine."""
    if schema is None:
        return None
    validator = validator_of(schema)

    def check(value: Any) -> Any:
        if error := next(validator.iter_errors(value), None):
            raise ValueError(f"{error.json_path}: {error.message[-300:]}")
        return value

    return Annotated[Any, AfterValidator(check)]
