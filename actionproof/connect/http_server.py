"""Run an ASGI app: on loopback by default, with size and idle limits, and without cross-origin access."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from actionproof.errors import InputError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_MESSAGE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ServerConfig:
    """The address and the session limits of a server.

    Attributes:
        host: The address to bind.
        port: The port to bind. 0 selects a free one.
        idle_timeout_seconds: A session that sends nothing for this long is closed.
        max_sessions: The limit on concurrent sessions.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    idle_timeout_seconds: int = 900
    max_sessions: int = 256


def serve_app(app: "ASGIApp", server_config: ServerConfig, on_ready: Callable[[str], object] = print) -> None:
    """Serve an app until interrupted.

    Args:
        app: The ASGI app, which is wrapped with `add_request_limits`.
        server_config: The address and the session limits.
        on_ready: Called with the URL once clients can connect.

    Raises:
        InputError: If the address cannot be bound.
    """
    import uvicorn
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    with _open_listener(server_config) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        app = add_request_limits(app, server_config)
        if ipaddress.ip_address(address).is_loopback:  # prevents DNS rebinding
            app = TrustedHostMiddleware(app, ["localhost", host, server_config.host])
        uvicorn_config = uvicorn.Config(
            app,
            log_level="warning",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            timeout_keep_alive=120,  # httpx reuses a connection for 5 s, which the default of 5 s races with
            timeout_graceful_shutdown=5,
        )
        on_ready(f"http://{host}:{port}")
        uvicorn.Server(uvicorn_config).run([listener])


def add_request_limits(app: "ASGIApp", server_config: ServerConfig) -> "ASGIApp":
    """Return `app` with the body size limit, the cross-origin check and the WebSocket idle timeout."""
    from starlette.middleware.body_limit import RequestBodyLimitMiddleware

    app = _add_idle_timeout(app, server_config.idle_timeout_seconds)
    app = _reject_cross_origin(app)
    return RequestBodyLimitMiddleware(app, MAX_MESSAGE_BYTES)


def _open_listener(server_config: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in server_config.host else socket.AF_INET
    try:
        listener = socket.create_server((server_config.host, server_config.port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"cannot listen on {server_config.host}, port {server_config.port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does this only for sockets that it made
    return listener


def _reject_cross_origin(app: "ASGIApp") -> "ASGIApp":
    """Answer 403 if `Origin` differs from `Host`. Browsers let any page open a WebSocket to loopback."""
    from starlette.responses import PlainTextResponse

    async def call_if_same_origin(scope: "Scope", receive: "Receive", send: "Send") -> None:
        headers = dict(scope.get("headers", ()))
        _scheme, _, origin_host = headers.get(b"origin", b"").partition(b"://")
        is_cross_origin = b"origin" in headers and origin_host != headers.get(b"host")
        handler = PlainTextResponse("web pages may not use this server", 403) if is_cross_origin else app
        await handler(scope, receive, send)

    return call_if_same_origin


def _add_idle_timeout(app: "ASGIApp", timeout_seconds: float) -> "ASGIApp":
    """Close idle WebSockets. OpenEnv's own timeout frees the session slot, but leaves the socket usable."""

    async def call_with_idle_timeout(scope: "Scope", receive: "Receive", send: "Send") -> None:
        async def receive_with_timeout() -> "Message":
            try:
                async with asyncio.timeout(timeout_seconds):
                    return await receive()
            except TimeoutError:
                await send({"type": "websocket.close", "code": 1001, "reason": f"idle for {timeout_seconds:g} s"})
                return {"type": "websocket.disconnect", "code": 1001}

        await app(scope, receive_with_timeout if scope["type"] == "websocket" else receive, send)

    return call_with_idle_timeout
