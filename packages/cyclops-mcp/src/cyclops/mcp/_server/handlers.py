"""What a server answers to `tools/list` and `tools/call`."""

import asyncio
import contextlib
import copy
import itertools
import json
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from mcp import types
from mcp.server import ServerRequestContext
from pydantic import BaseModel

from cyclops.mcp._results import blocks_as_text
from cyclops.toolkit import (
    AgentToolResult,
    BaseTool,
    CyclopsError,
    ImageContent,
    TextContent,
    ToolContext,
    ToolError,
    ToolRegistry,
    ToolResult,
)
from cyclops.toolkit._cancellation import call_soon
from cyclops.toolkit._content import Content, clean_text, to_plain, to_result
from cyclops.toolkit._errors import describe_error
from cyclops.toolkit._log import log
from cyclops.toolkit._runtime.threads import is_async, maybe_await, run_in_thread

Request = ServerRequestContext[Any, Any]
Approver = Callable[[Any], object]


@dataclass(frozen=True)
class _HeldCall:
    """It has the fields that an agent's approver reads, so one function can serve both."""

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str = "the tool requires approval"


class Handlers:
    def __init__(self, registry: ToolRegistry, approver: Approver | None) -> None:
        self._registry, self._approver = registry, approver
        self._sequential_lock, self._approver_lock = asyncio.Lock(), asyncio.Lock()

    async def list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_to_mcp_tool, self._registry._tools.values())))

    async def call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        context, is_running = ToolContext(tool_call_id=str(request.request_id)), False
        try:
            tool, arguments = self._registry.get_tool(params.name), params.arguments or {}
            if tool is None:
                known = ", ".join(self._registry.list_tools()) or "none"
                raise ToolError(f"Tool {params.name!r} not found. Available tools: {known}.")
            if tool.requires_approval:
                await self._get_approval(tool, arguments)
            async with (
                self._sequential_lock if tool.sequential else contextlib.nullcontext(),
                _sending_progress(request, context),
            ):
                is_running = True
                return _to_mcp_result(await tool.invoke(arguments, context))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                context.cancellation.cancel()  # A sync tool learns of it only this way.
                raise
            is_logged = is_running and not isinstance(error, CyclopsError)  # By `invoke`.
            if not (is_logged or isinstance(error, ToolError)):
                log.warning("Tool %r failed: %r", params.name, error, exc_info=True)
            return _to_mcp_result(f"Error: {describe_error(error)}", is_error=True)

    async def _get_approval(self, tool: BaseTool, arguments: dict[str, Any]) -> None:
        """Raises to refuse, so a predicate or an approver that breaks refuses too."""
        parameters, needed = tool._parameters, tool.requires_approval
        parsed = parameters.parse(arguments)
        if callable(needed) and not await maybe_await(
            needed(copy.deepcopy(parameters.values(parsed)))
        ):
            return
        if (approver := self._approver) is None:
            raise ToolError(
                f"{tool.name} was not run: it needs approval, and this server has no approver."
            )
        call = _HeldCall(uuid.uuid4().hex[:16], tool.name, copy.deepcopy(parameters.given(parsed)))
        async with self._approver_lock:
            # On a thread, a sync approver can wait for a person without stalling other calls.
            asked = approver(call) if is_async(approver) else run_in_thread(lambda: approver(call))
            decision = await maybe_await(asked)
        if decision is not True:
            reason = getattr(decision, "reason", "")
            raise ToolError(f"{tool.name} was not approved. {reason}".strip())


@contextlib.asynccontextmanager
async def _sending_progress(request: Request, context: ToolContext) -> AsyncIterator[None]:
    """Passes on `context.update()`, from any thread, in order and ahead of the result."""
    loop, counter = asyncio.get_running_loop(), itertools.count(1)
    sending: list[asyncio.Task[None]] = []
    in_order, is_open = asyncio.Lock(), True

    async def send(update: AgentToolResult) -> None:
        async with in_order:
            await request.session.report_progress(
                next(counter), None, blocks_as_text(update.content)
            )

    def start(update: AgentToolResult) -> None:
        if is_open:
            sending.append(loop.create_task(send(update)))

    context.on_update = lambda update: call_soon(loop, lambda: start(update))
    try:
        yield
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
        input_schema=tool.definition.to_json_schema(),
        # Only this hint follows from a flag. Hosts assume the worst for the others.
        annotations=types.ToolAnnotations(idempotent_hint=True) if tool.idempotent else None,
    )


def _to_mcp_result(value: Any, is_error: bool = False) -> types.CallToolResult:
    blocks = to_result(value).content
    result = types.CallToolResult(
        content=list(map(_as_mcp_block, blocks)),
        is_error=is_error or (isinstance(value, ToolResult) and not value.success),
    )
    is_data = isinstance(value, dict | BaseModel) and not isinstance(
        value, AgentToolResult | Content
    )
    # A result that was cut has a second block, which says so. It gets no structured copy.
    if is_data and len(blocks) == 1 and isinstance(to_plain(value), dict):
        result.structured_content = json.loads(
            blocks_as_text(blocks)
        )  # The text has no lone surrogates.
    return result


def _as_mcp_block(block: Content) -> types.ContentBlock:
    if isinstance(block, TextContent):
        return types.TextContent(text=block.text)
    if isinstance(block, ImageContent) or block._kind == "image":
        return types.ImageContent(data=block.data, mime_type=block.mime_type)
    if block._kind == "audio":
        return types.AudioContent(data=block.data, mime_type=block.mime_type)
    uri = f"file:///{quote(block.name or 'file')}"
    return types.EmbeddedResource(
        resource=types.TextResourceContents(uri=uri, mime_type=block.mime_type, text=block._text)
        if block._kind == "text"
        else types.BlobResourceContents(uri=uri, mime_type=block.mime_type, blob=block.data)
    )
