"""A run as the user sees it: the answer on stdout, everything else on stderr."""

import json

from cyclops.cli._terminal import note, shortened, write
from cyclops.core import Agent, AgentEvent, AgentResponse
from cyclops.core._messages import text_of
from cyclops.toolkit import CancellationToken

_DETAIL_WIDTH = 200


class View:
    """A listener. If the answer cannot be written, it stops the run and keeps the reason."""

    def __init__(self, streams_text: bool) -> None:
        self._streams_text = streams_text
        self._line_is_open = False
        self._failure: Exception | None = None

    def follow(self, agent: Agent, prompt: str) -> AgentResponse:
        unsubscribe = agent.subscribe(self._listen)
        try:
            return agent.run_with_response(prompt)
        finally:
            unsubscribe()
            if self._failure is not None:
                raise self._failure
            self._end_line()

    def _listen(self, event: AgentEvent, cancellation: CancellationToken) -> None:
        try:
            self._show(event)
        except Exception as error:
            self._failure = error
            cancellation.cancel()

    def _show(self, event: AgentEvent) -> None:
        if event.type == "message_update":
            piece = event.assistant_message_event
            if piece.type == "text_delta" and piece.delta and self._streams_text:
                self._line_is_open = not piece.delta.endswith("\n")
                write(piece.delta)
        elif event.type == "message_end":
            self._end_line()
        elif event.type == "tool_execution_start":
            arguments = json.dumps(event.args, ensure_ascii=False)
            note(shortened(f"> {event.tool_name} {arguments}", _DETAIL_WIDTH))
        elif event.type == "tool_execution_end":
            result = text_of(event.result.content, " ") or "(no text)"
            outcome = " failed:" if event.is_error else ""
            note(shortened(f"< {event.tool_name}{outcome} {result}", _DETAIL_WIDTH))

    def _end_line(self) -> None:
        if self._line_is_open:
            self._line_is_open = False
            write("\n")


def show_totals(response: AgentResponse) -> None:
    if response.stop_reason == "length":
        note("warning: The answer was cut off at the model's token limit.")
    tokens = "tokens unknown"
    if response.tokens_used is not None:
        tokens = (
            f"{response.tokens_used:,} tokens "
            f"({response.prompt_tokens:,} in, {response.completion_tokens:,} out)"
        )
    if response.cost is not None:
        cost = f"${response.cost:.6f}"
    else:
        cost = "no cost" if response.model.startswith("local/") else "cost unknown"
    note(f"{tokens}, {cost}")


def show_json(response: AgentResponse) -> None:
    # ASCII only: every control character is escaped, and a parser gets each one back.
    write(json.dumps(response.model_dump(mode="json")) + "\n")
