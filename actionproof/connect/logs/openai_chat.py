"""OpenAI Chat Completions: `messages`, optionally under `request` and with the response beside them."""

from typing import Any

from pydantic import BaseModel, Field

from actionproof.connect.logs.entry import LogEntry, make_api_log_entry
from actionproof.connect.logs.messages import Message
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field, make_path_aliases

FORMAT_NAME = "OpenAI chat"


class _Choice(BaseModel):
    message: Message


class _Exchange(BaseModel):
    messages: list[Message] = Field(min_length=1, validation_alias=make_path_aliases("messages", "request.messages"))
    choices: list[_Choice] | None = make_optional_field("choices", "response.choices")


def convert_exchange(document: dict[str, Any], location: str, file_name: str) -> LogEntry:
    """Convert one conversation, or raise `InputError` with `location` if it is invalid."""
    with convert_validation_errors(location, FORMAT_NAME):
        exchange = _Exchange.model_validate(document)
        response_messages = [choice.message for choice in (exchange.choices or ())[:1]]
        return make_api_log_entry(FORMAT_NAME, exchange.messages + response_messages, document, file_name)
