"""The MCP servers behind `--mcp`: their tools, instructions, prompts and questions."""

import asyncio
import re
import shlex
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclops.cli._terminal import approval, forms
from cyclops.cli._terminal.output import note
from cyclops.toolkit import BaseTool, CyclopsError

if TYPE_CHECKING:
    from cyclops.mcp import MCPClient
    from cyclops.mcp._addons import ToolList

_MAX_INSTRUCTION_CHARS = 10_000
_COMMAND = re.compile(r"/([^\s:/]+):(\S+)\s*(.*)", re.DOTALL)


class McpServers:
    def __init__(self) -> None:
        self.read_line: forms.ReadLine = approval.read_line
        self.uses_terminal = True  # `serve` turns this off, since its users are in a browser.
        self._form_lock = asyncio.Lock()
        self._tool_lists: list[ToolList[MCPClient]] = []
        self._initial_tools: list[BaseTool] = []

    async def start(self, files: Iterable[Path], stack: AsyncExitStack) -> None:
        for file in dict.fromkeys(files):
            from cyclops.mcp import tools_from_config

            ask = self.ask if self.uses_terminal and approval.can_ask() else None
            group = tools_from_config(
                file, skip_failed=True, resources=True, on_elicitation=ask, can_pause=True
            )
            self._tool_lists.append(await stack.enter_async_context(group))
        self._initial_tools = [tool for tools in self._tool_lists for tool in tools]

    @property
    def tools(self) -> list[BaseTool]:
        """The servers' tools as they were at start-up."""
        return self._initial_tools

    async def ask(self, question: dict[str, Any]) -> dict[str, Any] | None:
        async with self._form_lock:  # Two servers may ask at once.
            return await forms.fill_in(question, self.read_line)

    def with_instructions(self, system_prompt: str | None) -> str | None:
        parts = [
            f"The MCP server {name} says how to use its tools:\n"
            + client.instructions[:_MAX_INSTRUCTION_CHARS]
            for name, client in self._clients.items()
            if client.instructions.strip()
        ]
        return "\n\n".join(filter(None, [system_prompt, *parts])) or system_prompt

    def current_tools(self, offered: list[Any], context: object) -> list[Any]:
        """For `select_tools`: the agent's own tools, and those that the servers have now."""
        given = set(map(id, self._initial_tools))
        own = [tool for tool in offered if id(tool) not in given]
        taken = {tool.name for tool in own}
        now = {
            tool.name: tool
            for tools in self._tool_lists
            for tool in tools
            if tool.name not in taken
        }
        return [*own, *now.values()]

    def is_prompt_command(self, line: str) -> bool:
        found = _COMMAND.fullmatch(line.strip())
        return found is not None and found[1] in self._command_names

    async def show_prompts(self) -> None:
        for name, client in self._command_names.items():
            try:
                for prompt in await client.list_prompts():
                    note(f"{_usage(name, prompt)} - {prompt['description']}".removesuffix(" - "))
            except CyclopsError as error:
                note(f"warning: {error}")

    async def messages_for(self, line: str) -> list[dict[str, Any]]:
        """The prompt that `/SERVER:PROMPT ARGUMENTS` stands for."""
        found = _COMMAND.fullmatch(line.strip())
        assert found is not None
        server, name, rest = found.groups()
        client = self._command_names[server]
        prompts = {_as_word(prompt["name"]): prompt for prompt in await client.list_prompts()}
        if name not in prompts:
            raise CyclopsError(f"{server} has no prompt {name}. /help lists them.")
        prompt = prompts[name]
        arguments = _arguments(rest, [argument["name"] for argument in prompt["arguments"]])
        if arguments is None or any(
            argument["required"] and argument["name"] not in arguments
            for argument in prompt["arguments"]
        ):
            raise CyclopsError(f"Write {_usage(server, prompt)}")
        return await client.get_prompt(prompt["name"], arguments)

    @property
    def _clients(self) -> "dict[str, MCPClient]":
        return {
            name: client for tools in self._tool_lists for name, client in tools.clients.items()
        }

    @property
    def _command_names(self) -> "dict[str, MCPClient]":
        return {
            re.sub("[:/]", "-", _as_word(name)): client for name, client in self._clients.items()
        }


def _as_word(name: str) -> str:
    return "-".join(name.split())


def _usage(server: str, prompt: dict[str, Any]) -> str:
    words = [a["name"] if a["required"] else f"[{a['name']}]" for a in prompt["arguments"]]
    return " ".join([f"/{server}:{_as_word(prompt['name'])}", *words])


def _arguments(text: str, names: list[str]) -> dict[str, str] | None:
    """Parse positional and NAME=VALUE arguments. The last positional takes the remaining words."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.quotes, words.escape = True, "", '"', ""
    try:
        given = list(words)
    except ValueError:  # A quote is not closed.
        return None
    named, plain = {}, []
    for word in given:
        name, has_value, value = word.partition("=")
        if has_value and name in names:
            named[name] = value
        else:
            plain.append(word)
    if not plain:
        return named
    if not (free := [name for name in names if name not in named]):
        return None
    plain[len(free) - 1 :] = filter(None, [" ".join(plain[len(free) - 1 :])])
    return named | dict(zip(free, plain, strict=False))
