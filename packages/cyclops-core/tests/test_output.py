"""Typed answers."""

import os
import subprocess
import sys
from typing import TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, ValidationError

from cyclops.core import Agent, OutputError, RefusalError
from support.model_server import calls, chunk, error, stream


class City(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str


class Labels(BaseModel):
    labels: dict[str, str]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "a```b"}',
        '```json\n{"name": "a```b"}\n```',
        '```json\n{"name": "a```b"}',
        'See [1]: {"name": "a```b"}.',
    ],
)
def test_json_is_found_in_fences_and_prose(server, config, text):
    server.script(text)
    assert Agent(config()).run("go", City) == City(name="a```b")
    sent = server.requests[0]["response_format"]["json_schema"]
    assert sent["strict"] and sent["schema"]["required"] == ["name"]


def test_the_standard_typed_dict_is_an_answer_type_on_every_python(server, config):
    class Stop(TypedDict):
        km: int

    class Route(TypedDict):
        stops: list[Stop]

    server.script('{"stops": [{"km": "far"}]}', '{"stops": [{"km": 3}]}')
    assert Agent(config()).run("go", Route) == {"stops": [{"km": 3}]}
    assert server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["stops"]


def test_tools_run_unconstrained_and_then_the_schema_is_enforced(server, config, add):
    server.script(calls(("add", {"a": 1, "b": 2})), "It is Oslo.", '{"name": "Oslo"}')
    response = Agent(config(), [add]).run_with_response("go", City)
    assert (response.output, response.tokens_used) == (City(name="Oslo"), 30)
    assert ["response_format" in request for request in server.requests] == [False, False, True]
    assert server.requests[2]["tool_choice"] == "none"


def test_an_invalid_reply_goes_back_a_bounded_number_of_times(server, config):
    server.default = '{"name": 3}'
    with pytest.raises(OutputError, match="name") as raised:
        Agent(config(output_retries=1)).run("go", City)
    assert isinstance(raised.value, ValidationError) and len(server.requests) == 2
    assert "name: Input should be a valid string" in server.requests[1]["messages"][-1]["content"]


def test_a_refused_schema_steps_down_to_json_mode_and_then_the_prompt(server, config):
    refusal = error(400, "This response_format is unavailable")
    server.script(refusal, refusal, '{"labels": {}}', '{"labels": {"a": "b"}}')
    agent = Agent(config())
    agent.run("go", Labels)
    assert agent.run("more", Labels).labels == {"a": "b"}
    formats = [request.get("response_format", {}) for request in server.requests]
    assert [each.get("type") for each in formats] == ["json_schema", "json_object", None, None]
    assert formats[0]["json_schema"]["strict"] is False
    assert '"labels"' in server.requests[3]["messages"][0]["content"]


def test_a_refusal_is_its_own_error_and_is_not_retried(server, config):
    server.script(stream(chunk(refusal="I cannot "), chunk(refusal="do that.")))
    with pytest.raises(RefusalError, match="I cannot do that"):
        Agent(config()).run("go", City)
    assert len(server.requests) == 1


def test_the_answer_type_checks_as_the_response_model(tmp_path, cache):
    program = tmp_path / "typed.py"
    program.write_text(
        "from typing import assert_type\n"
        "from cyclops import Agent\n"
        "class City: ...\n"
        "assert_type(Agent().run('a', response_model=City), City)\n"
        "assert_type(Agent().run_with_response('a', City).output, City)\n"
        "assert_type(Agent().run('a'), str)\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", program.name],
        cwd=tmp_path,
        env=os.environ | {"MYPY_CACHE_DIR": str(cache.mkdir("mypy-answer-type"))},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout


def test_resume_gives_the_last_answer_and_not_the_record_of_its_failure(server):
    server.script("many")
    agent = Agent(server.config(output_retries=0))
    with pytest.raises(OutputError):
        agent.run("go", int)
    assert agent.resume() == "many"


def test_a_reply_with_two_values_that_match_goes_back(server):
    server.script("As [1] says:\n```json\n[5, 6]\n```", "[5, 6], I said: [5, 6]")
    assert Agent(server.config()).run("go", list[int]) == [5, 6]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("reply", "kind", "value"),
    [
        ("```json\n42\n```", int, 42),
        ('It is:\n```\n"yes"\n```', str, "yes"),
        ("```JSON true```", bool, True),
        ("Per [1]:\n```jsonc\n42\n```", int, 42),
        ('```json\n"[1]"\n```', list[int] | str, "[1]"),
        ('So: {"s": "```42```"}', dict[str, str] | int, {"s": "```42```"}),
        ('{"s": "a\fb\rc"}', dict[str, str], {"s": "a\fb\rc"}),
        ('{"text": "one\ntwo"}', dict[str, str], {"text": "one\ntwo"}),
        ('Here, "friend:\n[\n"a\tb\n"]', list[str], ["a\tb\n"]),
    ],
)
def test_any_json_value_is_read_from_a_fence_and_with_raw_line_breaks(server, reply, kind, value):
    server.script(reply)
    assert Agent(server.config(output_retries=0)).run("go", kind) == value
