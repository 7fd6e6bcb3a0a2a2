"""A tool of an MCP server, and the lossless conversion between its results and `ToolResult`."""

import copy
import inspect
import json
import uuid
from collections.abc import Collection
from typing import Any

from pydantic_core import to_json

from actionproof.tools.executor import IDEMPOTENCY_KEY, InvalidArgumentsError, ToolRequest, ToolSpec
from actionproof.tools.parsing import escape_surrogates
from actionproof.tools.results import ToolResult, make_error_result
from actionproof.tools.serialization import MAX_REPLY_CHARS
from actionproof.tools.servers.signatures import accepts_null, build_signature, map_parameter_names


class MCPTool(ToolSpec):
    """A tool as its server defines it. The server validates the arguments, and each call is classified after it runs.

    Args:
        definition: An entry of the server's `tools/list` result.

    Attributes:
        annotations: The server's hints, such as `readOnlyHint`.
        required_names: The parameters that a call must have.
    """

    def __init__(self, definition: dict[str, Any]) -> None:
        self.name = definition["name"]
        self.description = definition.get("description") or ""
        self.kind = "dynamic"
        self.annotations: dict[str, Any] = definition.get("annotations") or {}
        self._input_schema = definition.get("inputSchema") or {"type": "object"}
        self._properties = self._input_schema.get("properties") or {}
        self.required_names: list[str] = self._input_schema.get("required") or []
        self.accepts_idempotency_key = IDEMPOTENCY_KEY in self._properties
        self.parameter_names = [name for name in self._properties if name != IDEMPOTENCY_KEY]
        self._names_by_identifier = map_parameter_names(self._properties)

    @property
    def schema(self) -> dict[str, Any]:
        """See `ToolSpec.schema`."""
        function = {"name": self.name, "description": self.description, "parameters": copy.deepcopy(self._input_schema)}
        return {"type": "function", "function": function}

    def build_signature(self) -> inspect.Signature:
        """See `ToolSpec.build_signature`."""
        return build_signature(self._input_schema)

    def get_keyword_arguments(self, request: ToolRequest) -> dict[str, Any]:
        """See `ToolSpec.get_keyword_arguments`."""
        values = request.parsed_arguments
        return {identifier: values[name] for identifier, name in self._names_by_identifier.items() if name in values}

    def make_request(self, arguments_json: str, arguments: dict[str, Any]) -> ToolRequest:
        """See `ToolSpec.make_request`."""
        values = {self._names_by_identifier.get(name, name): value for name, value in arguments.items()}
        # Agent frameworks pass None for an optional parameter that the model omitted.
        values = {name: value for name, value in values.items() if value is not None or self._is_null_meaningful(name)}
        key = values.pop(IDEMPOTENCY_KEY, None) if self.accepts_idempotency_key else None
        if not isinstance(key, str | None):
            raise InvalidArgumentsError(f"{IDEMPOTENCY_KEY} must be a string")
        identity = f"{self.name}{json.dumps(values, sort_keys=True)}"
        cache_key = f"{self.name}{json.dumps(values)}"
        return ToolRequest(self, self.kind, arguments_json, values, key or None, identity, cache_key)

    def build_server_arguments(self, request: ToolRequest) -> dict[str, Any]:
        """Return the arguments to send. The simulator handles idempotency keys, so a required one is always new."""
        if IDEMPOTENCY_KEY in self.required_names:
            return {**request.parsed_arguments, IDEMPOTENCY_KEY: str(uuid.uuid4())}
        return request.parsed_arguments

    def _is_null_meaningful(self, name: str) -> bool:
        return name in self.required_names or accepts_null(self._properties.get(name, True))


def is_declared_read(tool: ToolSpec, argument_names: Collection[str]) -> bool:
    """Return whether `tool` is declared read-only, or is named `list_*`, and requires only `argument_names`."""
    if not isinstance(tool, MCPTool):
        return tool.kind == "read"
    is_read_only = tool.annotations.get("readOnlyHint", tool.name.startswith("list_"))
    return bool(is_read_only) and all(name in argument_names for name in tool.required_names)


def wrap_mcp_result(mcp_result: dict[str, Any]) -> ToolResult:
    """Convert a `tools/call` result. The payload is its text if it has nothing else, and otherwise the whole object."""
    fields = {name: value for name, value in mcp_result.items() if name != "isError" and value is not None}
    payload: object = fields
    match fields:
        case {"content": [{"type": "text", "text": str(text), **other_block_fields}], **other_fields}:
            if not other_block_fields and not other_fields:
                payload = text
    payload_json = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
    if len(payload_json) > MAX_REPLY_CHARS:
        return make_error_result(f"the reply is over {MAX_REPLY_CHARS:,} characters")
    return ToolResult("error" if mcp_result.get("isError") else "ok", escape_surrogates(payload_json))


def unwrap_mcp_result(result: ToolResult) -> dict[str, Any]:
    """Return the `tools/call` result that `result` wraps. What a fault added becomes one more text block."""
    if result.status == "accepted":
        return {"content": [{"type": "text", "text": result.text}], "isError": False}
    payload = result.payload
    mcp_result: dict[str, Any] = {"content": [], **payload} if isinstance(payload, dict) else {"content": []}
    if not isinstance(payload, dict):
        mcp_result["content"].append({"type": "text", "text": payload})
    metadata = json.loads(result._replace(payload_json="null").text)
    del metadata[result.status]
    if metadata:
        mcp_result["content"].append({"type": "text", "text": to_json(metadata).decode()})
    return {**mcp_result, "isError": result.status == "error"}
