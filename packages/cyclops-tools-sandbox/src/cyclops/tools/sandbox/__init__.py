"""Tools that run JavaScript and shell commands in a sandbox."""

from cyclops.toolkit import BaseTool
from cyclops.tools.sandbox._code_tool import code_tool
from cyclops.tools.sandbox._sandboxed_js import SandboxedJsParameters, sandboxed_js_tool
from cyclops.tools.sandbox._shell import ShellParameters, shell_tool

__all__ = [
    "SandboxedJsParameters",
    "ShellParameters",
    "code_tool",
    "sandboxed_js_tool",
    "shell_tool",
]


def _ready_tools() -> list[BaseTool]:
    return [sandboxed_js_tool()]
