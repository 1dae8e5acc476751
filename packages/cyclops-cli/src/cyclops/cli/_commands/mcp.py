"""cyclops mcp"""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from cyclops.cli._failures import UsageError
from cyclops.cli._options import DEFAULT_TOOLS, Tools, Workspace
from cyclops.cli._terminal import note

if TYPE_CHECKING:
    from cyclops.mcp import MCPServer

app = typer.Typer(help="Serve tools to an MCP host.", rich_markup_mode=None)

_Http = Annotated[bool, typer.Option("--http", help="Serve streamable HTTP in place of stdio.")]
_Host = Annotated[
    str | None,
    typer.Option(
        "--host",
        metavar="ADDRESS",
        help="By default 127.0.0.1. Beyond loopback, set a bearer token in CYCLOPS_MCP_TOKEN.",
    ),
]
_Port = Annotated[
    int | None,
    typer.Option("--port", metavar="N", min=0, max=65535, help="By default 8000. 0 picks one."),
]
_Origins = Annotated[
    list[str] | None,
    typer.Option("--allow-origin", metavar="URL", help="A web page that may call the server."),
]


@app.command()
def serve(
    tools: Tools = DEFAULT_TOOLS,
    workspace: Workspace = None,
    http: _Http = False,
    host: _Host = None,
    port: _Port = None,
    origins: _Origins = None,
) -> None:
    """Serve tools and packs to an MCP host, on stdio or over HTTP."""
    if http and workspace:
        raise UsageError(
            "--workspace is for stdio only: over HTTP, one client's reads would unlock another's "
            "edits."
        )
    if not http and (host, port, origins or None) != (None, None, None):
        raise UsageError("--host, --port and --allow-origin need --http.")
    import asyncio

    server = _server(tools, workspace)

    def announce(where: str) -> None:
        note(f"Serving {', '.join(server.tool_registry.list_tools())} on {where}")

    if http:
        serving = server.run_http(
            "127.0.0.1" if host is None else host,
            8000 if port is None else port,
            token=os.environ.get("CYCLOPS_MCP_TOKEN"),
            allowed_origins=origins or (),
            on_ready=announce,
        )
    else:
        announce("stdio")
        serving = server.run_stdio()
    asyncio.run(serving)


def _server(names: str, workspace: Workspace) -> "MCPServer":
    from importlib.metadata import version

    from cyclops.cli._agents import tools_from
    from cyclops.mcp import MCPServer
    from cyclops.mcp._server.stdio import private_stdout

    with private_stdout():  # A plugin may print as it loads.
        tools = tools_from(names)
    if workspace:
        from cyclops.cli._workspace import file_tools

        tools += file_tools(workspace, disposable=False)
    if not tools:
        raise UsageError("There is nothing to serve. Give --tools NAMES or --workspace DIR.")
    server = MCPServer("cyclops", version("cyclops-cli"), load_plugins=False)
    for tool in tools:
        if other := server.tool_registry.get_tool(tool.name):
            raise UsageError(
                f"Two tools are named {tool.name!r}, from {other._owner} and {tool._owner}. "
                "Leave one out."
            )
        server.add_tool(tool)
    return server
