"""The entries of an `mcpServers` list, checked and with their variables filled in."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError
from pydantic.alias_generators import to_camel

from cyclops.mcp._client.config_file import read_config
from cyclops.mcp._client.http_peer import HttpPeer
from cyclops.mcp._client.peer import Peer
from cyclops.mcp._client.stdio_peer import PathText, StdioPeer
from cyclops.toolkit import ToolDefinitionError
from cyclops.toolkit._errors import describe_problems
from cyclops.toolkit._log import log

_MAX_SERVERS = 100
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*+)(?::-([^{}]*+))?\}|\$\{input:[^{}]*+\}")


class Entry(BaseModel):
    model_config = ConfigDict(
        extra="allow",
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    description: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str | StrictBool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    prefix: str | None = None
    include: list[str] | None = None
    taints: StrictBool = True
    sensitive: StrictBool = True
    requires_approval: StrictBool = False
    connect_timeout_ms: float | None = Field(None, ge=0)
    timeout_ms: float | None = Field(None, ge=0)


@dataclass
class ConfiguredServer:
    peer: Peer
    entry: Entry


def servers_in(config: PathText | Mapping[str, Any]) -> list[ConfiguredServer]:
    """Every entry is checked before any server starts."""
    if isinstance(config, Mapping):
        source, data = "The MCP configuration", config
    else:
        source, data = os.fspath(config), read_config(Path(config))
    entries = data.get("mcpServers", data.get("servers")) if isinstance(data, Mapping) else None
    if not isinstance(entries, Mapping):
        shape = '{"mcpServers": {"NAME": {"command": "...", "args": []}}}'
        raise ToolDefinitionError(f"{source} must have the form {shape}.")
    servers = []
    for name, given in entries.items():
        try:
            if not isinstance(given, Mapping):
                raise ToolDefinitionError('It must be an object with "command" or "url".')
            if not isinstance(disabled := given.get("disabled", False), bool):
                raise ToolDefinitionError('"disabled" must be true or false.')
            if not disabled:
                servers.append(_configured_server(name, given))
        except (ValidationError, ToolDefinitionError) as error:
            problem = (
                f"{describe_problems(error)}." if isinstance(error, ValidationError) else error
            )
            raise ToolDefinitionError(f"{source}, server {name!r}: {problem}") from None
    if len(servers) > _MAX_SERVERS:
        raise ToolDefinitionError(f"{source} lists over {_MAX_SERVERS} servers. Disable some.")
    return servers


def _configured_server(name: str, given: Mapping[str, Any]) -> ConfiguredServer:
    entry = Entry.model_validate({k: v for k, v in given.items() if v is not None})
    if ignored := [key for key in entry.model_extra or () if key != "disabled" and given[key]]:
        log.warning("Ignored for the MCP server %r: %s", name, ", ".join(ignored))
    if entry.type == "sse":
        raise ToolDefinitionError(
            'The older SSE transport is not supported. Use "type": "http", often at /mcp.'
        )
    if bool(entry.command) == bool(entry.url):
        raise ToolDefinitionError('It needs either "command" or "url".')
    used: dict[str, str] = {}

    def fill(text: str | bool) -> str:
        if isinstance(text, bool):
            return str(text).lower()
        return _VARIABLE.sub(lambda found: _variable_value(found, used), text)

    peer: Peer
    if entry.url:
        peer = HttpPeer(fill(entry.url), {k: fill(v) for k, v in entry.headers.items()})
    else:
        program, cwd = (os.path.expanduser(fill(t)) for t in (entry.command, entry.cwd))  # noqa: PTH111
        env = {key: fill(value) for key, value in entry.env.items()}
        peer = StdioPeer([program, *map(fill, entry.args)], env, cwd or None)
    peer.name = name
    peer.secrets |= {f"${variable}": value for variable, value in used.items()}
    return ConfiguredServer(peer, entry)


def _variable_value(found: re.Match[str], used: dict[str, str]) -> str:
    variable, default = found.groups()
    if variable is None:
        raise ToolDefinitionError(f"Only an editor can ask for {found[0]}. Use ${{VARIABLE}}.")
    if default is not None and not os.environ.get(variable):
        return default
    if variable not in os.environ:
        raise ToolDefinitionError(
            f"The variable {variable} is not set. Set it, or write ${{{variable}:-DEFAULT}}."
        )
    return used.setdefault(variable, os.environ[variable])
