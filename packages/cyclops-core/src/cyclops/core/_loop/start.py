"""The three ways into the loop. Each checks the conversation, claims it and says how to begin."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cyclops.core._conversation.changes import CallDecided
from cyclops.core._data.approvals import Decision, Deny
from cyclops.core._data.errors import AgentStateError, ConfigurationError
from cyclops.core._data.messages import AssistantMessage, HistoryMessage, has_failed
from cyclops.core._loop.feature import Incoming, Stop, TurnResult
from cyclops.core._loop.loop import try_to_stop
from cyclops.core._loop.run import Run


class RunStart(NamedTuple):
    incoming: Incoming | None  # `None` where the last run had its answer, and nothing is left.
    resumes_batch: bool = False


class Prompt(NamedTuple):
    messages: Sequence[HistoryMessage]

    async def begin(self, run: Run) -> RunStart:
        run.claim(resumes=False)
        return RunStart(self.messages)


class Retry:
    """`continue_()`: a new run with no new prompt."""

    async def begin(self, run: Run) -> RunStart:
        if run.conversation.pending_approvals:
            raise AgentStateError(
                "The run is paused for approval. Answer with resume(), or abort()."
            )
        start = await _start_after(run, _last_message(run))
        if start.incoming is None:
            raise AgentStateError(
                "Cannot continue from an assistant message with nothing queued. "
                "Send a prompt instead."
            )
        run.claim(resumes=start.resumes_batch)
        return start


class Resume(NamedTuple):
    decisions: Mapping[str, Decision]

    async def begin(self, run: Run) -> RunStart:
        pending = {each.id: each for each in run.conversation.pending_approvals}
        for key, decision in self.decisions.items():
            if key not in pending:
                raise ConfigurationError(
                    f"Unknown approval id {key!r}: it was never given out, or is already answered. "
                    f"Pending: {', '.join(pending) or 'none'}."
                )
            if not isinstance(decision, bool | Deny):
                raise ConfigurationError(
                    f"Answer {key} with True, False or Deny(reason), not {decision!r}."
                )
        last = _last_message(run)
        run.claim(resumes=True)
        for key, decision in self.decisions.items():
            run.conversation.record(CallDecided(pending[key].tool_call_id, decision))
        return await _start_after(run, last)


def _last_message(run: Run) -> HistoryMessage:
    for message in reversed(run.conversation.messages):
        if not has_failed(message):
            return message
    raise AgentStateError("There are no messages to continue from. Send a prompt first.")


async def _start_after(run: Run, last: HistoryMessage) -> RunStart:
    if run.conversation.open_batch():
        return RunStart([], resumes_batch=True)
    if isinstance(last, AssistantMessage):
        return RunStart(await try_to_stop(run, TurnResult(last), Stop("stop")))
    return RunStart([])
