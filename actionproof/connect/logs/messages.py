"""The chat message that every log format is converted to."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from actionproof.connect.logs.validation import make_path_aliases
from actionproof.tools.parsing import parse_tool_call


def to_record_arguments(value: object) -> dict[str, Any] | str:
    """Return `value` (JSON text or a parsed value) as a dict, or as text if a record cannot store it as one."""
    text = value if isinstance(value, str) else json.dumps(value)
    parsed_call = parse_tool_call({}, "", text)
    return parsed_call.to_call().arguments if parsed_call.is_object else text


def _flatten_content(content: object) -> object:
    """Join a message's content into one string. A part that is not text is serialized as JSON."""
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content) and content:
        return "\n".join(map(_format_content_part, content))
    return content if content is None or isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def _format_content_part(part: dict[str, Any]) -> str:
    if str(part["type"]).startswith(("tool_", "tool-")):  # as text, these would pass for an episode with no calls
        raise ValueError(f"it has a {part['type']} part, and in OpenAI's form calls go under tool_calls")
    text = part.get("refusal") if part["type"] == "refusal" else part.get("text")
    return text if isinstance(text, str) else json.dumps(part, ensure_ascii=False)


def _normalize_role(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


type Text = Annotated[str | None, BeforeValidator(_flatten_content)]


class ToolCall(BaseModel):
    id: str | int | None = None
    name: str = Field(validation_alias=make_path_aliases("function.name", "custom.name", "name"))
    arguments: Any = Field(validation_alias=make_path_aliases("function.arguments", "custom.input", "arguments"))


class LoggedUsage(BaseModel):
    prompt_tokens: int = Field(ge=0, lt=2**53)
    completion_tokens: int = Field(ge=0, lt=2**53)


class Message(BaseModel):
    """A chat message in OpenAI's format, or in tau2-bench's variant. Every other format is converted to these."""

    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool", "function"], BeforeValidator(_normalize_role)
    ]
    content: Text = None
    refusal: Text = None
    reasoning: Text = Field(default=None, validation_alias=make_path_aliases("reasoning_content", "reasoning"))
    tool_calls: list[ToolCall] | None = None
    function_call: ToolCall | None = None
    tool_call_id: str | int | None = Field(default=None, validation_alias=make_path_aliases("tool_call_id", "id"))
    is_error: Any = Field(default=None, validation_alias=make_path_aliases("is_error", "error"))
    usage: LoggedUsage | Any = Field(default=None, union_mode="left_to_right")

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        if self.model_fields_set.isdisjoint(("content", "refusal", "tool_calls", "function_call")):
            raise ValueError("it has neither content nor tool_calls")
        return self


def make_call_message(call_id: object, name: object, arguments: object) -> Message:
    """Return an assistant message with one tool call."""
    return Message.model_validate(
        {"role": "assistant", "tool_calls": [{"id": call_id, "name": name, "arguments": arguments}]}
    )


def make_reply_message(call_id: object, content: object, is_error: bool = False) -> Message:
    """Return the reply to the call `call_id`. `content` is text, a list of parts or any JSON value."""
    return Message.model_validate({"role": "tool", "tool_call_id": call_id, "content": content, "is_error": is_error})


def make_text_message(role: object, content: object) -> Message:
    """Return a message without calls. `content` is text or a list of parts."""
    return Message.model_validate({"role": role, "content": content})


def make_reasoning_message(content: object) -> Message:
    """Return an assistant message that has only reasoning."""
    return Message.model_validate({"role": "assistant", "content": None, "reasoning": content})


def merge_adjacent_text(messages: Iterable[Message]) -> list[Message]:
    """Join the consecutive text parts of one source message, so that a claim is read whole."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool" and merged[-1].content and message.content:
            merged[-1].content += f"\n{message.content}"
        else:
            merged.append(message)
    return merged
