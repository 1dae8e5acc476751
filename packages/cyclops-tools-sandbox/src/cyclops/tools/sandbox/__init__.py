"""A tool that runs JavaScript in a sandbox."""

from cyclops.toolkit import BaseTool
from cyclops.tools.sandbox._sandboxed_js import SandboxedJsParameters, sandboxed_js_tool

__all__ = ["SandboxedJsParameters", "sandboxed_js_tool"]


def _ready_tools() -> list[BaseTool]:
    return [sandboxed_js_tool()]
