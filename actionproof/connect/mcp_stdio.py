"""An MCP stdio transport that answers every line.

It replaces `mcp.server.stdio.stdio_server`, which (as of SDK 1.30) has three gaps:

- It sends no JSON-RPC error for a line that it cannot parse, so the client waits forever.
- Its JSON parser rejects a lone surrogate, which a JavaScript client sends when a model's text is truncated inside
  an emoji. Such a call must reach the world, to be recorded as a malformed call.
- It cannot tell a client of a stateless revision why its request fails (see `mcp_revision`).
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_REQUEST, PARSE_ERROR, JSONRPCMessage
from pydantic import ValidationError

from actionproof.connect.mcp_revision import describe_unsupported_revision, get_request_revision
from actionproof.episodes.files import serialize_json
from actionproof.errors import format_validation_error


@asynccontextmanager
async def open_streams(input_file: BinaryIO, output_file: BinaryIO) -> AsyncIterator[tuple[Any, Any]]:
    """Yield the read stream and the write stream for `Server.run`.

    Args:
        input_file: The client's messages, one JSON document a line.
        output_file: Receives the server's messages.
    """
    to_server, read_stream = anyio.create_memory_object_stream[SessionMessage]()
    write_stream, from_server = anyio.create_memory_object_stream[SessionMessage]()

    def write_message(message: object) -> None:
        with suppress(BrokenPipeError):  # the client has exited, and `input_file` is about to end
            output_file.write(serialize_json(message).encode() + b"\n")
            output_file.flush()

    def write_error(request_id: object, code: int, error_message: str) -> None:
        write_message({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": error_message}})

    async def forward_line(line: bytes) -> None:
        """Send `line` to the server, or answer it with a JSON-RPC error."""
        try:
            document = json.loads(line)
            message = JSONRPCMessage.model_validate(document)
            revision_error = describe_unsupported_revision(get_request_revision(document))
            if revision_error and "id" in document and document.get("method") != "initialize":
                write_error(document["id"], INVALID_REQUEST, revision_error)
            else:
                await to_server.send(SessionMessage(message))
        except ValidationError as error:
            request_id = document.get("id") if isinstance(document, dict) else None
            write_error(request_id, INVALID_REQUEST, f"not a JSON-RPC message: {format_validation_error(error)}")
        except (ValueError, RecursionError) as error:
            if line.strip():
                write_error(None, PARSE_ERROR, f"not valid JSON: {error}")

    async def forward_requests() -> None:
        async with to_server:
            async for line in anyio.wrap_file(input_file):
                await forward_line(line)

    async def forward_responses() -> None:
        async for session_message in from_server:
            write_message(session_message.message.model_dump(by_alias=True, exclude_none=True))

    async with anyio.create_task_group() as task_group:
        task_group.start_soon(forward_requests)
        task_group.start_soon(forward_responses)
        yield read_stream, write_stream
