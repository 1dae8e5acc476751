"""Tools that the client declares, and runs itself."""

from collections.abc import Mapping
from typing import Any

from cyclops.core import Agent
from cyclops.core._addons import Conversation
from cyclops.server._http.bodies import Json
from cyclops.server._http.failures import Refusal
from cyclops.server._runs import notes
from cyclops.server._runs.submission import Submission
from cyclops.toolkit import BaseTool
from cyclops.toolkit._addons import SchemaParameters


class _Unchecked(SchemaParameters):
    """The browser checks the arguments: a client's pattern could stall the server for minutes."""

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return dict(arguments)


class BrowserTool(BaseTool):
    external = taints = True

    def __init__(self, name: str, description: str, parameters: Json | None) -> None:
        super().__init__(name, description or name)
        self._parameters = _Unchecked(parameters or {"type": "object", "properties": {}})
        try:
            self._parameters.schema  # noqa: B018 (built now, while the request can be refused)
        except Exception:
            raise Refusal(400, f"The parameters of the tool {name} are no JSON Schema.") from None

    async def execute(self) -> None:
        """Never runs."""


def declared_tools(submission: Submission, saved: Conversation) -> list[Json]:
    """Those of the request, or else those that were declared last."""
    earlier: list[Json] = saved.notes.get(notes.TOOLS, [])
    if submission.tools is None:
        return earlier
    # A pending call needs its tool to take a result, even if the client has dropped the tool.
    needed = {call.name for call in saved.pending_approvals}
    needed -= {tool.name for tool in submission.tools}
    declared = [tool.model_dump() for tool in submission.tools]
    return declared + [tool for tool in earlier if tool["name"] in needed]


def add_browser_tools(agent: Agent, declared: list[Json], *, taints_answers: bool) -> None:
    """With `taints_answers`, the server's own external tools taint too."""
    names = {tool.name for tool in agent.tools}
    for declaration in declared:
        if declaration["name"] in names:
            raise Refusal(
                400, f"There is a tool named {declaration['name']} already. Rename yours."
            )
        names.add(declaration["name"])
    own = [
        tool.with_options(taints=True) if taints_answers and _is_external(tool) else tool
        for tool in agent.tools
    ]
    if declared or own != agent.tools:
        agent.tools = [*own, *(BrowserTool(**declaration) for declaration in declared)]


def _is_external(tool: object) -> bool:
    return bool(getattr(tool, "external", False))
