"""OpenAI Responses: `input` items and `output` items, with calls chained by `previous_response_id`."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from actionproof.connect.logs.entry import LogEntry, make_api_log_entry
from actionproof.connect.logs.messages import (
    Message,
    make_call_message,
    make_reasoning_message,
    make_reply_message,
    make_text_message,
)
from actionproof.connect.logs.spool import DocumentSpool
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field

FORMAT_NAME = "OpenAI Responses"
_ITEM_TYPES = ("function_call", "function_call_output", "custom_tool_call", "mcp_call", "reasoning")


class _Links(BaseModel):
    id: str | int | None = make_optional_field("response.id", "id")
    previous_id: str | None = make_optional_field(
        "previous_response_id", "request.previous_response_id", "response.previous_response_id"
    )


class _Exchange(BaseModel):
    instructions: Any = make_optional_field("instructions", "request.instructions")
    input: str | list[dict[str, Any]] | None = make_optional_field("input", "request.input")
    output: list[dict[str, Any]] | None = make_optional_field("response.output", "output")


def is_item_list(value: object) -> bool:
    """Return whether `value` is a list with an item that only the Responses API has."""
    return isinstance(value, list) and any(isinstance(item, dict) and item.get("type") in _ITEM_TYPES for item in value)


class ResponseChains:
    """Collects the logged calls of one file, and joins each to the call that it continues."""

    def __init__(self, spool: DocumentSpool, file_name: str) -> None:
        self._spool = spool
        self._file_name = file_name
        self._offsets_by_id: dict[str | int, int] = {}
        self._parent_offsets: dict[int, int | None] = {}

    def add_exchange(self, document: dict[str, Any], location: str) -> None:
        """Store one call. The call that it continues must have been added before it."""
        with convert_validation_errors(location, f"{FORMAT_NAME} log"):
            links = _Links.model_validate(document)
            byte_offset = self._spool.append_document(location, document)
        self._parent_offsets[byte_offset] = self._offsets_by_id.get(links.previous_id or "")
        if links.id:
            self._offsets_by_id[links.id] = byte_offset

    def iterate_entries(self) -> Iterator[LogEntry]:
        """Yield one conversation for each call that no other continues."""
        continued_offsets = set(self._parent_offsets.values())
        for byte_offset in self._parent_offsets:
            if byte_offset not in continued_offsets:
                yield self._convert_chain(byte_offset)

    def _convert_chain(self, last_offset: int) -> LogEntry:
        chain = [last_offset]
        while (parent_offset := self._parent_offsets[chain[-1]]) is not None:
            chain.append(parent_offset)
        messages: list[Message] = []
        for byte_offset in reversed(chain):
            location, document = self._spool.read_document(byte_offset)
            with convert_validation_errors(location, f"{FORMAT_NAME} log"):
                messages += _convert_exchange(_Exchange.model_validate(document), is_first=not messages)
        with convert_validation_errors(location, f"{FORMAT_NAME} log"):
            return make_api_log_entry(FORMAT_NAME, messages, document, self._file_name)


def _convert_exchange(exchange: _Exchange, is_first: bool) -> Iterator[Message]:
    if is_first and exchange.instructions:
        yield make_text_message("system", exchange.instructions)
    if isinstance(exchange.input, str):
        yield make_text_message("user", exchange.input)
    for item in [*(exchange.input if isinstance(exchange.input, list) else ()), *(exchange.output or ())]:
        yield from convert_item(item)


def convert_item(item: dict[str, Any]) -> list[Message]:
    """Return the chat messages of one input or output item. An item of an unknown type is kept as a tool's message."""
    item_type = str(item.get("type") or "message")
    call_id = item.get("call_id") or item.get("id")
    has_failed = bool(item.get("error")) or item.get("status") == "failed"
    if item_type == "message":
        return [make_text_message(item.get("role"), item.get("content"))]
    if item_type == "reasoning":
        content = item.get("content") or item.get("summary")
        return [make_reasoning_message(content)] if content else []
    if item_type.endswith("_call_output"):
        return [make_reply_message(call_id, item.get("output"), has_failed)]
    if item_type.endswith("_call"):
        arguments = next((item[key] for key in ("arguments", "input", "action", "operation") if key in item), None)
        call = make_call_message(call_id, item.get("name") or item_type.removesuffix("_call"), arguments)
        if "call_id" in item:
            return [call]
        # The provider ran this tool, so the same item holds its result.
        return [call, make_reply_message(call_id, item.get("error") or item.get("output"), has_failed)]
    return [make_reply_message(item_type, {"type": item_type})]
