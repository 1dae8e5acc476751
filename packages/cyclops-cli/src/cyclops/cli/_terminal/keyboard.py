"""The line that the user types on, with output flowing above it."""

import asyncio
import io
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import TextIO

from platformdirs import user_data_path
from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.completion import Completer
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import Output, create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from cyclops.cli._terminal.output import note


def terminal_output(stream: TextIO) -> Output:
    output = create_output(stream)
    if isinstance(output, Vt100_Output):
        output.enable_cpr = False  # Asking for the cursor's row takes time, and is not needed.
    return output


def input_history(is_saved: bool) -> History:
    if not is_saved:
        return InMemoryHistory()
    path = user_data_path("cyclops", appauthor=False) / "history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        note(f"warning: The input history is not kept in {path}: {error.strerror}.")
        return InMemoryHistory()
    return FileHistory(path)


class InputLine:
    """Stays open through runs. `prompt_text` gives the coloured text in front of what is typed."""

    def __init__(
        self,
        prompt_text: Callable[[], str],
        on_line: Callable[[str], None],
        on_interrupt: Callable[[], None],
        completer: Completer,
        history: History,
    ) -> None:
        self.keeps_history = True
        keys = KeyBindings()

        @keys.add("enter")
        def send(event: KeyPressEvent) -> None:
            line = event.current_buffer.text
            event.current_buffer.reset(append_to_history=self.keeps_history)
            on_line(line)

        keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
        for interrupt in ("c-c", "<sigint>"):
            keys.add(interrupt)(lambda _: on_interrupt())
        self._output = terminal_output(sys.stdout)
        self._session: PromptSession[str] = PromptSession(
            lambda: ANSI(prompt_text()),
            key_bindings=keys,
            output=self._output,
            completer=completer,
            complete_while_typing=False,
            history=history,
            erase_when_done=True,
            enable_suspend=True,
        )
        self._session.app.min_redraw_interval = 0.05

    @property
    def draft(self) -> str:
        return self._session.default_buffer.text

    @draft.setter
    def draft(self, text: str) -> None:
        buffer = self._session.default_buffer
        buffer.text, buffer.cursor_position = text, len(text)

    async def read_until_closed(self, on_note: Callable[[str], None]) -> None:
        """Read lines. Output to stderr goes to `on_note`, because the prompt would draw over it."""
        with redirect_stderr(_LineForwarder(on_note)):
            try:
                await self._session.prompt_async(set_exception_handler=False)
            except EOFError:
                return

    def close(self) -> None:
        if not self._session.app.is_done:
            self._session.app.exit(exception=EOFError)

    def redraw(self) -> None:
        self._session.app.invalidate()

    def print_above(self, styled: str) -> None:
        # patch_stdout would leave raw mode for each write, which garbles what is typed meanwhile.
        if self._session.app.is_running:
            self._session.app.renderer.erase()
        self._output.write_raw(styled)
        self._output.flush()
        self.redraw()


class _LineForwarder(io.StringIO):
    """Hands whole lines, from any thread, to a function on this one."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        super().__init__()
        self._on_line = on_line
        self._loop = asyncio.get_running_loop()
        self._partial_line = ""

    def write(self, text: str) -> int:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            if asyncio._get_running_loop() is self._loop:
                self._on_line(line)
            else:
                self._loop.call_soon_threadsafe(self._on_line, line)
        return len(text)
