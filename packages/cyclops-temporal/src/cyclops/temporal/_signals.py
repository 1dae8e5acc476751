"""Delivers steering and abort signals to a running activity."""

import asyncio
from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from cyclops.temporal._payloads import SentRequest

_RETRY_DELAY_S = 1
_LASTING_STATUSES = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
)


async def follow_signals(
    on_request: Callable[[SentRequest], None],
    on_abort: Callable[[str | None], None],
    caught_up: asyncio.Event,
) -> None:
    """Pass on the signals sent since this activity was scheduled, until cancelled.

    An activity cannot be signalled, but it can long-poll its workflow's history. That is
    immediate, and needs neither a heartbeat nor a workflow worker.
    """
    info, client = activity.info(), activity.client()
    assert info.workflow_id is not None
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=info.workflow_id)
    converter = client.data_converter.with_context(context)
    handle = client.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    handlers: dict[str, tuple[Callable[[Any], None], Any]] = {
        "submit": (on_request, SentRequest),
        "abort": (on_abort, str | None),
    }
    pages, is_scheduled = handle.fetch_history_events(wait_new_event=True), False
    while True:
        try:
            await pages.fetch_next_page()
        except RPCError as error:
            if error.status in _LASTING_STATUSES:
                raise
            # The run continues without signals. Only missed heartbeats may move it to another
            # worker.
            await asyncio.sleep(_RETRY_DELAY_S)
            continue
        for event in pages.current_page or ():
            signal = event.workflow_execution_signaled_event_attributes
            if event.activity_task_scheduled_event_attributes.activity_id == info.activity_id:
                is_scheduled = True
            elif is_scheduled and signal.signal_name in handlers:
                handler, kind = handlers[signal.signal_name]
                handler(*await converter.decode(signal.input.payloads, [kind]))
        if pages.next_page_token is None:
            raise RuntimeError("The conversation's workflow has closed.")
        if is_scheduled:
            caught_up.set()
