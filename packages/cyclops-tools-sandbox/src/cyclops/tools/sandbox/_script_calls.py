"""The tool calls of one script: starting them, and saying what became of each."""

import asyncio
import dataclasses
import json
import re
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from cyclops.toolkit import (
    BaseTool,
    CancellationToken,
    RunAborted,
    ToolContext,
    ToolError,
    to_plain,
)
from cyclops.toolkit._addons import (
    InnerCallHeld,
    ReplayDiverged,
    clean_text,
    describe_error,
    to_json_text,
)

_MAX_AT_ONCE = 64
_LISTED_IN_FULL, _SHOWN_CHARS, _MAX_REPORT_CHARS = 30, 200, 20_000
_LONG_NUMBER = re.compile(r"\d{16}")


@dataclasses.dataclass(eq=False)
class Call:
    number: int
    tool: BaseTool
    arguments: dict[str, Any]
    has_started: bool = False
    is_error: bool = False
    text: str | None = None  # Once it has ended: its value as JSON, or its error.


class ScriptCalls:
    """Runs a script's calls. They start in the order they were made, as a replay needs."""

    def __init__(self, context: ToolContext, max_total_chars: int) -> None:
        self._total_chars, self._max_total_chars = 0, max_total_chars
        self.all: list[Call] = []
        self.interruption: Exception | None = None  # Once it is set, no further call starts.
        self._token = CancellationToken()
        self._context = dataclasses.replace(context, cancellation=self._token)
        self._queued: deque[Call] = deque()
        # Calls that have ended, but whose results the script has not had yet.
        self._ended: dict[int, Call] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._has_news = asyncio.Event()

    def add(self, tool: BaseTool, arguments: dict[str, Any]) -> None:
        self.all.append(call := Call(len(self.all), tool, arguments))
        self._queued.append(call)
        self._start_more()

    async def wait_for(self, numbers: Sequence[int] = ()) -> list[int]:
        """Wait for these calls, or for any if none is named. Returns all that have ended."""
        while not (self.interruption or (self._ended and all(n in self._ended for n in numbers))):
            if not self._running:
                raise ReplayDiverged("It did not make a call that it had made before.")
            self._has_news.clear()
            await self._has_news.wait()
        if self.interruption:
            raise self.interruption
        return list(self._ended)

    def take(self, number: int) -> tuple[int, bool, str]:
        call = self._ended.pop(number)
        return number, call.is_error, call.text or ""

    def cancel(self) -> None:
        self._queued.clear()
        self._token.cancel()

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def _start_more(self) -> None:
        while self._queued and len(self._running) < _MAX_AT_ONCE and not self.interruption:
            self._running.add(task := asyncio.create_task(self._run(self._queued.popleft())))
            task.add_done_callback(self._on_done)

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        self._has_news.set()
        self._start_more()

    async def _run(self, call: Call) -> None:
        call.has_started = True
        try:
            call.text = _for_script(await self._context.call_tool(call.tool, call.arguments))
        except InnerCallHeld as error:
            self.interruption = self.interruption or error
            return
        except ReplayDiverged as error:
            call.has_started, self.interruption = False, error
            self.cancel()
            return
        except RunAborted:
            call.is_error, call.text = True, "It was cut off, and may have taken effect."
        except (Exception, SystemExit) as error:
            call.is_error, call.text = True, clean_text(describe_error(error))
        self._ended[call.number] = call
        # Every result is kept until the script ends, in case its worker is lost.
        self._total_chars += len(call.text or "")
        if self._total_chars > self._max_total_chars:
            self.interruption = self.interruption or ToolError(
                f"The script was stopped, since its calls gave over {self._max_total_chars:,} "
                "characters in all. Do the work in several scripts."
            )


def report(calls: Sequence[Call]) -> list[str]:
    """A line for each call, so that the model repeats none. Many calls get shorter lines."""
    started = [call for call in calls if call.has_started]
    lines, room = [], _MAX_REPORT_CHARS
    for call in started:
        line = f"- {call.tool.name}({_shortened(to_json_text(call.arguments))})"
        if call.is_error:
            line += f" failed: {_shortened(call.text or '')}"
        elif len(started) <= _LISTED_IN_FULL:
            line += f" gave {_shortened(call.text or '')}"
        if (room := room - len(line)) < 0:
            break
        lines.append(line)
    if rest := started[len(lines) :]:
        counts = Counter(call.tool.name for call in rest)
        lines.append(
            f"- and {', '.join(f'{count:,} more of {name}' for name, count in counts.items())}, "
            f"of which {sum(call.is_error for call in rest):,} failed. The last had the arguments "
            + _shortened(to_json_text(rest[-1].arguments))
        )
    return lines


def _shortened(text: str) -> str:
    cut = text[:_SHOWN_CHARS] + "..." * (len(text) > _SHOWN_CHARS)
    return " ".join(cut.splitlines())


def _for_script(value: Any) -> str:
    """A value as JSON. A whole number past 2**53 becomes text, since JavaScript would round it."""
    text = to_json_text(to_plain(value))
    if isinstance(value, str) or not _LONG_NUMBER.search(text):
        return text
    return to_json_text(json.loads(text, parse_int=lambda d: int(d) if abs(int(d)) <= 2**53 else d))
