"""OpenTelemetry spans and metrics, named after the GenAI conventions."""

import asyncio
import importlib
import json
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from cyclops.core import (
    AgentEvent,
    AgentHooks,
    AssistantMessage,
    CallModel,
    CallTool,
    ConfigurationError,
    CyclopsError,
    Middleware,
    Model,
    ModelRequest,
    RunContext,
    ToolCallRequest,
    ToolResultMessage,
    Usage,
)


class TelemetryHooks(AgentHooks):
    """Pass as `hooks=` for a span per run, model call and tool call. Needs the `otel` extra.

    It also records metrics of tokens and durations, with `meter_provider` or the global one.
    Spans hold no message text, arguments, results or error text unless `capture_content` is set.
    """

    def __init__(
        self,
        tracer_name: str = "cyclops",
        *,
        tracer_provider: Any = None,
        meter_provider: Any = None,
        capture_content: bool = False,
    ) -> None:
        self._provider = tracer_provider or _otel("trace").get_tracer_provider()
        self.tracer = self._provider.get_tracer(tracer_name)
        self.capture_content = capture_content
        meter = _otel("metrics").get_meter(tracer_name, meter_provider=meter_provider)
        self.token_usage = meter.create_histogram(
            "gen_ai.client.token.usage",
            unit="{token}",
            explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
        )
        self.operation_duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            unit="s",
            explicit_bucket_boundaries_advisory=[0.01 * 2**power for power in range(14)],
        )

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


class _Operation:
    """A span, and the few of its attributes by which metrics are grouped."""

    def __init__(self, span: Any, labels: dict[str, str]) -> None:
        self.span, self.labels = span, labels

    def label(self, labels: dict[str, str]) -> None:
        self.labels |= labels
        self.span.set_attributes(labels)


class _Spans(Middleware):
    def __init__(self, hooks: TelemetryHooks) -> None:
        self._trace, self._tracer = _otel("trace"), hooks.tracer
        self._hooks, self._capture_content = hooks, hooks.capture_content

    @contextmanager
    def _operation(self, name: str, subject: str, context: RunContext) -> Iterator[_Operation]:
        """Open a span and make it current, so that those of tools and sub-agents nest in it."""
        labels = {"gen_ai.operation.name": name}
        if context.agent_name:
            labels["gen_ai.agent.name"] = context.agent_name
        conversation = {"gen_ai.conversation.id": context.session_id} if context.session_id else {}
        with self._tracer.start_as_current_span(
            f"{name} {subject}".strip(),
            kind=self._trace.SpanKind["CLIENT" if name == "chat" else "INTERNAL"],
            attributes=labels | conversation,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            operation, began_at = _Operation(span, labels), time.monotonic()
            try:
                yield operation
            except (Exception, asyncio.CancelledError) as error:
                is_cancelled = isinstance(error, asyncio.CancelledError)
                kind = "RunAborted" if is_cancelled else type(error).__name__
                self._mark_failed(operation, kind, str(error))
                raise
            finally:
                seconds = time.monotonic() - began_at
                self._hooks.operation_duration.record(seconds, operation.labels)

    def _mark_failed(self, operation: _Operation, error_type: str, detail: str) -> None:
        operation.label({"error.type": error_type})
        shown = detail if self._capture_content else None
        operation.span.set_status(self._trace.StatusCode.ERROR, shown)

    def _capture(self, span: Any, name: str, value: Any) -> None:
        if self._capture_content:
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            span.set_attribute(name, text)


class RunSpans(_Spans):
    """The spans of the run and its tools. It is outermost, so it sees results once redacted."""

    def __init__(self, hooks: TelemetryHooks) -> None:
        super().__init__(hooks)
        # The arguments of calls that have started but have no span yet, by id.
        self._without_span: dict[str, Any] = {}

    async def wrap_run(self, call_next: Callable[[], Awaitable[None]], context: RunContext) -> None:
        self._depth = context.depth
        with self._operation("invoke_agent", context.agent_name or "", context) as operation:
            operation.label(_model_attributes(context.model))
            try:
                await call_next()
            finally:
                _set_usage(operation.span, context.usage)

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        if context.depth == self._depth:
            self._without_span.pop(call.id, None)
        with self._operation("execute_tool", call.name, context) as operation:
            operation.label({"gen_ai.tool.name": call.name})
            self._describe_call(operation.span, call.id, call.name, call.arguments)
            result = await call_next(call)
            if call.error is not None and not isinstance(call.error, CyclopsError):
                self._record_exception(operation.span, call.error)
            self._describe_result(operation, result.text, result.is_error)
            return result

    async def on_event(self, event: AgentEvent, context: RunContext) -> None:
        """Make the span of a refused call, which never reaches `wrap_tool_call`."""
        if event.type == "tool_execution_start":
            self._without_span[event.tool_call_id] = event.args
        elif event.type == "tool_execution_end" and event.tool_call_id in self._without_span:
            id, text = (
                event.tool_call_id,
                [b.text for b in event.result.content if b.type == "text"],
            )
            with self._operation("execute_tool", event.tool_name, context) as operation:
                self._describe_call(operation.span, id, event.tool_name, self._without_span.pop(id))
                self._describe_result(operation, "\n".join(text), event.is_error)

    def _describe_call(self, span: Any, id: str, name: str, arguments: Any) -> None:
        span.set_attributes({"gen_ai.tool.name": name, "gen_ai.tool.call.id": id})
        self._capture(span, "gen_ai.tool.call.arguments", arguments)

    def _describe_result(self, operation: _Operation, text: str, is_error: bool) -> None:
        self._capture(operation.span, "gen_ai.tool.call.result", text)
        if is_error:
            self._mark_failed(operation, "tool_error", text)

    def _record_exception(self, span: Any, error: Exception) -> None:
        """Record an exception. Its text may quote a user, so that needs `capture_content`."""
        if self._capture_content:
            span.record_exception(error)
        else:
            frames = "".join(traceback.format_tb(error.__traceback__))
            kind = {"exception.type": type(error).__name__}
            span.add_event("exception", kind | {"exception.stacktrace": frames})


class ModelSpans(_Spans):
    """A span for each model call. It is innermost, so it sees requests as they are sent."""

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        with self._operation("chat", request.model.id, context) as operation:
            operation.label(_model_attributes(request.model))
            reply, span = await call_next(request), operation.span
            operation.label({"gen_ai.response.model": reply.model})
            for kind, count in _tokens(reply.usage).items():
                labels = operation.labels | {"gen_ai.token.type": kind}
                self._hooks.token_usage.record(count, labels)
            span.set_attribute("gen_ai.response.finish_reasons", [reply.stop_reason])
            _set_usage(span, reply.usage)
            if self._capture_content:
                self._capture(span, "gen_ai.input.messages", _as_parts(request.messages))
                self._capture(span, "gen_ai.output.messages", _as_parts([reply]))
            return reply


def _model_attributes(model: Model) -> dict[str, str]:
    return {"gen_ai.provider.name": model.provider, "gen_ai.request.model": model.id}


def _tokens(usage: Usage | None) -> dict[str, int]:
    """Input and output tokens. The GenAI conventions count cached tokens as input."""
    if not (usage and usage.total_tokens):
        return {}
    return {"input": usage.input + usage.cache_read + usage.cache_write, "output": usage.output}


def _set_usage(span: Any, usage: Usage | None) -> None:
    for kind, count in _tokens(usage).items():
        span.set_attribute(f"gen_ai.usage.{kind}_tokens", count)
    if usage and usage.total_tokens:
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cache_read)
        span.set_attribute("gen_ai.usage.cache_creation.input_tokens", usage.cache_write)
    if usage and usage.cost:
        span.set_attribute("cyclops.usage.cost", usage.cost.total)


def _as_parts(messages: Sequence[Any]) -> list[dict[str, Any]]:
    return [
        {"role": m.role.removesuffix("Result"), "parts": [{"type": "text", "content": m.text}]}
        for m in messages
    ]


def _otel(module: str) -> Any:
    try:
        return importlib.import_module(f"opentelemetry.{module}")
    except ImportError:
        raise ConfigurationError(
            "TelemetryHooks needs OpenTelemetry: install cyclops-core[otel]."
        ) from None
