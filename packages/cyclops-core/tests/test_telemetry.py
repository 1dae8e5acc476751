import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cyclops import ToolContext, tool
from cyclops.core import Agent, Compaction, TelemetryHooks
from support.model_server import calls, error


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter.get_finished_spans


async def test_concurrent_streams_each_get_their_own_tree(server, traced):
    provider, finished = traced

    def look(word: str):
        provider.get_tracer("app").start_span("inner").end()
        return word

    async def consume():
        return [piece async for piece in Agent(config, [look]).astream("private")]

    server.default = lambda r: (
        "private" if len(r["messages"]) > 1 else calls(("look", {"word": "private"}))
    )
    config = server.config(hooks=TelemetryHooks(tracer_provider=provider))
    await asyncio.gather(consume(), consume(), consume())

    names = {span.context.span_id: span.name for span in finished()}
    roots = [span for span in finished() if span.parent is None]
    assert [root.attributes["gen_ai.usage.input_tokens"] for root in roots] == [14] * 3
    for root in roots:
        tree = [s for s in finished() if s.parent and s.context.trace_id == root.context.trace_id]
        assert [(span.name, names[span.parent.span_id]) for span in tree] == [
            ("chat m", "invoke_agent"),
            ("inner", "execute_tool look"),
            ("execute_tool look", "invoke_agent"),
            ("chat m", "invoke_agent"),
        ]
    assert "private" not in "".join(span.to_json() for span in finished())


@pytest.mark.parametrize("capture", [False, True])
async def test_errors_mark_spans_and_text_appears_only_when_asked(server, traced, capture):
    provider, finished = traced
    server.script(error(401, "private"))
    hooks = TelemetryHooks(tracer_provider=provider, capture_content=capture)
    await Agent(server.config(hooks=hooks)).prompt("private")
    assert [span.attributes["error.type"] for span in finished()] == ["AuthenticationError"] * 2
    assert ["private" in span.to_json() for span in finished()] == [capture] * 2


async def test_summaries_inner_calls_names_and_tracebacks_show_in_spans(server, traced):
    provider, finished = traced

    @tool
    def look_up():
        return {}["private"]

    async def outer(context: ToolContext):
        return await context.call_tool(look_up, {})

    hooks, compaction = TelemetryHooks(tracer_provider=provider), Compaction(context_window=1000)
    agent = Agent(server.config(name="desk", hooks=hooks, compaction=compaction), [outer])
    agent.messages = ["First.", {"role": "assistant", "content": "Word. " * 280}] * 2
    server.script("A summary.", "A summary.", calls(("outer", {})), "Done.")
    await agent.arun("Go.")
    spans = {span.name: span for span in finished()}
    assert sum(span.name == "chat m" for span in finished()) == len(server.requests) == 4
    assert spans["invoke_agent desk"].attributes["gen_ai.agent.name"] == "desk"
    inner = spans["execute_tool look_up"]
    assert inner.parent.span_id == spans["execute_tool outer"].context.span_id
    assert "in look_up" in inner.events[0].attributes["exception.stacktrace"]
