"""Reject requests of MCP revisions that have no sessions (2026-07-28 and later), with a message that says so.

The errors use INVALID_REQUEST. The newer UnsupportedProtocolVersion code would stop a client from falling back to
`initialize`, which works.
"""

from typing import Any

from mcp.shared.version import SUPPORTED_PROTOCOL_VERSIONS
from mcp.types import INVALID_REQUEST
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

FIRST_STATELESS_REVISION = "2026-07-28"  # revisions are dates, so they sort as strings


def describe_unsupported_revision(revision: object) -> str | None:
    """Return the error message for a stateless `revision`, or None for any other value."""
    if not isinstance(revision, str) or revision < FIRST_STATELESS_REVISION:
        return None
    return (
        f"MCP revision {revision[:20]} is not supported: it has no sessions, and this server keeps each episode in "
        f"one. Let the client fall back to initialize, with revision {max(SUPPORTED_PROTOCOL_VERSIONS)} or earlier."
    )


def get_request_revision(request: Any) -> object:
    """Get the revision that a JSON-RPC request declares in `_meta`, as stateless revisions do, or None."""
    try:
        return request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"]
    except (KeyError, TypeError):
        return None


class RevisionCheckMiddleware:
    """Answers HTTP 400 where the `MCP-Protocol-Version` header names a stateless revision."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if message := describe_unsupported_revision(Headers(scope=scope).get("mcp-protocol-version")):
            error = {"code": INVALID_REQUEST, "message": message}
            app = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status_code=400)
        await app(scope, receive, send)
