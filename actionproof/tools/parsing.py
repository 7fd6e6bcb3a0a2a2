"""Parse an agent's tool call, whatever it contains, into a request or an error message."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from actionproof.records import Call
from actionproof.tools.executor import InvalidArgumentsError, ToolRequest, ToolSpec

MAX_ARGUMENT_CHARS = 1_000_000
MAX_NAME_CHARS = 200
_LARGE_EXPONENT = re.compile(r"[eE]\+?\d{3}")
_SHORT_ARGUMENT_CHARS = 200  # shorter text cannot be nested deeply enough to reach the parser's limit
_RECORD_DEPTH = 20  # exceeds the nesting that any stored file adds around a call's arguments


class ParsedToolCall(NamedTuple):
    """The result of parsing a call.

    Attributes:
        tool_name: The name, truncated and escaped for storage.
        arguments_text: The arguments as text, truncated for storage.
        is_object: Whether a record can store the arguments as a JSON object.
        request: The request if the call is valid, and otherwise the error message for the agent.
    """

    tool_name: str
    arguments_text: str
    is_object: bool
    request: ToolRequest | str

    def to_call(self) -> Call:
        """Return a new `Call` for a record, which the caller may modify."""
        return Call(self.tool_name, from_json(self.arguments_text) if self.is_object else self.arguments_text)


def escape_surrogates(text: str) -> str:
    """Return `text` with each surrogate code point escaped, because UTF-8 cannot encode one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def serialize_arguments(arguments: object) -> str:
    """Return a call's arguments as JSON text. A value that JSON cannot represent gives text that fails to parse."""
    if isinstance(arguments, str):
        return escape_surrogates(arguments.strip()) or "{}"
    try:
        return to_json({} if arguments is None else arguments, bytes_mode="base64").decode()
    except ValueError as error:
        return escape_surrogates(f"<{error}>")


def parse_tool_call(tools: Mapping[str, ToolSpec], name: str, text: str) -> ParsedToolCall:
    """Parse and validate a call. Parsing its record again gives the same request or error, so replays agree.

    Args:
        tools: The available tools, by name.
        name: The name of the called tool.
        text: The arguments, from `serialize_arguments`.

    Raises:
        DomainError: If the tool's validation has a bug.
    """
    name = escape_surrogates(name)[:MAX_NAME_CHARS]
    if len(text) > MAX_ARGUMENT_CHARS:
        truncated_text = text[:MAX_ARGUMENT_CHARS] + "…"
        return ParsedToolCall(name, truncated_text, False, f"arguments are over {MAX_ARGUMENT_CHARS} characters")
    try:
        arguments = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        return ParsedToolCall(name, text, False, f"arguments are not valid JSON: {error}")
    if not isinstance(arguments, dict):
        hint = ", not a string that holds one" if isinstance(arguments, str) else ""
        return ParsedToolCall(name, text, False, f"arguments must be a JSON object{hint}")

    is_object = _can_round_trip(text, arguments)
    if name not in tools:
        return ParsedToolCall(name, text, is_object, f"unknown tool {name!r}; choose from: {', '.join(tools)}")
    try:
        return ParsedToolCall(name, text, is_object, tools[name].make_request(text, arguments))
    except InvalidArgumentsError as error:
        return ParsedToolCall(name, text, is_object, f"bad arguments for {name}: {error}")


def _can_round_trip(text: str, arguments: dict[str, Any]) -> bool:
    """Return False if a record could not store `arguments`: a number overflows, or the nesting is too deep."""
    if len(text) < _SHORT_ARGUMENT_CHARS and not _LARGE_EXPONENT.search(text):
        return True
    serialized = serialize_arguments(arguments)
    try:
        from_json("[" * _RECORD_DEPTH + serialized + "]" * _RECORD_DEPTH, allow_inf_nan=False)
    except ValueError:
        return False
    return len(serialized) <= MAX_ARGUMENT_CHARS
