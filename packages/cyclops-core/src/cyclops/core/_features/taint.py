"""`taint_policy`: gating sensitive calls once the model has read an outsider's text."""

from typing import Literal, get_args

from cyclops.core._data.approvals import Deny, denial_text
from cyclops.core._loop.feature import Feature, Hold, Refuse, ValidCall
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool

TaintPolicy = Literal["track", "ask", "block"]  # From the most lenient to the strictest.


class TaintGate(Feature):
    """A sub-agent takes its parent's policy, if that is stricter."""

    def __init__(self, run: Run, policy: TaintPolicy) -> None:
        above = run.parent and run.parent.features.find(TaintGate)
        policies = [policy, above._policy if above else policy]
        self._policy: TaintPolicy = max(policies, key=get_args(TaintPolicy).index)

    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return bool(taint and tool.sensitive and self._policy == "ask")

    async def check_call(self, call: ValidCall) -> Refuse | Hold | None:
        is_gated = call.taint and self._policy != "track"
        if not (is_gated and await call.flag_is_set(call.tool.sensitive)):
            return None
        sources = ", ".join(sorted(call.taint))
        cause = f"it is sensitive, and the model has read untrusted text from {sources}"
        if self._policy == "block":
            return Refuse(denial_text(call.call.name, Deny(f"Blocked because {cause}.")))
        return Hold(cause)
