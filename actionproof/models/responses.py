"""The wire format of the Responses API. It is used statelessly: each request carries the whole conversation."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, Field

from actionproof.episodes.policy import Message
from actionproof.models.messages import ModelTurn, TokenCount, get_message_text
from actionproof.records import TokenUsage

# The field of an assistant message that keeps the response's output items, reasoning included, for later requests.
OUTPUT_ITEMS_FIELD = "response_output_items"


class _OutputItem(BaseModel, extra="allow"):
    type: str
    status: str | None = None
    call_id: str | None = None
    name: str | None = None


class _Usage(BaseModel):
    input_tokens: TokenCount = None
    output_tokens: TokenCount = None


class _Response(BaseModel):
    output: list[_OutputItem]
    status: str | None = None
    error: dict[str, Any] | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: _Usage | Any = Field(None, union_mode="left_to_right")  # an invalid count does not invalidate the answer


class ResponsesFormat:
    """Converts conversations in Chat Completions form to requests for `/responses`, and its responses back."""

    path = "/responses"
    response_name = "a Responses API response"

    def build_body(self, messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Build the fields of a request that hold the conversation."""
        body: dict[str, Any] = {"input": [item for message in messages for item in _convert_message(message)]}
        if tools:  # strict mode would make optional parameters required, and rejects a free-form object
            body["tools"] = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
        return body

    def parse_response(self, text: str) -> ModelTurn:
        """Parse a response body.

        Raises:
            ValidationError: `text` is not a response of this API.
        """
        response, usage = _Response.model_validate_json(text), None
        if isinstance(response.usage, _Usage):
            usage = TokenUsage(response.usage.input_tokens or 0, response.usage.output_tokens or 0)
        items = [json.loads(item.model_dump_json(exclude_none=True)) for item in response.output]
        text_items = [item for item in items if item["type"] == "message"]
        final_items = [item for item in text_items if item.get("phase") != "commentary"] or text_items
        tool_calls = [
            {"id": item.get("call_id"), "function": {"name": item.get("name"), "arguments": item.get("arguments")}}
            for item in items
            if item["type"] == "function_call"
        ]
        content = "\n\n".join(map(get_message_text, final_items))
        message = {"role": "assistant", "content": content, "tool_calls": tool_calls, OUTPUT_ITEMS_FIELD: items}
        return ModelTurn(message, usage, _describe_failure(response))


def _describe_failure(response: _Response) -> str | None:
    if response.error:
        return f"error {response.error.get('code')}: {response.error.get('message')}"
    for status in (response.status, *(item.status for item in response.output)):
        if status not in (None, "completed"):
            return f"status {status}: {(response.incomplete_details or {}).get('reason') or 'no reason given'}"
    return None


def _convert_message(message: Message) -> Iterator[dict[str, Any]]:
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        return
    # The history normalizes ids and malformed arguments in `tool_calls`, so those override the original items.
    function_calls = (
        {"type": "function_call", "call_id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()
    )
    if OUTPUT_ITEMS_FIELD in message:
        for item in message[OUTPUT_ITEMS_FIELD]:
            yield item | next(function_calls) if item["type"] == "function_call" else item
        return
    if message.get("content"):
        yield {"role": message["role"], "content": message["content"]}
    yield from function_calls
