"""A new conversation that begins as a copy of a saved one."""

from collections.abc import Sequence

from cyclops.core._conversation.changes import (
    Change,
    Claimed,
    HistoryAppended,
    StateChanged,
    Summarised,
)
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.session import entry_of, replay
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import HistoryMessage


class _ConversationWithPast(Conversation):
    """Keeps earlier summaries and middleware state, since an early fork needs the early ones."""

    def __init__(self) -> None:
        super().__init__()
        self.summaries: list[Summarised] = []
        # Each with the length of the history at that time.
        self.state_changes: list[tuple[int, StateChanged]] = []

    def record(self, change: Change) -> None:
        super().record(change)
        if self.summary is None:
            self.summaries.clear()
        elif change is self.summary:
            self.summaries.append(self.summary)
        if isinstance(change, StateChanged):
            self.state_changes.append((len(self.messages), change))
        elif not self.states:
            self.state_changes.clear()


def forked_entry(entries: Sequence[str], at: int | None) -> str:
    """The one entry of a session with the first `at` messages of `entries`, in whole rounds.

    Messages, their summary and middleware state are copied: no approval, queue, spending or note.
    """
    parent = _ConversationWithPast()
    replay(entries, parent)
    count = len(parent.messages)
    if at is not None and (type(at) is not int or not 0 <= at <= count):
        raise ConfigurationError(f"at is a number of messages from 0 to {count}, not {at!r}.")
    messages = _whole_rounds(parent.messages[:at])
    # Compaction keeps the latest run's prompt, so `resume()` has to know where that run began.
    start = parent.run_start if parent.run_start < len(messages) else 0
    changes: list[Change] = [
        HistoryAppended(messages[:start]),
        Claimed(resumes=False),
        HistoryAppended(messages[start:]),
    ]
    is_whole = len(messages) == count
    changes += [c for length, c in parent.state_changes if is_whole or length <= len(messages)]
    return entry_of(changes + [s for s in parent.summaries if s.covers <= len(messages)][-1:])


def _whole_rounds(messages: list[HistoryMessage]) -> list[HistoryMessage]:
    """Drop a last reply that has an unanswered call, which `resume()` would otherwise run."""
    prefix = Conversation()
    prefix.record(HistoryAppended(messages))
    if (batch := prefix.open_batch()) is None:
        return messages
    return messages[: next(i for i, message in enumerate(messages) if message is batch[0])]
