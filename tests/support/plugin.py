import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from support.github import GitHubServer
from support.model_server import ModelServer
from support.postgres import Postgres

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
# No cloud's library may look for credentials at a metadata address.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
os.environ["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These start first, in this order, so that no core is left alone with one of them at the end.
SLOW_FILES = [
    "tests/test_docs.py",
    "tests/test_packaging.py",
    "packages/cyclops-temporal/tests/test_fleet.py",
    "packages/cyclops-memory/tests/test_crashes.py",
    "tests/test_engines.py",
    "packages/cyclops-local/tests/test_hub.py",
    "packages/cyclops-core/tests/test_process.py",
    "packages/cyclops-server/tests/test_page.py",
    "packages/cyclops-server/tests/test_npm_clients.py",
    "packages/cyclops-memory/tests/test_fault_points.py",
    "packages/cyclops-cli/tests/test_fix.py",
    "packages/cyclops-local/tests/test_model.py",
    "tests/test_fork.py",
]


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started


@pytest.fixture
def github(tmp_path, monkeypatch):
    """Also keeps the developer's own git settings and tokens out of the test."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "GH_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with GitHubServer(tmp_path) as started:
        monkeypatch.setenv("GITHUB_API_URL", started.api_url)
        yield started


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as started:
        yield started


@pytest.fixture
def postgres_url(postgres):
    """A store with nothing in it. `postgres.new_database()` gives one that has no tables yet."""
    with postgres.empty_store() as url:
        yield url


@pytest.fixture(scope="session")
def temporal():
    from support.temporal import Temporal

    with Temporal() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """An empty database. A test that takes this runs on both kinds."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/agents.db"
    if "store" in request.fixturenames:  # The tables would be there before the test starts anyway.
        return request.getfixturevalue("postgres_url")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(store_url):
    from cyclops.memory import open_store

    with open_store(store_url) as opened:
        yield opened


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules that collection imports stay to the end, so the collector need not visit them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # Spares the large imports that come later, such as LiteLLM's.
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CYCLOPS_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"A skip fails in CI: {report.longrepr}"
    return report
