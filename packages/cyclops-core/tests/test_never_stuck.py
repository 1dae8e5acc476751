"""Whatever has happened in a conversation, every strict server takes its next prompt."""

import contextlib
import json
import random

import pytest

from cyclops import Agent, AgentConfig, tool
from cyclops.core import Compaction, ContextOverflowError, ImageContent
from support.model_server import ModelServer, Reply, error
from support.strict_servers import SERVERS, AlternatingServer, Turn


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(kind()) for kind in (*SERVERS.values(), AlternatingServer)]


@pytest.mark.parametrize("seed", range(12))
async def test_the_next_prompt_is_accepted(servers, seed):
    draw = random.Random(seed)

    @tool
    async def act(what: str):
        if what == "picture":
            return ImageContent(data="iVBORw0KGgo=", mime_type="image/png")
        if what == "steer":
            agent.steer("Also this.")
        elif what in ("abort", "reset"):
            getattr(agent, what)()
        return "Result. " * draw.randint(0, 60)

    held = act.with_options(name="held", requires_approval=True)

    def any_turn(request):
        if "Summarise this part" in json.dumps(request):
            return "A summary."
        wanted = [
            (draw.choice(["act"] * 5 + ["held"]), {"what": what})
            for what in draw.choices(
                ["plain", "picture", "steer", "abort", "reset"],
                [5, 2, 3, 1, 1],
                k=draw.randint(0, 2),
            )
        ]
        end = draw.choices(["stop", "length", "refusal", "early"], [9, 1, 1, 1])[0]
        return Turn(draw.choice(["", "Text."]), draw.choice(["", "Hm."]), wanted, end)

    def configured(server):
        compaction = Compaction(context_window=draw.choice([900, 100_000]))
        return server.config(compaction=compaction, max_retries=0, max_iterations=3)

    agent = Agent(configured(servers[0]), [act, held])
    for _ in range(6):
        server = draw.choice(servers)
        agent.config, server.otherwise = configured(server), any_turn
        await agent.prompt(["Go.", "Now."][: draw.randint(1, 2)])
    agent.clear_all_queues()
    for server in servers:
        agent.config, server.otherwise = configured(server), "Fine."
        assert await agent.arun("And now?") == "Fine."


class Ollama(ModelServer):
    """It gives a model its window only once the model is loaded."""

    def __init__(self):
        super().__init__()
        self.loaded = []

        class Handler(self.RequestHandlerClass):
            def do_GET(handler):
                body = json.dumps({"models": self.loaded}).encode()
                handler.send_response(200)
                handler.send_header("content-type", "application/json")
                handler.send_header("content-length", str(len(body)))
                handler.end_headers()
                handler.wfile.write(body)

        self.RequestHandlerClass = Handler

    def load(self, request):
        self.loaded.append({"name": f"{request['model']}:latest", "context_length": 4096})
        return Reply([b"{}"], headers={"content-type": "application/json"})


async def test_compaction_keeps_to_the_window_that_ollama_really_has():
    with Ollama() as server:
        root = server.url.removesuffix("/v1")
        agent = Agent(AgentConfig(model="ollama/qwen3", api_base=root, compaction=True))
        agent.messages = ["Hi.", {"role": "assistant", "content": "Word. " * 3000}]
        server.script(server.load)
        server.default = "Short."
        await agent.arun("Go on.")
    assert server.paths[0] == "/api/generate"
    assert max(len(json.dumps(each)) for each in server.requests) < 4096 * 3


@pytest.mark.parametrize("compaction", [Compaction(context_window=6000), True])
@pytest.mark.parametrize("earlier", [[], ["Hi."]])
async def test_compaction_gets_past_a_prompt_that_never_fitted(server, compaction, earlier):
    too_long = error(400, "prompt is too long")
    server.default = lambda request: too_long if len(json.dumps(request)) > 20_000 else "Fine."
    agent = Agent(server.config(compaction=compaction))
    for prompt in (*earlier, "word " * 20_000):
        await agent.prompt(prompt)
    assert "too long" in agent.state.error_message
    assert await agent.arun("And now?") == "Fine."


@pytest.mark.parametrize("earlier", [[], ["Hi.", "word " * 1000]])
async def test_compaction_gets_past_a_prompt_that_only_just_fitted(server, earlier):
    too_long = error(400, "prompt is too long")
    server.default = lambda request: too_long if len(json.dumps(request)) > 20_000 else "Fine."
    agent = Agent(server.config(compaction=True))
    for prompt in (*earlier, "word " * 3900, "And now? " * 70, "And then?"):
        assert await agent.arun(prompt) == "Fine."


async def test_a_long_first_prompt_stays_whole_though_its_first_request_failed(server):
    task, server.default = "Rule. " * 1500, "Fine."
    server.script(error(400, "The service is being repaired"))
    agent = Agent(server.config(compaction=Compaction(context_window=8000)))
    for prompt in (task, "Try again.", "word " * 2000, "word " * 1500):
        await agent.prompt(prompt)
    first, summary = (each["content"] for each in server.requests[-1]["messages"][:2])
    assert first == task and summary.startswith("A summary")


async def test_ollama_is_never_sent_more_than_its_window():
    with Ollama() as server:
        server.loaded.append({"name": "qwen3:latest", "context_length": 4096})
        server.default = "Short."
        agent = Agent(AgentConfig(model="ollama/qwen3", api_base=server.url))
        with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
            await agent.arun("Word. " * 3000)
        assert not server.requests
        assert await agent.arun("Go on.") == "Short."
    assert max(len(json.dumps(each)) for each in server.requests) < 4096 * 3
