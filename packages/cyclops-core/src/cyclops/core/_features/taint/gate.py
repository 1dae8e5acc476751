"""Gating sensitive calls once the model has read an outsider's text."""

import json
from collections.abc import Iterable
from typing import Literal, get_args

from cyclops.core._data.approvals import REASON_DETAIL, REASON_SEPARATOR, denial_text
from cyclops.core._loop.feature import Feature, Hold, Refuse, ValidCall
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, Deny, Destinations

TaintPolicy = Literal["track", "ask", "block"]  # From the most lenient to the strictest.

_MAX_SHOWN_CHARS = 300


class TaintGate(Feature):
    """The strictest of the policies holds. A sub-agent adds its parent's to them."""

    def __init__(self, run: Run, policies: Iterable[TaintPolicy]) -> None:
        above = run.parent and run.parent.features.find(TaintGate)
        policies = [*policies, above._policy if above else "track"]
        self._run = run
        self._policy: TaintPolicy = max(policies, key=get_args(TaintPolicy).index)

    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return bool(taint and tool.sensitive and self._policy == "ask")

    async def check_call(self, call: ValidCall) -> Refuse | Hold | None:
        tool, is_gated = call.tool, call.taint and self._policy != "track"
        if not (is_gated and await tool._flag_is_set(tool.sensitive, call.parsed)):
            return None
        sources = ", ".join(sorted(call.taint))
        cause = f"it is sensitive, and the model has read untrusted text from {sources}"
        if isinstance(tool.sensitive, Destinations):
            from cyclops.core._features.taint.destinations import first_untrusted

            value = await first_untrusted(self._run, call, tool.sensitive)
            if value is None:
                return None
            cause += REASON_SEPARATOR + REASON_DETAIL + _about(value)
        if self._policy == "block":
            return Refuse(denial_text(call.call.name, Deny(f"Blocked because {cause}.")))
        return Hold(cause)


def _about(value: str) -> str:
    if not value:
        return "it names no destination"
    # Quoted, with look-alike and control characters escaped, so that it cannot pose as a reason.
    shown = json.dumps(value[:_MAX_SHOWN_CHARS]).replace(";", "\\u003b")
    return f"{shown} did not come from the user"
