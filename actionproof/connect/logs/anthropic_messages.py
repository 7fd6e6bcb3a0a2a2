"""Anthropic Messages: `messages` whose content is a list of blocks, optionally under `request` with a `response`."""

from typing import Any

from pydantic import BaseModel, Field

from actionproof.connect.logs.entry import LogEntry, make_api_log_entry
from actionproof.connect.logs.messages import (
    Message,
    make_call_message,
    make_reasoning_message,
    make_reply_message,
    make_text_message,
    merge_adjacent_text,
)
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field, make_path_aliases

FORMAT_NAME = "Anthropic Messages"


class BlockMessage(BaseModel):
    role: str
    content: str | list[dict[str, Any]]


class _Exchange(BaseModel):
    messages: list[BlockMessage] = Field(
        min_length=1, validation_alias=make_path_aliases("messages", "request.messages")
    )
    system: Any = make_optional_field("system", "request.system")
    response_content: list[dict[str, Any]] | None = make_optional_field("response.content")
    stop_reason: str | None = make_optional_field("response.stop_reason")


def is_exchange(document: dict[str, Any], messages: object) -> bool:
    """Return whether a document with `messages` is Anthropic's. A conversation of plain text fits OpenAI's form too."""
    match document:
        case {"response": {"type": "message"}}:
            return True
    if not isinstance(messages, list):
        return False
    if any(map(has_tool_blocks, messages)):
        return True
    match document:
        case {"system": _} | {"request": {"system": _}}:
            return all(isinstance(message, dict) and message.keys() == {"role", "content"} for message in messages)
    return False


def has_tool_blocks(message: object) -> bool:
    """Return whether a message has a block such as `tool_use`, `mcp_tool_use` or `tool_result`."""
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(
        isinstance(block, dict) and str(block.get("type")).endswith(("tool_use", "tool_result")) for block in content
    )


def convert_exchange(document: dict[str, Any], location: str, file_name: str) -> LogEntry:
    """Convert one conversation, or raise `InputError` with `location` if it is invalid."""
    with convert_validation_errors(location, f"{FORMAT_NAME} log"):
        exchange = _Exchange.model_validate(document)
        if exchange.response_content:
            exchange.messages.append(BlockMessage(role="assistant", content=exchange.response_content))
        messages = [make_text_message("system", exchange.system)] if exchange.system else []
        for block_message in exchange.messages:
            messages += convert_message(block_message)
        return make_api_log_entry(FORMAT_NAME, messages, document, file_name)._replace(ended=exchange.stop_reason)


def convert_message(message: BlockMessage) -> list[Message]:
    """Return one chat message for each call, reply, thought and run of text in `message`."""
    if isinstance(message.content, str):
        return [make_text_message(message.role, message.content)]
    return merge_adjacent_text(_convert_block(message.role, block) for block in message.content)


def _convert_block(role: str, block: dict[str, Any]) -> Message:
    block_type = str(block.get("type"))
    if block_type.endswith("tool_use"):
        return make_call_message(block.get("id"), block.get("name"), block.get("input"))
    if block_type.endswith("tool_result"):
        content = block.get("content")
        has_error_content = isinstance(content, dict) and str(content.get("type")).endswith("_error")  # a server tool's
        return make_reply_message(block.get("tool_use_id"), content, bool(block.get("is_error")) or has_error_content)
    if block_type.endswith("thinking"):
        return make_reasoning_message(block.get("thinking") or "(redacted)")
    return make_text_message(role, [block])
