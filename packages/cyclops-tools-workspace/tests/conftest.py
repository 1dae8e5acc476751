import pytest

from cyclops.tools.git import PublishConfig
from support.github import TOKEN


@pytest.fixture
def source(github, tmp_path):
    return github.checkout(tmp_path / "source", {"app.py": "x = 1\n", ".gitignore": "*.log\n"})


@pytest.fixture
def config(github):
    return PublishConfig(token=TOKEN, api_url=github.api_url)
