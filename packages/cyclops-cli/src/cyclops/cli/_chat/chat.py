"""A conversation at the terminal."""

import asyncio
import functools
import textwrap
from collections.abc import Awaitable
from typing import Any, TypeVar

from rich.console import Console

from cyclops.cli._chat.mentions import mentioned_files, run_typed_command
from cyclops.cli._chat.slash_commands import Screen, SlashCommands, changes_agent, parse
from cyclops.cli._chat.state import ChatState
from cyclops.cli._failures import UsageError, explain
from cyclops.cli._terminal import approval
from cyclops.cli._terminal.diff import DiffLine, styled
from cyclops.cli._terminal.files import save_files
from cyclops.cli._terminal.keyboard import InputLine, input_history
from cyclops.cli._terminal.markdown import MarkdownStream
from cyclops.cli._terminal.output import note, one_line
from cyclops.cli._terminal.prompt import files_in, user_message
from cyclops.cli._terminal.run_view import (
    ToolView,
    answer_pauses,
    resume_run,
    show_totals,
    show_usage_so_far,
)
from cyclops.cli._terminal.sources import show_sources
from cyclops.core import (
    Agent,
    AgentEvent,
    AgentResponse,
    CyclopsError,
    RunAborted,
    SessionConflict,
    UserMessage,
)
from cyclops.core._addons import require_readable_by

_HINT = "Type during a run to steer it. Ctrl-C stops it, Ctrl-D leaves. See /help."
_REDRAW_INTERVAL_S = 0.08
_T = TypeVar("_T")


class Chat:
    def __init__(self, state: ChatState) -> None:
        self._state = state
        self._commands = SlashCommands(
            state,
            Screen(lambda lines: self._print_lines(lines, ""), self._read_line, self._set_draft),
        )
        self._tools = ToolView()
        self._servers = state.parts.servers
        self._servers.read_line = self._read_line
        self._console = Console(force_terminal=True)
        self._markdown = MarkdownStream(self._console)
        history = input_history(is_saved=state.sessions is not None)
        self._input = InputLine(
            self._prompt_text, self._on_line, self._on_interrupt, self._commands, history
        )
        self._turn: asyncio.Task[None] | None = None
        self._command_tasks: set[asyncio.Task[None]] = set()
        self._cancellable_work: asyncio.Future[Any] | None = None
        self._redraw_timer: asyncio.TimerHandle | None = None
        self._question_lock = asyncio.Lock()
        self._question: tuple[str, asyncio.Future[str]] | None = None
        self._unfinished_text = ""
        self._pending_steering: list[UserMessage] = []
        self._failure: Exception | None = None
        state.on_new_agent = self._listen
        self._listen()

    @property
    def _agent(self) -> Agent:
        return self._state.agent

    async def run(self) -> None:
        """Chat until the user leaves."""
        self._print(f"Model: {self._agent.state.model}\n{_HINT}", "dim")
        if self._agent.state.pending_approvals:
            self._start(self._answer(resume_run(self._agent, {})))
        try:
            await self._input.read_until_closed(lambda line: self._print(line, "dim"))
        finally:
            if self._turn:
                self._turn.cancel()
                await asyncio.wait([self._turn])
        if self._failure:
            raise self._failure

    def _listen(self) -> None:
        agent = self._agent
        agent.config.approver = functools.partial(approval.ask, agent, self._read_line)
        agent.subscribe(self._on_event)

    def _prompt_text(self) -> str:
        if self._question:
            return f"\x1b[1m{self._question[0]}\x1b[0m"
        status = f"\x1b[90m{self._commands.status_line(self._console.width)}\x1b[0m"
        if not self._turn:
            return f"{status}\n\x1b[1myou:\x1b[0m "
        max_lines = max(self._console.height - 5, 1)
        lines = self._unfinished_text.splitlines()[-max_lines:]
        lines += [f"waiting: {one_line(message.text)}" for message in self._pending_steering]
        return "\n".join([*lines, status, "\x1b[90mworking... steer:\x1b[0m "])

    def _on_line(self, line: str) -> None:
        if self._question and not self._question[1].done():
            self._print(self._question[0] + line)
            self._question[1].set_result(line)
        elif command := parse(line):
            self._on_command(*command)
        elif self._servers.is_prompt_command(line) and self._turn:
            note("A server's prompt cannot steer a run. Wait for it, or press Ctrl-C.")
        elif self._servers.is_prompt_command(line):
            self._start(self._answer(self._run_server_prompt(line)))
        elif line.startswith("!") and line[1:].strip() and self._turn:
            note("A command cannot run now. Wait for the answer, or press Ctrl-C.")
        elif line.startswith("!") and line[1:].strip():
            self._print(line, "bold")
            self._start(self._cancellable(self._run_typed_command(line[1:].strip())))
        elif line.strip():
            self._send(line)

    def _send(self, line: str) -> None:
        try:
            files = mentioned_files(line, self._state.folder, self._state.options.allow_file or ())
            for file in files:
                require_readable_by(self._agent, file)
        except (CyclopsError, UsageError) as error:
            self._print_error(error)
            self._set_draft(line)
            return
        files = [file for file in files if file not in self._commands.attachments]
        message = user_message(line, [*self._commands.attachments, *files])
        self._commands.attachments = []
        if self._turn:
            self._pending_steering.append(message)
            self._agent.steer(message)
        else:
            self._start(self._answer(self._agent.arun_with_response(message)))

    async def _run_typed_command(self, line: str) -> None:
        self._commands.attachments.append(await run_typed_command(line, self._state.folder))

    def _set_draft(self, text: str) -> None:
        self._input.draft = self._input.draft or text

    def _on_command(self, name: str, argument: str) -> None:
        self._print(f"{name} {argument}".strip(), "bold")
        if name == "/exit" and not argument:
            self._input.close()
        elif name == "/reset" and not argument:
            self._start(self._reset(self._turn))
        elif not changes_agent(name, argument):
            self._command_tasks.add(
                task := asyncio.create_task(self._run_read_only_command(name, argument))
            )
            task.add_done_callback(self._command_tasks.discard)
        elif self._turn:
            note(f"{name} cannot run now. Wait for the answer, or press Ctrl-C.")
        else:
            width = self._console.width
            self._start(self._cancellable(self._commands.run(name, argument, width)))

    def _on_interrupt(self) -> None:
        if self._turn:
            self._stop_turn()
        elif self._input.draft:
            self._input.draft = ""
        else:
            note("Ctrl-D leaves.")

    def _stop_turn(self) -> None:
        if self._cancellable_work:
            self._cancellable_work.cancel()
        if self._question and not self._question[1].done() and not self._agent.state.is_streaming:
            self._question[1].set_exception(RunAborted())  # The run is paused at this question.
        if run := self._agent.cancellation:
            run.cancel()

    def _start(self, work: Awaitable[AgentResponse | None]) -> None:
        self._turn = asyncio.create_task(self._await_turn(work))

    async def _answer(self, run: Awaitable[AgentResponse]) -> AgentResponse:
        try:
            return await answer_pauses(self._agent, run, self._read_line)
        except CyclopsError:
            show_usage_so_far(self._agent)
            raise

    async def _run_read_only_command(self, name: str, argument: str) -> None:
        try:
            await self._commands.run(name, argument, self._console.width)
        except (CyclopsError, UsageError, OSError) as error:
            self._print_error(error)
        self._print("")

    async def _cancellable(self, work: Awaitable[_T]) -> _T:
        """Let Ctrl-C cancel work that is not a run, and so has no cancellation token."""
        self._cancellable_work = task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task])
        finally:
            self._cancellable_work = None
            task.cancel()
        if task.cancelled():
            raise RunAborted
        return task.result()

    async def _run_server_prompt(self, line: str) -> AgentResponse:
        messages = await self._cancellable(self._servers.messages_for(line))
        return await self._agent.arun_with_response(messages)

    async def _reset(self, running_turn: "asyncio.Task[None] | None") -> None:
        if running_turn:
            self._stop_turn()
            await asyncio.wait([running_turn])
        await self._agent.areset()
        approval.accepting_edits.discard(self._agent)
        self._state.context_tokens, self._commands.attachments = 0, []
        note("The conversation starts afresh.")

    async def _await_turn(self, work: Awaitable[AgentResponse | None]) -> None:
        agent, has_finished = self._agent, False
        try:
            if response := await work:
                save_files(response)
                show_sources(agent, response)
                show_totals(response)
            has_finished = True
        except RunAborted:
            note("Stopped.")
        except Exception as error:
            if isinstance(error, SessionConflict) or not isinstance(
                error, CyclopsError | UsageError
            ):
                self._failure = error
                self._input.close()
            else:
                self._print_error(error)
        self._state.end_run()
        self._print("")
        if self._turn is asyncio.current_task():
            self._turn = None
        # Steering that the run never read becomes the next prompt. If the run did not answer,
        # it goes back into the input line.
        undelivered, self._pending_steering = self._pending_steering, []
        if undelivered:
            agent.clear_steering_queue()
            if has_finished and not self._turn:
                self._start(self._answer(self._agent.arun_with_response(undelivered)))
            else:
                texts = [*(message.text for message in undelivered), self._input.draft]
                self._input.draft = "\n".join(filter(None, texts))
                self._commands.attachments += [
                    file for message in undelivered for file in files_in(message)
                ]

    async def _read_line(self, lines: list[str], prompt_text: str) -> str:
        async with self._question_lock:
            if lines:
                self._print_lines(lines, "yellow")
            answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
            self._question, self._input.keeps_history = (prompt_text, answer), False
            # Set aside text typed before the question, so that it cannot answer it.
            draft, self._input.draft = self._input.draft, ""
            self._input.redraw()
            try:
                return await answer
            finally:
                self._question, self._input.draft, self._input.keeps_history = None, draft, True

    def _on_event(self, event: AgentEvent, _: object) -> None:
        if event.type == "message_update":
            piece = event.assistant_message_event
            if piece.type == "text_delta" and piece.delta:
                self._markdown.add(piece.delta)
                loop = asyncio.get_running_loop()
                if self._redraw_timer is None:
                    self._redraw_timer = loop.call_later(_REDRAW_INTERVAL_S, self._draw_text)
        elif event.type == "message_end" and isinstance(event.message, UserMessage):
            self._pending_steering = [
                message for message in self._pending_steering if message is not event.message
            ]
            if not event.message.synthetic:
                self._print(f"you: {event.message.text}", "bold")
        elif event.type == "message_end":
            self._unfinished_text = ""
            self._input.print_above(self._markdown.take_all())
        else:
            self._tools.show(event, width=2 * self._console.width)

    def _draw_text(self) -> None:
        self._redraw_timer = None
        if finished := self._markdown.take_finished():
            self._input.print_above(finished)
        self._unfinished_text = self._markdown.unfinished()
        self._input.redraw()

    def _print_error(self, error: Exception) -> None:
        self._print(f"error: {' '.join(explain(error)[0].split())}", "red")

    def _print(self, text: str, style: str = "") -> None:
        self._print_lines(text.split("\n"), style)

    def _print_lines(self, lines: list[str], style: str) -> None:
        lines = [part for line in lines for part in _wrapped(line, self._console.width)]
        with self._console.capture() as captured:
            self._console.print(styled(lines, style), soft_wrap=True)
        self._input.print_above(captured.get())


def _wrapped(line: str, width: int) -> list[str]:
    """Sentences break between words. A diff, an argument or a call is left as it is."""
    if len(line) <= width or isinstance(line, DiffLine) or not line[0].isalpha():
        return [line]
    return textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
