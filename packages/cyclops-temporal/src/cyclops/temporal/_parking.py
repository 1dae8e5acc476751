"""Parking: moving queued messages to the database when a workflow's backlog is too large."""

import hashlib
import json

from temporalio import activity

from cyclops.core.memory import Memory
from cyclops.memory import Store
from cyclops.memory._addons import Outcome
from cyclops.temporal._payloads import SentRequest, Step


async def park(store: Store, requests: list[SentRequest]) -> None:
    for request in requests:
        content = [request.message, request.output_schema, request.output_schema_json]
        content += [request.data_json] if request.data_json else []
        await _slot(store, request).store("content", content)


async def restore_parked(store: Store, step: Step) -> None:
    """Load parked requests. One that is missing stays parked, as an earlier attempt finished it."""
    for request in (step.request, *step.joining):
        if request.is_parked and (saved := await _slot(store, request).retrieve("content")):
            request.message, request.output_schema, request.output_schema_json, *data = saved
            request.data_json = data[0] if data else None
            request.is_parked = False


async def delete_finished(
    store: Store, parked: list[SentRequest], step: Step, outcome: Outcome
) -> None:
    finished_ids = () if outcome.pending else {step.request.id, *outcome.joined}
    for request in parked:
        if request.id in finished_ids:
            await _slot(store, request).clear()


def _slot(store: Store, request: SentRequest) -> Memory:
    name = json.dumps([activity.info().workflow_id, request.id])
    return store.memory(f"cyclops.temporal.parked/{hashlib.sha256(name.encode()).hexdigest()}")
