import os
import subprocess
import sys

import pytest
from huggingface_hub import cached_assets_path

from cyclops.core import Agent, AgentConfig

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROGRAM = """
import sys
from cyclops import Agent, AgentConfig, CyclopsError

try:
    agent = Agent(AgentConfig(model=sys.argv[1], temperature=0, max_tokens=12))
    print(agent.run("What is the capital of France?"), flush=True)
except CyclopsError as error:
    sys.exit(f"{type(error).__name__}: {error}")
sys.stdin.read()
"""


@pytest.fixture(scope="session")
def small_model():
    """The real 135M model, downloaded on first use."""
    name = f"local/{_REPOSITORY}"
    Agent(AgentConfig(model=name, max_tokens=1)).run("Hi")
    return name


@pytest.fixture(scope="session")
def gguf_file(small_model):
    (path,) = cached_assets_path("cyclops", _REPOSITORY).glob("*.gguf")
    return path


@pytest.fixture
def program(tmp_path):
    """Starts a program that asks a model for France's capital, then waits for stdin to end."""
    started = []

    def start(model, *, preexec_fn=None, stderr=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, model],
            env=os.environ | variables,
            cwd=tmp_path,
            text=True,
            preexec_fn=preexec_fn,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
