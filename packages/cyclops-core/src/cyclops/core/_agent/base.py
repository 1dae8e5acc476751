"""What stands behind `Agent`'s entry points: its parts, and the one way that a run is driven."""

import asyncio
import contextlib
import threading
from collections.abc import Iterable
from typing import Any

from cyclops.core._agent import setup
from cyclops.core._agent.config import AgentConfig, AgentOptions
from cyclops.core._agent.response import AgentResponse, answer_text, response_of
from cyclops.core._agent.state import AgentState
from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._conversation.changes import QueueName
from cyclops.core._conversation.session import SessionLog, SessionWriter
from cyclops.core._data.callbacks import Listener
from cyclops.core._data.errors import AgentStateError, ApprovalRequired, ConfigurationError
from cyclops.core._data.messages import Json, UserMessage
from cyclops.core._features.fallback import Fallback
from cyclops.core._features.hooks import AnswerHooks
from cyclops.core._features.queues import QueueMode, Queues
from cyclops.core._features.typed_output import TypedOutput, output_schema_of
from cyclops.core._loop.feature import Feature, Features, TurnSetup
from cyclops.core._loop.loop import run_loop
from cyclops.core._loop.run import Run, current_run
from cyclops.core._loop.start import Prompt, Resume, Retry
from cyclops.core._models.attachments import attachments_in, require_readable
from cyclops.core._models.catalog import as_model
from cyclops.core._models.client import ModelClient
from cyclops.core._models.providers import choose_wire, wire_class
from cyclops.core.memory import Memory
from cyclops.toolkit import CancellationToken, FileContent, ToolContext, ToolRegistry
from cyclops.toolkit._errors import describe_error

_ENDING_WAIT_S = 5


class BaseAgent:
    def __init__(
        self,
        config: AgentConfig | AgentOptions | None = None,
        tools: Iterable[Any] | None = None,
        memory: Memory | None = None,
        *,
        registry: ToolRegistry | None = None,
        session: SessionLog | None = None,
        deps: Any = None,
    ) -> None:
        config = AgentOptions() if config is None else config
        if not isinstance(config, AgentConfig | AgentOptions):
            raise ConfigurationError("config must be an AgentConfig(model=...) or an AgentOptions.")
        self.config, self.memory, self.deps = config, memory, deps
        self.steering_mode: QueueMode = config.steering_mode
        self.follow_up_mode: QueueMode = config.follow_up_mode
        self._state = state = AgentState(registry)
        self._client, self._client_config = ModelClient(), config
        self._configured: dict[str, Any] = {}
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
        files = [each for each in attachments_in(message) if isinstance(each, FileContent)]
        if files and self.config.stream_fn is None:
            self._adopt_config()
            options = setup.model_options_for(self.config, self._state._thinking_level)
            wire = choose_wire(self._state.model, options, bool(self._state.tools))[0]
            require_readable(files, self._state.model, wire_class(wire).accepts)
        return message

    async def _answer(
        self,
        start: Prompt | Resume,
        response_model: Any = None,
        *,
        schema: Json | None = None,
        parent: Run | None = None,
    ) -> Run:
        """A run that has reached its answer. A failure or a pause is raised."""
        output, hooks = None, AnswerHooks(setup.hooks_of(self.config))
        if response_model is not None:
            schema = schema or output_schema_of(response_model)
            output = TypedOutput(response_model, schema, self.config.output_retries)
        run = self._answered(await self._drive(start, hooks, output=output, parent=parent))
        await hooks.on_answer(answer_text(run))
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
        start: Prompt | Retry | Resume,
        *extra: Feature,
        output: TypedOutput | None = None,
        token: CancellationToken | None = None,
        parent: Run | None = None,
    ) -> Run:
        """The one way that every entry point takes."""
        # A run that was aborted is about to end, so a new one waits for it instead of failing.
        # Not for ever: a sync call may be blocking the very event loop that it has to end on.
        if (ending := self._run) and ending.token.is_cancelled and current_run.get() is not ending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ending.ended.wait(), _ENDING_WAIT_S)
        run, status = self._new_run(token or CancellationToken(), parent), self._state._status
        queues = Queues(run.conversation, self._queue_mode)
        run.features = Features([*extra, *setup.features_for(self.config, run, queues, output)])
        run.call_provider = setup.model_call_for(self.config, run, self._client)
        with self._lock:
            if self._run is not None:
                raise AgentStateError(
                    "The agent is already processing. Use steer() or follow_up(), wait for it, "
                    "or make one Agent for each conversation."
                )
            self._run, status.is_running = run, True
        outer = current_run.set(run)
        try:
            self._state._adopt_edits()
            if self._session is not None:
                await self._session.acquire()
                if not self._session.is_loaded:
                    await self._session.load()
            incoming, resumes_batch = await start.begin(run)
            status.error_message = None
            if self._session is not None:
                await self._session.save()
            for feature in run.features.overriding["before_run"]:
                await feature.before_run(incoming or ())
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
        if isinstance(run.failure, asyncio.CancelledError):
            raise run.failure
        return run

    def _new_run(self, token: CancellationToken, parent: Run | None) -> Run:
        self._adopt_config()
        state, options = (
            self._state,
            setup.model_options_for(self.config, self._state._thinking_level),
        )
        model, tools = state.model, tools_by_name(resolve_tools(state.tools, state._registry))
        return Run(
            conversation=state._conversation,
            session=self._session,
            listeners=self._listeners,
            status=state._status,
            setup=TurnSetup(model, state.system_prompt, tools, options),
            tool_rules=setup.tool_rules_for(self.config, self._new_tool_context),
            token=token,
            parent=parent,
        )

    def _queue_mode(self, queue: QueueName) -> QueueMode:
        return self.steering_mode if queue == "steering" else self.follow_up_mode

    def _new_tool_context(self, **fields: Any) -> ToolContext:
        return ToolContext(deps=self.deps, memory=self.memory, **fields)

    async def _run_copy(self, task: UserMessage, context: ToolContext, parent: Run | None) -> str:
        """Answer as a sub-agent: in a fresh conversation, whose taint goes back to the caller."""
        self._adopt_config()
        child = BaseAgent(
            self.config,
            memory=context.memory if self.memory is None else self.memory,
            deps=context.deps if self.deps is None else self.deps,
        )
        for field in ("model", "system_prompt", "_thinking_level", "tools"):
            setattr(child._state, field, getattr(self._state, field))
        child._state.messages, child._listeners = [], list(self._listeners)
        try:
            return answer_text(await child._answer(Prompt([task]), parent=parent))
        finally:
            for source in child._state.taint:
                context.mark_tainted(source)
