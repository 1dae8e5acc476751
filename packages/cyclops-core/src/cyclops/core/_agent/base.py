"""The base class of `Agent`. It has the agent's parts, and drives every run."""

from __future__ import annotations  # Evaluating `AgentResponse[T]` would build models at import.

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, cast

from cyclops.core._agent.config import AgentConfig, AgentOptions, QueueMode
from cyclops.core._agent.configure import hooks_of
from cyclops.core._agent.response import AgentResponse, IncompleteAnswer, answer_text, response_of
from cyclops.core._agent.saving import Saver
from cyclops.core._agent.state import AgentState
from cyclops.core._agent.sub_agents import Delegation
from cyclops.core._agent.team import Snapshot, Team, checks_input, handoff_targets
from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._conversation.changes import Change, Claimed, MessageAdded, Queued, QueueName
from cyclops.core._conversation.conversation import OUTPUT_SCHEMA_NOTE, Conversation
from cyclops.core._conversation.session import SessionLog
from cyclops.core._conversation.writer import SessionWriter
from cyclops.core._data.callbacks import AgentHooks, Listener
from cyclops.core._data.errors import (
    AgentStateError,
    ApprovalRequired,
    ConfigurationError,
    ReplayMismatch,
)
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage, Json, UserMessage
from cyclops.core._data.model import Model
from cyclops.core._loop.context import Deps
from cyclops.core._loop.current_run import InsideRun, current_run
from cyclops.core._loop.inputs import check_queued
from cyclops.core._loop.layers import by_method
from cyclops.core._loop.loop import inside_wrappers, run_loop
from cyclops.core._loop.results import ToolRules, results_for_open_calls
from cyclops.core._loop.run import Caller, Run
from cyclops.core._loop.start import Prompt, Resume, Start, WaitingPrompt
from cyclops.core._loop.structured_output import StructuredOutput, output_schema_of
from cyclops.core._middleware.hooks import notify
from cyclops.core._models.adapters.common.attachments import attachments_in
from cyclops.core._models.catalog import as_model
from cyclops.core._models.client import AdapterCache
from cyclops.core.memory import Memory
from cyclops.toolkit import BaseTool, CancellationToken, CyclopsError, FileContent, ToolRegistry
from cyclops.toolkit._addons import describe_error, log, run_sync

Observer = Callable[[AgentEvent], Awaitable[None] | None]

_ENDING_WAIT_S = 5


class BaseAgent(Generic[Deps]):
    def __init__(
        self,
        config: AgentConfig[Deps] | AgentOptions[Deps] | Model | str | None = None,
        tools: Iterable[Any] | None = None,
        memory: Memory | None = None,
        *,
        registry: ToolRegistry | None = None,
        session: SessionLog | None = None,
        deps: Deps | None = None,
    ) -> None:
        if isinstance(config, str | Model):
            config = AgentConfig(model=config)
        config = AgentOptions() if config is None else config
        if not isinstance(config, AgentConfig | AgentOptions):
            raise ConfigurationError("config must be a model, an AgentConfig or an AgentOptions.")
        self.config: AgentConfig[Deps] | AgentOptions[Deps] = config
        self.memory = memory
        self.deps: Deps = deps  # type: ignore[assignment]
        self.steering_mode: QueueMode = config.steering_mode
        self.follow_up_mode: QueueMode = config.follow_up_mode
        self._state = state = AgentState(registry)
        self._adapters: AdapterCache = {}
        self._configured: dict[str, Any] = {
            name: getattr(config, name) for name in ("steering_mode", "follow_up_mode")
        }
        self._adopt_config()
        state.tools = () if tools is None else tools
        if isinstance(config, AgentOptions) and (start := config.initial_state):
            state.system_prompt = start.system_prompt
            state.thinking_level = start.thinking_level
            if start.model is not None:
                state.model = start.model
            state.tools, state.messages = [*(start.tools or ()), *state.tools], start.messages or ()
        self._session = None if session is None else SessionWriter(session, state._conversation)
        self._listeners: list[Listener] = []
        if self._session is not None:
            state._saver = Saver(self._session, state._status)

    @property
    def _run(self) -> Run | None:
        return self._state._status.run

    def _adopt_config(self) -> None:
        """Apply edits to `agent.config`. A value set in `state` stays until its setting changes."""
        config = self.config
        for field in ("steering_mode", "follow_up_mode"):
            if (mode := getattr(config, field)) != self._configured[field]:
                vars(self)[field] = self._configured[field] = mode
        if isinstance(config, AgentConfig):
            for field in ("model", "system_prompt", "thinking_level"):
                if (value := getattr(config, field)) != self._configured.get(field):
                    setattr(self._state, field, value)
                    self._configured[field] = value
        # A key stays with the model that it was given for, when only the model is changed.
        if (access := (config.api_key, config.api_base)) != self._configured.get("access"):
            state, self._configured["access"] = self._state, access
            state._first_model = (
                as_model(config.model) if isinstance(config, AgentConfig) else state._model
            )

    def _prompt_from(self, given: Any) -> Prompt:
        items = given if isinstance(given, list) else [given]
        messages = [self._accept_input(item) for item in items]
        if not messages:
            raise ConfigurationError(
                "The prompt is an empty list. To add nothing, use continue_()."
            )
        converts = self.config.convert_to_llm or self.config.transform_context
        if not (converts or any(hasattr(message, "role") for message in messages)):
            raise ConfigurationError(
                f"A model cannot read a {type(messages[0]).__name__}. "
                "Give text, a chat dict or a UserMessage, or set convert_to_llm."
            )
        return Prompt(messages)

    def _accept_input(self, given: Any) -> Any:
        """Convert a prompt or a queued message. Raises if the model cannot read its files."""
        message = self._state._accept(given)
        self._require_readable(message)
        return message

    def _require_readable(self, message: Any) -> None:
        if files := [block for block in attachments_in(message) if isinstance(block, FileContent)]:
            is_known = self._session is None or self._session.is_loaded
            history = self._state._conversation.messages if is_known else None
            self._team(None).require_readable(files, history)

    def _enqueue(self, queued: Queued, *along: Change) -> None:
        """Queue a message, and save the changes in `along` in the same entry."""
        agents = [self, *handoff_targets(self._tools_by_name()).values()]
        is_checked = any(checks_input(agent.config) for agent in agents)
        holds_back = is_checked and isinstance(queued.message, UserMessage)
        self._state._conversation.enqueue(queued, holds_back, along)

    async def _check_queued(self) -> None:
        """While idle: pass what is queued through the input checks, so that it can be saved."""
        if self._state._conversation.held_back:
            run = self._idle_run()
            await check_queued(run, raises=True)
            run.record_states()

    async def _queue(self, queue: QueueName, message: Any) -> None:
        """Queue a message, and wait until it has passed the input checks and is saved."""
        saver, conversation = self._state._saver, self._state._conversation
        if saver is not None:
            await saver.aload()
        self._enqueue(queued := Queued(uuid.uuid4().hex, queue, self._accept_input(message)))
        if saver is not None:
            try:
                if self._run is None:
                    await self._check_queued()
                await saver.asave()
            except Exception:
                conversation.withdraw(queued.id)
                raise

    def _queue_sync(self, queue: QueueName, message: Any) -> None:
        if (saver := self._state._saver) and self._run is None:
            return run_sync(self._queue(queue, message))
        self._enqueue(Queued(uuid.uuid4().hex, queue, self._accept_input(message)))
        return saver.save() if saver else None

    def _abort_own_run(self) -> Run | None:
        with self._state._status.lock:
            if run := self._run:
                run.is_aborted = True
                run.token.cancel()
            return run

    def _close_open_calls(self) -> None:
        """Deny the pending calls, and end the last run.

        If another agent is running this session, saving the change either stops that run or fails.
        """
        conversation = self._state._conversation
        with conversation.lock:
            last = conversation.messages[-1] if conversation.messages else None
            if conversation.open_batch():
                # A result that no `wrap_tool_call` has seen is withheld, because the agent that ran
                # the call may have had middleware to redact it.
                rules = ToolRules(False, 0, has_wrappers=True)
                for result in list(results_for_open_calls(conversation, rules)):
                    conversation.record(MessageAdded(result))
            elif last is not None and not isinstance(last, AssistantMessage):
                conversation.record(Claimed(resumes=True))

    async def _answer(
        self,
        start: Start,
        response_model: Any = None,
        *observers: Observer,
        schema: Json | None = None,
        token: CancellationToken | None = None,
        caller: Caller | None = None,
    ) -> Run:
        """Run to the answer, and return the finished run. Raises on a failure or a pause."""
        hooks, output = hooks_of(self.config), None
        if response_model is not None:
            output = response_model, schema or output_schema_of(response_model)
        run = await self._drive(start, observers, hooks, output, token, caller)
        await notify(hooks, "on_run_end", answer_text(self._answered(run)))
        return run

    async def _drive_without_raising(self, start: Start) -> None:
        """A failure goes to `state.error_message`. One that may be a bug is also logged."""
        failure = (await self._drive(start, needs_answer=False)).failure
        if failure is not None and not isinstance(failure, CyclopsError):
            log.warning("The run failed: %s", describe_error(failure), exc_info=failure)

    def _answered(self, run: Run) -> Run:
        if run.failure is not None:
            raise run.failure
        if pending := self._state.pending_approvals:
            raise ApprovalRequired(pending)
        return run

    def _whole_answer(self, run: Run) -> Any:
        """The text or the structured output. Raises `IncompleteAnswer` if it is not complete."""
        if run.is_incomplete:
            raise IncompleteAnswer(self._response(run))
        return run.output.value if run.output and run.output.has_type else answer_text(run)

    def _response(self, run: Run) -> AgentResponse[Any]:
        model = (run.last_request or run.agent.request).model
        given = getattr(self.config, "model", None)
        is_as_given = isinstance(given, str) and str(as_model(given)) == str(model)
        return response_of(run, None if model.router else given if is_as_given else str(model))

    async def _drive(
        self,
        start: Start,
        observers: Sequence[Observer] = (),
        start_hooks: Sequence[AgentHooks] = (),
        output: tuple[Any, Json] | None = None,
        token: CancellationToken | None = None,
        caller: Caller | None = None,
        needs_answer: bool = True,
    ) -> Run:
        """Do one run. Every entry point calls this. `output` is the answer's type and schema."""
        # An aborted run is about to end, so a new one waits for it instead of failing. The wait has
        # a limit, because a sync call may be blocking the event loop that the old run needs.
        if (ending := self._run) and ending.token.is_cancelled and current_run() is not ending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ending.ended.wait(), _ENDING_WAIT_S)
        run, status = self._new_run(token or CancellationToken(), caller), self._state._status
        run.observers, run.loop = observers, asyncio.get_running_loop()
        run.needs_answer = needs_answer
        with status.lock:
            if self._run is not None:
                raise AgentStateError(
                    "The agent is already processing a prompt. Use steer() or follow_up(), wait "
                    "for it, or make one Agent for each conversation."
                )
            status.run = run
        try:
            with InsideRun(run):
                self._state._adopt_edits()
                if self._session is not None:
                    await self._session.begin_run(run.token)
                    if not self._session.is_loaded:
                        await self._session.load()
                        for message in start.messages if isinstance(start, Prompt) else ():
                            # The saved history may hand off to an agent with another model.
                            self._require_readable(message)
                await self._run_to_end(run, start, start_hooks, output)
        finally:
            try:
                if self._session is not None:
                    await _end_use_of_session(run, self._session)
            finally:
                status.run = None if status.run is run else status.run
                status.streaming_message = None
                run.ended.set()
                # The layers refer to the run, and such a cycle would delay freeing it.
                run.layers = by_method(())
        if isinstance(run.failure, asyncio.CancelledError | ReplayMismatch):
            raise run.failure
        return run

    async def _run_to_end(
        self, run: Run, start: Start, hooks: Sequence[AgentHooks], output: tuple[Any, Json] | None
    ) -> None:
        """An error from before the first event is raised. A later one is the run's `failure`."""
        conversation, status, team = run.conversation, run.status, cast(Team, run.team)
        is_paused = self.config.while_paused == "queue" and conversation.has_pending_calls
        if isinstance(start, Prompt) and is_paused:
            start = WaitingPrompt(start.messages)
        has_batch = not isinstance(start, Prompt) and conversation.open_batch() is not None
        resumes = isinstance(start, Resume) or has_batch
        if output is None and resumes and conversation.notes.get(OUTPUT_SCHEMA_NOTE):
            output = None, conversation.notes[OUTPUT_SCHEMA_NOTE]
        team.start_recording(run)
        self._prepare(run, resumes, output)

        async def work() -> None:
            incoming, resumes_batch, saved_with_claim = await start.begin(run)
            status.error_message = None
            if hooks and incoming and isinstance(incoming[-1], UserMessage):
                await notify(hooks, "on_run_start", incoming[-1].text)
            if conversation.held_back:
                await check_queued(run)
            if run.output is not None:
                run.output.record_schema()
            await run.save_claim(saved_with_claim)
            await run_loop(run, incoming, resumes_batch)

        try:
            await inside_wrappers(run, work)
        except (Exception, asyncio.CancelledError) as error:
            if not run.has_started:
                raise
            run.failure = error
        # A `wrap_run` or `on_event` may have changed its state after the last save.
        if run.record_states():
            await run.save()
        if team.recorder is not None:
            await team.recorder.end_run(run)
        if run.failure is not None:
            status.error_message = status.error_message or describe_error(run.failure)

    def _new_run(self, token: CancellationToken, caller: Caller | None) -> Run:
        run = Run(
            conversation=self._state._conversation,
            session=self._session,
            listeners=self._listeners,
            status=self._state._status,
            token=token,
            caller=caller,
            deps=self.deps,
            memory=self.memory,
        )
        run.team = self._team(caller and cast(Team, caller.run.team))
        return run

    def _idle_run(self) -> Run:
        """Make a run that is never started, to see which agent and middleware apply."""
        run = self._new_run(CancellationToken(), None)
        self._prepare(run, resumes=True)
        return run

    def _prepare(self, run: Run, resumes: bool, output: tuple[Any, Json] | None = None) -> None:
        """Give the run its agent and middleware, for the conversation as it now stands."""
        run.copy_conversation(resumes)
        history, conversation = run.messages, run.conversation
        # A handoff takes effect only once all the calls of its reply have their results.
        if resumes and conversation.has_handoff and (batch := conversation.open_batch()):
            history = history[: max(i for i, message in enumerate(history) if message is batch[0])]
        run.output = output and StructuredOutput(conversation, *output, self.config.output_retries)
        run.team.activate(run, history)

    def _snapshot(self) -> Snapshot:
        self._adopt_config()
        config, state = self.config, self._state
        model = _no_model() if config.stream_fn and state._model is None else state.model
        first, prompt = state._first_model or model, state._system_prompt
        return Snapshot(config, model, first, prompt, state._thinking_level, self._tools_by_name())

    def _tools_by_name(self) -> dict[str, BaseTool]:
        return tools_by_name(resolve_tools(self._state.tools, self._state._registry))

    def _team(self, caller: Team | None) -> Team:
        return Team(self._snapshot(), self._adapters, self._queue_mode, caller)

    def _queue_mode(self, queue: QueueName) -> QueueMode:
        return self.steering_mode if queue == "steering" else self.follow_up_mode

    def _copy(self, conversation: Conversation, memory: Any, deps: Any) -> BaseAgent[Any]:
        """Copy this agent for another conversation. `memory` and `deps` apply if it has none."""
        self._adopt_config()
        copy = BaseAgent(
            self.config,
            memory=memory if self.memory is None else self.memory,
            deps=deps if self.deps is None else self.deps,
        )
        for field in ("_model", "_first_model", "_system_prompt", "_thinking_level", "tools"):
            setattr(copy._state, field, getattr(self._state, field))
        copy._state._conversation = conversation
        return copy

    async def _run_copy(self, job: Delegation) -> tuple[str, str]:
        """Answer as a sub-agent, in the conversation that belongs to the call."""
        child = self._copy(job.conversation, job.context.memory, job.context.deps)
        child._listeners = [*self._listeners, job.listener]
        start = Resume({}) if job.conversation.messages else Prompt([job.task])
        run = await child._answer(start, caller=job.caller)
        return answer_text(run), run.stop_reason


async def _end_use_of_session(run: Run, session: SessionWriter) -> None:
    run.first_save_is_over.set()
    await session.end_run()
    while True:
        with run.status.lock:
            if not (unfinished := [save for save in run.outside_saves if not save.done()]):
                run.status.run = None  # From here on, the caller who makes a change also saves it.
                return
        await asyncio.gather(*map(asyncio.wrap_future, unfinished), return_exceptions=True)


def _no_model() -> Model:
    """The placeholder that a `stream_fn` is given when the agent has no model."""
    return Model(id="unknown", provider="unknown", api="unknown")
