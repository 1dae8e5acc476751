"""An agent's state, as its user sees and sets it."""

import typing
from collections.abc import Iterable
from typing import Any

from cyclops.core._agent.config import SystemPrompt
from cyclops.core._agent.saving import Saver
from cyclops.core._agent.tools import resolve_tools, tools_by_name
from cyclops.core._conversation.changes import Change, HistoryAppended, HistoryReplaced
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.session import require_savable
from cyclops.core._conversation.trimming import with_taint_of_dropped
from cyclops.core._data.chat_dicts import to_message
from cyclops.core._data.copies import copy_pending
from cyclops.core._data.errors import AgentStateError, ConfigurationError
from cyclops.core._data.model import Model, ThinkingLevel
from cyclops.core._data.usage import Usage
from cyclops.core._loop.run import Status
from cyclops.core._models.catalog import as_model
from cyclops.toolkit import PendingApproval, ToolRegistry

_LEVELS = typing.get_args(ThinkingLevel)


class AgentState:
    """`agent.state`. A run takes the model, prompt, tools and messages as they are at its start.

    With a session, the first read of the conversation loads it, and assigning `messages` saves it.
    """

    def __init__(self, registry: ToolRegistry | None) -> None:
        self._system_prompt: str | SystemPrompt[Any] = ""
        self._registry = registry
        self._conversation = Conversation()
        self._model: Model | None = None
        self._first_model: Model | None = None  # The model that the config's key was given for.
        # `None` leaves the level to the provider.
        self._thinking_level: ThinkingLevel | None = None
        self._tools: list[Any] = []
        self._status = Status()
        self._saver: Saver | None = None

    @property
    def system_prompt(self) -> str:
        """Assign text, or a function of the run's context. With a function, this is empty."""
        return "" if callable(self._system_prompt) else self._system_prompt

    @system_prompt.setter
    def system_prompt(self, prompt: str | SystemPrompt[Any] | None) -> None:
        self._system_prompt = prompt or ""

    @property
    def model(self) -> Model:
        """The model. Assign a `Model` or a model string."""
        if self._model is None:
            raise ConfigurationError(
                "The agent has no model. Set one in its config or in state.model."
            )
        return self._model

    @model.setter
    def model(self, model: Model | str) -> None:
        self._model = as_model(model)
        self._first_model = self._first_model or self._model

    @property
    def thinking_level(self) -> ThinkingLevel:
        """How hard the model reasons. It is lowered to what the model supports."""
        return self._thinking_level or "off"

    @thinking_level.setter
    def thinking_level(self, level: ThinkingLevel | None) -> None:
        if level is not None and level not in _LEVELS:
            raise ConfigurationError(
                f"thinking_level must be one of {', '.join(_LEVELS)}, not {level!r}."
            )
        self._thinking_level = level

    @property
    def tools(self) -> list[Any]:
        """The tools. Assigning copies the list and looks up names."""
        return self._tools

    @tools.setter
    def tools(self, tools: Iterable[Any]) -> None:
        resolved = resolve_tools(tools, self._registry)
        tools_by_name(resolved)
        self._tools = resolved

    @property
    def messages(self) -> list[Any]:
        """The history. Assigning copies the list, and takes text and chat dicts too."""
        return self._loaded.editable_messages

    @messages.setter
    def messages(self, messages: Iterable[Any]) -> None:
        if isinstance(messages, str | dict):
            raise ConfigurationError("messages must be a list of messages.")
        self._change(self._replacement(messages))

    @property
    def is_streaming(self) -> bool:
        """Whether a run is under way."""
        return self._status.run is not None

    @property
    def streaming_message(self) -> Any:
        """The message being written, or `None`."""
        return self._status.streaming_message

    @property
    def pending_tool_calls(self) -> set[str]:
        """The ids of the tool calls under way."""
        return set(self._status.pending_tool_calls)

    @property
    def pending_approvals(self) -> list[PendingApproval]:
        """The calls that a paused run waits on."""
        return list(map(copy_pending, self._loaded.pending_approvals))

    @property
    def error_message(self) -> str | None:
        """Why the last run failed, or `None`."""
        return self._status.error_message

    @property
    def taint(self) -> frozenset[str]:
        """The untrusted sources whose text is in the history."""
        self._adopt_edits()
        return self._loaded.taint

    @property
    def usage(self) -> Usage | None:
        """What the current or last run has used, with its sub-agents, if any was reported."""
        return (self._status.meter or self._loaded).spent.usage

    @property
    def _loaded(self) -> Conversation:
        if self._saver is not None:
            self._saver.load()
        return self._conversation

    def _change(self, *changes: Change) -> None:
        for change in changes:
            self._loaded.record(change)
        if self._saver is not None:
            self._saver.save()

    def _accept(self, value: Any) -> Any:
        message = to_message(value)
        if self._conversation.unsaved is not None:
            require_savable(message)
        return message

    def _replacement(self, messages: Iterable[Any]) -> HistoryReplaced:
        accepted = [self._accept(message) for message in messages]
        _require_no_stranded_calls(self._loaded, accepted)
        return HistoryReplaced(with_taint_of_dropped(accepted, self._loaded.messages))

    def _adopt_edits(self) -> None:
        """Editing the list in place counts as assigning it, but an append stays an append."""
        conversation = self._conversation
        with conversation.lock:
            edited, known = conversation.editable_messages, conversation.messages
            if edited != known:
                if edited[: len(known)] == known:
                    added = [self._accept(approval) for approval in edited[len(known) :]]
                    _require_no_stranded_calls(conversation, [*known, *added])
                    conversation.record(HistoryAppended(added))
                else:
                    conversation.record(self._replacement(edited))
                edited[:], conversation.editable_messages = conversation.messages, edited


def _require_no_stranded_calls(conversation: Conversation, history: list[Any]) -> None:
    if conversation.would_strand_pending_calls(history):
        # An edit in place is undone, or else every later use of the agent would raise too.
        conversation.editable_messages[:] = conversation.messages
        names = ", ".join(call.name for call in conversation.pending_approvals)
        raise AgentStateError(
            f"A message cannot be added to the history while a call is pending ({names}), so "
            "the history is unchanged. Queue the message with agent.steer(message), or first "
            "answer the call with agent.resume({id: True}) or deny it with agent.abort()."
        )
