import os

import pytest
from hypothesis import HealthCheck, settings

from support.model_server import ModelServer

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CYCLOPS_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"A skip fails in CI: {report.longrepr}"
    return report
