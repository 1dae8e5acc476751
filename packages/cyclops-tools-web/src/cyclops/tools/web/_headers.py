"""Checking headers. No message here repeats a value, which may be a credential."""

import re
from collections.abc import Mapping

from cyclops.toolkit import ToolDefinitionError, ToolError

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[\t\x20-\x7e]*")
_SET_BY_THE_TOOL = {"content-length", "transfer-encoding", "accept-encoding", "connection"}
# These would take a request past allowed_hosts or allowed_methods.
_REROUTING = {"host", "upgrade", "x-http-method", "x-http-method-override", "x-method-override"}


def configured_value(setting: str, value: object) -> str:
    """Check a header's value, and strip it, since a key read from a file ends in a line break."""
    if not isinstance(value, str) or not _VALUE.fullmatch(value.strip()):
        raise ToolDefinitionError(f"{setting} must be one line of printable ASCII text.")
    return value.strip()


def configured_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if not all(isinstance(name, str) and _NAME.fullmatch(name) for name in headers):
        raise ToolDefinitionError("A name in default_headers is not a valid header name.")
    return {
        name.lower(): configured_value(f"default_headers[{name!r}]", value)
        for name, value in headers.items()
        if name.lower() not in _SET_BY_THE_TOOL
    }


def merged_headers(chosen: Mapping[str, str], configured: Mapping[str, str]) -> dict[str, str]:
    """Merge the model's headers with the operator's, which win."""
    reserved = _SET_BY_THE_TOOL | {_normalized_name(name) for name in configured}
    kept = {}
    for name, value in chosen.items():
        if not _NAME.fullmatch(name) or not _VALUE.fullmatch(value):
            raise ToolError(f"The header {name[:100]!r} must be one line of printable ASCII text.")
        if _normalized_name(name) in reserved:
            continue
        if _normalized_name(name) in _REROUTING:
            raise ToolError(f"The header {name!r} may not be set. Leave it out.")
        kept[name.lower()] = value.strip()
    return kept | dict(configured)


def _normalized_name(name: str) -> str:
    return name.lower().replace("_", "-")  # CGI and WSGI servers do not tell the two apart.
