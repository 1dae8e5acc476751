"""What this process sees of a run that it works on, before that is saved."""

import contextlib

from cyclops.core import Agent, AgentEvent, AssistantMessage, CyclopsError, StoreError
from cyclops.core._addons import SessionHandle
from cyclops.server._conversations import ServedSession
from cyclops.server._http.failures import explanation_of
from cyclops.server._runs import notes
from cyclops.toolkit._addons import log

_PROGRESS_CHARS = 300


class LiveRun:
    """A listener. From the run's start to its end, it is in `registry` under the session's id."""

    def __init__(
        self, session: ServedSession, agent: Agent, registry: dict[str, "LiveRun"]
    ) -> None:
        self.agent = agent
        self._session = session
        self._registry = registry
        self.version = 0  # This goes up with every change that the web UI shows.
        self.saved_messages = self.retries = 0
        self.asked_at: int | None = None  # When the model call under way began.
        self.partial: tuple[int, AssistantMessage] | None = None  # With its place in the history.
        self.progress: dict[str, str] = {}  # The calls that are running, by id.

    async def on_event(self, event: AgentEvent, _: object) -> None:
        self.version += 1
        if event.type == "message_update":
            self.partial = self.partial and (self.partial[0], event.message)
        elif event.type == "message_start" and isinstance(event.message, AssistantMessage):
            self.partial = SessionHandle(self.agent).message_count, event.message
        elif event.type == "message_end":
            self.partial, self.saved_messages = None, self.saved_messages + 1
            self._note_failure(event.message)
            if self.saved_messages == 1:
                await self._list_conversation()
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
            self._registry[self._session.id] = self
        elif event.type == "agent_end":
            self._registry.pop(self._session.id, None)

    def note_retry(self) -> None:
        self.retries, self.version = self.retries + 1, self.version + 1

    def _note_failure(self, message: object) -> None:
        saved = SessionHandle(self.agent)
        if (
            isinstance(message, AssistantMessage)
            and message.stop_reason == "error"
            and saved.failure
        ):
            # The runner logs every error but a `CyclopsError`, which it only returns as a result.
            if isinstance(saved.failure, CyclopsError):
                log.error("A run of %s failed: %s", self._session.id, saved.failure)
            saved.set_note(notes.FAILURE + str(message.timestamp), explanation_of(saved.failure))

    async def _list_conversation(self) -> None:
        """The title is from the saved prompt, because a guardrail may have masked a part."""
        messages = self.agent.state.messages
        first = next(filter(notes.is_prompt, messages), None)
        with contextlib.suppress(StoreError):  # A later run lists it, if the store is down.
            await self._session.move_to_top(
                first.text if first else "", retitles=len(messages) == 1
            )
