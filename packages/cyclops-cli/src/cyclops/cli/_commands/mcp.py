"""cyclops mcp"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cyclops.cli._config.options import DEFAULT_TOOLS, AllowFile, Json, Tools, Workspace
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note

if TYPE_CHECKING:
    from cyclops.mcp import MCPServer

app = typer.Typer(
    help="Serve tools to an MCP host; list servers and sign in to them.", rich_markup_mode=None
)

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
_ElicitApproval = Annotated[
    bool,
    typer.Option("--elicit-approval", help="Ask the host's user about calls that need approval."),
]
_Files = Annotated[
    list[Path] | None, typer.Option("--mcp", metavar="FILE", help="The file that lists servers.")
]
_Server = Annotated[
    str,
    typer.Argument(metavar="SERVER", help="Its name in --mcp, .mcp.json or mcp.json; or a URL."),
]
_Scopes = Annotated[
    list[str] | None,
    typer.Option("--scope", metavar="NAME", help="A further permission to ask for."),
]
_NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Only print the address to open.")]


@app.command("list")
def list_servers(files: _Files = None, json: Json = False) -> None:
    """Start each configured server, and show its state and its tools."""
    import asyncio

    from cyclops.cli._mcp.accounts import show_servers

    asyncio.run(show_servers(files or [], json))


@app.command()
def login(
    server: _Server, files: _Files = None, scopes: _Scopes = None, no_browser: _NoBrowser = False
) -> None:
    """Sign in to a server, in the browser."""
    import asyncio

    from cyclops.cli._mcp.accounts import log_in

    asyncio.run(log_in(server, files or [], scopes or [], opens_browser=not no_browser))


@app.command()
def logout(server: _Server, files: _Files = None) -> None:
    """Delete a server's tokens, and have them revoked."""
    import asyncio

    from cyclops.cli._mcp.accounts import log_out

    asyncio.run(log_out(server, files or []))


@app.command()
def serve(
    tools: Tools = DEFAULT_TOOLS,
    workspace: Workspace = None,
    allow_file: AllowFile = None,
    http: _Http = False,
    host: _Host = None,
    port: _Port = None,
    origins: _Origins = None,
    elicit_approval: _ElicitApproval = False,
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

    server = _server(tools, workspace, allow_file, elicit_approval)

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


def _server(
    names: str, workspace: Workspace, allow_files: AllowFile, elicit_approval: bool
) -> "MCPServer":
    from importlib.metadata import version

    from cyclops.cli._agent.setup import tools_from
    from cyclops.mcp import MCPServer
    from cyclops.mcp._addons import private_stdout

    with private_stdout():  # A plugin may print as it loads.
        tools = tools_from(names)
    if workspace:
        from cyclops.cli._agent.workspace import file_tools

        tools += file_tools(workspace, disposable=False, allow_files=allow_files)
    if not tools:
        raise UsageError("There is nothing to serve. Give --tools NAMES or --workspace DIR.")
    server = MCPServer(
        "cyclops", version("cyclops-cli"), load_plugins=False, elicit_approval=elicit_approval
    )
    for tool in tools:
        if other := server.tool_registry.get_tool(tool.name):
            raise UsageError(
                f"Two tools are named {tool.name!r}, from {other._owner} and {tool._owner}. "
                "Leave one out."
            )
        server.add_tool(tool)
    return server
