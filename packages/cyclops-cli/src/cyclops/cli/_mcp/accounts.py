"""What `cyclops mcp list`, `login` and `logout` do."""

import asyncio
import contextlib
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcp.client.oauth import OAuthError

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note, one_line, shortened, write, write_json
from cyclops.mcp._addons import ConfiguredServer, Group, SavedLogin, servers_in
from cyclops.toolkit import CyclopsError

_USUAL_FILES = (Path(".mcp.json"), Path("mcp.json"))


async def show_servers(files: list[Path], json: bool) -> None:
    # Listing runs the file's commands, so a file that the user has not named is never used.
    if not files:
        example = next(filter(Path.exists, _USUAL_FILES), "FILE")
        raise UsageError(f"Name the file whose servers to start: cyclops mcp list --mcp {example}")
    unstarted: list[dict[str, Any]] = []

    def leave_out(name: str, error: Exception | None = None) -> None:
        unstarted.append(_row(name, "invalid" if error else "disabled", error))

    servers = [s for file in dict.fromkeys(files) for s in servers_in(file, leave_out, leave_out)]
    rows = [*await asyncio.gather(*map(_inspect, servers)), *unstarted]
    if json:
        write_json(rows)
        return
    for row in rows:
        lines = [f"  {one_line(row['error'])}"] if row["error"] else []
        for tool in row["tools"]:
            lines.append("  " + shortened(one_line(f"{tool['name']} - {tool['description']}"), 98))
        heading = f"{one_line(row['name'])}: {row['state']}"
        if row["state"] == "connected":
            count = len(row["tools"])
            heading += f", {count} {'tool' if count == 1 else 'tools'}"
        write("".join(f"{line}\n" for line in [heading, *lines]))
    if not rows:
        note("No servers are configured.")


async def log_in(name: str, files: list[Path], scopes: list[str], opens_browser: bool) -> None:
    async def open_url(url: str) -> None:
        note(f"To sign in, open {url}")
        if opens_browser:  # Some browsers return only once they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    server, login = _find_login(name, files)
    with _explain_oauth_errors(server):
        await login.log_in(open_url, scopes)
    note(f"Signed in to {server.peer.name}.")


async def log_out(name: str, files: list[Path]) -> None:
    server, login = _find_login(name, files)
    with _explain_oauth_errors(server):
        if not await login.has_tokens():
            note(f"You are not signed in to {server.peer.name}.")
        elif await login.log_out():
            note(f"Signed out of {server.peer.name}.")
        else:
            note(f"Signed out of {server.peer.name} here. The server has not revoked the tokens.")


async def _inspect(server: ConfiguredServer) -> dict[str, Any]:
    name = server.peer.name
    try:
        async with Group([server], skip_failed=False, resources=True) as tools:
            listed = [{"name": tool.name, "description": tool.description} for tool in tools]
            return _row(name, "connected") | {"tools": listed}
    except CyclopsError as error:
        return _row(name, "needs sign-in" if "cyclops mcp login" in str(error) else "failed", error)


def _row(name: str, state: str, error: Exception | None = None) -> dict[str, Any]:
    return {"name": name, "state": state, "error": error and str(error), "tools": []}


def _find_login(name: str, files: list[Path]) -> tuple[ConfiguredServer, SavedLogin]:
    def raise_if_wanted(server_name: str, error: Exception) -> None:
        if server_name == name:
            raise error

    if name.lower().startswith(("http://", "https://")):
        (server,) = servers_in({"mcpServers": {"the server": {"url": name}}})
    else:
        files = files or list(filter(Path.exists, _USUAL_FILES))
        servers = {s.peer.name: s for file in files for s in servers_in(file, raise_if_wanted)}
        if name not in servers:
            known = f"There are: {', '.join(servers)}." if servers else "Give --mcp FILE."
            raise UsageError(f"No MCP server is named {name!r}. {known}")
        server = servers[name]
    login = getattr(server.peer, "auth", None)
    if not isinstance(login, SavedLogin) or not login.needs_a_person:
        raise UsageError(
            f"{server.peer.name} takes no sign-in: it is a local program, or its entry has "
            'credentials or "oauth": false.'
        )
    return server, login


@contextlib.contextmanager
def _explain_oauth_errors(server: ConfiguredServer) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise server.peer.connection_error(server.peer.describe_failure(error)) from None
