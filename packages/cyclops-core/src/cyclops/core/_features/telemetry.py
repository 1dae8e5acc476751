"""OpenTelemetry spans, named after the GenAI conventions and fed by a run's events."""

import importlib
import json
import traceback
from collections.abc import Sequence
from typing import Any, Self

from cyclops.core._data.callbacks import AgentHooks
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage, has_failed, text_of
from cyclops.core._data.model import Model
from cyclops.core._data.usage import Usage
from cyclops.core._loop.feature import Feature, RunCall, ValidCall
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import CyclopsError, ToolContext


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


class Telemetry(Feature):
    """The spans of one run, so that agents which share a `TelemetryHooks` share no state."""

    def __init__(self, run: Run, hooks: TelemetryHooks) -> None:
        self._trace, self._tracer, self._run = _otel("trace"), hooks._tracer, run
        self._capture_content = hooks._capture_content
        self._root: Any = None
        self._chat: Any = None
        self._tools: dict[str, Any] = {}

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if request.purpose == "turn":
            self._chat = self._chat or self._start_chat(request.model)
            return await inner(request, on_event)
        span = self._start_chat(request.model)  # No event tells of an aside's end.
        try:
            reply = await inner(request, on_event)
        except BaseException as error:
            self._end(span, type(error).__name__, str(error))
            raise
        self._end_chat(span, request.messages, reply)
        return reply

    async def run_call(self, call: ValidCall, context: ToolContext, inner: RunCall) -> Any:
        """Spans that the tool makes, a sub-agent's among them, nest under the tool's own."""
        span = self._tools.get(call.call.id) or self._root
        with self._trace.use_span(span, record_exception=False, set_status_on_exception=False):
            try:
                return await inner(call, context)
            except Exception as error:
                if not isinstance(error, CyclopsError):
                    self._record_exception(span, error)
                raise

    def on_event(self, event: AgentEvent) -> None:
        if event.type == "agent_start":
            self._root = self._start(
                "invoke_agent", self._run.agent_name or "", _about(self._run.setup.model)
            )
        elif event.type == "message_end" and isinstance(event.message, AssistantMessage):
            self._record_reply(event.message)
        elif event.type == "tool_execution_start":
            named = {"gen_ai.tool.name": event.tool_name, "gen_ai.tool.call.id": event.tool_call_id}
            outer = self._tools.get(event.tool_call_id.rpartition("/")[0])
            span = self._start("execute_tool", event.tool_name, named, outer)
            self._tools[event.tool_call_id] = span
            self._capture(span, "gen_ai.tool.call.arguments", event.args)
        elif event.type == "tool_execution_end":
            span, text = self._tools.pop(event.tool_call_id), text_of(event.result.content, "\n")
            self._capture(span, "gen_ai.tool.call.result", text)
            self._end(span, "tool_error" if event.is_error else None, text)
        elif event.type == "agent_end":
            failure = self._run.failure
            _set_usage(self._root, self._run.meter.spent.usage)
            self._end(self._root, type(failure).__name__ if failure else None, str(failure))

    def _record_reply(self, reply: AssistantMessage) -> None:
        # A turn that failed before its model call has no span yet.
        span, self._chat = self._chat or self._start_chat(self._run.setup.model), None
        self._end_chat(span, self._run.messages[:-1] if self._capture_content else (), reply)

    def _start_chat(self, model: Model) -> Any:
        return self._start("chat", model.id, _about(model))

    def _end_chat(self, span: Any, sent: Sequence[Any], reply: AssistantMessage) -> None:
        span.set_attribute("gen_ai.response.model", reply.model)
        span.set_attribute("gen_ai.response.finish_reasons", [reply.stop_reason])
        _set_usage(span, reply.usage)
        if self._capture_content:
            self._capture(span, "gen_ai.input.messages", _as_parts(sent))
            self._capture(span, "gen_ai.output.messages", _as_parts([reply]))
        kind = type(self._run.failure).__name__ if has_failed(reply) else None
        self._end(span, kind, reply.error_message)

    def _record_exception(self, span: Any, error: Exception) -> None:
        """An error's text may quote a user, so without `capture_content` only the frames go."""
        if self._capture_content:
            span.record_exception(error)
        else:
            frames = "".join(traceback.format_tb(error.__traceback__))
            kind = {"exception.type": type(error).__name__}
            span.add_event("exception", kind | {"exception.stacktrace": frames})

    def _start(
        self, operation: str, subject: str, attributes: dict[str, str], parent: Any = None
    ) -> Any:
        parent, name = parent or self._root, self._run.agent_name
        named = {"gen_ai.agent.name": name} if name else {}
        return self._tracer.start_span(
            f"{operation} {subject}".strip(),
            context=self._trace.set_span_in_context(parent) if parent else None,
            kind=self._trace.SpanKind["CLIENT" if operation == "chat" else "INTERNAL"],
            attributes={"gen_ai.operation.name": operation, **named, **attributes},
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


def _about(model: Model) -> dict[str, str]:
    return {"gen_ai.provider.name": model.provider, "gen_ai.request.model": model.id}


def _set_usage(span: Any, usage: Usage | None) -> None:
    if usage and usage.total_tokens:
        prompt = usage.input + usage.cache_read + usage.cache_write
        span.set_attribute("gen_ai.usage.input_tokens", prompt)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output)


def _as_parts(messages: Sequence[Any]) -> list[dict[str, Any]]:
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
