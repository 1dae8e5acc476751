"""The tools, resources and prompts that the conformance kit asks for. It prints its URL."""

import asyncio
import json

from cyclops.mcp import MCPServer, elicit
from cyclops.toolkit import BaseTool, FileContent, ImageContent, ToolContext, ToolError, tool

PIXEL = ImageContent(
    data="iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
    mime_type="image/png",
)
server = MCPServer("conformance", "1", load_plugins=False)
served = tool(registry=server.tool_registry)


def note(uri="test://embedded"):
    return FileContent(b"A note.", "text/plain", uri)


def fail():
    raise ToolError("It failed.")


for name, function in {
    "test_simple_text": lambda: "Some text.",
    "test_image_content": lambda: PIXEL,
    "test_audio_content": lambda: FileContent(b"RIFF0000WAVE", "audio/wav"),
    "test_embedded_resource": lambda: note(),
    "test_multiple_content_types": lambda: ["Three kinds:", PIXEL, note()],
    "test_error_handling": fail,
}.items():
    server.add_function_tool(name, "For the kit.", function)


@served
async def test_tool_with_progress(context: ToolContext):
    for step in range(3):
        context.update(f"step {step}")
        await asyncio.sleep(0.05)
    return "Done."


@served
async def test_reconnection():
    await asyncio.sleep(0.1)
    return "Done."


async def ask(message, **fields):
    return f"The user said: {json.dumps(await elicit(message, {'properties': fields}))}"


@served
async def test_elicitation(message: str):
    return await ask(message, username={"type": "string"}, email={"type": "string"})


@served
async def test_elicitation_sep1034_defaults():
    statuses = ["active", "inactive", "pending"]
    return await ask(
        "Check these.",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": statuses, "default": "active"},
        verified={"type": "boolean", "default": True},
    )


@served
async def test_elicitation_sep1330_enums():
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    return await ask(
        "Choose.",
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


class Addressed(BaseTool):
    async def execute(self, **arguments):
        return arguments


server.add_tool(
    Addressed(
        "json_schema_2020_12_tool",
        "Has references.",
        parameters={
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
            "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
            "additionalProperties": False,
        },
    )
)
server.add_resource("test://static-text", "Text.", lambda: "Some text.")
server.add_resource("test://static-binary", "A pixel.", lambda: PIXEL)
server.add_resource("test://watched-resource", "It changes.", lambda: "Now.")
server.add_resource("test://template/{id}/data", "By id.", lambda id: {"id": id})
server.add_prompt("test_simple_prompt", "Plain.", lambda: "Say something.")
server.add_prompt(
    "test_prompt_with_arguments",
    "With two.",
    lambda arg1, arg2: f"arg1={arg1}, arg2={arg2}",
    completions={"arg1": ["paris", "test"]},
)
server.add_prompt(
    "test_prompt_with_embedded_resource",
    "With a note.",
    lambda resourceUri: [note(resourceUri), "Read it."],
)
server.add_prompt("test_prompt_with_image", "With a pixel.", lambda: [PIXEL, "Look at it."])
asyncio.run(server.run_http(port=0, on_ready=lambda url: print(url, flush=True)))
