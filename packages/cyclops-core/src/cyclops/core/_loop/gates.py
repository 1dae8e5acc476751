"""What a call must pass before it runs, in an order that no feature can change.

Validate, `edit_arguments`, validate again, every `check_call`, resolve holds.
"""

import copy
import uuid
from typing import Any

from cyclops.core._conversation.changes import CallAsked, CallDecided, CallHeld
from cyclops.core._conversation.journal import CallState
from cyclops.core._data.approvals import REASON_SEPARATOR, denial_text
from cyclops.core._data.messages import AssistantMessage, Json, ToolCallContent
from cyclops.core._loop.feature import Hold, Refuse, ValidCall
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, Deny, PendingApproval, ToolError, maybe_await
from cyclops.toolkit._addons import is_approval, is_denial

SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


class Gates:
    """The gates of one call. `cannot_wait` says why it may not pause the run, if it may not."""

    def __init__(
        self,
        run: Run,
        reply: AssistantMessage,
        call: ToolCallContent,
        taint: frozenset[str],
        cannot_wait: str | None,
    ) -> None:
        self._run, self._reply, self._call, self._taint = run, reply, call, taint
        self._cannot_wait = cannot_wait

    async def pass_all(self, tool: BaseTool | None) -> ValidCall | None:
        """`None` if the call waits. Raises to refuse, so a gate that breaks refuses too."""
        call = self._call
        state = self._run.conversation.journal.calls.get(call.id) or CallState()
        if is_denial(state.decision):
            raise ToolError(denial_text(call.name, state.decision))
        if tool is None:
            known = ", ".join(self._run.setup.tools) or "none"
            raise ToolError(f"Error: Tool '{call.name}' not found. Available tools: {known}.")
        if call.error:
            raise ToolError(call.error)
        if state.asked is not None:
            if tool.external and is_denial(state.answer):
                raise ToolError(denial_text(call.name, state.answer))
            return None if state.answer is None else self.as_valid(tool, state.asked.arguments)
        if state.pending is not None:
            return await self.pass_all(tool) if await self._is_approved(state.pending) else None

        approved = state.approved_arguments
        valid = await self._edited(tool, approved)
        holds = await self._holds(valid)
        reasons = [hold.reason for hold in holds if hold.kind == "approval"]
        shown = _arguments_to_show(valid) if holds else {}
        if reasons and approved is None:
            if not await self._is_approved(self._pending(REASON_SEPARATOR.join(reasons), shown)):
                return None
            if self._run.conversation.journal.state_of(call.id).edited_arguments is not None:
                return await self.pass_all(tool)  # The checks have not seen these arguments yet.
            valid = self.as_valid(tool, shown)
        if external := next((hold for hold in holds if hold.kind == "external"), None):
            self.ask(external.reason, shown, valid)
            return None
        return valid

    async def holds_for(self, tool: BaseTool) -> list[Hold]:
        """What would hold the call, with nobody asked and nothing recorded. Raises to refuse."""
        return await self._holds(await self._edited(tool, None))

    def ask(self, reason: str, shown: Json, valid: ValidCall, state: Any = None) -> None:
        """Leave the call waiting for an `Answer`."""
        self._require_waiting()
        question = self._pending(reason, shown).model_copy(update={"kind": "external"})
        self._run.conversation.record(CallAsked(question, valid.raw_arguments, state))

    def as_valid(self, tool: BaseTool, arguments: Json) -> ValidCall:
        """For arguments that passed the gates earlier."""
        copies = _copy(arguments), _copy(arguments)
        return ValidCall(self._call, tool, self._reply, self._taint, *copies)

    async def _edited(self, tool: BaseTool, approved: Json | None) -> ValidCall:
        raw = _copy(self._call.arguments if approved is None else approved)
        if tool._prepare_arguments and approved is None:
            raw = await maybe_await(tool._prepare_arguments(raw))
        valid = self._validate(tool, raw)
        for feature in self._run.features.overriding["edit_arguments"]:
            edited, seen = await feature.edit_arguments(valid), valid.arguments
            # What was approved runs exactly as it was shown.
            if edited is not None and edited != seen and approved is None:
                # A validator may convert a value each time, so unedited ones stay as written.
                same = {key for key in raw if key in seen and edited.get(key) == seen[key]}
                raw = {key: raw[key] if key in same else value for key, value in edited.items()}
                valid = self._validate(tool, raw)
        return valid

    async def _holds(self, valid: ValidCall) -> list[Hold]:
        holds = []
        for feature in self._run.features.overriding["check_call"]:
            if isinstance(verdict := await feature.check_call(valid), Refuse):
                raise ToolError(verdict.text)
            holds += [verdict] if verdict else []
        return holds

    async def _is_approved(self, held: PendingApproval) -> bool:
        """False if nobody answers now, and the call is left waiting."""
        conversation = self._run.conversation
        for feature in self._run.features.overriding["decide"]:
            if (decision := await feature.decide(held.model_copy(deep=True))) is not None:
                if not is_approval(decision):
                    raise ToolError(denial_text(held.name, decision))
                conversation.record(CallHeld(held))
                conversation.record(CallDecided(held.tool_call_id, copy.deepcopy(decision)))
                return True
        self._require_waiting()
        conversation.record(CallHeld(held))
        return False

    def _require_waiting(self) -> None:
        if self._cannot_wait:
            raise ToolError(denial_text(self._call.name, Deny(self._cannot_wait)))

    def _pending(self, reason: str, arguments: Json) -> PendingApproval:
        call, id = self._call, uuid.uuid4().hex[:16]
        return PendingApproval(
            id=id, name=call.name, arguments=arguments, reason=reason, tool_call_id=call.id
        )

    def _validate(self, tool: BaseTool, raw: Json) -> ValidCall:
        parsed = tool._parameters.parse(raw)
        arguments = tool._parameters.given(parsed)
        return ValidCall(self._call, tool, self._reply, self._taint, arguments, raw, parsed)


def _copy(arguments: Json) -> Json:
    """Most arguments are flat, and `deepcopy` is slow even for those."""
    is_flat = SCALAR_TYPES.issuperset(map(type, arguments.values()))
    return dict(arguments) if is_flat else copy.deepcopy(arguments)


def _arguments_to_show(call: ValidCall) -> Json:
    """The raw ones where a validator converts a value again, or a `SecretStr` masks it."""
    parameters = call.tool._parameters
    try:
        again = parameters.values(parameters.parse(call.arguments))
    except ToolError:
        return call.raw_arguments
    return call.arguments if again == parameters.values(call.parsed) else call.raw_arguments
