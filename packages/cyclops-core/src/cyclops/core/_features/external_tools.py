"""`external=True`: calls whose result comes from outside, as an `Answer`."""

from cyclops.core._loop.feature import Feature, Hold, ValidCall
from cyclops.toolkit import BaseTool


class ExternalTools(Feature):
    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return tool.external

    async def check_call(self, call: ValidCall) -> Hold | None:
        return Hold("the tool is answered from outside", "external") if call.tool.external else None
