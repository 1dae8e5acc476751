"""The gate before a served tool that `requires_approval`."""

import asyncio
import copy
import hashlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp import types

from cyclops.mcp._server.elicitation import Call, can_ask, is_modern, question
from cyclops.toolkit import BaseTool, ToolError
from cyclops.toolkit._runtime.threads import is_async, maybe_await, run_in_thread

Approver = Callable[[Any], object]

_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}


@dataclass(frozen=True)
class _HeldCall:
    """It has the fields that an agent's approver reads, so one function can serve both."""

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str = "the tool requires approval"
    kind: str = "approval"


class Approvals:
    def __init__(self, approver: Approver | None, may_elicit: bool) -> None:
        self._approver, self._may_elicit, self._lock = approver, may_elicit, asyncio.Lock()

    async def check(self, tool: BaseTool, call: Call) -> types.InputRequiredResult | None:
        """Gives a question that the client must answer first, or `None` to let the call run.

        Raises to refuse, so a predicate or an approver that breaks refuses too.
        """
        parameters, needed = tool._parameters, tool.requires_approval
        parsed = parameters.parse(call.params.arguments or {})
        if callable(needed) and not await maybe_await(
            needed(copy.deepcopy(parameters.values(parsed)))
        ):
            return None
        held = _HeldCall(uuid.uuid4().hex[:16], tool.name, copy.deepcopy(parameters.given(parsed)))
        if self._approver:
            await self._ask_approver(self._approver, held)
            return None
        if self._may_elicit and can_ask(call.request):
            return await _ask_client(held, call)
        lack = (
            "the client cannot ask its user" if self._may_elicit else "this server has no approver"
        )
        raise ToolError(f"{tool.name} was not run: it needs approval, and {lack}.")

    async def _ask_approver(self, approver: Approver, held: _HeldCall) -> None:
        async with self._lock:
            # On a thread, a sync approver can wait for a person without stalling other calls.
            asked = approver(held) if is_async(approver) else run_in_thread(lambda: approver(held))
            decision = await maybe_await(asked)
        if decision is not True:
            reason = getattr(decision, "reason", "")
            raise ToolError(f"{held.name} was not approved. {reason}".strip())


async def _ask_client(held: _HeldCall, call: Call) -> types.InputRequiredResult | None:
    shown = json.dumps(held.arguments, ensure_ascii=False, sort_keys=True)
    # Escaped, so that an argument cannot hide or reorder what the person reads.
    shown = "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in shown)
    message = f"Run {held.name} with {shown}?"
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
        raise ToolError(f"{held.name} was not approved.")
    return None
