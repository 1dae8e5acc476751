"""Calling `on_pause` and `on_end`. A notice stays in the database until its call has returned."""

import asyncio
import contextlib
import json

from cyclops.core import PendingApproval, StoreError
from cyclops.memory._addons import Database, Sql, error_from, response_from
from cyclops.runner._settings import Settings
from cyclops.runner._tables.claims import NOTICES, Notice, hand_back, retry_delay
from cyclops.toolkit import maybe_await
from cyclops.toolkit._addons import log

MAX_CALLBACK_S = 60


async def deliver(notice: Notice, database: Database, worker: str, settings: Settings) -> None:
    def delete(sql: Sql) -> None:
        sql(f"DELETE FROM {NOTICES} WHERE seq = ? AND worker = ?", notice.seq, worker)

    delay = retry_delay(notice.attempts)
    try:
        async with asyncio.timeout(MAX_CALLBACK_S):
            await _call(notice, database, settings)
    except Exception:
        name = "on_end" if notice.calls is None else "on_pause"
        log.exception("%s failed for %s. It will be called again.", name, notice.session_id)
        with contextlib.suppress(StoreError):  # The next poll finds that it is still claimed.
            await database.run(lambda sql: hand_back(sql, NOTICES, notice.seq, worker, delay))
    else:
        with contextlib.suppress(StoreError):
            await database.run(delete)


async def _call(notice: Notice, database: Database, settings: Settings) -> None:
    if notice.calls is not None:
        if settings.on_pause:
            calls = [PendingApproval.model_validate(call) for call in json.loads(notice.calls)]
            await maybe_await(settings.on_pause(notice.session_id, calls))
    elif settings.on_end:
        query = "SELECT outcome FROM cyclops_runs WHERE session_id = ? AND id = ?"
        for (text,) in await database.run(
            lambda sql: sql.rows(query, notice.session_id, notice.run_id)
        ):
            saved = json.loads(text)
            error = saved["error"] and error_from(saved["error"])
            outcome = error or response_from(saved["response"], None)
            await maybe_await(settings.on_end(notice.session_id, notice.run_id, outcome))
