"""OpenTelemetry spans, named after the GenAI conventions and fed by a run's events."""

import importlib
import json
import time
from typing import TYPE_CHECKING, Any, Self

from cyclops.core._errors import ConfigurationError
from cyclops.core._events import AgentEvent
from cyclops.core._hooks import AgentHooks
from cyclops.core._messages import AssistantMessage, has_failed, text_of
from cyclops.core._usage import Usage

if TYPE_CHECKING:
    from cyclops.core._run import Run


class TelemetryHooks(AgentHooks):
    """Pass as `hooks=` for a span per run, model call and tool call. Needs the `otel` extra.

    Spans hold no message text, arguments, results or error text unless `capture_content` is set.
    """

    def __init__(
        self,
        tracer_name: str = "cyclops",
        *,
        tracer_provider: Any = None,
        capture_content: bool = False,
    ) -> None:
        self._provider = tracer_provider or _otel("trace").get_tracer_provider()
        self._tracer = self._provider.get_tracer(tracer_name)
        self._capture_content = capture_content

    @classmethod
    def console(cls, tracer_name: str = "cyclops") -> Self:
        """Print spans to stdout. Also sets the global provider, if the program has none."""
        return cls._exporting(_otel("sdk.trace.export").ConsoleSpanExporter(), tracer_name)

    @classmethod
    def otlp(
        cls, endpoint: str | None = None, tracer_name: str = "cyclops", **exporter_kwargs: Any
    ) -> Self:
        """Send spans to an OTLP collector over gRPC, by default on local port 4317."""
        exporter = _otel("exporter.otlp.proto.grpc.trace_exporter").OTLPSpanExporter
        return cls._exporting(exporter(endpoint=endpoint, **exporter_kwargs), tracer_name)

    def flush(self) -> None:
        """Export the finished spans now."""
        for provider in (self._provider, _otel("trace").get_tracer_provider()):
            if hasattr(provider, "force_flush"):
                provider.force_flush()
                return

    @classmethod
    def _exporting(cls, exporter: Any, tracer_name: str) -> Self:
        trace, provider = _otel("trace"), _otel("sdk.trace").TracerProvider()
        provider.add_span_processor(_otel("sdk.trace.export").BatchSpanProcessor(exporter))
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(provider)
        return cls(tracer_name, tracer_provider=provider)

    def _attach(self, run: "Run") -> None:
        spans = _RunSpans(self._tracer, run, self._capture_content)
        run.listeners.append(spans.hear)
        run.tool_scopes.append(spans.inside_tool)


class _RunSpans:
    """The spans of one run, so that agents which share the hooks share no state."""

    def __init__(self, tracer: Any, run: "Run", capture_content: bool) -> None:
        self._trace, self._tracer, self._run = _otel("trace"), tracer, run
        self._capture_content = capture_content
        self._root: Any = None
        self._tools: dict[str, Any] = {}
        self._asked_at = 0
        self._model = {
            "gen_ai.provider.name": run.model.provider,
            "gen_ai.request.model": run.model.id,
        }

    def inside_tool(self, call_id: str) -> Any:
        """Spans that the tool makes, a sub-agent's among them, nest under the tool's own."""
        return self._trace.use_span(
            self._tools[call_id], record_exception=False, set_status_on_exception=False
        )

    def hear(self, event: AgentEvent, _: object) -> None:
        if event.type == "agent_start":
            self._root = self._start("invoke_agent", "", self._model)
        elif event.type == "message_end" and isinstance(event.message, AssistantMessage):
            self._record_reply(event.message)
        elif event.type in ("turn_start", "message_end"):
            self._asked_at = time.time_ns()  # The model is asked after the last of these.
        elif event.type == "tool_execution_start":
            named = {"gen_ai.tool.name": event.tool_name, "gen_ai.tool.call.id": event.tool_call_id}
            span = self._tools[event.tool_call_id] = self._start(
                "execute_tool", event.tool_name, named
            )
            self._capture(span, "gen_ai.tool.call.arguments", event.args)
        elif event.type == "tool_execution_end":
            span, text = self._tools.pop(event.tool_call_id), text_of(event.result.content, "\n")
            self._capture(span, "gen_ai.tool.call.result", text)
            self._end(span, "tool_error" if event.is_error else None, text)
        elif event.type == "agent_end":
            failure = self._run.failure
            _set_usage(self._root, self._run.spending.usage)
            self._end(self._root, type(failure).__name__ if failure else None, str(failure))

    def _record_reply(self, reply: AssistantMessage) -> None:
        span = self._start("chat", self._run.model.id, self._model, self._asked_at)
        span.set_attribute("gen_ai.response.model", reply.model)
        span.set_attribute("gen_ai.response.finish_reasons", [reply.stop_reason])
        _set_usage(span, reply.usage)
        if self._capture_content:
            self._capture(span, "gen_ai.input.messages", _as_parts(self._run.messages[:-1]))
            self._capture(span, "gen_ai.output.messages", _as_parts([reply]))
        kind = type(self._run.failure).__name__ if has_failed(reply) else None
        self._end(span, kind, reply.error_message)

    def _start(self, operation: str, subject: str, attributes: dict[str, str], at: int = 0) -> Any:
        return self._tracer.start_span(
            f"{operation} {subject}".strip(),
            context=self._trace.set_span_in_context(self._root) if self._root else None,
            kind=self._trace.SpanKind["CLIENT" if operation == "chat" else "INTERNAL"],
            attributes={"gen_ai.operation.name": operation, **attributes},
            start_time=at or None,
        )

    def _end(self, span: Any, error_type: str | None, detail: str | None) -> None:
        if error_type:
            span.set_attribute("error.type", error_type)
            span.set_status(self._trace.StatusCode.ERROR, detail if self._capture_content else None)
        span.end()

    def _capture(self, span: Any, name: str, value: Any) -> None:
        if self._capture_content:
            span.set_attribute(
                name, value if isinstance(value, str) else json.dumps(value, default=str)
            )


def _set_usage(span: Any, usage: Usage | None) -> None:
    if usage and usage.total_tokens:
        prompt = usage.input + usage.cache_read + usage.cache_write
        span.set_attribute("gen_ai.usage.input_tokens", prompt)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output)


def _as_parts(messages: list[Any]) -> list[dict[str, Any]]:
    return [
        {
            "role": each.role.removesuffix("Result"),
            "parts": [{"type": "text", "content": each.text}],
        }
        for each in messages
        if hasattr(each, "role") and hasattr(each, "text")
    ]


def _otel(module: str) -> Any:
    try:
        return importlib.import_module(f"opentelemetry.{module}")
    except ImportError:
        raise ConfigurationError(
            "TelemetryHooks needs OpenTelemetry: install cyclops-core[otel]."
        ) from None
