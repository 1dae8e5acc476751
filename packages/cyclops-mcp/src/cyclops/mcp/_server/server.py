"""Tools, resources and prompts as an MCP server."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mcp.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions

from cyclops.mcp._server.approval import Approvals
from cyclops.mcp._server.handlers import Handlers
from cyclops.mcp._server.library import Completions, Library
from cyclops.mcp._server.stdio import private_stdout, serve_stdio
from cyclops.mcp._server.subscriptions import ListKind, Subscriptions
from cyclops.toolkit import BaseTool, PluginManager, ToolRegistry
from cyclops.toolkit._addons import Approver


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Declare in the handshake that the lists may change, which an older client needs."""
        changing = NotificationOptions(
            prompts_changed=True, resources_changed=True, tools_changed=True
        )
        return super().create_initialization_options(changing)


class _AnnouncingRegistry(ToolRegistry):
    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._on_change = on_change

    def register(self, tool: BaseTool) -> None:
        super().register(tool)
        self._on_change()

    def remove_tool(self, name: str) -> bool:
        if was_there := super().remove_tool(name):
            self._on_change()
        return was_there

    def clear(self) -> None:
        super().clear()
        self._on_change()


class MCPServer:
    """Serves its tools, and those of installed `cyclops.toolkits` plugins, to any MCP host.

    A call that `requires_approval` runs only if `approver(call)` returns `True` or an `Approve`.
    With no approver and `elicit_approval=True`, the client's user is asked.
    """

    def __init__(
        self,
        name: str = "cyclops-mcp-server",
        version: str = "0.1.0",
        load_plugins: bool = True,
        *,
        approver: Approver | None = None,
        elicit_approval: bool = False,
    ) -> None:
        self.name, self.version = name, version
        self._subscriptions: list[Subscriptions] = []  # One for each transport being served.
        self.tool_registry: ToolRegistry = _AnnouncingRegistry(lambda: self._announce("tools"))
        self.plugin_manager = PluginManager(self.tool_registry)
        self._approver, self._elicit_approval = approver, elicit_approval
        self._library = Library()
        if load_plugins:
            with private_stdout():
                self.plugin_manager.load_plugins()
                self.plugin_manager.register_tools()

    def add_tool(self, tool: BaseTool) -> None:
        """Serve a tool. It replaces one of the same name."""
        self.tool_registry.register(tool)

    def add_function_tool(self, name: str, description: str, func: Callable[..., Any]) -> None:
        """Serve a sync or async function. Its signature gives the schema."""
        self.tool_registry.register_function(name, description, func)

    def add_resource(
        self,
        uri: str,
        description: str,
        func: Callable[..., Any],
        *,
        name: str | None = None,
        mime_type: str | None = None,
        completions: Completions | None = None,
    ) -> None:
        """Serve what `func` returns: text, bytes, a `FileContent` or JSON data.

        A URI such as `notes://{id}` is a template, whose variables are `func`'s arguments.
        """
        self._library.add_resource(uri, description, func, name, mime_type, completions)
        self._announce("resources")

    def add_prompt(
        self,
        name: str,
        description: str,
        func: Callable[..., Any],
        *,
        completions: Completions | None = None,
    ) -> None:
        """Serve what `func` returns: text, blocks, or dicts with `role` and `content`.

        `completions` gives an argument's values, as a list or as `f(typed, other_arguments)`.
        """
        self._library.add_prompt(name, description, func, completions)
        self._announce("prompts")

    def notify_resource_updated(self, uri: str) -> None:
        """Tell the clients that have subscribed to a resource. Safe from any thread."""
        for subscribers in list(self._subscriptions):
            asyncio.run_coroutine_threadsafe(subscribers.publish(uri), subscribers.loop)

    async def run_stdio(self) -> None:
        """Serve on stdin and stdout until the client leaves. Prints go to stderr meanwhile."""
        with self._protocol_server() as server:
            await serve_stdio(server)

    async def run_http(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        token: str | None = None,
        allowed_origins: Iterable[str] = (),
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Serve streamable HTTP at `/mcp` until cancelled. Beyond loopback, `token` is required.

        `on_ready` gets the URL once clients can connect. Port 0 picks a free one.
        """
        from cyclops.mcp._server.http import serve_http

        with self._protocol_server() as server:
            await serve_http(server, host, port, token, allowed_origins, on_ready)

    def _announce(self, kind: ListKind) -> None:
        for subscribers in list(self._subscriptions):
            asyncio.run_coroutine_threadsafe(
                subscribers.publish_list_change(kind), subscribers.loop
            )

    @contextlib.contextmanager
    def _protocol_server(self) -> Iterator[Server[Any]]:
        self.tool_registry.get_definitions()  # A bad signature fails here, not in a client's list.
        handlers = Handlers(self.tool_registry, Approvals(self._approver, self._elicit_approval))
        library, subscriptions = self._library, Subscriptions(self._library)
        # A handler declares a capability, so only those that have something to give are set.
        offered: dict[str, Any] = {}
        if library.resources:
            offered |= {
                "on_list_resources": subscriptions.remembering_client(library.list_resources),
                "on_list_resource_templates": library.list_templates,
                "on_read_resource": library.read_resource,
                "on_subscribe_resource": subscriptions.subscribe,
                "on_unsubscribe_resource": subscriptions.unsubscribe,
            }
        if library.prompts:
            offered |= {
                "on_list_prompts": subscriptions.remembering_client(library.list_prompts),
                "on_get_prompt": library.get_prompt,
            }
        if offered:
            offered["on_completion"] = library.complete
        self._subscriptions.append(subscriptions)
        try:
            yield _Server(
                self.name,
                version=self.version,
                get_tool_input_schema=handlers.input_schema,
                on_list_tools=subscriptions.remembering_client(handlers.list_tools),
                on_subscriptions_listen=subscriptions.listen,
                on_call_tool=handlers.call_tool,
                **offered,
            )
        finally:
            self._subscriptions.remove(subscriptions)
            handlers.waiting.cancel_all()
