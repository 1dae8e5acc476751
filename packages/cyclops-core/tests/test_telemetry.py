import asyncio

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cyclops import ToolContext, tool
from cyclops.core import Agent, AgentConfig, Compaction, ModelCost, TelemetryHooks, get_model
from cyclops.memory import open_store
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


async def test_spans_name_the_conversation_and_its_cost_and_metrics_count_each_call_once(traced):
    class Adapter:
        async def send(self, request, reply):
            if len(request.messages) == 1:
                reply.tool_call("c", "fail", "{}")
            else:
                reply.text("Done.")
            reply.usage(input=10, output=5, cache_read=90)
            reply.finish("stop")

    def fail():
        raise OSError

    (provider, finished), reader = traced, InMemoryMetricReader()
    hooks = TelemetryHooks(tracer_provider=provider, meter_provider=MeterProvider([reader]))
    cost = ModelCost(input=1000, output=2000, cache_read=100)
    config = AgentConfig(model=get_model("acme", "m", adapter=Adapter(), cost=cost), hooks=hooks)
    await Agent(config, [fail], session=open_store("sqlite:///:memory:").session("s")).arun("Go.")

    assert {span.attributes["gen_ai.conversation.id"] for span in finished()} == {"s"}
    run = finished()[-1].attributes
    assert run["gen_ai.usage.cache_read.input_tokens"] == 180
    assert run["cyclops.usage.cost"] == pytest.approx(0.058)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    tokens = points["gen_ai.client.token.usage"]
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in tokens} == {
        "input": 200,
        "output": 10,
    }
    assert {
        (p.attributes["gen_ai.operation.name"], p.attributes.get("error.type"), p.count)
        for p in points["gen_ai.client.operation.duration"]
    } == {("chat", None, 2), ("execute_tool", "tool_error", 1), ("invoke_agent", None, 1)}
