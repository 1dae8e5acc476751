"""The three ways into the loop. Each checks the conversation, claims it and says how it opens."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cyclops.core._approval import Decision, Deny
from cyclops.core._errors import AgentStateError, ConfigurationError
from cyclops.core._loop import next_queued
from cyclops.core._messages import AssistantMessage, has_failed
from cyclops.core._response import last_reply
from cyclops.core._run import Run


class Opening(NamedTuple):
    incoming: list[Any] | None
    finishes_batch: bool = False


def by_prompt(run: Run, messages: list[Any]) -> Opening:
    run.claim(resumes=False)
    return Opening(messages)


def by_continuing(run: Run) -> Opening:
    if run.conversation.pending_approvals:
        raise AgentStateError("The run is paused for approval. Answer with resume(), or abort().")
    opening = _where_it_stopped(run)
    if opening.incoming is None:
        raise AgentStateError(
            "Cannot continue from an assistant message with nothing queued. Send a prompt instead."
        )
    run.claim(resumes=opening.finishes_batch)
    return opening


def by_resuming(run: Run, decisions: Mapping[str, Decision]) -> Opening:
    pending = {each.id: each for each in run.conversation.pending_approvals}
    for key, decision in decisions.items():
        if key not in pending:
            raise ConfigurationError(
                f"Unknown approval id {key!r}: it was never given out, or is already answered. "
                f"Pending: {', '.join(pending) or 'none'}."
            )
        if not isinstance(decision, bool | Deny):
            raise ConfigurationError(
                f"Answer {key} with True, False or Deny(reason), not {decision!r}."
            )
    opening = _where_it_stopped(run)
    run.claim(resumes=True)
    for key, decision in decisions.items():
        run.conversation.change("decided", call_id=pending[key].tool_call_id, decision=decision)
    if opening.incoming is not None or run.output is None:
        return opening
    correction = run.output.read(last_reply(run).text)
    return Opening([correction]) if correction else opening


def _where_it_stopped(run: Run) -> Opening:
    """With no incoming messages at all, the last run had already reached its answer."""
    last = next((m for m in reversed(run.conversation.messages) if not has_failed(m)), None)
    if last is None:
        raise AgentStateError("There are no messages to continue from. Send a prompt first.")
    if run.conversation.open_batch():
        return Opening([], finishes_batch=True)
    return Opening((next_queued(run) or None) if isinstance(last, AssistantMessage) else [])
