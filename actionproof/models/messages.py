"""Messages and turns in Chat Completions form, which is the common form for every model and API."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import Field

from actionproof.episodes.policy import Message
from actionproof.records import TokenUsage

type TokenCount = Annotated[int, Field(ge=0, lt=2**53)] | None


class ModelTurn(NamedTuple):
    """A model's answer to one request.

    Attributes:
        message: The assistant message.
        usage: The token counts, if the server reported them.
        error: Why the answer is unusable (truncated, filtered, aborted or empty), if it is.
    """

    message: Message
    usage: TokenUsage | None = None
    error: str | None = None


def get_message_text(message: Mapping[str, object]) -> str:
    """Get the text or refusal of `message`. If `content` is a list of parts, reasoning parts are omitted."""
    content = message.get("content") or message.get("refusal") or ""
    if not isinstance(content, list):
        return str(content)
    parts = [part if isinstance(part, dict) else {"text": part} for part in content]
    answer_parts = [part for part in parts if part.get("type", "text") in ("text", "output_text", "refusal")]
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in answer_parts)
