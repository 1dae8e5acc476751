"""An agent as another agent's tool."""

from collections.abc import Awaitable, Callable

from cyclops.core._data.messages import UserMessage
from cyclops.core._loop.run import Run, current_run
from cyclops.toolkit import BaseTool, Tool, ToolContext, ToolError, ToolOptions

RunChild = Callable[[UserMessage, ToolContext, Run | None], Awaitable[str]]

_MAX_DEPTH = 16


def sub_agent_tool(
    name: str, description: str, run_child: RunChild, options: ToolOptions
) -> BaseTool:
    async def delegate(task: str, context: ToolContext) -> str:
        """Args:
        task: The whole task. The other agent sees nothing else of this conversation.
        """
        ancestor = parent = current_run.get()
        for _ in range(_MAX_DEPTH):
            ancestor = ancestor.parent if ancestor else None
        if ancestor is not None:
            raise ToolError(f"Sub-agents are nested {_MAX_DEPTH} deep. Do this task yourself.")
        prompt = UserMessage(content=task, taint=tuple(sorted(context.taint)))
        return await run_child(prompt, context, parent)

    return Tool(name, description, delegate, **options)
