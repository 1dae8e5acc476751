"""The middleware that tells the history which changes are the agent's."""

import asyncio
import hashlib
import sqlite3
from collections.abc import Iterable
from typing import Any

from cyclops.cli._terminal.output import note
from cyclops.cli._terminal.prompt import is_prompt
from cyclops.cli._undo.history import History
from cyclops.cli._undo.tree import TooManyFiles
from cyclops.core import (
    CallTool,
    Middleware,
    RunContext,
    ToolCallRequest,
    ToolResultMessage,
    UserMessage,
)
from cyclops.toolkit import BaseTool, run_in_thread


def prompts_in(messages: Iterable[Any]) -> list[tuple[int, UserMessage]]:
    """The user's own messages, each with its position."""
    return [(position, message) for position, message in enumerate(messages) if is_prompt(message)]


def key_of(prompt: UserMessage) -> str:
    """Identify a prompt without its session's id, so that the key is the same in a fork."""
    digest = hashlib.sha256(prompt.text.encode(errors="replace")).hexdigest()
    return f"{prompt.timestamp}-{digest[:16]}"


def only_reads(tool: BaseTool) -> bool:
    """Whether the tool only reads. Only Cyclops's own idempotent tools are known not to write."""
    return tool.idempotent and tool._owner.startswith("cyclops.")


class Recorder(Middleware):
    """Records the workspace before and after each call, to tell its changes from the user's."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.is_working = True

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        if only_reads(call.tool) or call.is_inner:
            return await call_next(call)
        started = await self.begin(context)
        try:
            return await call_next(call)
        finally:
            await self.end(started)

    async def begin(self, context: RunContext) -> int | None:
        prompts = prompts_in(context.messages)
        if not (self.is_working and prompts):
            return None
        starting = asyncio.ensure_future(self._try(self.history.begin_call, key_of(prompts[-1][1])))
        try:
            started: int | None = await asyncio.shield(starting)
        # If the call stayed open, the user's later edits would count as the agent's.
        except asyncio.CancelledError:
            await self.end(await starting)
            raise
        return started

    async def end(self, started: int | None) -> None:
        if started is not None:
            ending = asyncio.ensure_future(self._try(self.history.end_call, started))
            try:
                await asyncio.shield(ending)
            finally:
                await ending

    async def _try(self, step: Any, argument: object) -> Any:
        try:
            return await run_in_thread(lambda: step(argument))
        except (TooManyFiles, sqlite3.Error, OSError) as error:
            self.is_working = False
            note(f"warning: Changes to the workspace cannot be undone from here on: {error}.")
            return None
