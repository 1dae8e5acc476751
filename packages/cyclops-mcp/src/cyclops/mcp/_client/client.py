"""The client of one MCP server."""

import asyncio
import json
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack, cast

import httpx2
import mcp
from mcp import types
from mcp.shared.dispatcher import ProgressFnT
from pydantic_core import from_json, to_jsonable_python

from cyclops.mcp._client.connection import Connection
from cyclops.mcp._client.http_peer import HttpPeer
from cyclops.mcp._client.io_loop import io_thread, run_on_io_loop
from cyclops.mcp._client.listing import Kind, list_all
from cyclops.mcp._client.paused_questions import call_with_pauses
from cyclops.mcp._client.peer import MCPConnectionError, Peer
from cyclops.mcp._client.questions import OnElicitation
from cyclops.mcp._client.read_only import unless_new_link
from cyclops.mcp._client.required_pages import call_after_pages, is_about_pages
from cyclops.mcp._client.resource_tools import resource_tools
from cyclops.mcp._client.stdio_peer import PathText, StdioPeer
from cyclops.mcp._client.tool import MCPClientTool
from cyclops.mcp._client.tool_changes import ToolChanges, listed_tools
from cyclops.mcp._client.tool_list import Selection, ToolList
from cyclops.mcp._results import progress_of, resource_block, text_of, to_block
from cyclops.toolkit import ToolContext, ToolDefinitionError, ToolError, ToolOptions, to_plain
from cyclops.toolkit._addons import Content, call_soon, clean_text, describe_error, log, process_key

T = TypeVar("T")

_TOOL_FIELDS = ("name", "description", "input_schema")


class MCPClient:
    """A connection to one MCP server, usable from any task, event loop or thread.

    `timeout_ms` is how long a call may go without an answer or progress. 0 sets no limit.
    `on_elicitation(question)` answers a server's questions to the user. With `can_pause`, a
    question pauses the agent's run instead, if the server's revision allows that.

        async with MCPClient() as client:
            await client.connect_stdio(["npx", "-y", "some-server"])
            agent = Agent(config, await client.tools())
    """

    def __init__(
        self,
        *,
        connect_timeout_ms: float = 60_000,
        timeout_ms: float = 120_000,
        on_elicitation: OnElicitation | None = None,
        can_pause: bool = False,
    ) -> None:
        for name, limit in (("connect_timeout_ms", connect_timeout_ms), ("timeout_ms", timeout_ms)):
            if not (isinstance(limit, int | float) and limit >= 0):
                raise ToolDefinitionError(f"{name} must be 0 or more, not {limit!r}.")
        self._settings = connect_timeout_ms, timeout_ms, on_elicitation, can_pause
        self._last_connection: Connection | None = None

    @property
    def is_connected(self) -> bool:
        """False before connecting, after `disconnect()`, and once a server's process has ended."""
        return self._connection is not None and self._connection.is_open

    @property
    def instructions(self) -> str:
        """What the server says about how to use it, for a system prompt. It may be empty."""
        return self._connection.instructions if self._connection else ""

    async def connect_stdio(
        self,
        command: Sequence[PathText],
        env: Mapping[str, str] | None = None,
        *,
        cwd: PathText | None = None,
    ) -> None:
        """Start a server. It gets `env` laid over PATH, HOME and a few more, and no API keys."""
        await self._connect(StdioPeer(command, env, cwd))

    async def connect_http(
        self, url: str, headers: Mapping[str, str] | None = None, *, auth: httpx2.Auth | None = None
    ) -> None:
        """Connect over streamable HTTP or, where that is all the server has, the older SSE.

        `auth` signs in, with one of the classes in `mcp.client.oauth`.
        """
        await self._connect(HttpPeer(url, headers, auth))

    async def disconnect(self) -> None:
        """Close the connection and end the server's processes. Safe to repeat."""

        # The connection is looked up on the I/O loop, so that one still being opened is closed too.
        async def close() -> None:
            if self._connection:
                await self._connection.close()

        await run_on_io_loop(close())

    async def list_tools(self) -> list[dict[str, Any]]:
        """Each tool's `name`, `description` and `input_schema`."""
        listed = await run_on_io_loop(listed_tools(self._require_connection()))
        return [{key: entry[key] for key in _TOOL_FIELDS} for entry in listed.values()]

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> str:
        """The result as text. Raises `ToolError` if the server flags it as an error."""
        return text_of(await self._call(name, arguments or {}))

    async def tools(
        self,
        *,
        prefix: str = "",
        include: Iterable[str] | None = None,
        resources: bool = False,
        **options: Unpack[ToolOptions],
    ) -> ToolList["MCPClient"]:
        """The server's tools, for an agent. `prefix="fs"` turns `read` into `fs_read`.

        `include` takes the server's own names. `resources` adds tools that list and read those.
        The options, such as `sensitive=False`, go to all. The list follows the server's changes.
        """
        tools = ToolList[MCPClient]()
        await self._add_tools(tools, prefix, include, resources, options)
        return tools

    async def list_resources(self) -> list[dict[str, Any]]:
        """Each resource's `uri`, `name`, `description` and `mime_type`."""
        return await self._list("resources", "uri", "name", "description", "mime_type")

    async def list_resource_templates(self) -> list[dict[str, Any]]:
        """Each template's `uri_template`, `name`, `description` and `mime_type`."""
        fields = "uri_template", "name", "description", "mime_type"
        return await self._list("resource_templates", *fields)

    async def read_resource(self, uri: str) -> list[Content]:
        """A resource as text, image and file blocks. Raises `ToolError` if the server refuses."""
        uri = clean_text(str(uri))
        result = await self._fetch("resources/read", lambda client: client.read_resource(uri))
        return [resource_block(item, asked=uri) for item in result.contents]

    async def list_prompts(self) -> list[dict[str, Any]]:
        """Each `name`, `description` and `arguments` (`name`, `description`, `required`)."""
        prompts = await self._list("prompts", "name", "description", "arguments")
        for prompt in prompts:
            prompt["arguments"] = [
                {"name": a.name, "description": a.description or "", "required": bool(a.required)}
                for a in prompt["arguments"]
            ]
        return prompts

    async def get_prompt(
        self, name: str, arguments: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """A prompt as tainted chat dicts. Raises `ToolError` if the server refuses."""
        texts = {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in to_plain(dict(arguments or {})).items()
            if value is not None
        }
        result = await self._fetch(
            "prompts/get", lambda client: client.get_prompt(clean_text(name), texts)
        )
        source = f"{self._require_connection().peer.name}:{name}"
        messages: list[dict[str, Any]] = []
        for message in result.messages:  # The protocol has one block to a message.
            if not messages or messages[-1]["role"] != message.role:
                messages.append({"role": message.role, "content": [], "taint": [source]})
            messages[-1]["content"].append(to_block(message.content))
        return messages

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.disconnect()

    @property
    def _connection(self) -> Connection | None:
        # A forked child must not use the connection that it inherited from its parent.
        return (
            self._last_connection
            if self._last_connection and self._last_connection.process == process_key()
            else None
        )

    async def _connect(self, peer: Peer) -> None:
        async def open_connection() -> None:
            if self._connection and not self._connection.is_closed:
                raise MCPConnectionError(
                    f"This client is already connected to {self._connection.peer.name!r}. "
                    "Disconnect it first, or use another MCPClient."
                )
            connection = self._last_connection = Connection(peer, *self._settings)
            self._tool_changes = ToolChanges(connection)
            weakref.finalize(self, call_soon, io_thread.get().loop, connection.end).atexit = False
            await connection.open()

        await run_on_io_loop(open_connection())

    def _require_connection(self) -> Connection:
        if self._connection is None:
            raise MCPConnectionError(
                "Not connected to an MCP server. Call connect_stdio() or connect_http() first."
            )
        return self._connection

    async def _add_tools(
        self,
        tools: ToolList["MCPClient"],
        prefix: str,
        include: Iterable[str] | None,
        resources: bool,
        options: ToolOptions,
    ) -> None:
        server, changes = self._require_connection().peer.name, self._tool_changes
        listed = await run_on_io_loop(changes.list_and_follow())
        names = [include] if isinstance(include, str) else include
        wanted = None if names is None else list(dict.fromkeys(names))
        if missing := [name for name in wanted or () if name not in listed]:
            raise ToolDefinitionError(
                f"The MCP server {server!r} has no tool named "
                f"{', '.join(map(repr, missing))}. It has: {', '.join(listed) or 'none'}."
            )
        if prefix and not prefix.endswith(("_", "-", ".")):
            prefix += "_"

        def make(entry: dict[str, Any]) -> MCPClientTool | None:
            tool = MCPClientTool(None, self, *(entry[key] for key in _TOOL_FIELDS))
            tool._result_schema = entry["output_schema"] or {"type": "string"}
            if entry["needs_task"]:
                log.warning(
                    "The tool %r of the MCP server %r is left out: it runs only as a task",
                    *(tool.name, server),
                )
                return None
            try:
                _ = tool.definition
            # A tool with a bad schema would make every model request fail.
            except Exception as error:
                log.warning(
                    "The tool %r of the MCP server %r is left out: its schema is not valid (%s)",
                    *(tool.name, server, describe_error(error)),
                )
                return None
            if entry["is_read_only"]:
                tool = tool.with_options(sensitive=unless_new_link(tool.parameters_schema))
            return tool.with_options(name=prefix + tool.name, **options)

        async def follow() -> None:
            selection = Selection(tools, wanted, make)
            selection.update(listed)
            for tool in resource_tools(self) if resources else ():
                if tool.name not in listed:  # The server's own tool of that name comes first.
                    named = tool.with_options(name=prefix + tool.name, **options)
                    tools.append(cast(MCPClientTool, named))
            tools.clients[server] = self
            changes.add(selection)

        # Lists change only on the I/O loop, so no two changes collide.
        await run_on_io_loop(follow())

    async def _list(self, kind: Kind, *fields: str) -> list[dict[str, Any]]:
        items = await run_on_io_loop(list_all(self._require_connection(), kind))
        return [{field: getattr(item, field) or "" for field in fields} for item in items]

    async def _fetch(self, method: str, send: Callable[[mcp.Client], Awaitable[T]]) -> T:
        fetching = self._require_connection().call(
            method, lambda client, _: send(client), asyncio.get_running_loop(), has_effects=False
        )
        return (await run_on_io_loop(fetching))[0]

    async def _call(
        self, name: str, arguments: Mapping[str, Any], context: ToolContext | None = None
    ) -> types.CallToolResult:
        connection, caller = self._require_connection(), asyncio.get_running_loop()
        name, plain = clean_text(name), _json_arguments(arguments)

        async def request(send: Callable[[mcp.Client, ProgressFnT], Awaitable[Any]]) -> Any:
            on_progress = (lambda *r: context.update(progress_of(*r))) if context else None
            result, lateness = await connection.call(name, send, caller, on_progress)
            await self._tool_changes.settled()
            if isinstance(result, types.CallToolResult) and result.is_error:
                reason = text_of(result) or f"{name} failed, and the server did not say why."
                raise ToolError(connection.peer.redacted(reason) + lateness)
            return result

        def one_round(answers: dict[str, Any] | None, state: str | None) -> Awaitable[Any]:
            return request(
                lambda client, progress: client.session.call_tool(
                    name,
                    plain,
                    progress_callback=progress,
                    input_responses=answers,
                    request_state=state,
                    allow_input_required=True,
                )
            )

        in_run, resumed = (context._in_run, context._resumed) if context else (None, None)
        after_page, resumed = (resumed, None) if is_about_pages(resumed) else (None, resumed)
        if resumed and connection.is_open and not connection.is_modern:
            raise ToolError("The user's answer was not sent: this client needs can_pause=True.")
        can_pause = bool(in_run and in_run.can_pause and connection.can_pause)

        def call() -> Awaitable[types.CallToolResult]:
            if resumed or (can_pause and connection.is_modern):
                return call_with_pauses(one_round, connection.peer, resumed)
            return request(lambda client, p: client.call_tool(name, plain, progress_callback=p))

        ask = connection.asking_on(caller)
        return await run_on_io_loop(
            call_after_pages(call, connection.peer, ask, can_pause, after_page)
        )


def _json_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Make the arguments encodable, because a lone surrogate would end the whole connection."""
    try:
        text = json.dumps(
            dict(arguments), ensure_ascii=False, allow_nan=False, default=to_jsonable_python
        )
        plain: dict[str, Any] = from_json(clean_text(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The arguments cannot be sent as a JSON object: {error}") from None
    return plain
