"""The wire format of the Chat Completions API."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from actionproof.episodes.policy import Message
from actionproof.models.messages import ModelTurn, TokenCount
from actionproof.records import TokenUsage

# Providers spell these differently (`length`, `model_length`, `abort`, `aborted`), as they do a normal end.
_INCOMPLETE_FINISH_REASON = re.compile(
    "length|max_|limit|exceed|filter|safety|sensitive|recitation|prohibited|block|guardrail"
    "|insufficient|abort|cancel|error|timeout|malformed|repetition",
    re.IGNORECASE,
)


class _Function(BaseModel):
    name: str | None = None
    arguments: Any = None


class _ToolCall(BaseModel, extra="allow"):
    id: str | None = None
    function: _Function


class _Message(BaseModel, extra="allow"):
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: TokenCount = None
    completion_tokens: TokenCount = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | Any = Field(None, union_mode="left_to_right")  # an invalid count does not invalidate the answer


class ChatCompletionsFormat:
    """Builds requests for `/chat/completions`, and parses its responses."""

    path = "/chat/completions"
    response_name = "a chat completion"

    def __init__(self) -> None:
        self._has_seen_reasoning_content = False

    def build_body(self, messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Build the fields of a request that hold the conversation."""
        if self._has_seen_reasoning_content:
            # DeepSeek and Kimi require the field on every assistant turn, including one that had no reasoning.
            messages = [
                {"reasoning_content": "", **message} if message["role"] == "assistant" else message
                for message in messages
            ]
        return {"messages": messages, "tools": tools} if tools else {"messages": messages}  # OpenAI rejects tools=[]

    def parse_response(self, text: str) -> ModelTurn:
        """Parse a response body.

        Raises:
            ValidationError: `text` is not a chat completion.
        """
        completion = _Completion.model_validate_json(text)
        choice, usage = completion.choices[0], None
        if isinstance(completion.usage, _Usage):
            usage = TokenUsage(completion.usage.prompt_tokens or 0, completion.usage.completion_tokens or 0)
        message = json.loads(choice.message.model_dump_json(exclude_none=True))  # NaN cannot be sent back
        if "reasoning_content" in message:
            self._has_seen_reasoning_content = True
        is_incomplete = _INCOMPLETE_FINISH_REASON.search(choice.finish_reason or "")
        return ModelTurn(message, usage, f"finish_reason {choice.finish_reason}" if is_incomplete else None)
