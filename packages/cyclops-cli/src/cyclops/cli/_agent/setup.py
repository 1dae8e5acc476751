"""The one place where options become an agent."""

import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cyclops.cli._agent.context_window import ShowCompaction
from cyclops.cli._config.default_model import (
    DEFAULT_MODEL,
    DEFAULT_MODEL_DOCUMENTS_PROMPT,
    DEFAULT_MODEL_PROMPT,
    default_model_notice,
)
from cyclops.cli._config.options import DEFAULT_TOOLS, Options
from cyclops.cli._failures import UsageError
from cyclops.cli._mcp.servers import McpServers
from cyclops.cli._terminal.approval import with_inner_tools
from cyclops.cli._terminal.output import note_lines
from cyclops.cli._terminal.questions import ASK_USER
from cyclops.core import Agent, AgentConfig, Budget, Compaction, CyclopsError
from cyclops.core._addons import SessionLog
from cyclops.toolkit import BaseTool
from cyclops.toolkit._addons import find_tools

if TYPE_CHECKING:
    from cyclops.cli._agent.workspace import Workspace


class AgentParts:
    """An agent's tools, MCP servers and workspace. Several agents can be built from one set."""

    def __init__(
        self,
        options: Options,
        workspace: "Workspace | None" = None,
        *,
        store: str | None = None,
        is_saved: bool = True,
    ) -> None:
        self.servers = McpServers()
        self.workspace = workspace
        self._options = options
        self._code_tool: BaseTool | None = None
        self.tools = tools_from(_tool_names(options))
        has_shell = options.shell or options.shell_network
        needs_one = options.workspace or options.disposable or options.check or has_shell
        if workspace is None and needs_one:
            from cyclops.cli._agent.workspace import Workspace

            self.workspace = Workspace(options, store, is_saved=is_saved)
        if self.workspace:
            self.tools = [
                *map(self.workspace.with_workspace_files, self.tools),
                *self.workspace.tools,
            ]

    def new_agent(self, config: AgentConfig, session: SessionLog | None) -> Agent:
        assert not callable(config.system_prompt)
        config.middleware = [ShowCompaction()]
        if self.workspace:
            config.system_prompt = self.workspace.system_prompt_with(config.system_prompt)
            config.middleware = [ShowCompaction(), *self.workspace.middleware()]
        config.system_prompt = self.servers.with_instructions(config.system_prompt)
        tools = [*self.tools, *self.servers.tools]
        if self._options.mcp:
            config.select_tools = self.servers.current_tools
        if self._options.code_mode and tools:
            from cyclops.tools.sandbox import code_tool

            if self._code_tool is None:  # It is made once, so that agents share its workers.
                self._code_tool = code_tool(tools)
            tools = [self._code_tool]
        agent = Agent(config, tools, session=session)
        if self.workspace:
            self.workspace.attach(agent)
        return agent


@asynccontextmanager
async def open_agent(
    options: Options,
    session: SessionLog | None = None,
    parts: AgentParts | None = None,
    store: str | None = None,
) -> AsyncIterator[Agent]:
    """An agent whose MCP servers and stores stay open until the block ends."""
    async with AsyncExitStack() as stack:
        parts = parts or AgentParts(options)
        config = config_from(options)
        if parts.workspace:
            await parts.workspace.checks.ask_if_unconfined()
        await parts.servers.start(options.mcp or (), stack)
        if options.memory:
            parts.tools += await _memory_tools(options.memory, options.language, stack)
        if options.docs or options.collection:
            from cyclops.cli._agent.documents import search_tool

            parts.tools.append(await search_tool(options, store, stack))
        elif options.embed or (options.language and not options.memory):
            option = "--embed" if options.embed else "--language"
            raise UsageError(f"{option} needs --docs FOLDER or --collection NAME.")
        yield parts.new_agent(config, session)


def fail_if_check_fails(parts: AgentParts) -> None:
    if parts.workspace and parts.workspace.checks.failure:
        raise CyclopsError("The check still fails.")


async def load_session(agent: Agent, denied: Collection[str] = ()) -> None:
    """Load the agent's session, and fail if a pending call's tool is missing.

    Otherwise an approved call would be used up, and end as "unknown tool".
    """
    await agent.aload()
    needed = {call.name for call in agent.state.pending_approvals if call.id not in denied}
    if ASK_USER.name in needed and all(tool.name != ASK_USER.name for tool in agent.tools):
        # The user left a chat while the model's question was open.
        agent.tools = [*agent.tools, ASK_USER]
    if missing := needed - {tool.name for tool in with_inner_tools(agent.tools)}:
        raise UsageError(
            f"The run waits to call {', '.join(sorted(missing))}, which these options do not "
            "give. Add the tool, or refuse the call with 'cyclops resume ID --deny CALL'."
        )


def system_prompt_from(options: Options) -> str | None:
    if options.system is not None or options.model not in (None, DEFAULT_MODEL):
        return options.system
    has_documents = options.docs or options.collection
    return DEFAULT_MODEL_DOCUMENTS_PROMPT if has_documents else DEFAULT_MODEL_PROMPT


def _tool_names(options: Options) -> str:
    """With documents, the default model gets none of the default tools, which it misuses."""
    is_default = options.tools == DEFAULT_TOOLS and options.model in (None, DEFAULT_MODEL)
    return "" if is_default and (options.docs or options.collection) else options.tools


def config_from(options: Options) -> AgentConfig:
    model = DEFAULT_MODEL if options.model is None else options.model
    is_local = model.strip().startswith("local/")
    if options.api_base and is_local:
        raise UsageError("--api-base needs the name of that server's model: --model openai/NAME.")
    if options.max_cost is not None and not 0 < options.max_cost < math.inf:
        raise UsageError("--max-cost takes US dollars above 0, such as 0.50.")
    config = AgentConfig(
        model=model,
        api_base=options.api_base,
        system_prompt=system_prompt_from(options),
        taint_policy=options.taint,
        max_iterations=options.max_rounds,
        budget=Budget(cost=options.max_cost) if options.max_cost and not is_local else None,
        compaction=Compaction(context_window=options.context_window),
        # One page would not fit a local model's context, and a paging tool would slow it down.
        long_results="cut" if is_local else "page",
        steering_mode="all",
    )
    if is_local:
        config.temperature = 0  # One unlucky token can send a small model into a loop for minutes.
    if options.model is None:
        note_lines(default_model_notice())
    return config


def tools_from(names: str) -> list[BaseTool]:
    """Look up the named tools and packs, leaving out duplicates."""
    found = {
        (tool.name, tool._owner): tool
        for name in re.findall(r"[^,\s]+", names)
        for tool in find_tools(name)
    }
    return list(found.values())


async def memory_embedder() -> Callable[[str], Awaitable[list[float]]] | None:
    """The local embedder, if its extra is installed. Without it, memory is searched by words."""
    from cyclops.memory import local_embedder

    if not find_spec("fastembed"):
        return None
    embed = local_embedder()
    await embed("")  # The first use downloads the model, which would outlast a tool's timeout.
    return embed


async def _memory_tools(url: str, language: str | None, stack: AsyncExitStack) -> list[BaseTool]:
    from cyclops.memory import memory_search_tool, open_store, remember_tool

    graph = stack.enter_context(open_store(url)).graph(language=language)
    embed = await memory_embedder()
    return [memory_search_tool(store=graph, embed=embed), remember_tool(store=graph, embed=embed)]
