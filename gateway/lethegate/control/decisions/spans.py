"""Decision records as OpenTelemetry spans, for a file or for a collector."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from lethegate.control.decisions.recorder import MAX_WAITING, Recorder
from lethegate.formats.decisions import Decision

_RESOURCE, _SCOPE = Resource({"service.name": "lethegate"}), InstrumentationScope("lethegate")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_SEND_SECONDS = 5


def as_span(decision: Decision) -> ReadableSpan:
    """It joins the caller's trace, if there is one. Its ids come from the record, so a second export repeats them."""
    trace_id = int(decision.trace_id or decision.request_id.removeprefix("req_"), 16)
    parent = decision.parent_span_id and SpanContext(trace_id, int(decision.parent_span_id, 16), True, _SAMPLED)
    fields = decision.model_dump(exclude={"at", "trace_id", "parent_span_id"}, exclude_none=True)
    nanoseconds = round(decision.at.timestamp() * 1e6) * 1000
    return ReadableSpan(
        "lethegate.decision",
        SpanContext(trace_id, int(decision.id[-16:], 16), False, _SAMPLED),
        parent or None,
        _RESOURCE,
        {f"lethegate.{name}": value for name, value in fields.items()},
        start_time=nanoseconds,
        end_time=nanoseconds,
        instrumentation_scope=_SCOPE,
    )


def otlp_line(decisions: Sequence[Decision]) -> str:
    """One request of OTLP/JSON, which differs from protobuf's own JSON in having ids in hex and enums as numbers."""
    request = MessageToDict(encode_spans([as_span(decision) for decision in decisions]), use_integers_for_enums=True)
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[name] = base64.b64decode(span[name]).hex()
    return json.dumps(request, separators=(",", ":")) + "\n"


@contextmanager
def sending_spans(recorder: Recorder, url: str) -> Iterator[None]:
    """Inside, each record that is stored also goes to an OTLP/HTTP endpoint, from a thread of its own."""
    processor = BatchSpanProcessor(OTLPSpanExporter(url, timeout=_SEND_SECONDS), max_queue_size=MAX_WAITING)

    def send(decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            processor.on_end(as_span(decision))

    recorder.listeners.append(send)
    try:
        yield
    finally:
        recorder.listeners.remove(send)
        processor.shutdown()
