"""LangSmith: runs as `Client.list_runs` returns them, side by side or nested under `child_runs`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from actionproof.connect.logs import anthropic_messages, openai_responses
from actionproof.connect.logs.messages import Message, make_call_message, make_reply_message, make_text_message
from actionproof.connect.logs.tracing import ModelSpan, Span, ToolSpan, TraceCollector
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field

FORMAT_NAME = "LangSmith"
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


class _RunLinks(BaseModel):
    trace_id: str | None = make_optional_field("trace_id", "id")
    thread_id: Any = make_optional_field(
        *(f"extra.metadata.{name}_id" for name in ("thread", "session", "conversation"))
    )
    parent_run_id: str | None = None
    child_runs: list[dict[str, Any]] | None = None


class _Run(BaseModel):
    trace_id: str
    name: str = ""
    run_type: str
    start_time: datetime | None = None
    end_time: datetime | None = None
    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None
    error: str | None = None
    model: str | None = make_optional_field("extra.metadata.ls_model_name")
    call_id: str | None = make_optional_field(
        "outputs.output.tool_call_id", "outputs.output.kwargs.tool_call_id", "extra.tool_call_id"
    )


class _LangChainCall(BaseModel):
    id: str | None = None
    name: str
    args: Any = None


class _LangChainMessage(BaseModel):
    type: str
    content: str | list[str | dict[str, Any]] | None = None
    tool_calls: list[_LangChainCall] | None = None
    tool_call_id: str | None = None
    status: str | None = None


def collect_runs(
    document: dict[str, Any], location: str, collector: TraceCollector, trace_id: str | None = None
) -> None:
    """Add a run and its descendants to `collector`, or raise `InputError` with `location` if one is invalid."""
    with convert_validation_errors(location, f"{FORMAT_NAME} run"):
        links = _RunLinks.model_validate(document)
        is_root = trace_id is None and links.parent_run_id is None
        trace_id = trace_id or links.trace_id or location
        if is_root or document.get("run_type") in ("llm", "tool"):
            run = {**document, "trace_id": trace_id, "child_runs": None}
            collector.add_span(run, location, trace_id, links.thread_id)
        for child_run in links.child_runs or ():
            collect_runs(child_run, location, collector, trace_id)


def convert_run(document: object) -> Span | None:
    """Convert what `collect_runs` stored. Return None for a run that is no tool's and has no messages."""
    run = _Run.model_validate(document)
    inputs, outputs = run.inputs or {}, run.outputs or {}
    start_time, end_time = _to_timestamp(run.start_time), _to_timestamp(run.end_time)
    if run.run_type == "tool":
        result = outputs.get("output", outputs)
        is_error = bool(run.error)
        if isinstance(result, dict) and "tool_call_id" in (fields := _unwrap_message(result)):
            result, is_error = fields.get("content"), is_error or fields.get("status") == "error"
        error_line = (run.error or "").partition("\n")[0]  # the remainder is a traceback
        return ToolSpan(start_time, run.call_id, run.name, inputs, error_line or result, is_error)
    if run.run_type == "llm":
        input_messages, output_messages = list(_convert_inputs(inputs)), list(_convert_outputs(outputs))
        if not input_messages and not output_messages:
            return None
        return ModelSpan(run.trace_id, start_time, end_time, input_messages, output_messages, run.model)
    # A graph's final state holds its whole conversation.
    messages = list(_convert_messages(outputs.get("messages"))) if _is_message_list(outputs.get("messages")) else []
    return ModelSpan(run.trace_id, start_time, end_time, messages, [], is_agent=True) if messages else None


def _to_timestamp(time: datetime | None) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else 0


def _is_message_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and item.keys() & {"type", "role"} for item in value)


def _convert_inputs(inputs: dict[str, Any]) -> Iterator[Message]:
    if system_prompt := inputs.get("system") or inputs.get("instructions"):
        yield make_text_message("system", system_prompt)
    yield from _convert_messages(inputs.get("messages") or inputs.get("input"))


def _convert_outputs(outputs: dict[str, Any]) -> Iterator[Message]:
    match outputs:
        case {"generations": [[{"message": message}, *_], *_] | [{"message": message}, *_]}:
            yield from _convert_messages(message)
        case {"choices": [{"message": message}, *_]} | {"message": message} | {"messages": message}:
            yield from _convert_messages(message)
        case {"role": _}:
            yield from _convert_messages(outputs)
        case {"output": str(text)}:
            yield make_text_message("assistant", text)
        case {"output": items}:
            yield from _convert_messages(items)


def _convert_messages(value: object) -> Iterator[Message]:
    """Convert a message or a nested list of them, in the form of LangChain or of the provider that was called."""
    if isinstance(value, str):
        yield make_text_message("user", value)
    elif isinstance(value, list):
        for item in value:
            yield from _convert_messages(item)
    elif isinstance(value, dict):
        fields = _unwrap_message(value)
        if str(fields.get("type")) in _ROLES:
            yield from _convert_langchain_message(_LangChainMessage.model_validate(fields))
        elif "role" not in fields:
            yield from openai_responses.convert_item(fields)
        elif anthropic_messages.has_tool_blocks(fields):
            yield from anthropic_messages.convert_message(anthropic_messages.BlockMessage.model_validate(fields))
        else:
            yield Message.model_validate(fields)


def _unwrap_message(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a LangChain message that is serialized as a constructor call, or else `message`."""
    match message:
        case {"id": [*_, str(class_name)], "kwargs": dict(fields)}:
            return {**fields, "type": class_name.partition("Message")[0].lower()}
    return message


def _convert_langchain_message(message: _LangChainMessage) -> Iterator[Message]:
    if message.type == "tool":
        yield make_reply_message(message.tool_call_id, message.content, message.status == "error")
        return
    content = message.content
    if isinstance(content, list):  # its other blocks repeat `tool_calls` in the provider's form, or are not text
        content = "\n".join(
            block if isinstance(block, str) else str(block.get("text") or "") for block in content
        ).strip()
    if content:
        yield make_text_message(_ROLES[message.type], content)
    for call in message.tool_calls or ():
        yield make_call_message(call.id, call.name, call.args)
