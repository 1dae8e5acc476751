"""Calling agents that workers serve."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self, TypeVar

from temporalio.client import (
    Client,
    RPCTimeoutOrCancelledError,
    WithStartWorkflowOperation,
    WorkflowHandle,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from cyclops.core import (
    AgentResponse,
    Approve,
    ConfigurationError,
    PendingApproval,
)
from cyclops.core._addons import Decision
from cyclops.memory._addons import Request, checked_name, new_request, require_fitting
from cyclops.temporal._connection import as_cyclops_errors, connect
from cyclops.temporal._decisions import to_sent
from cyclops.temporal._outcomes import approval_from, response_in
from cyclops.temporal._payloads import (
    MAX_PAYLOAD_BYTES,
    Backlog,
    SentOutcome,
    SentRequest,
    size_of,
)
from cyclops.temporal._workflow import IS_FULL, TOO_MANY_WATCHERS, ConversationWorkflow
from cyclops.toolkit import CyclopsError

T = TypeVar("T")

# Temporal ends a workflow at 51,200 events or 50 MB. Its backlog must have room left to run.
_MAX_HISTORY_EVENTS, _MAX_HISTORY_BYTES = 6_000, 10 * 2**20
_RETRY_DELAY_S = 0.5
# Temporal's name for an update that an overloaded worker never started. It is safe to resend.
_UNPROCESSED = "UnprocessedUpdate"
_TRANSIENT_STATUSES = (
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.ABORTED,
)


class AgentClient:
    """Starts and controls runs from any process. A conversation's id is its session's id.

    Use `connect`, or pass a Temporal `Client` of your own, for example one with a codec.
    """

    def __init__(self, temporal: Client, *, task_queue: str = "cyclops") -> None:
        self._temporal, self._task_queue = temporal, checked_name(task_queue, "A task queue")
        self._send_locks = weakref.WeakValueDictionary[object, asyncio.Lock]()

    @classmethod
    async def connect(
        cls,
        address: str | None = None,
        *,
        namespace: str | None = None,
        api_key: str | None = None,
        tls: bool | TLSConfig | None = None,
        task_queue: str = "cyclops",
    ) -> Self:
        """Settings left out come from Temporal's variables and config file, else localhost."""
        settings = {"namespace": namespace, "api_key": api_key, "tls": tls}
        return cls(await connect(address, settings), task_queue=task_queue)

    async def submit(
        self,
        conversation: str,
        prompt: Any,
        *,
        agent: str | None = None,
        id: str | None = None,
        response_model: Any = None,
        data: Any = None,
    ) -> str:
        """Queue a prompt and return the run's id. An `id` that was used before runs nothing.

        `agent` defaults to the conversation's last one, or to the worker's only one. `data` is JSON
        for a factory that has a `data` parameter, and defaults to the last run's. With `None` as
        the prompt, the run continues the conversation, for example after a failure.
        """
        request = new_request("prompt", prompt, id, agent, response_model, data)
        return await self._send(conversation, request)

    async def result(
        self,
        conversation: str,
        id: str,
        *,
        response_model: type[T] | None = None,
        through_pauses: bool = False,
    ) -> AgentResponse[T]:
        """Wait for a run, or raise its error. A pause raises too, unless `through_pauses`."""
        id, outcome = checked_name(id, "A run's id"), None
        with as_cyclops_errors(self._temporal):
            while outcome is None:
                outcome = await self._watch(conversation, id, through_pauses)
        return response_in(outcome, response_model)

    async def run(
        self,
        conversation: str,
        prompt: Any,
        *,
        agent: str | None = None,
        id: str | None = None,
        response_model: type[T] | None = None,
        data: Any = None,
    ) -> AgentResponse[T]:
        """`submit`, then `result`. Cancelling the wait leaves the run going."""
        id = await self.submit(
            conversation, prompt, agent=agent, id=id, response_model=response_model, data=data
        )
        return await self.result(conversation, id, response_model=response_model)

    async def steer(self, conversation: str, message: Any, *, id: str | None = None) -> str:
        """Add a message before the run's next model call. With no run, it starts one."""
        return await self._send(conversation, new_request("steering", message, id))

    async def follow_up(self, conversation: str, message: Any, *, id: str | None = None) -> str:
        """Add a message for when the run would end. With no run, it starts one."""
        return await self._send(conversation, new_request("follow_up", message, id))

    async def abort(self, conversation: str, id: str | None = None) -> None:
        """Stop the run under way or paused, or else the one with this id."""
        id = id if id is None else checked_name(id, "A run's id")
        await self._call_if_workflow_open(
            self._handle(conversation).signal, ConversationWorkflow.abort, id
        )

    async def pending_approvals(self, conversation: str) -> list[PendingApproval]:
        """The calls that the conversation's run waits on."""
        calls = await self._call_if_workflow_open(
            self._handle(conversation).query, ConversationWorkflow.pending
        )
        return [approval_from(call) for call in calls or ()]

    async def answer(self, conversation: str, decisions: Mapping[str, Decision]) -> str:
        """Answer pending approvals by id. Returns the id of the run, which goes on."""
        kinds = {call.id: call.kind for call in await self.pending_approvals(conversation)}
        require_fitting(decisions, kinds)
        sent = {key: to_sent(decision) for key, decision in decisions.items()}
        _require_payload_fits(sent)
        update = self._handle(conversation).execute_update
        edits = any(isinstance(d, Approve) and d.arguments is not None for d in decisions.values())
        try:
            check = ConversationWorkflow.check
            if edits and (problem := await self._call_if_workflow_open(update, check, sent)):
                raise ConfigurationError(problem)
            run_id: str | None = await self._call_if_workflow_open(
                update, ConversationWorkflow.answer, sent
            )
        except WorkflowUpdateFailedError as error:
            raise ConfigurationError(getattr(error.cause, "message", str(error))) from None
        if run_id is None:
            raise ConfigurationError(f"Conversation {conversation!r} has no pending approvals.")
        return run_id

    async def _send(self, conversation: str, asked: Request) -> str:
        request = SentRequest(**vars(asked), output_schema=asked.schema)
        _require_payload_fits(request)
        handle = self._handle(conversation)
        key = asyncio.get_running_loop(), handle.id
        # Requests are sent one at a time, or all of them could pass the check for room at once.
        async with self._send_locks.setdefault(key, asyncio.Lock()):
            if await self._is_full(handle):
                raise CyclopsError(
                    f"Conversation {conversation!r} has too many prompts waiting. Let some finish."
                )
            with as_cyclops_errors(self._temporal):
                await self._temporal.start_workflow(
                    ConversationWorkflow.run,
                    Backlog(conversation),
                    id=handle.id,
                    task_queue=self._task_queue,
                    start_signal="submit",
                    start_signal_args=[request],
                )
        return request.id

    async def _is_full(self, handle: WorkflowHandle[Any, Any]) -> bool:
        state = await self._call_if_workflow_open(handle.describe)
        if not state or state.close_time:
            return False
        return bool(
            state.history_length > _MAX_HISTORY_EVENTS
            or state.raw_info.history_size_bytes > _MAX_HISTORY_BYTES
            or await state.memo_value(IS_FULL, False)
        )

    async def _watch(self, conversation: str, id: str, through_pauses: bool) -> SentOutcome | None:
        start = WithStartWorkflowOperation(
            ConversationWorkflow.run,
            Backlog(conversation),
            id=self._handle(conversation).id,
            task_queue=self._task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        try:
            return await self._temporal.execute_update_with_start_workflow(
                ConversationWorkflow.watch,
                args=[id, through_pauses],
                start_workflow_operation=start,
            )
        except WorkflowUpdateFailedError as error:
            if getattr(error.cause, "type", None) not in (TOO_MANY_WATCHERS, _UNPROCESSED):
                raise CyclopsError(f"The conversation's workflow ended: {error.cause}") from error
        except (RPCError, RPCTimeoutOrCancelledError) as error:
            # The SDK puts the failure in this future too, and asyncio would print it as unread.
            await asyncio.gather(start.workflow_handle(), return_exceptions=True)
            if not isinstance(error, RPCError) or not (
                error.status in _TRANSIENT_STATUSES
                or _is_closed(error)
                or _is_between_workers(error)
            ):
                raise
        await asyncio.sleep(_RETRY_DELAY_S)
        return None

    async def _call_if_workflow_open(
        self, call: Callable[..., Awaitable[Any]], *arguments: Any
    ) -> Any:
        """Call the workflow. Returns `None` if the conversation is idle, and so has none."""
        with as_cyclops_errors(self._temporal):
            while True:
                try:
                    return await call(*arguments)
                except WorkflowUpdateFailedError as error:
                    if getattr(error.cause, "type", None) != _UNPROCESSED:
                        raise
                except RPCError as error:
                    if _is_closed(error):
                        return None
                    if not _is_between_workers(error):
                        raise
                await asyncio.sleep(_RETRY_DELAY_S)

    def _handle(self, conversation: str) -> WorkflowHandle[Any, Any]:
        name = checked_name(conversation, "A conversation's id")
        return self._temporal.get_workflow_handle(f"{self._task_queue}/{name}")


def _require_payload_fits(payload: Any) -> None:
    if size_of(payload) > MAX_PAYLOAD_BYTES:
        raise ConfigurationError(
            "A message through Temporal can be at most 1.5 MB as JSON. Give a tool its address."
        )


def _is_closed(error: RPCError) -> bool:
    return error.status == RPCStatusCode.NOT_FOUND and not error.message.startswith("Namespace")


def _is_between_workers(error: RPCError) -> bool:
    """Whether Temporal refuses calls for now, as it does after a workflow task has failed twice."""
    return error.status == RPCStatusCode.FAILED_PRECONDITION and "in failed state" in error.message
