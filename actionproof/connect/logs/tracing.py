"""Rebuild conversations from traces, in which each model call and each tool call is a span of its own."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from actionproof.connect.logs.entry import LogEntry
from actionproof.connect.logs.messages import Message, make_call_message, make_reply_message
from actionproof.connect.logs.spool import DocumentSpool
from actionproof.connect.logs.validation import convert_validation_errors
from actionproof.errors import InputError


class ModelSpan(NamedTuple):
    """One call of a model. With `is_agent`, it is a whole run of an agent, used only if no such call was logged."""

    trace_id: str
    start_time: float
    end_time: float
    inputs: list[Message]
    outputs: list[Message]
    model: str | None = None
    is_agent: bool = False


class ToolSpan(NamedTuple):
    """One execution of a tool."""

    start_time: float
    call_id: str | None
    name: str
    arguments: object
    result: object
    is_error: bool


type Span = ModelSpan | ToolSpan


class TraceCollector:
    """Collects the spans of one file in any order, and groups them by conversation, or else by trace.

    Args:
        spool: Holds the spans. Only their byte offsets are kept in memory.
        format_name: The `kind` of the entries.
        convert_span: Converts a stored span, or returns None if it has no messages.
    """

    def __init__(self, spool: DocumentSpool, format_name: str, convert_span: Callable[[Any], Span | None]) -> None:
        self._spool = spool
        self._format_name = format_name
        self._convert_span = convert_span
        self._offsets_by_trace: defaultdict[str, list[int]] = defaultdict(list)
        self._conversation_by_trace: dict[str, str] = {}

    def add_span(self, span: object, location: str, trace_id: str, conversation_id: object = None) -> None:
        """Store one span. Traces with the same `conversation_id` are turns of one conversation."""
        self._offsets_by_trace[trace_id].append(self._spool.append_document(location, span))
        if conversation_id:
            self._conversation_by_trace.setdefault(trace_id, str(conversation_id))

    def iterate_entries(self) -> Iterator[LogEntry]:
        """Yield the conversations in the order of their first spans, or raise `InputError` if a span is invalid."""
        offsets_by_group: dict[str, list[int]] = {}
        for trace_id, byte_offsets in self._offsets_by_trace.items():
            group_id = self._conversation_by_trace.get(trace_id, trace_id)
            if offsets_by_group.setdefault(group_id, byte_offsets) is not byte_offsets:
                offsets_by_group[group_id] += byte_offsets
        has_entries = False
        for group_id, byte_offsets in offsets_by_group.items():
            spans = sorted(filter(None, map(self._read_span, byte_offsets)), key=lambda span: span.start_time)
            for model, messages in _rebuild_conversations(spans):
                has_entries = True
                yield LogEntry(self._format_name, messages, policy=model, task=group_id)
        if offsets_by_group and not has_entries:
            location, _ = self._spool.read_document(0)
            raise InputError(f"{location}: no {self._format_name} span has messages; enable content capture")

    def _read_span(self, byte_offset: int) -> Span | None:
        location, span = self._spool.read_document(byte_offset)
        with convert_validation_errors(location, f"{self._format_name} trace"):
            return self._convert_span(span)


def _rebuild_conversations(spans: Sequence[Span]) -> Iterator[tuple[str | None, list[Message]]]:
    """Yield the model and the messages of each conversation in one group of spans."""
    tool_spans = [span for span in spans if isinstance(span, ToolSpan)]
    model_spans = [span for span in spans if isinstance(span, ModelSpan)]
    model_spans = [span for span in model_spans if not span.is_agent] or model_spans
    if not model_spans:
        return
    if tool_spans and not any(map(_has_replies, model_spans)):
        yield model_spans[0].model, _interleave_spans(model_spans, tool_spans)
        return
    final_spans = _select_final_spans(model_spans)
    traces_with_calls = {span.trace_id for span in final_spans if _has_calls(span)}
    for span in final_spans:
        # Beside an agent that calls tools, a model that calls none is a classifier, a summarizer or the like.
        if _has_calls(span) or span.trace_id not in traces_with_calls:
            yield span.model, _add_tool_results([*span.inputs, *span.outputs], tool_spans)


def _has_calls(span: ModelSpan) -> bool:
    return any(message.tool_calls for message in (*span.inputs, *span.outputs))


def _has_replies(span: ModelSpan) -> bool:
    return any(message.role == "tool" for message in (*span.inputs, *span.outputs))


def _select_final_spans(model_spans: Sequence[ModelSpan]) -> list[ModelSpan]:
    """Drop each call whose input is a prefix of a later call's. System prompts are ignored: a hand-off changes them."""
    final_spans: dict[tuple[object, ...], ModelSpan] = {}
    for span in model_spans:
        history = tuple((message.role, message.content) for message in span.inputs if message.role != "system")
        for length in {len(earlier_history) for earlier_history in final_spans}:
            final_spans.pop(history[:length], None)
        final_spans[history] = span
    return list(final_spans.values())


def _add_tool_results(messages: list[Message], tool_spans: Sequence[ToolSpan]) -> list[Message]:
    """Copy each tool span's error status to its reply, and append the replies that no model was sent."""
    spans_by_key: defaultdict[object, deque[ToolSpan]] = defaultdict(deque)
    for span in tool_spans:
        spans_by_key[span.call_id or span.name].append(span)
    unanswered_spans: dict[object, ToolSpan] = {}
    for message in messages:
        for call in message.tool_calls or ():
            if matching_spans := spans_by_key.get(call.id) or spans_by_key.get(call.name):
                unanswered_spans[call.id] = matching_spans.popleft()
        if message.role == "tool" and (answered_span := unanswered_spans.pop(message.tool_call_id, None)):
            message.is_error = message.is_error or answered_span.is_error
    return messages + [make_reply_message(key, span.result, span.is_error) for key, span in unanswered_spans.items()]


def _interleave_spans(model_spans: Sequence[ModelSpan], tool_spans: Sequence[ToolSpan]) -> list[Message]:
    """Order the messages and the tool spans by time, for a trace whose messages omit the tools' replies."""
    events: list[tuple[float, Message]] = [(model_spans[0].start_time, message) for message in model_spans[0].inputs]
    seen_texts = {message.content for message in model_spans[0].inputs}
    for span in model_spans:
        for message in span.inputs:
            if message.role == "user" and message.content not in seen_texts:
                seen_texts.add(message.content)
                events.append((span.start_time, message))
        events += [(span.end_time, message) for message in span.outputs]
    logged_calls = [call for _, message in events for call in message.tool_calls or ()]
    logged_call_ids = {call.id for call in logged_calls}
    call_messages = [
        (span.start_time, message)
        for span in tool_spans
        if span.call_id not in logged_call_ids and (span.call_id or not logged_calls)
        for message in (
            make_call_message(span.call_id, span.name, span.arguments),
            make_reply_message(span.call_id, span.result, span.is_error),
        )
    ]
    messages = [message for _, message in sorted(events + call_messages, key=lambda event: event[0])]
    return _add_tool_results(messages, tool_spans)
