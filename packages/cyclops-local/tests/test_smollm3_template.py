"""SmolLM3 is too large for the tests, so llama.cpp renders its template on the 135M model."""

import json
from http.client import HTTPConnection
from importlib.metadata import entry_points
from importlib.resources import files
from urllib.parse import urlsplit

import pytest

from cyclops.core import Agent, AgentConfig

pytestmark = pytest.mark.timeout(600)
NO_THOUGHT = "<|im_start|>assistant\n<think>\n\n</think>\n"
CALL = {"id": "a", "function": {"name": "calculator", "arguments": '{"expression": "6*7"}'}}
HISTORY = [
    {"role": "user", "content": "6*7?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL | {"type": "function"}]},
    {"role": "tool", "tool_call_id": "a", "content": "42"},
    {"role": "assistant", "content": "It is 42."},
]


@pytest.fixture(scope="module")
def weights(with_template, tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm3") / "model.gguf"
    template = files("cyclops.local").joinpath("smollm3.jinja").read_text()
    return with_template(path, template)


async def prompt_for(weights, **settings):
    """What the model reads of an agent's request."""
    sent = []

    def keep_and_stop(payload, _):
        sent.append(payload)
        agent.abort()  # Only the template is tested, so the model need not read it.

    config = AgentConfig(model=f"local/{weights}", on_payload=keep_and_stop, **settings)
    agent = Agent(config, ["calculator"])
    agent.messages = HISTORY
    await agent.prompt("Thanks")
    endpoint = await entry_points(group="cyclops.providers")["local"].load()(str(weights))
    server = HTTPConnection(urlsplit(endpoint.base_url).netloc)
    key = {"Authorization": f"Bearer {endpoint.api_key}"}
    server.request("POST", "/apply-template", json.dumps(sent[0]), key)
    return json.load(server.getresponse())["prompt"]


async def test_tools_and_earlier_calls_are_shown_and_thinking_is_off(weights):
    prompt = await prompt_for(weights, system_prompt="Be kind.")
    assert "Reasoning Mode: /no_think\n\n## Custom Instructions\n\nBe kind." in prompt
    assert '<tools>\n{"name": "calculator"' in prompt
    assert prompt.endswith(
        f'{NO_THOUGHT}<tool_call>\n{{"name": "calculator", "arguments": {{"expression": "6*7"}}}}\n'
        "</tool_call><|im_end|>\n"
        "<|im_start|>user\n<tool_response>\n42\n</tool_response><|im_end|>\n"
        f"{NO_THOUGHT}It is 42.<|im_end|>\n<|im_start|>user\nThanks<|im_end|>\n{NO_THOUGHT}"
    )


async def test_a_thinking_level_turns_thinking_on(weights):
    prompt = await prompt_for(weights, thinking_level="low")
    assert "Reasoning Mode: /think" in prompt
    assert prompt.endswith("Thanks<|im_end|>\n<|im_start|>assistant\n")
