"""The last touches to a call's result, and the results of calls that will not run now."""

import json
from collections.abc import Iterator

from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.journal import CallState
from cyclops.core._data.approvals import denial_text
from cyclops.core._data.messages import ToolCallContent, ToolResultMessage, error_result
from cyclops.core._loop.run import ToolRules
from cyclops.toolkit import Approve, TextContent, to_plain
from cyclops.toolkit._addons import OUTCOME_UNKNOWN, is_approval, is_denial


def results_for_open_calls(
    conversation: Conversation, rules: ToolRules
) -> Iterator[ToolResultMessage]:
    """Answers for what a pause or a crash left open, so that the conversation can move on."""
    if batch := conversation.open_batch():
        for call in batch[1]:
            yield for_history(unfinished_result(call, conversation, rules), conversation, rules)


def unfinished_result(
    call: ToolCallContent, conversation: Conversation, rules: ToolRules, otherwise: str = ""
) -> ToolResultMessage:
    """The result of a call that an earlier run left open, and that will not run now."""
    state = conversation.journal.calls.get(call.id) or CallState()
    if state.result and rules.unedited_result_text:
        return error_result(call, rules.unedited_result_text)
    if state.started:
        held = next(conversation.waiting(conversation.journal.ids_under(call.id)), None)
        cause = f"{denial_text(held.shown.name)} " if held else ""
        cut_off = f"{cause}The call was cut off. {OUTCOME_UNKNOWN}"
        return state.result or error_result(call, cut_off, interrupted=True)
    if state.asked and (state.answer is None or is_denial(state.answer)):
        return error_result(call, denial_text(call.name, state.answer))
    if state.asked:
        return error_result(call, f"Its answer came, but was not taken up. {OUTCOME_UNKNOWN}")
    if state.approval and not is_approval(state.decision):
        return error_result(call, denial_text(call.name, state.decision))
    return error_result(call, otherwise or "The call was not run.")


def with_approval(result: ToolResultMessage, state: CallState | None) -> ToolResultMessage:
    if state is None or not isinstance(approval := state.decision, Approve):
        return result
    marks = {"approved_by": approval.by, "edited_arguments": approval.arguments}
    return result.model_copy(update=marks)


def for_history(
    result: ToolResultMessage, conversation: Conversation, rules: ToolRules
) -> ToolResultMessage:
    """The result as the model reads it."""
    journal = conversation.journal
    if rules.fit_result is not None:
        result = rules.fit_result(result, rules.max_result_chars)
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
