"""What stands behind `Agent`'s entry points: its parts, and the one way that a run is driven."""

from __future__ import annotations  # Evaluating `AgentResponse[T]` would build models at import.

import asyncio
import contextlib
import functools
import threading
import weakref
from collections.abc import Iterable
from typing import Any, Generic

from cyclops.core._agent import setup
from cyclops.core._agent.config import AgentConfig, AgentOptions
from cyclops.core._agent.response import AgentResponse, ToolValues, answer_text, response_of
from cyclops.core._agent.state import AgentState
from cyclops.core._agent.team import Team
from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._conversation.changes import Change, Queued, QueueName
from cyclops.core._conversation.conversation import OUTPUT_SCHEMA_NOTE, Conversation
from cyclops.core._conversation.session import SessionLog, SessionWriter
from cyclops.core._data.callbacks import Deps, Listener
from cyclops.core._data.errors import (
    AgentStateError,
    ApprovalRequired,
    ConfigurationError,
    ReplayMismatch,
)
from cyclops.core._data.messages import Json, UserMessage
from cyclops.core._data.model import Model
from cyclops.core._features.fallback import Fallback
from cyclops.core._features.handoff import Handoffs
from cyclops.core._features.hooks import AnswerHooks
from cyclops.core._features.input_guardrails import InputGuardrails
from cyclops.core._features.queues import QueueMode, Queues
from cyclops.core._features.sub_agents import Delegation
from cyclops.core._features.typed_output import TypedOutput, output_schema_of
from cyclops.core._loop.feature import Feature, Features, TurnSetup
from cyclops.core._loop.loop import run_loop
from cyclops.core._loop.run import Caller, Run, current_run
from cyclops.core._loop.start import Prompt, Resume, Start, WaitingPrompt
from cyclops.core._models.attachments import attachments_in
from cyclops.core._models.catalog import as_model
from cyclops.core._models.client import ModelClient
from cyclops.core.memory import Memory
from cyclops.toolkit import BaseTool, CancellationToken, FileContent, ToolRegistry
from cyclops.toolkit._addons import describe_error

_ENDING_WAIT_S = 5


class BaseAgent(Generic[Deps]):
    def __init__(
        self,
        config: AgentConfig[Deps] | AgentOptions[Deps] | None = None,
        tools: Iterable[Any] | None = None,
        memory: Memory | None = None,
        *,
        registry: ToolRegistry | None = None,
        session: SessionLog | None = None,
        deps: Deps | None = None,
    ) -> None:
        config = AgentOptions() if config is None else config
        if not isinstance(config, AgentConfig | AgentOptions):
            raise ConfigurationError("config must be an AgentConfig(model=...) or an AgentOptions.")
        self.config, self.memory = config, memory
        self.deps: Deps = deps  # type: ignore[assignment]
        self.steering_mode: QueueMode = config.steering_mode
        self.follow_up_mode: QueueMode = config.follow_up_mode
        self._state = state = AgentState(registry)
        self._client, self._client_config = ModelClient(), config
        self._configured: dict[str, Any] = {
            name: getattr(config, name) for name in ("steering_mode", "follow_up_mode")
        }
        self._adopt_config()
        state.tools = () if tools is None else tools
        if isinstance(config, AgentOptions) and (start := config.initial_state):
            state.system_prompt = start.system_prompt
            if "thinking_level" in start.model_fields_set:
                state.thinking_level = start.thinking_level
            if start.model is not None:
                state.model = start.model
            state.tools, state.messages = [*(start.tools or ()), *state.tools], start.messages or ()
        self._session = None if session is None else SessionWriter(session, state._conversation)
        self._listeners: list[Listener] = []
        self._run: Run | None = None
        self._denied: set[str] = set()  # The approvals that `abort()` denied last.
        self._lock = threading.Lock()

    def _adopt_config(self) -> None:
        """Take up what was changed in `agent.config`. What was set in `state` stays until then."""
        config = self.config
        if self._client_config is not config:
            self._client, self._client_config = ModelClient(), config
        for field in ("steering_mode", "follow_up_mode"):
            if (mode := getattr(config, field)) != self._configured[field]:
                vars(self)[field] = self._configured[field] = mode
        if isinstance(config, AgentConfig):
            for field in ("model", "system_prompt", "thinking_level"):
                is_unset = field == "thinking_level" and field not in config.model_fields_set
                value = None if is_unset else getattr(config, field) or ""
                if value != self._configured.get(field):
                    setattr(self._state, "_thinking_level" if is_unset else field, value)
                    self._configured[field] = value

    def _prompt_from(self, given: Any) -> Prompt:
        items = given if isinstance(given, list) else [given]
        messages = [self._accept_input(each) for each in items]
        if not messages:
            raise ConfigurationError(
                "The prompt is an empty list. To add nothing, use continue_()."
            )
        converts = self.config.convert_to_llm or self.config.transform_context
        if not (converts or any(hasattr(each, "role") for each in messages)):
            raise ConfigurationError(
                f"A model cannot read a {type(messages[0]).__name__}. "
                "Give text, a chat dict or a UserMessage, or set convert_to_llm."
            )
        return Prompt(messages)

    def _accept_input(self, given: Any) -> Any:
        """A prompt or a queued message, refused now if the model could not read its files."""
        message = self._state._accept(given)
        self._require_readable(message)
        return message

    def _require_readable(self, message: Any) -> None:
        if files := [each for each in attachments_in(message) if isinstance(each, FileContent)]:
            is_known = self._session is None or self._session.is_loaded
            history = self._state._conversation.messages if is_known else None
            self._team().require_readable(files, history)

    def _enqueue(self, queued: Queued, *along: Change) -> None:
        """`along` is saved in the same entry as the message."""
        holds_back = isinstance(queued.message, UserMessage) and self._team().checks_input
        self._state._conversation.enqueue(queued, holds_back, along)

    async def _check_queued(self) -> None:
        """While idle: have the input guardrails pass what is queued, so that it can be saved."""
        if self._state._conversation.held_back:
            run = self._new_run(CancellationToken(), None)
            self._equip(run, takes_up_batch=True)
            if guardrails := run.features.find(InputGuardrails):
                await guardrails.check_held_back(raises=True)

    async def _answer(
        self,
        start: Start,
        response_model: Any = None,
        *extra: Feature,
        schema: Json | None = None,
        token: CancellationToken | None = None,
        caller: Caller | None = None,
    ) -> Run:
        """A run that has reached its answer. A failure or a pause is raised."""
        hooks, output = AnswerHooks(setup.hooks_of(self.config)), None
        if response_model is not None:
            output = response_model, schema or output_schema_of(response_model)
        run = await self._drive(start, hooks, *extra, output=output, token=token, caller=caller)
        await hooks.on_answer(answer_text(self._answered(run)))
        return run

    def _answered(self, run: Run) -> Run:
        if run.failure is not None:
            raise run.failure
        if pending := self._state.pending_approvals:
            raise ApprovalRequired(pending)
        return run

    def _response(self, run: Run) -> AgentResponse[Any]:
        if (fallback := run.features.find(Fallback)) and fallback.answered_by:
            return response_of(run, str(fallback.answered_by))
        model, given = run.setup.model, getattr(self.config, "model", None)
        as_configured = given if isinstance(given, str) and as_model(given) == model else str(model)
        return response_of(run, None if self.config.router else as_configured)

    async def _drive(
        self,
        start: Start,
        *extra: Feature,
        output: tuple[Any, Json] | None = None,
        token: CancellationToken | None = None,
        caller: Caller | None = None,
    ) -> Run:
        """The one way that every entry point takes. `output` is the answer's type and schema."""
        # A run that was aborted is about to end, so a new one waits for it instead of failing.
        # Not for ever: a sync call may be blocking the very event loop that it has to end on.
        if (ending := self._run) and ending.token.is_cancelled and current_run.get() is not ending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ending.ended.wait(), _ENDING_WAIT_S)
        run, status = self._new_run(token or CancellationToken(), caller), self._state._status
        speaker = self._speaker()
        with self._lock:
            if self._run is not None:
                raise AgentStateError(
                    "The agent is already processing a prompt. Use steer() or follow_up(), wait "
                    "for it, or make one Agent for each conversation."
                )
            self._run, status.is_running = run, True
        outer = current_run.set(run)
        try:
            self._state._adopt_edits()
            if self._session is not None:
                await self._session.acquire()
                if not self._session.is_loaded:
                    await self._session.load()
                    for message in start.messages if isinstance(start, Prompt) else ():
                        self._require_readable(message)  # Only now is it known who answers.
            conversation, queues_prompts = run.conversation, self.config.while_paused == "queue"
            if isinstance(start, Prompt) and queues_prompts and conversation.pending_approvals:
                start = WaitingPrompt(start.messages)
            takes_up_batch = not isinstance(start, Prompt)
            resumes = isinstance(start, Resume) or (takes_up_batch and conversation.open_batch())
            if output is None and resumes and conversation.notes.get(OUTPUT_SCHEMA_NOTE):
                output = None, conversation.notes[OUTPUT_SCHEMA_NOTE]
            self._equip(run, takes_up_batch, speaker, extra, output)
            incoming, resumes_batch, saved_with_claim = await start.begin(run)
            status.error_message = None
            for feature in run.features.overriding["before_run"]:
                await feature.before_run(incoming or ())
            await run.save_claim(saved_with_claim)
            await run_loop(run, incoming, resumes_batch)
            if run.failure is not None:
                status.error_message = status.error_message or describe_error(run.failure)
        finally:
            try:
                if self._session is not None:
                    await self._session.release()
            finally:
                self._run, status.is_running, status.streaming_message = None, False, None
                run.ended.set()
                current_run.reset(outer)
        if isinstance(run.failure, asyncio.CancelledError | ReplayMismatch):
            raise run.failure
        return run

    def _new_run(self, token: CancellationToken, caller: Caller | None) -> Run:
        state = self._state
        return Run(
            conversation=state._conversation,
            session=self._session,
            listeners=self._listeners,
            status=state._status,
            token=token,
            caller=caller,
            deps=self.deps,
            memory=self.memory,
        )

    def _equip(
        self,
        run: Run,
        takes_up_batch: bool,
        speaker: setup.Speaker | None = None,
        extra: Iterable[Feature] = (),
        output: tuple[Any, Json] | None = None,
    ) -> None:
        """Give the run its features, for the conversation as it now stands."""
        # The run holds its features. A cycle would wait for the collector.
        run = weakref.proxy(run)
        config, speaker = self.config, speaker or self._speaker()
        team, queues = Team(self, speaker.setup.tools), Queues(run.conversation, self._queue_mode)
        typed = TypedOutput(run, *output, config.output_retries) if output else None
        hand_over = functools.partial(team.hand_over, run, speaker, self._client, typed)
        handoffs = [Handoffs(run, team.by_handoff, hand_over)] if team.by_handoff else []
        recorder = setup.recorder_for([each.config for each in team.members], run)
        outer = setup.outer_features(config, run, queues, typed, recorder)
        run.features = Features(
            [*extra, ToolValues(), *handoffs, *outer],
            setup.inner_features(config, run),
        )
        hand_over(team.handoffs_so_far(run, takes_up_batch))

    def _speaker(self) -> setup.Speaker:
        self._adopt_config()
        config, state = self.config, self._state
        options = setup.model_options_for(config, state._thinking_level)
        model = _no_model() if config.stream_fn and state._model is None else state.model
        turn = TurnSetup(model, state.system_prompt, self._tools_by_name(), options)
        prompt = state._system_prompt
        return setup.Speaker(config, turn, prompt if callable(prompt) else None)

    def _tools_by_name(self) -> dict[str, BaseTool]:
        return tools_by_name(resolve_tools(self._state.tools, self._state._registry))

    def _team(self) -> Team:
        return Team(self, self._tools_by_name())

    def _queue_mode(self, queue: QueueName) -> QueueMode:
        return self.steering_mode if queue == "steering" else self.follow_up_mode

    def _copy(self, conversation: Conversation, memory: Any, deps: Any) -> BaseAgent[Any]:
        """This agent in another conversation. Its own memory and deps come before those given."""
        self._adopt_config()
        copy = BaseAgent(
            self.config,
            memory=memory if self.memory is None else self.memory,
            deps=deps if self.deps is None else self.deps,
        )
        for field in ("_model", "_system_prompt", "_thinking_level", "tools"):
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


def _no_model() -> Model:
    """What a `stream_fn` is given when the agent has no model."""
    return Model(id="unknown", provider="unknown", api="unknown")
