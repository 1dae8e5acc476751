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
        '{"tool": "None", "args": {"answer": "Say \\"café\\"."}}',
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


ADD_JSON = '{"name": "add", "arguments": {"a": 1, "b": 2}}'


@pytest.mark.parametrize(
    ("reply", "count"),
    [
        (ADD_JSON, 1),
        ('{"type": "function", "name": "add", "parameters": {"a": 1, "b": 2}}', 1),
        ('{"function": {"name": "add", "arguments": "{\\"a\\": 1, \\"b\\": 2}"}}', 1),
        (f"<tool_call>\n{ADD_JSON}\n</tool_call>", 1),
        (f"Adding. <tool_call>{ADD_JSON}</tool_call><tool_call>{ADD_JSON}</tool_call>", 2),
        (f'Adding. {{"a": 1}} is given, so: {ADD_JSON} That will do.', 1),
        (f"[ {ADD_JSON}, {ADD_JSON}]", 2),
        (f"Adding. [TOOL_CALLS][{ADD_JSON}]", 1),
        (f"<|python_tag|>{ADD_JSON}", 1),
        (f'{{"tool_calls": [{ADD_JSON}, {{"function": {ADD_JSON}}}]}}', 2),
        ('{"type": "tool_use", "name": "add", "input": {"a": 1, "b": 2}}', 1),
        ('<tool_call>{"name": "sum", "arguments": {}}</tool_call>', 0),
    ],
)
def test_a_call_is_found_in_any_usual_form_and_never_shown(server, add, reply, count):
    server.script(say(*reply), "3.")
    shown = "".join(Agent(server.config(tool_mode="naive"), [add]).stream("go"))
    assert add.seen == [(1, 2)] * count and shown.removeprefix("Adding. ") == "3."


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('{"tool": "none", "answer": "Three."} I hope that helps.', "Three."),
        ('Well: {"tool": "none", "answer": "Three."}', "Well: Three."),
        ('{"name": "Ann", "arguments": "few"}', '{"name": "Ann", "arguments": "few"}'),
        ("So 1 <t, and <tool> is a tag <", "So 1 <t, and <tool> is a tag <"),
        ('[1] has [{"a": 1}] and [', '[1] has [{"a": 1}] and ['),
    ],
)
def test_an_answer_has_no_debris_and_loses_nothing(server, add, reply, answer):
    server.script(say(*reply))
    assert Agent(server.config(tool_mode="naive"), [add]).run("go") == answer
