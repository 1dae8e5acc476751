"""The gate before a served tool that `requires_approval`."""

import asyncio
import copy
import hashlib
import json
from typing import Any

from mcp import types

from cyclops.mcp._server.elicitation import Call, CannotAsk, can_ask, is_modern, question
from cyclops.toolkit import BaseTool, PendingApproval, ToolError, maybe_await, run_in_thread
from cyclops.toolkit._addons import Approver, CallDenied, is_async, new_approval, require_approved

_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}


class Approvals:
    def __init__(self, approver: Approver | None, may_elicit: bool) -> None:
        self._approver, self._may_elicit, self._lock = approver, may_elicit, asyncio.Lock()

    async def check(self, tool: BaseTool, call: Call) -> dict[str, Any] | types.InputRequiredResult:
        """The arguments to run the tool with, or a question that the client must answer first.

        Raises to refuse, so a predicate or an approver that breaks refuses too.
        """
        arguments = call.params.arguments or {}
        if not tool.requires_approval:
            return arguments
        parsed = tool._parameters.parse(arguments)
        if (reason := await tool._approval_needed(parsed)) is None:
            return arguments
        shown = copy.deepcopy(tool._parameters.given(parsed))
        pending = new_approval(tool.name, shown, [reason], str(call.request.request_id))
        if self._approver:
            answer = await self._ask_approver(self._approver, pending)
            edited = require_approved(pending, answer).arguments
            return arguments if edited is None else edited
        if self._may_elicit and can_ask(call.request):
            return await _ask_client(pending, call) or arguments
        refusal = f"{tool.name} was not run: it needs approval, and"
        if self._may_elicit:
            raise CannotAsk(f"{refusal} the client cannot ask its user.")
        raise ToolError(f"{refusal} this server has no approver.")

    async def _ask_approver(self, approver: Approver, pending: PendingApproval) -> object:
        async with self._lock:
            if is_async(approver):
                return await maybe_await(approver(pending))
            # On a thread, a sync approver can wait for a person without stalling other calls.
            return await maybe_await(await run_in_thread(lambda: approver(pending)))


async def _ask_client(pending: PendingApproval, call: Call) -> types.InputRequiredResult | None:
    shown = json.dumps(pending.arguments, ensure_ascii=False, sort_keys=True)
    # Escaped, so that an argument cannot hide or reorder what the person reads.
    shown = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in shown)
    message = f"Run {pending.name} with {shown}?"
    answer: object
    if is_modern(call.request):
        # Nothing has run yet, so no state is kept, and any process can take the answer. Its key
        # ties it to these arguments.
        key = "approve-" + hashlib.sha256(message.encode()).hexdigest()[:32]
        if (answer := (call.params.input_responses or {}).get(key)) is None:
            return question(key, message, _NO_FIELDS)
    else:
        answer = await call.ask(message, _NO_FIELDS)
    if not (isinstance(answer, types.ElicitResult) and answer.action == "accept"):
        raise CallDenied(pending.name)
    return None
