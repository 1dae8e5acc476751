"""A run as the user sees it: the answer on stdout, everything else on stderr."""

import functools
import json
import re
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from cyclops.cli._terminal import approval, questions
from cyclops.cli._terminal.files import save_files
from cyclops.cli._terminal.forms import ReadLine
from cyclops.cli._terminal.output import (
    LiveLines,
    last_lines,
    note,
    note_lines,
    one_line,
    shortened,
    write,
    write_json,
)
from cyclops.cli._terminal.prompt import is_prompt
from cyclops.cli._terminal.sources import show_sources
from cyclops.core import (
    Agent,
    AgentEvent,
    AgentResponse,
    ApprovalRequired,
    AssistantMessage,
)
from cyclops.core._addons import Decision, Resume, drive
from cyclops.toolkit import AgentToolResult, CancellationToken

_DETAIL_WIDTH = 200
_RECAP_TURNS = 3
_EXIT_CODE = re.compile(r"exit.code\W+(\d+)(?:\]$|,)")
_INNER_CALL_ID = re.compile(r"/\d+$")


async def show_run(agent: Agent, run: Awaitable[AgentResponse], json: bool) -> AgentResponse:
    """Await `run`, showing it as it goes, and asking for approvals if there is a terminal."""
    if approval.can_ask():
        agent.config.approver = functools.partial(approval.ask, agent, approval.read_line)
        run = answer_pauses(agent, run, approval.read_line)
    view = _RunPrinter(streams_text=not json)
    unsubscribe = agent.subscribe(view.on_event)
    try:
        try:
            response = await run
        finally:
            unsubscribe()
            view.end()
    except BaseException:
        show_usage_so_far(agent)
        raise
    if json:
        write_json(response.model_dump(mode="json"))
    elif not view.has_written and response.content:
        write(f"{response.content}\n")
    if not json:  # The JSON has their contents.
        save_files(response)
    show_sources(agent, response)
    show_totals(response)
    return response


async def answer_pauses(
    agent: Agent, run: Awaitable[AgentResponse], read_line: ReadLine
) -> AgentResponse:
    """Ask the user and resume after each pause. A question pauses a run even with an approver."""
    while True:
        try:
            return await run
        except ApprovalRequired as paused:
            calls = paused.calls
        decisions: dict[str, Decision] = {}
        for call in calls:
            if call.kind == "external":
                decisions[call.id] = await questions.answer(call, read_line)
            else:
                decisions[call.id] = await approval.ask(agent, read_line, call)
        run = resume_run(agent, decisions)


async def resume_run(agent: Agent, decisions: Mapping[str, Decision]) -> AgentResponse:
    """`agent.aresume`, with the whole response."""
    return await drive(agent, Resume(decisions))


class _RunPrinter:
    """Prints a run's events. If printing fails, it stops the run, and `end` raises the error."""

    def __init__(self, streams_text: bool) -> None:
        self._streams_text, self._tools = streams_text, ToolView()
        self.has_written = self._line_is_open = False
        self._failure: Exception | None = None

    def on_event(self, event: AgentEvent, cancellation: CancellationToken) -> None:
        try:
            self._show(event)
        except Exception as error:
            self._failure = error
            cancellation.cancel()

    def end(self) -> None:
        if self._failure is not None:
            raise self._failure
        self._end_line()

    def _show(self, event: AgentEvent) -> None:
        if event.type == "message_update":
            piece = event.assistant_message_event
            if piece.type == "text_delta" and piece.delta and self._streams_text:
                self.has_written, self._line_is_open = True, not piece.delta.endswith("\n")
                write(piece.delta)
        elif event.type == "message_end":
            self._end_line()
        else:
            self._tools.show(event)

    def _end_line(self) -> None:
        if self._line_is_open:
            self._line_is_open = False
            write("\n")


class ToolView:
    """A line for each call and each result, and the output of commands and failed checks."""

    def __init__(self) -> None:
        self._commands: dict[str, LiveLines] = {}

    def show(self, event: AgentEvent, width: int = _DETAIL_WIDTH) -> None:
        output: list[str] = []
        if event.type == "tool_execution_start":
            line = call_line(event.tool_name, event.args)
        elif event.type == "tool_execution_update" and event.tool_name == "shell":
            live = self._commands.setdefault(event.tool_call_id, LiveLines())
            live.add(_text_of(event.partial_result))
            return
        elif event.type == "tool_execution_end":
            text = _text_of(event.result)
            if command := self._commands.pop(event.tool_call_id, None):
                command.end()
                text = text.partition("\n")[0] if event.is_error else _exit_code_line(text)
            elif event.tool_name.startswith("diagnostics") and text.startswith("The check failed"):
                text, _, rest = text.partition("\n")
                output = last_lines(rest)
            line = result_line(event.tool_name, text, event.is_error)
        else:
            return
        indent = "  " if _INNER_CALL_ID.search(event.tool_call_id) else ""
        note_lines([shortened(indent + one_line(line), width), *output])


def _exit_code_line(text: str) -> str:
    """Summarise a shell result as its exit code, which a script's result has at the start."""
    found = _EXIT_CODE.search(text[:20] if text.startswith('{"exit_code"') else text[-20:])
    return f"exit code {found[1] if found else 0}"


def _text_of(result: AgentToolResult) -> str:
    return " ".join(block.text for block in result.content if block.type == "text")


def recap(messages: Sequence[Any]) -> list[str]:
    """The last few prompts and answers of a conversation, each on a line."""
    turns: list[list[str]] = []
    for message in messages:
        if is_prompt(message):
            turns.append([f"you: {message.text}", "(no answer)"])
        elif turns and isinstance(message, AssistantMessage) and not message.has_failed:
            is_answer = message.text.strip() and not message.tool_calls
            turns[-1][1] = message.text if is_answer else "(stopped before an answer)"
    lines = []
    for prompt, answer in turns[-_RECAP_TURNS:]:
        lines.append(shortened(one_line(prompt), _DETAIL_WIDTH))
        lines.append(f"  {shortened(one_line(answer), 2 * _DETAIL_WIDTH)}")
    return lines


def call_line(name: str, arguments: Mapping[str, object]) -> str:
    return shortened(f"> {name} {json.dumps(arguments, ensure_ascii=False)}", _DETAIL_WIDTH)


def result_line(name: str, text: str, is_error: bool) -> str:
    outcome = " failed:" if is_error else ""
    return shortened(f"< {name}{outcome} {text or '(no text)'}", _DETAIL_WIDTH)


def warn_if_incomplete(response: AgentResponse) -> None:
    if response.stop_reason == "length":
        note("warning: The answer was cut off at the model's token limit.")
    elif not (response.content.strip() or response.files):
        note("warning: The model's answer is empty.")


def show_totals(response: AgentResponse) -> None:
    warn_if_incomplete(response)
    tokens = "tokens unknown"
    if response.tokens_used is not None:
        tokens = tokens_text(response.tokens_used, response.completion_tokens or 0)
    note(f"{tokens}, {cost_text(response.cost, response.model)}")


def show_usage_so_far(agent: Agent) -> None:
    """Print the usage of a run that was stopped, paused or failed, since that costs money too."""
    if usage := agent.state.usage:
        cost = cost_text(usage.cost.total if usage.cost else None, str(agent.state.model))
        note(f"So far: {tokens_text(usage.total_tokens, usage.output)}, {cost}")


def tokens_text(total: int, output: int) -> str:
    return f"{total:,} tokens ({total - output:,} in, {output:,} out)"


def cost_text(dollars: float | None, model: str) -> str:
    if dollars is not None:
        return f"${dollars:.6f}"
    return "no cost" if model.startswith("local/") else "cost unknown"
