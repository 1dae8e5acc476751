import functools

import pytest

from cyclops.toolkit import tool
from support.strict_servers import SERVERS, MessagesServer


@pytest.fixture(params=["direct", "litellm"])
def config(request, server):
    """Settings for the scripted server. A test that takes this runs over both transports."""
    return functools.partial(server.config, transport=request.param)


@pytest.fixture
def add():
    @tool
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        add.seen.append((a, b))
        return a + b

    add.seen = []
    return add


@pytest.fixture(params=SERVERS)
def provider(request):
    """A strict server. A test that takes this runs on every direct wire."""
    with SERVERS[request.param]() as started:
        yield started


@pytest.fixture
def claude():
    with MessagesServer() as started:
        yield started
