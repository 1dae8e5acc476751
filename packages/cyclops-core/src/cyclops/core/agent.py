"""The agent: thin entry points over the one loop."""

from __future__ import annotations  # Evaluating `AgentResponse[T]` would build models at import.

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from cyclops.core._agent.base import BaseAgent
from cyclops.core._agent.config import AgentConfig
from cyclops.core._agent.configure import hooks_of
from cyclops.core._agent.forwarding import ForwardsSettings
from cyclops.core._agent.response import AgentResponse
from cyclops.core._agent.state import AgentState
from cyclops.core._agent.streams import EventStream, OutputStream, TextStream
from cyclops.core._agent.sub_agents import SubAgentTool
from cyclops.core._conversation.changes import QueueCleared, Reset
from cyclops.core._conversation.writer import await_elsewhere
from cyclops.core._data.callbacks import Listener
from cyclops.core._data.chat_dicts import to_marked_chat
from cyclops.core._data.errors import AgentStateError, ApprovalRequired, ConfigurationError
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AgentMessage, UserMessage, has_failed
from cyclops.core._loop.context import Deps
from cyclops.core._loop.current_run import current_run
from cyclops.core._loop.handoffs import HandoffTool
from cyclops.core._loop.start import Resume, Retry
from cyclops.toolkit import BaseTool, CancellationToken, ImageContent, TextContent, ToolOptions
from cyclops.toolkit._addons import Decision, iterate_sync, run_sync

__all__ = ["Agent", "AgentConfig"]

T = TypeVar("T")


class Agent(ForwardsSettings, BaseAgent[Deps]):
    """One conversation with a model that can call tools. It does one run at a time.

    `config` may be just a model: `Agent("openai/gpt-5.4-mini", tools)`.
    `tools` takes tools, functions, toolkits and names. `memory` and `deps` reach tools through
    their `ToolContext`. `session`, from a store's `.session(id)`, saves the conversation.
    """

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
            to_marked_chat(message)
            for message in self._state.messages
            if isinstance(message, AgentMessage) and not has_failed(message)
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
        """Run to the answer: text, or an instance of `response_model`.

        Raises `IncompleteAnswer` if it is empty or cut off, or if the run used all its rounds.
        """
        return run_sync(self.arun(input_message, response_model))

    @overload
    async def arun(self, input_message: Any, response_model: None = None) -> str: ...
    @overload
    async def arun(self, input_message: Any, response_model: type[T]) -> T: ...
    async def arun(self, input_message: Any, response_model: Any = None) -> Any:
        """`run`, for async code."""
        return self._whole_answer(
            await self._answer(self._prompt_from(input_message), response_model)
        )

    def run_with_response(
        self, input_message: Any, response_model: type[T] | None = None
    ) -> AgentResponse[T]:
        """`run`, with the tool calls, tokens and cost. It returns an incomplete answer too."""
        return run_sync(self.arun_with_response(input_message, response_model))

    async def arun_with_response(
        self, input_message: Any, response_model: type[T] | None = None
    ) -> AgentResponse[T]:
        """`run_with_response`, for async code."""
        return self._response(await self._answer(self._prompt_from(input_message), response_model))

    def stream(self, input_message: Any) -> Generator[str, None, None]:
        """The text of every round as it arrives. Closing or dropping the stream stops the run."""
        return iterate_sync(self.astream(input_message))

    def astream(self, input_message: Any) -> AsyncGenerator[str, None]:
        """`stream`, for async code."""
        prompt, stream = self._prompt_from(input_message), TextStream()

        async def run() -> None:
            hooks = hooks_of(self.config)
            ended = await self._drive(prompt, [stream.on_event], hooks, token=stream.token)
            self._whole_answer(self._answered(ended))

        return stream.read(run)

    def stream_output(self, prompt: Any, response_model: type[T]) -> Generator[T, None, None]:
        """Partial values as they arrive. The last is whole, and has passed the guardrails."""
        return iterate_sync(self.astream_output(prompt, response_model))

    def astream_output(self, prompt: Any, response_model: type[T]) -> AsyncGenerator[T, None]:
        """`stream_output`, for async code."""
        start, stream = self._prompt_from(prompt), OutputStream(response_model)

        async def run() -> None:
            answered = await self._answer(
                start, response_model, stream.on_event, token=stream.token
            )
            stream.push(self._whole_answer(answered))

        return stream.read(run)

    def events(
        self,
        prompt: Any = None,
        *,
        decisions: Mapping[str, Decision] | None = None,
        response_model: Any = None,
    ) -> AsyncGenerator[AgentEvent, None]:
        """The events of one run. With no prompt, it resumes. Closing it stops the run.

        A pause just ends it. A failure is raised after `agent_end`.
        """
        if prompt is not None and decisions is not None:
            raise ConfigurationError("Give events() a prompt or decisions, not both.")
        start = Resume(decisions or {}) if prompt is None else self._prompt_from(prompt)
        stream = EventStream()

        async def run() -> None:
            try:
                await self._answer(start, response_model, stream.on_event, token=stream.token)
            except ApprovalRequired:
                if not self._state.pending_approvals:  # With nothing pending, a callback raised it.
                    raise

        return stream.read(run)

    async def prompt(self, message: Any, images: Sequence[ImageContent] | None = None) -> None:
        """Run on text, a message or a list of them. A failure goes to `state.error_message`."""
        if images:
            if not isinstance(message, str):
                raise ConfigurationError(
                    "images go with a text prompt. Put them in the message instead."
                )
            message = UserMessage(content=[TextContent(text=message), *images])
        await self._drive_without_raising(self._prompt_from(message))

    async def continue_(self) -> None:
        """Continue with no new prompt: retry a failed turn, or answer queued messages."""
        await self._drive_without_raising(Retry())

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
        """Continue after a pause or a crash. `decisions` answers pending approvals by id."""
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
        return self._whole_answer(await self._answer(Resume(decisions or {}), response_model))

    def abort(self) -> None:
        """Stop the run, from any thread. While paused, deny the pending calls.

        Raises `SessionBusy` if the run is another agent's.
        """
        if self._abort_own_run() is None:
            if (saver := self._state._saver) is None:
                self._close_open_calls()
            else:
                run_sync(saver.change_latest(self._close_open_calls))

    async def aabort(self) -> None:
        """`abort`, for async code. It also waits until the run has ended and is saved."""
        if run := self._abort_own_run():
            if (inside := current_run()) and inside.at_depth(0) is run:
                return
            await run.ended.wait()
            if not self._state._conversation.pending_approvals:  # It may have just paused.
                return
        if (saver := self._state._saver) is None:
            self._close_open_calls()
        else:
            await saver.change_latest(self._close_open_calls)

    async def wait_for_idle(self) -> None:
        """Wait until no run is under way and, with a session, every change is saved."""
        await asyncio.sleep(0)  # This lets a prompt that was just scheduled as a task begin.
        if run := self._run:
            if current_run() is run:
                raise AgentStateError("wait_for_idle() inside the run would wait for itself.")
            await run.ended.wait()
        if (saver := self._state._saver) and self._run is None:
            self._state._adopt_edits()
            await saver.aload()
            await self._check_queued()
            await saver.session.save()

    def load(self) -> None:
        """Read the session again, to see what other agents have saved since its first use."""
        run_sync(self.aload())

    async def aload(self) -> None:
        """`load`, for async code. Call it first, so that reading the state does not block."""
        if self._session is None:
            raise ConfigurationError("There is nothing to load. Pass session= to the agent.")
        if self._run is not None:
            raise AgentStateError("The agent is already processing. Load it when it is idle.")
        self._state._adopt_edits()
        await await_elsewhere(self._session.load())
        self._state._status.meter = None
        await self._check_queued()
        await await_elsewhere(self._session.save())

    def reset(self) -> None:
        """Clear the history, the queues and the error. A run under way is not aborted."""
        self._state._change(Reset())
        self._state._status.error_message = self._state._status.meter = None

    async def areset(self) -> None:
        """`reset`, for async code."""
        if saver := self._state._saver:
            await saver.aload()
        self._state._conversation.record(Reset())
        if saver:
            await saver.asave()
        self._state._status.error_message = self._state._status.meter = None

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call `listener(event, cancellation)`, sync or async. Returns `unsubscribe()`."""
        self._listeners.append(listener)

        def unsubscribe() -> None:
            self._listeners[:] = [other for other in self._listeners if other is not listener]

        return unsubscribe

    def steer(self, message: Any) -> None:
        """Queue a message for the gap before the next model call. Safe from any thread."""
        self._queue_sync("steering", message)

    async def asteer(self, message: Any) -> None:
        """`steer`, for async code. With a session it returns once the message is saved."""
        await self._queue("steering", message)

    def follow_up(self, message: Any) -> None:
        """Queue a message for when the run would otherwise end. Safe from any thread."""
        self._queue_sync("follow_up", message)

    async def afollow_up(self, message: Any) -> None:
        """`follow_up`, for async code. With a session it returns once the message is saved."""
        await self._queue("follow_up", message)

    def clear_steering_queue(self) -> None:
        """Drop the queued steering messages."""
        self._state._change(QueueCleared("steering"))

    def clear_follow_up_queue(self) -> None:
        """Drop the queued follow-ups."""
        self._state._change(QueueCleared("follow_up"))

    def clear_all_queues(self) -> None:
        """Drop all queued messages."""
        self._state._change(QueueCleared("steering"), QueueCleared("follow_up"))

    def has_queued_messages(self) -> bool:
        """Whether either queue holds a message."""
        return bool(self._state._loaded.queued)

    def as_tool(
        self,
        name: str,
        description: str,
        *,
        can_pause: bool = False,
        **options: Unpack[ToolOptions],
    ) -> BaseTool:
        """This agent as a tool for another. Each call is a fresh conversation.

        With `can_pause`, a call of this agent that waits for approval pauses the other agent's run.
        """
        return SubAgentTool(self, name, description, can_pause, options)

    def as_handoff(self, name: str, description: str, **options: Unpack[ToolOptions]) -> BaseTool:
        """A tool after whose call this agent's model, prompt and tools take the conversation."""
        return HandoffTool(self, name, description, **options)
