"""The worker."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from typing import Any

from temporalio import worker, workflow

from cyclops.core import Agent, ConfigurationError
from cyclops.memory import Store
from cyclops.temporal._activities import Activities
from cyclops.temporal._client import AgentClient
from cyclops.temporal._workflow import ADVANCE, ConversationWorkflow
from cyclops.toolkit._addons import log


async def run_worker(
    agents: Mapping[str, Callable[[Any], Agent | Awaitable[Agent]]],
    store: Store,
    client: AgentClient | None = None,
    *,
    max_runs: int = 200,
    max_attempts: int = 30,
    takeover_after: float = 30,
    shutdown_grace: float = 25,
) -> None:
    """Serve agents until SIGTERM, SIGINT or cancellation, then hand their runs over.

    `agents` maps names to factories: `lambda session: Agent(config, tools, session=session)`.
    A run moves on from a worker that is silent for `takeover_after` seconds. At shutdown, tools
    under way get `shutdown_grace` seconds to finish.
    """
    if not (isinstance(agents, Mapping) and agents and all(map(callable, agents.values()))):
        raise ConfigurationError("agents must be a dict of names to factories: {'name': factory}.")
    if not isinstance(store, Store):
        raise ConfigurationError("store takes what open_store(url) returns.")
    if not isinstance(client, AgentClient | None):
        raise ConfigurationError("client takes an AgentClient, which can wrap Temporal's Client.")
    if max_runs < 1 or max_attempts < 1 or takeover_after < 1 or shutdown_grace < 0:
        raise ConfigurationError(
            "max_runs, max_attempts and takeover_after must be at least 1, shutdown_grace 0."
        )
    client = client or await AgentClient.connect()
    activities = Activities(dict(agents), store, max_attempts)
    serving = worker.Worker(
        client._temporal,
        task_queue=client._task_queue,
        workflows=[ConversationWorkflow],
        activities=[activities.advance, activities.check, activities.look_up, activities.park],
        interceptors=[_HeartbeatTimeout(timedelta(seconds=takeover_after))],
        max_concurrent_activities=max_runs,
        max_heartbeat_throttle_interval=timedelta(seconds=takeover_after / 3),
        graceful_shutdown_timeout=timedelta(seconds=shutdown_grace),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        build_id="cyclops",  # Otherwise the SDK hashes every loaded module at start.
    )
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    with contextlib.ExitStack() as handlers:
        # Off the main thread and on Windows there are no such handlers.
        with contextlib.suppress(NotImplementedError, RuntimeError):
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop.set)
                handlers.callback(loop.remove_signal_handler, number)
        async with serving:
            log.info("Serving %s on task queue %s", ", ".join(agents), client._task_queue)
            await stop.wait()


class _HeartbeatTimeout(worker.Interceptor):
    """Gives the workflow this one setting of the worker."""

    def __init__(self, timeout: timedelta) -> None:
        self._timeout = timeout

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        timeout = self._timeout

        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_activity(
                self, input: worker.StartActivityInput
            ) -> workflow.ActivityHandle[Any]:
                if input.activity == ADVANCE:
                    input.heartbeat_timeout = timeout
                return super().start_activity(input)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        return Inbound
