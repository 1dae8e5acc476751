import jsonschema
import pytest
from pydantic import BaseModel

from cyclops.core import Agent
from cyclops.toolkit import BaseTool, ToolExample
from support.model_server import say


@pytest.mark.parametrize(
    "reply",
    [
        '{"tool": "none", "answer": "Say \\"caf\\u00e9\\"."}',
        '{\n  "tool": null,\n  "answer": "Say \\"café\\"."\n}',
        '{"answer": "Say \\"café\\".", "tool": "none"}',
        '{"tool": "none", "args": {}, "answer": "Say \\"café\\"."}',
        '```json\n{"tool": "none", "answer": "Say \\"café\\"."}\n```',
        '{"answer": "Say \\"café\\"."}',
    ],
)
def test_an_answer_is_unwrapped_however_it_is_written(server, add, reply):
    server.script(say(*reply))
    assert "".join(Agent(server.config(tool_mode="naive"), [add]).stream("go")) == 'Say "café".'


def test_an_answer_streams_before_its_object_ends(server, add):
    server.script(say('{"tool": "none", ', '"answer": "One', " two", '"}'))
    assert list(Agent(server.config(tool_mode="naive"), [add]).stream("go")) == ["One", " two"]


def test_a_typed_answer_that_was_cut_off_is_corrected_and_is_no_call(server, add):
    class Sum(BaseModel):
        value: int

    opening = '{"tool": "none", "answer": {"value": '
    server.script(say(opening, finish="length"), opening + "3}}")
    response = Agent(server.config(tool_mode="naive"), [add]).run_with_response("go", Sum)
    assert (response.output, response.tool_calls) == (Sum(value=3), [])


def test_the_examples_of_several_tools_take_turns(server, add):
    tools = [
        add.with_options(
            name=name,
            examples=[ToolExample(f"{name}{n}", {"a": n, "b": 0}, n, "Ok.") for n in (1, 2)],
        )
        for name in "xy"
    ]
    server.script("Done.")
    Agent(server.config(tool_mode="naive"), tools).run("go")
    sent = [message["content"] for message in server.requests[0]["messages"]]
    assert [text for text in sent if len(text) == 2] == ["x1", "y1", "x2", "y2", "go"]


def test_each_tool_keeps_its_own_references_in_the_reply_schema(server):
    class Echo(BaseTool):
        async def execute(self, **arguments):
            return arguments

    def of(kind):
        fields = {"a": {"$ref": "#/$defs/Item"}, "b": {"$ref": "#/properties/a"}}
        return Echo(kind, "", parameters={"properties": fields, "$defs": {"Item": {"type": kind}}})

    server.script("Done.")
    Agent(server.config(tool_mode="naive"), [of("string"), of("integer")]).run("go")
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    allows = jsonschema.Draft202012Validator(schema).is_valid
    assert allows({"tool": "string", "args": {"a": "x", "b": "y"}})
    assert allows({"tool": "integer", "args": {"a": 1, "b": 2}})
    assert not allows({"tool": "string", "args": {"b": 2}})
