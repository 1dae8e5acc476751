import pytest

from cyclops.memory import InMemoryMemoryStore, open_store


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def graph(request, tmp_path):
    """A test that takes this is part of the contract of every backend."""
    if request.param == "memory":
        yield InMemoryMemoryStore()
        return
    url = f"sqlite:///{tmp_path}/graph.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_url")
    with open_store(url) as store:
        yield store.graph()


@pytest.fixture
def embed():
    """Counts three words, so that what is similar can be told by eye."""
    return lambda text: [text.count(word) for word in ("tea", "bike", "rain")]
