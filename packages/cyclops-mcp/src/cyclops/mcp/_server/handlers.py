"""What a server answers to `tools/list` and `tools/call`."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from typing import Any

from mcp import types
from mcp.shared.exceptions import MCPError

from cyclops.mcp._results import blocks_as_text
from cyclops.mcp._server.approval import Approvals
from cyclops.mcp._server.content import tool_result
from cyclops.mcp._server.elicitation import (
    Call,
    CannotAsk,
    Outcome,
    Request,
    WaitingCalls,
    is_modern,
)
from cyclops.toolkit import (
    AgentToolResult,
    BaseTool,
    CyclopsError,
    ToolContext,
    ToolError,
    ToolRegistry,
)
from cyclops.toolkit._addons import SchemaParameters, call_soon, clean_text, describe_error, log


class Handlers:
    def __init__(self, registry: ToolRegistry, approvals: Approvals) -> None:
        self._registry, self._approvals = registry, approvals
        self._sequential_lock, self.waiting = asyncio.Lock(), WaitingCalls()

    async def list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_to_mcp_tool, self._registry._tools.values())))

    def input_schema(self, name: str) -> dict[str, Any] | None:
        """Look up one tool's schema, so that the SDK need not list every tool on each HTTP call."""
        tool = self._registry.get_tool(name)
        return _input_schema(tool) if tool else None

    async def call_tool(self, request: Request, params: types.CallToolRequestParams) -> Outcome:
        if self._registry.get_tool(params.name) is None and not params.request_state:
            known = ", ".join(self._registry.list_tools()) or "none"
            message = f"Tool {params.name[:200]!r} not found. Available tools: {known}."
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            return await self.waiting.run(request, params, self._run)
        except ToolError as error:
            return tool_result(f"Error: {error}", is_error=True)

    async def _run(self, call: Call) -> Outcome:
        name, is_running = call.params.name, False
        context = ToolContext(tool_call_id=str(call.request.request_id))
        try:
            if (tool := self._registry.get_tool(name)) is None:
                raise ToolError(f"Tool {name!r} has just been removed.")
            arguments = await self._approvals.check(tool, call)
            if isinstance(arguments, types.InputRequiredResult):
                return arguments
            async with (
                self._sequential_lock if tool.sequential else contextlib.nullcontext(),
                _sending_progress(call, context),
            ):
                is_running = True
                return tool_result(await tool.invoke(arguments, context))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                context.cancellation.cancel()  # A sync tool learns of it only this way.
                raise
            if isinstance(error, CannotAsk) and is_modern(call.request):
                needs: dict[str, Any] = {"requiredCapabilities": {"elicitation": {"form": {}}}}
                raise MCPError(
                    types.MISSING_REQUIRED_CLIENT_CAPABILITY, str(error), needs
                ) from None
            # `invoke` has logged it.
            is_logged = is_running and not isinstance(error, CyclopsError)
            if not (is_logged or isinstance(error, ToolError)):
                log.warning("Tool %r failed: %s", name, describe_error(error), exc_info=True)
            return tool_result(f"Error: {describe_error(error)}", is_error=True)


@contextlib.asynccontextmanager
async def _sending_progress(call: Call, context: ToolContext) -> AsyncIterator[None]:
    """Passes on `context.update()`, from any thread, in order and ahead of the result."""
    loop, counter = asyncio.get_running_loop(), itertools.count(1)
    sending: list[asyncio.Task[None]] = []
    in_order, is_open, has_updates = asyncio.Lock(), True, False

    async def send(update: AgentToolResult) -> None:
        async with in_order:
            await call.request.session.report_progress(
                next(counter), None, blocks_as_text(update.content)
            )

    def start(update: AgentToolResult) -> None:
        if is_open:
            sending.append(loop.create_task(send(update)))

    def on_update(update: AgentToolResult) -> None:
        nonlocal has_updates
        has_updates = True
        call_soon(loop, lambda: start(update))

    context.on_update = on_update
    try:
        yield
        if has_updates:
            await asyncio.sleep(0)  # The last update may not have been started yet.
        if sending:
            await asyncio.gather(*sending, return_exceptions=True)
    finally:
        is_open = False
        for task in sending:
            task.cancel()


def _to_mcp_tool(tool: BaseTool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=clean_text(tool.description),
        input_schema=_input_schema(tool),
        annotations=_hints_for(tool),
    )


def _hints_for(tool: BaseTool) -> types.ToolAnnotations | None:
    """The hints for a tool. Hosts assume the worst where a hint is missing."""
    if not tool.idempotent:
        return None
    # Of Cyclops's own packs, the idempotent tools only read. Nothing says so of anyone else's.
    only_reads = tool._owner.startswith("cyclops.tools.") and not tool.sensitive
    return types.ToolAnnotations(idempotent_hint=True, read_only_hint=only_reads or None)


def _input_schema(tool: BaseTool) -> dict[str, Any]:
    """The tool's schema as it was written, since the host adapts it to its own model."""
    parameters = tool._parameters
    return parameters._schema if isinstance(parameters, SchemaParameters) else parameters.schema
