"""A run under way in this process. It belongs to no request: any number of them may follow it."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator

from cyclops.core import Agent, AgentEvent, AssistantMessage, ToolResultMessage
from cyclops.core._addons import session_of
from cyclops.memory._addons import ServedSession
from cyclops.server._http import bodies
from cyclops.server._http.failures import Refusal
from cyclops.server._runs import notes
from cyclops.server._runs.plan import note_prompt
from cyclops.server._runs.steps import Delta, End, Step, calls_step, result_step
from cyclops.server._runs.submission import ClientPrompt, Submission
from cyclops.toolkit import CancellationToken

_JOINED_CHARS = 4096
_STEPS_PER_CHUNK = 32
_PROGRESS_CHARS = 300


class LiveRun:
    """The run never waits for a reader. Readers share its steps, and each keeps only a position."""

    def __init__(self, session: ServedSession, submission: Submission) -> None:
        self.session, self.submission = session, submission
        self.agent: Agent | None = None  # Set while it can be steered.
        self.is_repeat = self.is_stopped = False
        self.refusal: Refusal | None = None  # Why it did not start.
        self.started, self.ended = asyncio.Event(), asyncio.Event()
        self.first_reply_at: int | None = None  # Its first reply's place in the history.
        self.version = 0  # This goes up with every change that the web UI shows.
        self.partial: tuple[int, AssistantMessage] | None = None  # With its place in the history.
        self.progress: dict[str, str] = {}  # The calls that are running, by id.
        self._steps: list[Step] = []
        self._unread_from, self._reply_id = 0, ""
        self._step_added = asyncio.Event()
        self._token: CancellationToken | None = None

    def stop(self) -> None:
        """`agent.abort()` is not used, since it would deny the calls of a run that just paused."""
        self.is_stopped = True
        if self._token is not None:
            self._token.cancel()

    def steer(self, prompt: ClientPrompt) -> bool:
        """Steer the run with `prompt`. Returns False if the run is over."""
        if self.agent is None or (saved := session_of(self.agent)) is None:
            return False
        if notes.PROMPT + prompt.id not in saved.notes:
            saved.enqueue(uuid.uuid4().hex, "steering", prompt.message, None)
            note_prompt(saved, prompt, len(self.agent.state.messages))
            self.version += 1
        return True

    def on_event(self, event: AgentEvent, token: CancellationToken) -> None:
        self.version += 1
        if event.type == "message_update":
            inner = event.assistant_message_event
            self.partial = self.partial and (self.partial[0], event.message)
            if inner.type == "text_delta":
                self._add_delta(Delta("text", self._reply_id, inner.delta))
            elif inner.type == "thinking_delta":
                self._add_delta(Delta("thinking", self._reply_id, inner.delta))
        elif event.type == "message_start" and isinstance(event.message, AssistantMessage):
            position = len(self.agent.state.messages) if self.agent else 0
            self.partial = position, event.message
            self.first_reply_at = self.first_reply_at or position
            self._reply_id = notes.saved_id(position, event.message)
        elif event.type == "message_end":
            if isinstance(event.message, AssistantMessage):
                self.partial = None
                self.add(calls_step(self._reply_id, event.message))
            elif isinstance(event.message, ToolResultMessage):
                self.add(result_step(event.message))
        elif event.type == "tool_execution_start":
            self.progress[event.tool_call_id] = ""
            # An inner call, such as a script's, is shown as the progress of its outer call.
            if (outer_id := event.tool_call_id.rpartition("/")[0]) in self.progress:
                self.progress[outer_id] = f"Calling {event.tool_name}"
        elif event.type == "tool_execution_update":
            if text := "".join(b.text for b in event.partial_result.content if b.type == "text"):
                self.progress[event.tool_call_id] = text[-_PROGRESS_CHARS:]
        elif event.type == "tool_execution_end":
            self.progress.pop(event.tool_call_id, None)
        elif event.type == "agent_start":
            self._token = token
            self.started.set()
            if self.is_stopped:
                token.cancel()

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._step_added.set()

    async def follow(self) -> AsyncIterator[list[Step]]:
        """Every step from the first, in batches. An empty one means that time has passed."""
        position = 0
        while not (position and isinstance(self._steps[position - 1], End)):
            if position == len(self._steps):
                self._step_added.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(bodies.KEEP_ALIVE_S):
                        await self._step_added.wait()
            batch = self._steps[position : position + _STEPS_PER_CHUNK]
            position += len(batch)
            self._unread_from = max(self._unread_from, position)
            yield batch

    def _add_delta(self, delta: Delta) -> None:
        """Joins deltas that nobody has read yet, so that they take no more room than their text."""
        last = self._steps[-1] if len(self._steps) > self._unread_from else None
        if isinstance(last, Delta) and last[:2] == delta[:2] and len(last.text) < _JOINED_CHARS:
            self._steps[-1] = last._replace(text=last.text + delta.text)
        elif delta.text:
            self.add(delta)
