"""The agent: thin entry points over the one loop."""

from __future__ import annotations  # Evaluating `AgentResponse[T]` would build models at import.

import asyncio
import contextlib
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from cyclops.core._approval import Decision
from cyclops.core._batch import unfinished_result
from cyclops.core._chat import to_chat
from cyclops.core._config import AgentConfig, AgentOptions, QueueMode
from cyclops.core._errors import AgentStateError, ApprovalRequired, ConfigurationError
from cyclops.core._llm.client import ModelClient
from cyclops.core._llm.model import Model, as_model
from cyclops.core._loop import run_loop
from cyclops.core._messages import AgentMessage, UserMessage, has_failed
from cyclops.core._openings import Opening, by_continuing, by_prompt, by_resuming
from cyclops.core._output import Output
from cyclops.core._response import AgentResponse, answer_of, response_of
from cyclops.core._run import Listener, Run, current_run
from cyclops.core._session import SessionLog, SessionWriter
from cyclops.core._state import AgentState
from cyclops.core._text_stream import stream_text
from cyclops.core.memory import Memory
from cyclops.toolkit import BaseTool, CancellationToken, ImageContent, TextContent, ToolRegistry
from cyclops.toolkit._errors import describe_error
from cyclops.toolkit._runtime.loops import iterate_sync, run_sync
from cyclops.toolkit.types import ToolOptions

__all__ = ["Agent", "AgentConfig"]

T = TypeVar("T")

_ENDING_WAIT_S = 5


class Agent:
    """One conversation with a model that can call tools. It does one run at a time.

    `tools` takes tools, functions, toolkits and names. `memory` and `deps` reach tools through
    their `ToolContext`. `session`, from a store's `.session(id)`, saves the conversation.
    """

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
        self._client = ModelClient(config)
        self._configured: dict[str, Any] = {}
        self._adopt_config()
        state.tools = () if tools is None else tools
        if isinstance(config, AgentOptions) and (start := config.initial_state):
            state.system_prompt, state.thinking_level = start.system_prompt, start.thinking_level
            if start.model is not None:
                state.model = start.model
            state.tools, state.messages = [*(start.tools or ()), *state.tools], start.messages or ()
        self._session = None if session is None else SessionWriter(session, state._conversation)
        self._listeners: list[Listener] = []
        self._run: Run | None = None
        self._parent: Run | None = None
        self._denied: set[str] = set()
        self._lock = threading.Lock()

    @property
    def state(self) -> AgentState:
        """The model, tools, history and what is going on now."""
        return self._state

    @property
    def tools(self) -> list[Any]:
        """The same as `state.tools`."""
        return self._state.tools

    @tools.setter
    def tools(self, tools: Iterable[Any]) -> None:
        self._state.tools = tools

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A copy of the history as chat dicts, less failed turns. Tainted ones have `taint`."""
        self._state._adopt_edits()
        return [
            to_chat(each)
            | ({"taint": list(taint)} if (taint := getattr(each, "taint", ())) else {})
            for each in self._state.messages
            if isinstance(each, AgentMessage) and not has_failed(each)
        ]

    @messages.setter
    def messages(self, messages: Iterable[Any]) -> None:
        self._state.messages = messages

    @property
    def cancellation(self) -> CancellationToken | None:
        """The current run's token, or `None` when idle."""
        return run.token if (run := self._run) else None

    @overload
    def run(self, input_message: Any, response_model: None = None) -> str: ...
    @overload
    def run(self, input_message: Any, response_model: type[T]) -> T: ...
    def run(self, input_message: Any, response_model: Any = None) -> Any:
        """Run to the answer: text, or an instance of `response_model`. Failures raise."""
        return run_sync(self.arun(input_message, response_model))

    @overload
    async def arun(self, input_message: Any, response_model: None = None) -> str: ...
    @overload
    async def arun(self, input_message: Any, response_model: type[T]) -> T: ...
    async def arun(self, input_message: Any, response_model: Any = None) -> Any:
        """`run`, for async code."""
        return _result(await self._answer(self._prompted(input_message), response_model))

    def run_with_response(
        self, input_message: Any, response_model: type[T] | None = None
    ) -> AgentResponse[T]:
        """`run`, with the tool calls, tokens, cost and stop reason."""
        return run_sync(self.arun_with_response(input_message, response_model))

    async def arun_with_response(
        self, input_message: Any, response_model: type[T] | None = None
    ) -> AgentResponse[T]:
        """`run_with_response`, for async code."""
        return response_of(await self._answer(self._prompted(input_message), response_model))

    def stream(self, input_message: Any) -> Generator[str, None, None]:
        """The text of every round as it arrives. Closing or dropping the stream aborts the run."""
        return iterate_sync(self.astream(input_message))

    def astream(self, input_message: Any) -> AsyncGenerator[str, None]:
        """`stream`, for async code."""
        opening, token = self._prompted(input_message), CancellationToken()

        async def start(listener: Listener) -> None:
            _raise_unless_answered(
                await self._drive(opening, None, token, listener, announces=True)
            )

        text = stream_text(start, token)
        # After `break`, asyncio closes a generator only later. The run has to stop now.
        weakref.finalize(text, token.cancel).atexit = False
        return text

    async def prompt(self, message: Any, images: Sequence[ImageContent] | None = None) -> None:
        """Run on text, a message or a list of them. A failure goes to `state.error_message`."""
        if images:
            if not isinstance(message, str):
                raise ConfigurationError("images go with a text prompt. A message holds its own.")
            message = UserMessage(content=[TextContent(text=message), *images])
        await self._drive(self._prompted(message))

    async def continue_(self) -> None:
        """Go on with no new prompt: retry a failed turn, or take up queued messages."""
        await self._drive(by_continuing)

    @overload
    def resume(
        self, decisions: Mapping[str, Decision] | None = None, response_model: None = None
    ) -> str: ...
    @overload
    def resume(
        self, decisions: Mapping[str, Decision] | None = None, *, response_model: type[T]
    ) -> T: ...
    def resume(
        self, decisions: Mapping[str, Decision] | None = None, response_model: Any = None
    ) -> Any:
        """Go on after a pause or a crash. `decisions` answers pending approvals by id."""
        return run_sync(self.aresume(decisions, response_model))

    @overload
    async def aresume(
        self, decisions: Mapping[str, Decision] | None = None, response_model: None = None
    ) -> str: ...
    @overload
    async def aresume(
        self, decisions: Mapping[str, Decision] | None = None, *, response_model: type[T]
    ) -> T: ...
    async def aresume(
        self, decisions: Mapping[str, Decision] | None = None, response_model: Any = None
    ) -> Any:
        """`resume`, for async code."""
        return _result(
            await self._answer(lambda run: by_resuming(run, decisions or {}), response_model)
        )

    def abort(self) -> None:
        """Stop the run, from any thread. While paused, deny the pending calls."""
        conversation = self._state._conversation
        with conversation.lock:
            if run := self._run:
                run.token.cancel()
            elif conversation.pending_approvals and (batch := conversation.open_batch()):
                self._denied = {each.id for each in conversation.pending_approvals}
                for call in batch[1]:
                    result = unfinished_result(call, conversation.calls.get(call.id), self.config)
                    conversation.change("message", message=result)

    async def wait_for_idle(self) -> None:
        """Wait until no run is under way and, with a session, every change is saved."""
        await asyncio.sleep(0)  # Lets a prompt that was just made a task begin.
        if run := self._run:
            if current_run.get() is run:
                raise AgentStateError("wait_for_idle() inside the run would wait for itself.")
            await run.ended.wait()
        if self._session is not None and self._run is None:
            self._state._adopt_edits()
            if not self._session.is_loaded:
                await self._session.load()
            await self._session.save()

    def load(self) -> None:
        """Read the session, then save what was changed here. The first run does this too."""
        run_sync(self.aload())

    async def aload(self) -> None:
        """`load`, for async code."""
        if self._session is None:
            raise ConfigurationError("There is nothing to load. Pass session= to the agent.")
        if self._run is not None:
            raise AgentStateError("The agent is already processing. Load it when it is idle.")
        self._state._adopt_edits()
        await self._session.load()
        self._state._spending = None
        if any(each.id in self._denied for each in self._state.pending_approvals):
            self.abort()  # It was not saved yet, and loading has undone it.
        await self._session.save()

    def reset(self) -> None:
        """Clear the history, the queues and the error. A run under way is not aborted."""
        self._state._conversation.change("reset")
        self._state._error_message = self._state._spending = None

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call `listener(event, cancellation)`, sync or async. Returns the way to unsubscribe."""
        self._listeners = [*self._listeners, listener]

        def unsubscribe() -> None:
            self._listeners = [each for each in self._listeners if each is not listener]

        return unsubscribe

    def steer(self, message: Any) -> None:
        """Queue a message for the gap before the next model call. Safe from any thread."""
        self._state._conversation.enqueue("steering", self._state._accept(message))

    def follow_up(self, message: Any) -> None:
        """Queue a message for when the run would otherwise end. Safe from any thread."""
        self._state._conversation.enqueue("follow_up", self._state._accept(message))

    def clear_steering_queue(self) -> None:
        """Drop the queued steering messages."""
        self._state._conversation.change("cleared", queue="steering")

    def clear_follow_up_queue(self) -> None:
        """Drop the queued follow-ups."""
        self._state._conversation.change("cleared", queue="follow_up")

    def clear_all_queues(self) -> None:
        """Drop all queued messages."""
        self.clear_steering_queue()
        self.clear_follow_up_queue()

    def has_queued_messages(self) -> bool:
        """Whether either queue holds a message."""
        return bool(self._state._conversation.queued)

    def as_tool(self, name: str, description: str, **options: Unpack[ToolOptions]) -> BaseTool:
        """This agent as a tool for another. Each call is a fresh conversation."""
        from cyclops.core._sub_agent import sub_agent_tool

        return sub_agent_tool(self, name, description, options)

    def _adopt_config(self) -> None:
        """Take up what was changed in `agent.config`. What was set in `state` stays until then."""
        config = self.config
        if self._client.settings is not config:
            self._client = ModelClient(config)
        if isinstance(config, AgentConfig):
            for field in ("model", "system_prompt", "thinking_level"):
                value = getattr(config, field) or ""
                if value != self._configured.get(field):
                    setattr(self._state, field, value)
                    self._configured[field] = value

    def _model_name(self, model: Model) -> str:
        """The model as the config spells it."""
        given = getattr(self.config, "model", None)
        return given if isinstance(given, str) and as_model(given) == model else str(model)

    def _prompted(self, given: Any) -> Callable[[Run], Opening]:
        messages = [
            self._state._accept(each) for each in (given if isinstance(given, list) else [given])
        ]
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
        return lambda run: by_prompt(run, messages)

    async def _answer(self, opening: Callable[[Run], Opening], response_model: Any) -> Run:
        output = (
            None if response_model is None else Output(response_model, self.config.output_retries)
        )
        run = await self._drive(opening, output, announces=True)
        _raise_unless_answered(run)
        if run.hooks:
            await run.notify("on_run_end", answer_of(run))
        return run

    async def _drive(
        self,
        open_run: Callable[[Run], Opening],
        output: Output | None = None,
        token: CancellationToken | None = None,
        listener: Listener | None = None,
        announces: bool = False,
    ) -> Run:
        """The one way that every entry point takes."""
        # A run that was aborted is about to end, so a new one waits for it instead of failing.
        # Not for ever: a sync call may be blocking the very loop that it has to end on.
        if (ending := self._run) and ending.token.is_cancelled and current_run.get() is not ending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ending.ended.wait(), _ENDING_WAIT_S)
        self._adopt_config()
        state, run = self._state, Run(self, token or CancellationToken(), output)
        with self._lock:
            if self._run is not None:
                raise AgentStateError(
                    "The agent is already processing. Use steer() or follow_up(), wait for it, "
                    "or make one Agent for each conversation."
                )
            self._run, state._is_streaming = run, True
        outer = current_run.set(run)
        try:
            state._adopt_edits()
            if self._session is not None and not self._session.is_loaded:
                await self._session.load()
            opening = open_run(run)
            state._error_message = None
            if self._session is not None:
                await self._session.save()
            run.listeners += [listener] if listener else []
            for hooks in run.hooks:
                hooks._attach(run)
            if (
                announces
                and run.hooks
                and opening.incoming
                and isinstance(opening.incoming[-1], UserMessage)
            ):
                await run.notify("on_run_start", opening.incoming[-1].text)
            await run_loop(run, *opening)
            if run.failure is not None:
                state._error_message = state._error_message or describe_error(run.failure)
        finally:
            self._run, state._is_streaming, state._streaming_message = None, False, None
            run.ended.cancel()
            current_run.reset(outer)
        if isinstance(run.failure, asyncio.CancelledError):
            raise run.failure
        return run


def _raise_unless_answered(run: Run) -> None:
    if run.failure is not None:
        raise run.failure
    if pending := run.state.pending_approvals:
        raise ApprovalRequired(pending)


def _result(run: Run) -> Any:
    return run.output.value if run.output else answer_of(run)
