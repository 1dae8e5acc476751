"""The sources of an answer."""

from typing import TYPE_CHECKING

from cyclops.cli._terminal.output import note_lines, one_line
from cyclops.cli._terminal.prompt import is_prompt
from cyclops.core import Agent, AgentResponse, Citation, ToolResultMessage

if TYPE_CHECKING:
    from cyclops.memory import Passage

_MAX_UNCITED = 3


def show_sources(agent: Agent, response: AgentResponse) -> None:
    """List the cited sources or, since a small model seldom cites, the best passages it found."""
    if response.citations:
        note_lines(["Sources:", *map(_line, response.citations)])
    elif found := _found_since_prompt(agent)[:_MAX_UNCITED]:
        note_lines(["The answer cites nothing. The search's best matches:", *map(_line, found)])


def place_of(passage: "Citation | Passage") -> str:
    parts = [passage.document_id, passage.page and f"page {passage.page}", passage.heading]
    return one_line(", ".join(part for part in parts if part))


def _line(source: Citation) -> str:
    if source.number is None:
        return f"  {one_line(f'{source.title} {source.url}')}"
    return f"  [{source.number}] {place_of(source)}"


def _found_since_prompt(agent: Agent) -> list[Citation]:
    """The sources found since the last prompt, those of the latest search first."""
    found: list[Citation] = []
    for message in reversed(agent.state.messages):
        if is_prompt(message):
            break
        if isinstance(message, ToolResultMessage):
            found += message.sources
    return list(dict.fromkeys(found))
