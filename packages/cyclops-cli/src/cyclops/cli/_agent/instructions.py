"""Telling the model about a workspace's AGENTS.md and CLAUDE.md files, and its skills.

They are messages and not part of the system prompt, because only a message carries taint.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cyclops.cli._terminal.output import note
from cyclops.core import Agent, AgentEvent, UserMessage
from cyclops.core._addons import queued_messages
from cyclops.toolkit import ToolError
from cyclops.toolkit._workspace.ignore import repository_top
from cyclops.toolkit._workspace.jail import Jail
from cyclops.tools.workspace._addons import read_document

_MAX_BYTES = 128 * 1024
_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
_PATH_ARGUMENTS = {"read_file": "path", "create_file": "path", "move_file": "to"}
_PREFIX = "From the workspace, not from the user: "


class Instructions:
    def __init__(self, agent: Agent, root: Path, skill_names: Sequence[str]) -> None:
        self._agent = agent
        self._jail = Jail(root)
        self._top = Jail(repository_top(self._jail.root))
        self._skill_names = skill_names
        self._sent_by_source: dict[tuple[str, ...], UserMessage] = {}
        self._paths_in_use: dict[str, str] = {}
        self._warnings: set[str] = set()
        agent.config.transform_context = self._restore_summarised
        agent.subscribe(self._on_event)

    def _on_event(self, event: AgentEvent, _: object) -> None:
        if event.type == "agent_start":
            self._sent_by_source = _latest_in(
                [*self._agent.state.messages, *queued_messages(self._agent)]
            )
            self._send_files_for(".")
            if self._skill_names:
                text = f"it has the skills {', '.join(self._skill_names)}, for the skills tool."
                self._send("the workspace's skills", text)
        elif event.type == "tool_execution_start" and event.tool_name in _PATH_ARGUMENTS:
            name = _PATH_ARGUMENTS[event.tool_name]
            self._paths_in_use[event.tool_call_id] = str(event.args.get(name))
        elif event.type == "tool_execution_end":
            path = self._paths_in_use.pop(event.tool_call_id, None)
            if path and not event.is_error:
                self._send_files_for(path)

    def _send_files_for(self, path: str) -> None:
        """Send the instruction files from the repository's top down to the folder of `path`."""
        root = self._jail.root
        resolved = self._jail.resolve(path, keep_link=True)
        folders = [resolved] if resolved == root else []
        folders += [folder for folder in resolved.parents if folder.is_relative_to(self._top.root)]
        for folder in reversed(folders):
            texts: set[str] = set()  # One file is often a link to the other, or only imports it.
            for name in _FILE_NAMES:
                file = Path(os.path.relpath(folder / name, root)).as_posix()
                text = self._read(folder / name, file)
                if not text or text in texts or text == "@AGENTS.md":
                    continue
                texts.add(text)
                scope = "in it"
                if folder != root and folder.is_relative_to(root):
                    scope = f"under {file.removesuffix(name)}, where it wins over those above"
                if self._send(file, f"{file} says how to work {scope}.\n\n{text}"):
                    note(f"Read {file}")

    def _read(self, path: Path, label: str) -> str:
        if not os.path.lexists(path):
            return ""
        jail = self._jail if path.is_relative_to(self._jail.root) else self._top
        try:
            return read_document(jail, path.relative_to(jail.root).as_posix(), _MAX_BYTES).strip()
        except ToolError as error:
            if str(error) not in self._warnings:
                self._warnings.add(str(error))
                note(f"warning: Skipped {label}: {error}")
            return ""

    def _send(self, source: str, text: str) -> bool:
        """Queue the text for the model. Returns False if the model has it already."""
        message = UserMessage(content=_PREFIX + text, taint=(source,), synthetic=True)
        if (given := self._sent_by_source.get(message.taint)) and given.text == message.text:
            return False
        self._sent_by_source[message.taint] = message
        self._agent.steer(message)
        return True

    def _restore_summarised(self, sent: list[Any], _: object) -> list[Any]:
        """Put back instructions that compaction summarised, since their exact words matter."""
        present = _latest_in(sent)
        missing = [
            message
            for source, message in _latest_in(self._agent.state.messages).items()
            if source not in present or present[source].text != message.text
        ]
        opening = next((i for i, m in enumerate(sent) if not isinstance(m, UserMessage)), len(sent))
        return [*sent[:opening], *missing, *sent[opening:]]


def _latest_in(messages: Iterable[Any]) -> dict[tuple[str, ...], UserMessage]:
    return {
        message.taint: message
        for message in messages
        if isinstance(message, UserMessage)
        and message.synthetic
        and message.text.startswith(_PREFIX)
    }
