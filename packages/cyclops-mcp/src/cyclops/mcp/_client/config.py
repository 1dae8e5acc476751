"""The entries of an `mcpServers` list, checked and with their variables filled in."""

import contextlib
import io
import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictBool, ValidationError
from pydantic.alias_generators import to_camel

from cyclops.mcp._client.config_file import read_config, read_text
from cyclops.mcp._client.http_peer import HttpPeer
from cyclops.mcp._client.oauth_entry import OAuthEntry
from cyclops.mcp._client.peer import Peer
from cyclops.mcp._client.sign_in import SavedLogin
from cyclops.mcp._client.stdio_peer import PathText, StdioPeer
from cyclops.toolkit import ToolDefinitionError
from cyclops.toolkit._addons import describe_problems, log

_MAX_SERVERS = 100
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*+|/)(?::-([^{}]*+))?\}|\$\{input:[^{}]*+\}")
_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|sh|rb|php|ps1|jar)$")
_SWITCHES = ("disabled", "enabled")
_EDITOR_FOLDERS = (".vscode", ".cursor")

# Otherwise dotenv would print its warnings.
logging.getLogger("dotenv").addHandler(logging.NullHandler())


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
    env_file: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    oauth: Any = None
    headers: dict[str, str] = {}
    prefix: str | None = None
    include: list[str] | None = None
    resources: StrictBool | None = None
    taints: StrictBool = True
    sensitive: StrictBool | None = None
    requires_approval: StrictBool = False
    connect_timeout_ms: float | None = Field(None, ge=0)
    timeout_ms: float | None = Field(None, ge=0)


@dataclass
class ConfiguredServer:
    peer: Peer
    entry: Entry


def servers_in(
    config: PathText | Mapping[str, Any],
    on_invalid: Callable[[str, ToolDefinitionError], object] | None = None,
    on_disabled: Callable[[str], object] = lambda name: None,
) -> list[ConfiguredServer]:
    """Check all entries before any server starts. A bad one raises, or goes to `on_invalid`."""
    if isinstance(config, Mapping):
        file, data = None, config
    else:
        file, data = os.fspath(config), read_config(Path(config))
    source = file or "The MCP configuration"
    entries = _entries_in(data)
    if not isinstance(entries, Mapping):
        shape = '{"mcpServers": {"NAME": {"command": "...", "args": []}}}'
        raise ToolDefinitionError(f"{source} must have the form {shape}.")
    servers = []
    for name, given in entries.items():
        try:
            if not isinstance(given, Mapping):
                raise ToolDefinitionError('It must be an object with "command" or "url".')
            for switch in _SWITCHES:
                if not isinstance(given.get(switch, False), bool):
                    raise ToolDefinitionError(f'"{switch}" must be true or false.')
            if given.get("disabled") or given.get("enabled") is False:
                on_disabled(name)
            else:
                servers.append(_configured_server(name, given, file))
        except (ValidationError, ToolDefinitionError) as error:
            problem = (
                f"{describe_problems(error)}." if isinstance(error, ValidationError) else error
            )
            explained = ToolDefinitionError(f"{source}, server {name!r}: {problem}")
            if on_invalid is None:
                raise explained from None
            on_invalid(name, explained)
    if len(servers) > _MAX_SERVERS:
        raise ToolDefinitionError(f"{source} lists over {_MAX_SERVERS} servers. Disable some.")
    return servers


def files_named_in(config: Path) -> list[Path]:
    """The programs, scripts and `envFile`s of a file's servers, which decide what they run."""
    places, files = _editor_variables(str(config)), []

    def as_path(text: str) -> Path:
        return Path(os.path.expanduser(_VARIABLE.sub(lambda v: places.get(v[1], v[2] or ""), text)))  # noqa: PTH111

    entries = _entries_in(read_config(config))
    for given in entries.values() if isinstance(entries, Mapping) else ():
        # Starting the server will report the error.
        with contextlib.suppress(ValidationError, AttributeError):
            entry = Entry.model_validate({k: v for k, v in given.items() if v is not None})
            words = [entry.command, *filter(_SCRIPT.search, entry.args)]
            files += [Path.cwd() / as_path(entry.cwd) / as_path(word) for word in words]
            files.append(places["workspaceFolder"] / as_path(entry.env_file))
    return files


def _entries_in(data: Any) -> Any:
    if not isinstance(data, Mapping):
        return None
    found = (data[key] for key in ("mcpServers", "servers", "mcp.servers") if key in data)
    # An editor's settings nest the list, and a workspace file nests the settings.
    return next(found, _entries_in(data.get("mcp", data.get("settings"))))


def _editor_variables(file: str | None) -> dict[str, str]:
    folder = Path(file).expanduser().absolute().parent if file else Path.cwd()
    workspace = folder.parent if folder.name in _EDITOR_FOLDERS else folder
    return {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),  # noqa: PTH111
        "pathSeparator": os.sep,
        "/": os.sep,
    }


def _configured_server(name: str, given: Mapping[str, Any], file: str | None) -> ConfiguredServer:
    entry = Entry.model_validate({k: v for k, v in given.items() if v is not None})
    if ignored := [key for key in entry.model_extra or () if key not in _SWITCHES and given[key]]:
        log.warning("Ignored for the MCP server %r: %s", name, ", ".join(ignored))
    if bool(entry.command) == bool(entry.url):
        raise ToolDefinitionError('It needs either "command" or "url".')
    used: dict[str, str] = {}
    places = _editor_variables(file)

    def fill(text: str | bool) -> str:
        if isinstance(text, bool):
            return str(text).lower()
        return _VARIABLE.sub(lambda found: _variable_value(found, places, used), text)

    peer: Peer
    if entry.url:
        headers = {key: fill(value) for key, value in entry.headers.items()}
        peer = HttpPeer(fill(entry.url), headers, is_sse=entry.type == "sse")
        sign_in = _oauth_entry(entry.oauth, fill)
        peer.secrets["clientSecret"] = sign_in.client_secret
        if entry.oauth is not False and not peer.has_credentials:
            peer.auth = SavedLogin(peer.url, headers, sign_in, name, file)
    else:
        program, cwd = (os.path.expanduser(fill(t)) for t in (entry.command, entry.cwd))  # noqa: PTH111
        env = _read_env_file(Path(fill(entry.env_file)), places) if entry.env_file else {}
        env |= {key: fill(value) for key, value in entry.env.items()}
        peer = StdioPeer([program, *map(fill, entry.args)], env, cwd or None)
    peer.name = name
    peer.secrets |= {f"${variable}": value for variable, value in used.items()}
    return ConfiguredServer(peer, entry)


def _oauth_entry(given: Any, fill: Callable[[str], str]) -> OAuthEntry:
    def filled(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: filled(item) for key, item in value.items()}
        return fill(value) if isinstance(value, str) else value

    entry = OAuthEntry.model_validate(given if isinstance(given, Mapping) else {})
    if not entry.issuer:  # A client's id and secret are sent only to an issuer that the file names.
        entry = entry.model_copy(update={"client_secret": ""})
    return OAuthEntry.model_validate(filled(entry.model_dump()))


def _read_env_file(path: Path, places: dict[str, str]) -> dict[str, str]:
    text = read_text(Path(places["workspaceFolder"]) / path.expanduser())
    values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    return {key: value for key, value in values.items() if value is not None}


def _variable_value(found: re.Match[str], places: dict[str, str], used: dict[str, str]) -> str:
    variable, default = found.groups()
    if variable is None:
        raise ToolDefinitionError(f"Only an editor can ask for {found[0]}. Use ${{VARIABLE}}.")
    if variable in places and variable not in os.environ:
        return places[variable]
    if default is not None and not os.environ.get(variable):
        return default
    if variable not in os.environ:
        raise ToolDefinitionError(
            f"The variable {variable} is not set. Set it, or write ${{{variable}:-DEFAULT}}."
        )
    return used.setdefault(variable, os.environ[variable])
