"""OpenTelemetry: OTLP JSON with spans that follow the GenAI semantic conventions."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field, Json

from actionproof.connect.logs.messages import (
    Message,
    make_call_message,
    make_reasoning_message,
    make_reply_message,
    make_text_message,
    merge_adjacent_text,
)
from actionproof.connect.logs.tracing import ModelSpan, Span, ToolSpan, TraceCollector
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field

FORMAT_NAME = "OpenTelemetry"
_ERROR_STATUS_CODES = (2, "STATUS_CODE_ERROR")


class _KeyValue(BaseModel):
    key: str
    value: "_AnyValue | None" = None


class _AnyValue(BaseModel):
    scalar: Any = make_optional_field("stringValue", "boolValue", "doubleValue", "bytesValue")
    integer: int | None = make_optional_field("intValue")
    array: "list[_AnyValue] | None" = make_optional_field("arrayValue.values")
    mapping: list[_KeyValue] | None = make_optional_field("kvlistValue.values")

    def decode_value(self) -> object:
        if self.array is not None:
            return [item.decode_value() for item in self.array]
        if self.mapping is not None:
            return _decode_attributes(self.mapping)
        return self.scalar if self.integer is None else self.integer


class _Event(BaseModel):
    attributes: list[_KeyValue] = []


class _OtlpSpan(BaseModel):
    trace_id: str = Field(alias="traceId")
    start_time: float = Field(0, alias="startTimeUnixNano")
    end_time: float = Field(0, alias="endTimeUnixNano")
    status_code: int | str | None = make_optional_field("status.code")
    status_message: str | None = make_optional_field("status.message")
    attributes: list[_KeyValue] = []
    events: list[_Event] = []


class _ScopeSpans(BaseModel):
    spans: list[_OtlpSpan] = []


class _ResourceSpans(BaseModel):
    scopes: list[_ScopeSpans] = Field([], alias="scopeSpans")


class _Export(BaseModel):
    resources: list[_ResourceSpans] = Field(alias="resourceSpans")


class _PartsMessage(BaseModel):
    role: str
    parts: list[dict[str, Any]]


class _GenAiSpan(BaseModel):
    """The attributes that are read. Messages are JSON text, or structured values where the SDK supports those."""

    trace_id: str
    start_time: float
    end_time: float
    has_error_status: bool
    status_message: str | None
    operation: str | None = Field(None, alias="gen_ai.operation.name")
    model: str | None = Field(None, alias="gen_ai.request.model")
    instructions: list[dict[str, Any]] | Json[list[dict[str, Any]]] | str = Field(
        [], alias="gen_ai.system_instructions", union_mode="left_to_right"
    )
    inputs: list[_PartsMessage] | Json[list[_PartsMessage]] = Field([], alias="gen_ai.input.messages")
    outputs: list[_PartsMessage] | Json[list[_PartsMessage]] = Field([], alias="gen_ai.output.messages")
    tool_name: str | None = Field(None, alias="gen_ai.tool.name")
    call_id: str | None = Field(None, alias="gen_ai.tool.call.id")
    arguments: Any = Field(None, alias="gen_ai.tool.call.arguments")
    result: Any = Field(None, alias="gen_ai.tool.call.result")
    error_type: str | None = Field(None, alias="error.type")
    exception_message: str | None = Field(None, alias="exception.message")


_READ_ATTRIBUTES = frozenset(field.alias for field in _GenAiSpan.model_fields.values())


def collect_spans(document: object, location: str, collector: TraceCollector) -> None:
    """Add the GenAI spans of one export request to `collector`, or raise `InputError` if it is invalid."""
    with convert_validation_errors(location, f"{FORMAT_NAME} trace"):
        export = _Export.model_validate(document)
        for span in (span for resource in export.resources for scope in resource.scopes for span in scope.spans):
            event_attributes = [attribute for event in span.events for attribute in event.attributes]
            attributes = _decode_attributes(event_attributes + span.attributes)
            if not any(name.startswith("gen_ai.") for name in attributes):
                continue
            fields = {name: value for name, value in attributes.items() if name in _READ_ATTRIBUTES}
            fields |= span.model_dump(include={"trace_id", "start_time", "end_time", "status_message"})
            fields["has_error_status"] = span.status_code in _ERROR_STATUS_CODES
            collector.add_span(fields, location, span.trace_id, attributes.get("gen_ai.conversation.id"))


def convert_span(fields: object) -> Span | None:
    """Convert what `collect_spans` stored. Return None for a span that has neither a tool nor messages."""
    span = _GenAiSpan.model_validate(fields)
    if span.tool_name and span.operation in ("execute_tool", None):
        error_text = span.status_message or span.exception_message or span.error_type
        is_error = span.has_error_status or span.error_type is not None
        result = error_text if span.result is None and is_error else span.result
        return ToolSpan(span.start_time, span.call_id, span.tool_name, span.arguments, result, is_error)
    if not span.inputs and not span.outputs:
        return None
    inputs = [*_convert_instructions(span.instructions), *_convert_messages(span.inputs)]
    is_agent = span.operation in ("invoke_agent", "invoke_workflow")
    outputs = list(_convert_messages(span.outputs if is_agent else span.outputs[:1]))  # a model's are alternatives
    return ModelSpan(span.trace_id, span.start_time, span.end_time, inputs, outputs, span.model, is_agent)


def _decode_attributes(attributes: list[_KeyValue]) -> dict[str, object]:
    return {attribute.key: attribute.value and attribute.value.decode_value() for attribute in attributes}


def _convert_instructions(instructions: list[dict[str, Any]] | str) -> list[Message]:
    if isinstance(instructions, str):
        return [make_text_message("system", instructions)]
    return merge_adjacent_text(_convert_part("system", part) for part in instructions)


def _convert_messages(messages: list[_PartsMessage]) -> Iterator[Message]:
    for message in messages:
        yield from merge_adjacent_text(_convert_part(message.role, part) for part in message.parts)


def _convert_part(role: str, part: dict[str, Any]) -> Message:
    match part.get("type"):
        case "text":
            return make_text_message(role, part.get("content"))
        case "reasoning" | "thinking":
            return make_reasoning_message(part.get("content") or "(redacted)")
        case "tool_call" | "server_tool_call":
            return make_call_message(part.get("id"), part.get("name"), part.get("arguments"))
        case "tool_call_response" | "server_tool_call_response":
            return make_reply_message(part.get("id"), part.get("response", part.get("result")))
    return make_text_message(role, part)
