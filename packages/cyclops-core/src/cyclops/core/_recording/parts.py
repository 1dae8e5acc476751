"""A request as parts, each of which a file holds once: settings, prompt, tools and messages."""

import hashlib
import re
from typing import Any

from cyclops.core._data.messages import AgentMessage, Json, ToolResultMessage
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import to_plain

_ABOUT_ACCESS = re.compile(
    r"key|secret|auth|header|passw|credential|cookie|token(?!s)|url|base|endpoint", re.IGNORECASE
)


def opening_parts(request: ModelRequest) -> list[Json]:
    """The parts of a request before its messages. Addresses and keys are left out."""
    settings = {
        "temperature": request.temperature,
        "max_tokens": request.max_tokens,
        "thinking_level": request.thinking_level,
        "model_params": _without_access(to_plain(request.model.model_params)),
        "provider_tools": _without_access(to_plain(request.provider_tools)),
        "tool_mode": None if request.tool_mode == "auto" else request.tool_mode,
        "tool_choice": None if request.may_call_tools else "none",
        "output_schema": request.output_schema,
    }
    given = {name: value for name, value in settings.items() if value not in (None, {}, [])}
    tools = [
        {"tool": tool.name, "description": tool.description, "parameters": tool.parameters_schema}
        for tool in request.tools
    ]
    prompt = [{"system_prompt": request.system_prompt}] if request.system_prompt else []
    return [{"model": str(request.model), **given}, *prompt, *tools]


def message_part(message: AgentMessage) -> Json:
    """What the model reads of a message, which leaves out its time, taint and `details`."""
    given = message.content
    content = [given] if isinstance(given, str) else list(map(_block, given))
    body = content[0] if len(content) == 1 else content
    if isinstance(message, ToolResultMessage):
        kind = "error" if message.is_error else "result"
        return {kind: body, "of": message.tool_name, "call": message.tool_call_id}
    return {message.role: body}


def _block(block: Any) -> Any:
    if block.type == "text":
        return block.text
    if block.type == "thinking":
        return {"thinking": block.thinking}
    if block.type == "toolCall":
        return {"call": block.id, "of": block.name, "arguments": block.arguments}
    if block.type == "provider":
        return {"provider": block.data}
    data = block.data or getattr(block, "url", None) or getattr(block, "file_id", None) or ""
    return {block.type: block.mime_type, "sha256": hashlib.sha256(data.encode()).hexdigest()}


def _without_access(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_access, value))
    if isinstance(value, dict):
        return {k: _without_access(v) for k, v in value.items() if not _ABOUT_ACCESS.search(k)}
    return value
