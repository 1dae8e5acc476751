import asyncio
import contextlib
import uuid

import pytest

from cyclops.core import Agent
from cyclops.memory import open_store
from cyclops.temporal import AgentClient, run_worker


@pytest.fixture
def queue():
    return uuid.uuid4().hex


@pytest.fixture
def database(postgres_url):
    return postgres_url


@pytest.fixture
def shared_store(database):
    with open_store(database) as opened:
        yield opened


@pytest.fixture
async def client(temporal, queue):
    yield await AgentClient.connect(temporal.address, task_queue=queue)
    temporal.kill_workers()


@pytest.fixture
async def serve(client, shared_store, server):
    """Starts a worker in this process. Returns a function that stops it."""
    stops = []

    def start(*tools, agents=None, worker=None, **settings):
        def factory(session):
            return Agent(server.config(**settings), tools, session=session)

        serving = run_worker(agents or {"main": factory}, shared_store, client, **worker or {})
        task = asyncio.create_task(serving)

        async def stop():
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

        stops.append(stop)
        return stop

    yield start
    for stop in stops:
        await stop()
