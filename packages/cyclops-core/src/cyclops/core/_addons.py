"""All that the other Cyclops packages may use of core beyond its public names."""

# ruff: noqa: F401 (these are re-exports)
from __future__ import annotations  # Evaluating `AgentResponse[T]` would build models at import.

from collections.abc import Collection, Mapping
from typing import Any

from cyclops.core._agent.compacting import compact
from cyclops.core._agent.response import AgentResponse
from cyclops.core._conversation import changes
from cyclops.core._conversation.changes import Noted, QueueCleared, Queued, QueueName, Rewound
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.decisions import decision_from_json, decision_to_json
from cyclops.core._conversation.fork import forked_entry
from cyclops.core._conversation.session import (
    SessionLog,
    changes_in,
    export_session,
    notes_in,
    replay,
)
from cyclops.core._data.chat_dicts import to_message
from cyclops.core._data.messages import AgentMessage, Json, ToolResultMessage, UserMessage
from cyclops.core._loop.sources import number_sources
from cyclops.core._loop.start import Prompt, Resume, Retry
from cyclops.core._loop.structured_output import output_schema_of
from cyclops.core._models.adapters.chat.litellm_library import (
    borrows_openai_key,
    from_litellm_error,
    load_litellm,
)
from cyclops.core._models.adapters.common.failures import keys_in_env
from cyclops.core._models.client import on_retry
from cyclops.core._models.providers import NO_KEY, key_for_litellm
from cyclops.core.agent import Agent
from cyclops.toolkit import FileContent
from cyclops.toolkit._addons import Decision, problem_with_decision


async def drive(
    agent: Agent, start: Prompt | Resume | Retry, *, output_schema: Json | None = None
) -> AgentResponse[Any]:
    """Run to the end. `output_schema` is for a caller that does not have the answer's class."""
    from cyclops.toolkit._addons import type_matching

    response_model = None if output_schema is None else type_matching(output_schema)
    return agent._response(await agent._answer(start, response_model, schema=output_schema))


async def start_model(agent: Agent) -> int:
    """Start the agent's model now, if it is a local one. Returns the size of its context."""
    answering = agent._idle_run().agent
    return await answering.client.context_window(answering.request)


def learnt_window(agent: Agent) -> int | None:
    """The model's context window, if an overflow in this conversation has revealed it."""
    states = agent.state._conversation.states
    found = (state for (_, name), state in states.items() if name == "Compactor")
    window: int | None = next(found, {}).get(str(agent.state.model))
    return window


def require_readable_by(agent: Agent, file: FileContent) -> None:
    """Raise `ConfigurationError` if the agent's model cannot read the file."""
    agent._accept_input(UserMessage(content=[file]))


def queued_messages(agent: Agent) -> list[Any]:
    return [queued.message for queued in agent.state._conversation.queued.values()]


class SessionHandle:
    """An agent's saved conversation. Changes are saved with the agent's next entry."""

    def __init__(self, agent: Agent) -> None:
        assert agent._session is not None
        self._agent, self._conversation = agent, agent.state._conversation
        self.log = agent._session.log
        self.read = agent._session.load  # Unlike `Agent.aload`, this writes nothing.
        self.save = agent._session.save

    @property
    def notes(self) -> Mapping[str, Any]:
        return self._conversation.notes

    def set_note(self, key: str, value: Any) -> None:
        self._conversation.record(Noted(key, value))

    @property
    def has_started(self) -> bool:
        """Whether a run is under way, and has saved its first entry."""
        return bool(self._agent._run and self._agent._run.has_started)

    @property
    def failure(self) -> BaseException | None:
        """The error that is ending the current run, if there is one."""
        return self._agent._run.failure if self._agent._run else None

    @property
    def message_count(self) -> int:
        return len(self._conversation.messages)

    @property
    def finished_calls(self) -> int:
        """A count that changes whenever a tool call ends, also in a sub-agent or a script."""
        return _finished_calls(self._conversation)

    async def drain_tool_calls(self) -> None:
        """Wait for the tools under way, also in sub-agents and scripts. No other will start."""
        if run := self._agent._run:
            await run.drain.close()

    def prompt(self, messages: list[UserMessage]) -> Prompt:
        """Make a prompt of the messages. Raises if the model cannot read their files."""
        return self._agent._prompt_from(messages)

    def enqueue(
        self, id: str, queue: QueueName, message: UserMessage, notes: Mapping[str, Any]
    ) -> None:
        """Queue a message, and save `notes` in the same entry."""
        self._agent._enqueue(Queued(id, queue, message), *(Noted(*note) for note in notes.items()))

    def check(self, decisions: Mapping[str, Decision]) -> None:
        """Raise `ConfigurationError` if the decisions do not fit the pending calls."""
        Resume(decisions).check(self._agent._idle_run())

    def withdraw(self, ids: Collection[str]) -> list[str]:
        """Take messages out of their queues. Returns the ids of those that were still there."""
        queued = list(self._conversation.queued.values())
        if withdrawn := [item.id for item in queued if item.id in ids]:
            self.clear_queues()  # The stored format has no change that removes just one.
            for item in queued:
                if item.id not in ids:
                    held_back = self._conversation.held_back
                    is_held_back, along = item.id in held_back, held_back.get(item.id, ())
                    self._conversation.enqueue(item, is_held_back, along)
        return withdrawn

    def save_soon(self) -> None:
        """During a run: start to check and save what has been queued."""
        if self.has_started and self._agent._state._saver:
            self._agent._state._saver.save()

    def withdraw_always(self, approval_id: str) -> None:
        self._conversation.record(changes.AlwaysWithdrawn(approval_id))

    def clear_queues(self) -> None:
        self._conversation.record(QueueCleared("steering"))
        self._conversation.record(QueueCleared("follow_up"))

    def close_open_calls(self) -> None:
        self._agent._close_open_calls()

    def rewind(self, count: int) -> None:
        """Keep the first `count` messages. A call that repeats a dropped one needs approval."""
        self._conversation.record(Rewound(count))

    def run_has_prompt(self) -> bool:
        latest = self._conversation.messages[self._conversation.run_start :]
        return any(isinstance(message, UserMessage) for message in latest)


def _finished_calls(conversation: Conversation) -> int:
    results = [*conversation.messages, *(s.result for s in conversation.journal.calls.values())]
    own = sum(isinstance(result, ToolResultMessage) for result in results)
    return own + sum(map(_finished_calls, conversation.children.values()))


def session_of(agent: object) -> SessionHandle | None:
    return SessionHandle(agent) if isinstance(agent, Agent) and agent._session else None
