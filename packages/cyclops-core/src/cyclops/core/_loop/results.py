"""Finishing a call's result, and making results for calls that will not run."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.journal import CallState
from cyclops.core._data.messages import ToolCallContent, ToolResultMessage, error_result
from cyclops.toolkit import Approve, TextContent, to_plain
from cyclops.toolkit._addons import OUTCOME_UNKNOWN, CallDenied, blocks_in, is_approval, is_denial

MAX_WHOLE_RESULT_CHARS = 20_000_000


class ToolRules(NamedTuple):
    one_at_a_time: bool
    max_result_chars: int
    has_wrappers: bool


def is_json(value: Any) -> bool:
    """Whether a result's text is this value as JSON, rather than its own text or blocks."""
    if type(value) in (str, int, dict):
        return type(value) is not str
    if blocks_in(value) is not None:
        return False
    return isinstance(value, list | tuple) or not isinstance(to_plain(value), str)


def results_for_open_calls(
    conversation: Conversation, rules: ToolRules
) -> Iterator[ToolResultMessage]:
    """Answers for what a pause or a crash left open, so that the conversation can move on."""
    if batch := conversation.open_batch():
        for call in batch[1]:
            yield for_history(unfinished_result(call, conversation, rules), conversation)


def unfinished_result(
    call: ToolCallContent, conversation: Conversation, rules: ToolRules, otherwise: str = ""
) -> ToolResultMessage:
    """The result of a call that an earlier run left open, and that will not run now."""
    state = conversation.journal.calls.get(call.id) or CallState()
    if state.result and state.result.handoff:
        return error_result(call, "Not handed over: the run was cut off first.")
    if state.result and (state.ran or not rules.has_wrappers):
        return state.result
    if ended := state.result or state.ran:  # A wrapper may have been about to redact the result.
        outcome = "and failed" if ended.is_error else "to its end"
        text = f"The tool ran {outcome}, but the run was cut off before its result was kept."
        return error_result(call, text, taint=tuple(ended.taint), interrupted=True)
    if state.started:
        pending = next(conversation.waiting(conversation.journal.ids_under(call.id)), None)
        cause = f"{CallDenied(pending.shown.name)} " if pending else ""
        text = f"{cause}The call was cut off. {OUTCOME_UNKNOWN}"
        return error_result(call, text, interrupted=True, denied=pending is not None)
    if state.asked and (state.answer is None or is_denial(state.answer)):
        return error_result(call, str(CallDenied(call.name, state.answer)), denied=True)
    if state.asked:
        return error_result(call, f"Its answer came, but was not used. {OUTCOME_UNKNOWN}")
    if state.approval and not is_approval(state.decision):
        return error_result(call, str(CallDenied(call.name, state.decision)), denied=True)
    return error_result(call, otherwise or "The call was not run.")


def with_approval(result: ToolResultMessage, state: CallState | None) -> ToolResultMessage:
    if state is None or not isinstance(approval := state.decision, Approve):
        return result
    marks = {"approved_by": approval.by, "edited_arguments": approval.arguments}
    return result.model_copy(update=marks)


def for_history(result: ToolResultMessage, conversation: Conversation) -> ToolResultMessage:
    """The result with a note of any arguments that a person changed, and of who approved it."""
    journal = conversation.journal
    if not journal.approved:
        return result
    notes = [
        TextContent(
            text=f"[A person changed the arguments of {state.approval.name} to "
            f"{json.dumps(to_plain(state.edited_arguments), ensure_ascii=False)}. That call "
            "replaces the one that you wrote, so do not make yours again.]"
        )
        for state in map(journal.calls.get, journal.ids_under(result.tool_call_id))
        if state and state.approval and state.edited_arguments is not None
    ]
    if notes:
        result = result.model_copy(update={"content": [*notes, *result.content]})
    return with_approval(result, journal.calls.get(result.tool_call_id))
