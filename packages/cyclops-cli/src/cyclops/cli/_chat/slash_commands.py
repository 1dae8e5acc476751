"""The commands of a chat that start with a slash, their completion, and the status line."""

import difflib
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from cyclops.cli._chat.state import ChatState
from cyclops.cli._config.default_model import suggested_models
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.diff import diff_lines
from cyclops.cli._terminal.forms import ReadLine
from cyclops.cli._terminal.output import note, note_lines, one_line, shortened
from cyclops.cli._terminal.prompt import read_attachment
from cyclops.cli._terminal.run_view import cost_text, tokens_text
from cyclops.core import FileContent
from cyclops.core._addons import require_readable_by

# Each command's argument, and what it does.
_COMMANDS = {
    "/help": ("", "List these"),
    "/model": ("[NAME]", "Show or change the model"),
    "/tools": ("", "List the model's tools"),
    "/cost": ("", "Show tokens and cost"),
    "/diff": ("[last]", "Show the agent's changes"),
    "/undo": ("", "Take back the last prompt"),
    "/compact": ("", "Summarise to save room"),
    "/fork": ("[ID]", "Continue in a copy"),
    "/file": ("PATH", "Attach to your next line"),
    "/reset": ("", "Start afresh"),
    "/exit": ("", "Leave, as Ctrl-D does"),
}
_KEYS = [
    "@PATH attaches a file.",
    "!COMMAND runs one as you.",
    "Tab completes. Up recalls a line.",
    "Alt-Enter starts a new line.",
]
_COMMAND = re.compile(r"(/[a-z]+)(?:\s+(.*))?", re.DOTALL)


def parse(line: str) -> tuple[str, str] | None:
    """Split a line into a command and its argument. "/tmp is full" is not a command."""
    if not (found := _COMMAND.fullmatch(line.strip())):
        return None
    name, argument = "/exit" if found[1] == "/quit" else found[1], found[2] or ""
    is_misspelt = not argument or difflib.get_close_matches(name, _COMMANDS, cutoff=0.8)
    return (name, argument) if name in _COMMANDS or is_misspelt else None


def changes_agent(name: str, argument: str) -> bool:
    return name in ("/compact", "/fork", "/undo") or (name == "/model" and bool(argument))


class Screen(NamedTuple):
    """What the commands need of the chat's terminal."""

    print_lines: Callable[[list[str]], None]
    read_line: ReadLine
    set_draft: Callable[[str], None]


class SlashCommands(Completer):
    def __init__(self, state: ChatState, screen: Screen) -> None:
        self._state, self._screen = state, screen
        self.attachments: list[FileContent] = []

    async def run(self, name: str, argument: str, width: int) -> None:
        state = self._state
        if name not in _COMMANDS:
            (nearest,) = difflib.get_close_matches(name, _COMMANDS, n=1, cutoff=0)
            raise UsageError(f"There is no command {name}. The nearest is {nearest}; see /help.")
        if argument and not _COMMANDS[name][0]:
            raise UsageError(f"{name} takes nothing after it.")
        if name == "/help":
            rows = [
                f"{f'{command} {usage}':<14}{summary}"
                for command, (usage, summary) in _COMMANDS.items()
            ]
            note_lines([*rows, *_KEYS])
            await state.parts.servers.show_prompts()
        elif name == "/model":
            if argument:
                if argument.startswith("local/"):
                    note("Starting it. A first use downloads it, which can take minutes.")
                await state.switch_model(argument)
            note(f"Model: {state.agent.state.model}")
        elif name == "/tools":
            lines = [f"{tool.name}: {tool.description}" for tool in state.agent.tools]
            note_lines([shortened(one_line(line), width) for line in lines] or ["No tools."])
        elif name == "/cost":
            total = sum(usage.total_tokens for usage in state.usages)
            output = sum(usage.output for usage in state.usages)
            note(f"This conversation: {tokens_text(total, output)}, {self._cost(decimals=6)}")
            note(f"Context: {state.context_tokens:,} of {state.context_window:,} tokens")
        elif name == "/diff":
            await self._show_diff(argument)
        elif name == "/undo":
            await self._undo()
        elif name == "/compact":
            if await state.compact():
                note(f"Summarised. The model is now sent about {state.context_tokens:,} tokens.")
            else:
                note("There is nothing to summarise.")
        elif name == "/fork":
            original = state.id
            await state.fork(argument)
            note(f"Continuing in the session {state.id}. The session {original} stays as it was.")
        elif name == "/file":
            self._attach(argument)

    def status_line(self, width: int) -> str:
        state = self._state
        share = state.context_tokens / max(state.context_window, 1)
        figures = f" · {share:.0%} of context · {self._cost(decimals=4)}"
        model = one_line(str(state.agent.state.model))
        if len(model + figures) >= width:
            model, figures = model.rpartition("/")[2], figures.replace(" of context", "")
        return shortened(model, max(width - len(figures) - 1, 4)) + figures

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        name, has_argument, argument = document.text_before_cursor.partition(" ")
        if name.startswith("/") and not has_argument:
            for command, (_, summary) in _COMMANDS.items():
                if command.startswith(name):
                    yield Completion(command, -len(name), display_meta=summary)
        elif (word := document.get_word_before_cursor(WORD=True)).startswith("@"):
            paths = PathCompleter(get_paths=lambda: [str(self._state.folder)])
            yield from paths.get_completions(Document(word[1:]), complete_event)
        elif name == "/file":
            paths = PathCompleter(expanduser=True)
            yield from paths.get_completions(Document(argument), complete_event)
        elif name == "/model":
            models = (model for model in suggested_models() if model.startswith(argument))
            yield from (Completion(model, -len(argument)) for model in models)

    async def _show_diff(self, argument: str) -> None:
        from cyclops.cli._undo.actions import patch_of

        if argument not in ("", "last"):
            raise UsageError("Write /diff for the whole conversation, or /diff last.")
        if (history := await self._state.history()) is None:
            raise UsageError("/diff needs a workspace. Start the chat with --workspace DIR.")
        if patch := await patch_of(history, self._state.agent.state.messages, bool(argument)):
            self._screen.print_lines([*diff_lines(patch)])
        else:
            note("The agent has changed no file.")

    async def _undo(self) -> None:
        from cyclops.cli._undo.actions import asking, undo

        state = self._state
        prompt = await undo(await state.history(), state.agent, asking(self._screen.read_line))
        state.note_rewind()
        self._screen.set_draft(prompt.text)

    def _attach(self, argument: str) -> None:
        if not argument:
            raise UsageError("Write /file PATH.")
        file = read_attachment(_path_from(argument))
        require_readable_by(self._state.agent, file)
        self.attachments.append(file)
        note(f"{file.name} goes with your next line.")

    def _cost(self, decimals: int) -> str:
        usages, model = self._state.usages, str(self._state.agent.state.model)
        costs = [usage.cost.total for usage in usages if usage.cost]
        if not costs and (usages or model.startswith("local/")):
            return cost_text(None, model)
        total = f"${sum(costs):.{decimals}f}"
        return f"over {total}" if len(costs) < len(usages) else total


def _path_from(text: str) -> Path:
    """Read a path. A terminal quotes or escapes the path of a file that is dropped on it."""
    try:
        (word,) = shlex.split(text)
    except ValueError:
        word = text
    return Path(text if Path(text).exists() else word)
