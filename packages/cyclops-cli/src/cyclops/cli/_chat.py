"""A conversation at the terminal."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from rich.console import Console
from rich.text import Text

from cyclops.cli import _approval
from cyclops.cli._failures import explain
from cyclops.cli._keyboard import InputLine
from cyclops.cli._markdown import MarkdownStream
from cyclops.cli._mcp_servers import McpServers
from cyclops.cli._terminal import escape_controls, note, one_line
from cyclops.cli._view import resume_run, show_tool_event, show_totals, show_usage_so_far
from cyclops.core import (
    Agent,
    AgentEvent,
    AgentResponse,
    CyclopsError,
    Deny,
    PendingApproval,
    RunAborted,
    SessionConflict,
    UserMessage,
)

_HELP = "Type during a run to steer it. Ctrl-C stops it, /reset clears, Ctrl-D leaves."
_REDRAW_INTERVAL_S = 0.08


class Chat:
    def __init__(self, agent: Agent, servers: McpServers) -> None:
        self._agent, self._servers = agent, servers
        servers.read_line = self._read_line
        self._one_question = asyncio.Lock()
        self._listing: asyncio.Task[None] | None = None
        self._fetching: asyncio.Task[list[dict[str, Any]]] | None = None
        self._console = Console(force_terminal=True)
        self._markdown = MarkdownStream(self._console)
        self._input = InputLine(self._prompt_text, self._on_line, self._on_interrupt)
        self._turn: asyncio.Task[None] | None = None
        self._redraw_timer: asyncio.TimerHandle | None = None
        self._question: tuple[str, asyncio.Future[str]] | None = None
        self._unfinished = ""
        self._pending_steering: list[UserMessage] = []
        self._failure: Exception | None = None
        agent.config.approver, agent.steering_mode = self._approve, "all"
        agent.subscribe(self._on_event)

    async def run(self) -> None:
        """Chat until the user leaves."""
        self._print(f"Model: {self._agent.state.model}\n{_HELP}", "dim")
        if self._agent.state.pending_approvals:
            self._start(resume_run(self._agent, {}))
        try:
            await self._input.read_until_closed(lambda line: self._print(line, "dim"))
        finally:
            if self._turn:
                self._turn.cancel()
                await asyncio.wait([self._turn])
        if self._failure:
            raise self._failure

    def _prompt_text(self) -> str:
        if self._question:
            return f"\x1b[1m{self._question[0]}\x1b[0m"
        if not self._turn:
            return "\x1b[1myou:\x1b[0m "
        max_lines = max(self._console.height - 4, 1)
        lines = self._unfinished.splitlines()[-max_lines:]
        lines += [f"waiting: {one_line(each.text)}" for each in self._pending_steering]
        return "\n".join([*lines, "\x1b[90mworking... steer:\x1b[0m "])

    def _on_line(self, line: str) -> None:
        if self._question and not self._question[1].done():
            self._print(self._question[0] + line)
            self._question[1].set_result(line)
        elif line.strip() in ("/exit", "/quit"):
            self._input.close()
        elif line.strip() == "/help":
            note(_HELP)
            self._listing = asyncio.create_task(self._servers.show_prompts())
        elif self._servers.is_prompt_command(line) and self._turn:
            note("A server's prompt cannot steer a run. Wait for it, or press Ctrl-C.")
        elif self._servers.is_prompt_command(line):
            self._start(self._run_prompt(line))
        elif line.strip() == "/reset":
            self._start(self._reset(self._turn))
        elif line.strip() and self._turn:
            self._pending_steering.append(UserMessage(content=line))
            self._agent.steer(self._pending_steering[-1])
        elif line.strip():
            self._start(self._agent.arun_with_response(line))

    def _on_interrupt(self) -> None:
        if self._fetching and not self._fetching.done():
            self._fetching.cancel()
        elif self._turn:
            self._agent.abort()
        elif self._input.draft:
            self._input.draft = ""
        else:
            note("Ctrl-D leaves.")

    def _start(self, work: Awaitable[AgentResponse | None]) -> None:
        self._servers.update_tools(self._agent)
        self._turn = asyncio.create_task(self._await_turn(work))

    async def _run_prompt(self, line: str) -> AgentResponse:
        self._fetching = asyncio.create_task(self._servers.messages_for(line))
        await asyncio.wait([self._fetching])
        if self._fetching.cancelled():
            raise RunAborted
        return await self._agent.arun_with_response(self._fetching.result())

    async def _reset(self, running_turn: "asyncio.Task[None] | None") -> None:
        if running_turn:
            self._agent.abort()
            await asyncio.wait([running_turn])
        self._agent.reset()
        await self._agent.wait_for_idle()
        note("The conversation starts afresh.")

    async def _await_turn(self, work: Awaitable[AgentResponse | None]) -> None:
        response = None
        try:
            if response := await work:
                show_totals(response)
        except RunAborted:
            show_usage_so_far(self._agent)
            note("Stopped.")
        except Exception as error:
            if isinstance(error, SessionConflict) or not isinstance(error, CyclopsError):
                self._failure = error
                self._input.close()
            else:
                show_usage_so_far(self._agent)
                self._print(f"error: {' '.join(explain(error)[0].split())}", "red")
        self._print("")
        if self._turn is asyncio.current_task():
            self._turn = None
        # Steering that the run never read becomes the next prompt. If the run did not answer,
        # it goes back into the input line.
        undelivered, self._pending_steering = self._pending_steering, []
        if undelivered:
            self._agent.clear_steering_queue()
            if response and not self._turn:
                self._start(self._agent.arun_with_response(undelivered))
            else:
                texts = [*(each.text for each in undelivered), self._input.draft]
                self._input.draft = "\n".join(filter(None, texts))

    async def _approve(self, call: PendingApproval) -> bool | Deny:
        answer = await self._read_line(_approval.description(call), _approval.question(call))
        return _approval.decision_from(answer)

    async def _read_line(self, lines: list[str], prompt_text: str) -> str:
        async with self._one_question:
            if lines:
                self._print("\n".join(lines), "yellow")
            answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
            self._question = prompt_text, answer
            # Set aside text typed before the question, so that it cannot answer it.
            draft, self._input.draft = self._input.draft, ""
            self._input.redraw()
            try:
                return await answer
            finally:
                self._question, self._input.draft = None, draft

    def _on_event(self, event: AgentEvent, _: object) -> None:
        if event.type == "message_update":
            piece = event.assistant_message_event
            if piece.type == "text_delta" and piece.delta:
                self._markdown.add(piece.delta)
                loop = asyncio.get_running_loop()
                self._redraw_timer = self._redraw_timer or loop.call_later(
                    _REDRAW_INTERVAL_S, self._draw_text
                )
        elif event.type == "message_end" and isinstance(event.message, UserMessage):
            self._pending_steering = [
                each for each in self._pending_steering if each is not event.message
            ]
            self._print(f"you: {event.message.text}", "bold")
        elif event.type == "message_end":
            self._unfinished = ""
            self._input.print_above(self._markdown.take_all())
        else:
            show_tool_event(event)

    def _draw_text(self) -> None:
        self._redraw_timer = None
        if finished := self._markdown.take_finished():
            self._input.print_above(finished)
        self._unfinished = self._markdown.unfinished()
        self._input.redraw()

    def _print(self, text: str, style: str = "") -> None:
        with self._console.capture() as captured:
            self._console.print(Text(escape_controls(text), style), soft_wrap=True)
        self._input.print_above(captured.get())
