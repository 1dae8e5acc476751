"""Runs on the real 135M model."""

import asyncio
import shutil
from http.client import HTTPConnection
from typing import Literal

import psutil
import pytest
from pydantic import BaseModel

from cyclops.core import Agent, AgentConfig, ContextOverflowError
from cyclops.core.testing import Recording
from cyclops.toolkit import tool
from cyclops.tools.data import calculator_tool

pytestmark = pytest.mark.timeout(600)  # The first test downloads the model.


def agent_on(model, tools=(), **settings):
    return Agent(AgentConfig(model=model, **{"temperature": 0, "max_tokens": 60} | settings), tools)


def servers_of(parent):
    return [
        child
        for child in parent.children()
        if child.status() != psutil.STATUS_ZOMBIE and child.cmdline()[-1].endswith("_child.py")
    ]


def test_the_model_answers_from_a_tool_and_the_run_replays_with_the_model_gone(gguf_file, tmp_path):
    (link := tmp_path / "model.gguf").symlink_to(gguf_file)

    def new_agent():
        settings = {"recording": Recording(tmp_path / "run.jsonl"), "compaction": True}
        return agent_on(f"local/{link}", [calculator_tool()], **settings)

    agent = new_agent()
    response = agent.run_with_response("What is 823 * 47?")
    assert [(call.name, call.result) for call in response.tool_calls] == [
        ("calculator", {"result": 38681})
    ]
    assert "38681" in response.content.replace(",", "")
    assert [each["role"] for each in agent.messages] == ["user", "assistant", "tool", "assistant"]
    link.unlink()
    assert new_agent().run_with_response("What is 823 * 47?") == response


def test_response_model_gives_a_typed_answer(small_model):
    class Person(BaseModel):
        name: str
        age: int
        pet: Literal["cat", "dog"]

    person = agent_on(small_model).run("Maria is 34 years old and has a dog.", Person)
    assert person == Person(name="Maria", age=34, pet="dog")


def test_response_model_follows_a_tool_round(small_model):
    class Product(BaseModel):
        value: int

    agent = agent_on(small_model, [calculator_tool()])
    response = agent.run_with_response("What is 823 * 47?", Product)
    assert [call.name for call in response.tool_calls] == ["calculator"]
    assert response.output == Product(value=38681)


def test_a_prompt_past_the_context_is_an_overflow(small_model):
    with pytest.raises(ContextOverflowError):
        agent_on(small_model).run("word " * 9000)


def test_the_template_decides_the_tool_mode(small_model, with_template, tmp_path):
    template = (
        "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    with_tools = with_template(tmp_path / "with tools.gguf", template)
    sent, ping = [], tool(lambda: "pong", name="ping")
    for model in (small_model, f"local/{with_tools}"):
        settings = {"max_tokens": 8, "on_payload": lambda payload, _: sent.append(payload)}
        agent_on(model, [ping], max_iterations=1, **settings).run("Hello")
    assert ("tools" in sent[0], "tools" in sent[-1]) == (False, True)


async def test_agents_share_one_server_and_a_dead_one_is_replaced(gguf_file, tmp_path):
    model = f"local/{shutil.copy(gguf_file, tmp_path)}"
    others = set(servers_of(psutil.Process()))
    await asyncio.gather(*(agent_on(model, max_tokens=1).arun("Hi") for _ in range(3)))
    (server,) = set(servers_of(psutil.Process())) - others
    server.kill()
    server.wait(30)
    assert "Paris" in await agent_on(model, max_tokens=12).arun("What is the capital of France?")


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_server_is_private_and_silent_and_ends_with_the_program(program, small_model, ending):
    process = program(small_model)
    assert "Paris" in process.stdout.readline()
    (server,) = servers_of(psutil.Process(process.pid))
    (address,) = [each.laddr for each in server.net_connections() if each.status == "LISTEN"]
    assert address.ip == "127.0.0.1"
    without_key = HTTPConnection(address.ip, address.port)
    without_key.request("POST", "/v1/chat/completions", "{}")
    assert without_key.getresponse().status == 401
    if ending == "kill":
        process.kill()
    assert process.communicate()[1] == ""
    assert has_ended(server)


def has_ended(process):
    """An orphan stays a zombie in a container whose first process does not collect it."""
    for _ in range(300):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                break
            process.wait(0.1)
        except psutil.TimeoutExpired:
            continue
        except psutil.NoSuchProcess:
            break
    else:
        return False
    return True
