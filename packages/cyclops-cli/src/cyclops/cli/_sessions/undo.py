"""`cyclops sessions diff` and `cyclops sessions undo`."""

from cyclops.cli._agent.workspace import database_files
from cyclops.cli._failures import UsageError
from cyclops.cli._sessions.store import Sessions
from cyclops.cli._terminal import approval
from cyclops.cli._terminal.diff import show_diff
from cyclops.cli._terminal.output import note
from cyclops.cli._undo.actions import Choice, asking, conflict_text, patch_of, undo
from cyclops.cli._undo.history import History
from cyclops.core import Agent, AgentConfig


async def show_changes(store: str | None, id: str, only_last: bool) -> None:
    with Sessions(store) as sessions:
        history, agent = await _open(sessions, id)
        if history is None:
            raise UsageError(f"The session {id} has no workspace, so it has changed no file.")
        if patch := await patch_of(history, agent.state.messages, only_last):
            show_diff(patch)
        else:
            note("The agent has changed no file.")


async def undo_last_prompt(store: str | None, id: str, overwrite: bool, keep_mine: bool) -> None:
    async def choose(paths: list[str]) -> Choice:
        if overwrite or keep_mine:
            return "overwrite" if overwrite else "keep"
        if approval.can_ask():
            return await asking(approval.read_line)(paths)
        raise UsageError(f"{conflict_text(paths)} Add --overwrite or --keep-mine.")

    with Sessions(store) as sessions:
        await undo(*await _open(sessions, id), choose)


async def _open(sessions: Sessions, id: str) -> tuple[History | None, Agent]:
    await sessions.require(id)
    if record := await sessions.fix_record(id):
        raise UsageError(f"A fix changes none of your files. Its branch is {record['branch']}.")
    agent = Agent(AgentConfig(model="openai/unused"), session=sessions.store.session(id))
    await agent.aload()
    return await history_of(sessions, id), agent


async def history_of(sessions: Sessions, id: str) -> History | None:
    options = await sessions.options_with_workspace(id)
    if options is None or options.workspace is None:
        return None
    if not options.workspace.is_dir():
        raise UsageError(f"The workspace {options.workspace} is gone.")
    databases = database_files(sessions.url, options.memory)
    return History(options.workspace, options.allow_file or (), databases, is_saved=True)
