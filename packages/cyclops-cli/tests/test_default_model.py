"""With no model named. Most runs here have an empty cache, so their error names the model."""

import asyncio
import hashlib

import pytest

from cyclops.memory import open_store

GRANITE, SMOLLM2 = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture
def offline(tmp_path):
    caches = dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE"), str(tmp_path / "hf"))
    return {"CYCLOPS_MODEL": None, "HF_HUB_OFFLINE": "1", **caches}


@pytest.mark.timeout(900)  # It may download the model.
def test_the_first_command_of_the_readme_is_answered_through_the_calculator(cyclops):
    process = cyclops.start("run", "What is 1234 * 5678?", env={"CYCLOPS_MODEL": None})
    answer, details = (each.decode() for each in process.communicate())
    assert "7006652" in answer.replace(",", "")
    assert '< calculator {"result": 7006652}' in details
    assert "choose a larger model with --model" in details


def test_a_key_is_mentioned_and_not_used(cyclops, server, offline):
    done = cyclops("run", "Hi", env=offline | {"OPENAI_API_KEY": "sk-secret", "XAI_API_KEY": " "})
    assert "OPENAI_API_KEY is set: --model openai/gpt-5.4-mini would use it" in done.stderr
    assert f"error: {GRANITE} is not on this machine, and HF_HUB_OFFLINE is set" in done.stderr
    assert "sk-secret" not in done.stderr and "XAI" not in done.stderr
    assert not server.requests


@pytest.mark.parametrize("command", [("resume", "s"), ("run", "More", "--session", "s")])
def test_a_session_stays_on_the_default_model_that_it_had(cyclops, offline, command):
    url = f"sqlite:///{cyclops.folder / 'sessions.db'}"
    env = offline | {"CYCLOPS_STORE": url}
    cyclops("run", "Hi", "--session", "s", env=env)
    assert f"error: {GRANITE} is not" in cyclops(*command, env=env).stderr

    first_release = {"options": {"model": None}, "withheld": [], "folder": str(cyclops.folder)}
    with open_store(url) as store:
        saved = store.memory(f"cyclops-cli/{hashlib.sha256(b's').hexdigest()}")
        asyncio.run(saved.store("last_run", first_release))
    for _ in range(2):  # The second reads what the first saved.
        assert f"error: {SMOLLM2} is not" in cyclops(*command, env=env).stderr
