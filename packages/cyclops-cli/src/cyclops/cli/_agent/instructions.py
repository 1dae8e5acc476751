"""Telling the model about a workspace's AGENTS.md files and skills.

They are messages and not part of the system prompt, because only a message carries taint.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cyclops.cli._terminal.output import note
from cyclops.core import Agent, AgentEvent, UserMessage
from cyclops.core._addons import queued_messages
from cyclops.toolkit import ToolError
from cyclops.tools.workspace._addons import Jail, instruction_files, read_document

_MAX_BYTES = 128 * 1024
_PREFIX = "From the workspace, not from the user: "


class Instructions:
    def __init__(self, agent: Agent, root: Path, skill_names: Sequence[str]) -> None:
        self._agent = agent
        self._jail = Jail(root)
        self._skill_names = skill_names
        self._sent_by_source: dict[tuple[str, ...], UserMessage] = {}
        self._paths_being_read: dict[str, str] = {}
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
        elif event.type == "tool_execution_start" and event.tool_name == "read_file":
            self._paths_being_read[event.tool_call_id] = str(event.args.get("path"))
        elif event.type == "tool_execution_end":
            path = self._paths_being_read.pop(event.tool_call_id, None)
            if path and not event.is_error:
                self._send_files_for(path)

    def _send_files_for(self, path: str) -> None:
        for file in instruction_files(self._jail, path):
            try:
                text = read_document(self._jail, file, _MAX_BYTES).strip()
            except ToolError as error:
                if str(error) not in self._warnings:
                    self._warnings.add(str(error))
                    note(f"warning: Skipped {file}: {error}")
                continue
            folder = file.removesuffix("AGENTS.md")
            scope = f"under {folder}, where it wins over those above" if folder else "in it"
            if text and self._send(file, f"{file} says how to work {scope}.\n\n{text}"):
                note(f"Read {file}")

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
