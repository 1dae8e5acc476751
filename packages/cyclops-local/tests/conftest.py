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


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Other tests keep the other cores busy, and llama.cpp's threads would wait for each other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CYCLOPS_LOCAL_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def small_model(_one_thread):
    """The real 135M model, downloaded on first use."""
    name = f"local/{_REPOSITORY}"
    Agent(AgentConfig(model=name, max_tokens=1)).run("Hi")
    return name


@pytest.fixture(scope="module")
def gguf_file(small_model):
    (path,) = cached_assets_path("cyclops", _REPOSITORY).glob("*.gguf")
    return path


@pytest.fixture(scope="module")
def with_template(gguf_file):
    """Copies the model with another chat template. gguf's own script for that takes 15 s."""

    def write(path, template):
        before, key, rest = gguf_file.read_bytes().partition(b"tokenizer.chat_template\x08\0\0\0")
        old_size, text = int.from_bytes(rest[:8], "little"), template.encode()
        # A comment makes up the length, so that the tensors stay aligned to 32 bytes.
        text = b"{#" + b" " * ((old_size - len(text) - 4) % 32) + b"#}" + text
        with path.open("wb") as file:
            file.writelines([before, key, len(text).to_bytes(8, "little"), text])
            file.write(memoryview(rest)[8 + old_size :])
        return path

    return write


@pytest.fixture
def program(tmp_path):
    """Starts a program that asks a model for France's capital, then waits for stdin to end."""
    started = []

    def start(model, *, prelude="", preexec_fn=None, stderr=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [sys.executable, "-c", prelude + _PROGRAM, model],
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
