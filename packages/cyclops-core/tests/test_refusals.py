"""What a wire leaves out after a server's refusal: what was refused, and no more."""

import base64
import json

import pytest

from cyclops import Agent, FileContent, tool
from cyclops.core import Compaction, ImageContent, ProviderError, TextContent, UserMessage
from support.model_server import error
from support.strict_servers import GeminiServer, Turn

PDF = FileContent(b"%PDF-1.7 bill", "application/pdf", "bill.pdf")
NOTES = FileContent(b"Ship on Friday.", "text/plain", "notes.txt")


def picture(number=0, start=b"\x89PNG", mime_type="image/png"):
    return ImageContent(
        data=base64.b64encode(start + b"shot %04d" % number).decode(), mime_type=mime_type
    )


def about(*attachments):
    return UserMessage(content=[TextContent(text="Look."), *attachments])


@pytest.mark.parametrize(
    "failure",
    [
        error(500, "It broke. See our documentation.", {"retry-after": "0"}),
        error(400, "No provisioned capacity for this revision."),
        error(400, "The prompt is too long, images included."),
    ],
)
async def test_a_failure_of_another_kind_costs_no_attachment(server, failure):
    server.script(failure)
    server.default, agent = "Seen.", Agent(server.config())
    await agent.prompt(about(picture()))
    await agent.arun("Again.")
    assert all(picture().data in json.dumps(each) for each in server.requests)


async def test_attachments_come_back_when_leaving_them_out_did_not_help(server):
    server.script(*[error(404, "There is no model named image-reader.")] * 2, "Seen.")
    agent = Agent(server.config())
    with pytest.raises(ProviderError):
        await agent.arun(about(picture()))
    await agent.arun("Again.")
    assert picture().data in json.dumps(server.requests[-1])


@pytest.mark.parametrize(("words", "lost"), [("image input", picture()), ("PDF input", PDF)])
async def test_only_the_kind_that_was_refused_is_left_out(server, words, lost):
    server.script(error(400, f"This model takes no {words}."), "Seen.")
    await Agent(server.config()).arun(about(picture(), PDF, NOTES))
    sent = json.dumps(server.requests[-1])
    assert "Friday" in sent and [each.data in sent for each in (picture(), PDF)].count(True) == 1
    assert lost.data not in sent


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "Too much media: 0 document pages + 4 images > 3"),
        error(400, "At most 3 image(s) may be provided in one request."),
        error(400, "Exceeded maximum number of images (3) allowed in the request."),
        error(413, "The request is too large."),
    ],
)
async def test_past_a_limit_on_images_the_oldest_go_and_the_newest_is_seen(server, failure):
    server.default = lambda request: failure if str(request).count("base64,") > 3 else "Seen."
    agent = Agent(server.config())
    for number in range(8):
        shot = picture(number, start=b"\x89PNG" + b"   " * number)  # The newest is the largest.
        await agent.arun(about(shot))
        assert shot.data in json.dumps(server.requests[-1])
    assert len(server.requests) <= 11


@pytest.mark.parametrize("given", ["image/png", "image/jpg"])
async def test_an_image_is_sent_as_the_type_that_it_really_is(claude, given):
    claude.script("Seen.")
    await Agent(claude.config()).arun(about(picture(start=b"\xff\xd8\xff", mime_type=given)))
    assert '"media_type": "image/jpeg"' in json.dumps(claude.requests[0])


async def test_a_refused_off_switch_leaves_the_users_own_level_in_place(claude):
    def answer(request):
        is_off = request.get("thinking", {}).get("type") == "between_tools"
        return error(400, "thinking cannot be turned off") if is_off else "Word. " * 200

    claude.otherwise = answer
    agent = Agent(claude.config(thinking_level="high", compaction=Compaction(context_window=900)))
    for _ in range(3):
        await agent.arun("More.")
    assert "A summary" in str(claude.requests[-1])
    assert claude.requests[-1]["thinking"]["type"] == "adaptive"


@pytest.mark.parametrize(
    "words", ["m does not support parameter reasoningEffort.", '"m" does not support thinking']
)
async def test_a_refused_effort_is_dropped_however_the_host_spells_it(server, words):
    server.script(error(400, words), "Hello.")
    assert await Agent(server.config(thinking_level="low")).arun("Hi.") == "Hello."
    assert "reasoning_effort" not in server.requests[1]


async def test_gemma_gets_its_system_prompt_as_a_turn_and_no_json_mode():
    def answer(request):
        if "systemInstruction" in request:
            return error(400, "Developer instruction is not enabled for models/gemma-3-27b-it")
        if "responseMimeType" in request["generationConfig"]:
            return error(400, "JSON mode is not enabled for models/gemma-3-27b-it")
        return "3"

    with GeminiServer() as server:
        server.otherwise = answer
        agent = Agent(server.config(model="gemini/gemma-3-27b-it", system_prompt="Be brief."))
        assert await agent.arun("1 + 2?", int) == 3
    assert "Be brief." in str(server.requests[-1]["contents"])


@pytest.mark.parametrize("model", ["gemini/gemini-2.5-flash", "gemini/gemini-3-flash-preview"])
async def test_gemini_gets_results_in_a_turn_of_their_own(model):
    @tool
    def look():
        agent.steer("Be brief.")
        return picture()

    with GeminiServer() as server:
        server.script(Turn(calls=[("look", {})]), "Seen.")
        agent = Agent(server.config(model=model), [look])
        assert (await agent.arun("Look."), server.refusals) == ("Seen.", [])
    assert picture().data in str(server.requests[1]) and "Be brief." in str(server.requests[1])


async def test_an_old_refused_image_does_not_cost_a_new_agent_the_new_one(server):
    huge, failure = picture(1), error(400, "The image exceeds 5 MB.")
    server.default = lambda request: failure if huge.data in str(request) else "Seen."
    agent = Agent(server.config())
    agent.messages = [about(huge), {"role": "assistant", "content": "I cannot see it."}]
    await agent.arun(about(picture(2)))
    assert picture(2).data in str(server.requests[-1])
