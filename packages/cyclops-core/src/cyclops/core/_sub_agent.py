"""An agent as another agent's tool."""

from cyclops.core._messages import UserMessage
from cyclops.core._run import current_run
from cyclops.core.agent import Agent
from cyclops.toolkit import BaseTool, Tool, ToolContext, ToolError
from cyclops.toolkit.types import ToolOptions

_MAX_DEPTH = 16


def sub_agent_tool(template: Agent, name: str, description: str, options: ToolOptions) -> BaseTool:
    async def delegate(task: str, context: ToolContext) -> str:
        """Args:
        task: The whole task. The other agent sees nothing else of this conversation.
        """
        template._adopt_config()
        child = Agent(
            template.config,
            memory=context.memory if template.memory is None else template.memory,
            deps=context.deps if template.deps is None else template.deps,
        )
        for field in ("model", "system_prompt", "thinking_level", "tools"):
            setattr(child.state, field, getattr(template.state, field))
        child.state.messages, child._listeners = [], template._listeners
        ancestor = child._parent = current_run.get()
        for _ in range(_MAX_DEPTH):
            ancestor = ancestor.parent if ancestor else None
        if ancestor is not None:
            raise ToolError(f"Sub-agents are nested {_MAX_DEPTH} deep. Do this task yourself.")
        try:
            return await child.arun(UserMessage(content=task, taint=tuple(sorted(context.taint))))
        finally:
            for source in child.state.taint:
                context.mark_tainted(source)

    return Tool(name, description, delegate, **options)
