"""The world as an MCP server. A client calls `next_task`, works with the domain's tools, and calls `finish`."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, BinaryIO

import anyio
from anyio.to_thread import run_sync
from mcp.server.fastmcp.server import StreamableHTTPASGIApp
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import CallToolResult, TextContent, Tool, ToolAnnotations
from starlette.applications import Starlette
from starlette.routing import Route

import actionproof
from actionproof.connect import http_server, mcp_stdio
from actionproof.connect.mcp_revision import RevisionCheckMiddleware
from actionproof.connect.mcp_session import NEXT_TASK_TOOL_NAME, Session
from actionproof.connect.scenario_queue import ScenarioQueue
from actionproof.errors import InputError
from actionproof.tools.executor import ToolSpec
from actionproof.tools.results import get_reply_status, parse_reply
from actionproof.tools.servers.mcp_tool import MCPTool, unwrap_mcp_result

NEXT_TASK_TOOL = Tool(
    name=NEXT_TASK_TOOL_NAME,
    description="Start the next task, and get its text. Each has a fresh database. An unfinished task is given up.",
    inputSchema={"type": "object", "properties": {}},
)
SERVER_INSTRUCTIONS = "Call next_task to get a task, do it with the other tools, and call finish to say how it went."


def build_server(scenario_queue: ScenarioQueue, session_factory: Callable[[], Session]) -> Server[Session, Any]:
    """Build an MCP server that saves each session's open episode, however the session ends.

    Args:
        scenario_queue: Supplies the domain whose tools are listed.
        session_factory: Called once for each client.

    Raises:
        InputError: If the domain has its own tool named `next_task`.
    """
    if NEXT_TASK_TOOL.name in scenario_queue.domain.tools:
        raise InputError(
            f"serve mcp has a tool called {NEXT_TASK_TOOL.name}, so {scenario_queue.domain.name} must rename its own"
        )
    tools = [NEXT_TASK_TOOL, *map(_to_mcp_tool, scenario_queue.tools.values())]

    @asynccontextmanager
    async def open_session(_: object) -> AsyncIterator[Session]:
        session = session_factory()
        try:
            yield session
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(session.close)

    server = Server[Session, Any]("actionproof", actionproof.__version__, SERVER_INSTRUCTIONS, lifespan=open_session)

    async def list_tools() -> list[Tool]:
        return tools

    async def call_tool(name: str, arguments: dict[str, Any]) -> CallToolResult:
        session = server.request_context.lifespan_context
        reply = await run_sync(session.call_tool, name, arguments, limiter=session.call_limiter)
        if isinstance(scenario_queue.domain.tools.get(name), MCPTool):
            return CallToolResult.model_validate(unwrap_mcp_result(parse_reply(reply)))
        is_error = get_reply_status(reply) == "error"
        return CallToolResult(content=[TextContent(type="text", text=reply)], isError=is_error)

    server.list_tools()(list_tools)  # type: ignore[no-untyped-call]
    server.call_tool(validate_input=False)(call_tool)  # the world checks arguments, and counts a malformed call
    return server


def serve_stdio(scenario_queue: ScenarioQueue, protocol_output: BinaryIO) -> None:
    """Serve one client until it closes stdin or sends SIGINT or SIGTERM.

    Args:
        scenario_queue: The scenarios to serve.
        protocol_output: The stream that the client reads. Nothing else may write to it.
    """
    session = Session(scenario_queue)
    server = build_server(scenario_queue, lambda: session)

    def exit_on_signal(*_: object) -> None:
        set_signal_handler(signal.SIG_DFL)  # a second signal kills the process; the journal has the episode
        session.close()
        os._exit(2 if scenario_queue.fatal_error else 0)  # the thread that reads stdin cannot be interrupted

    def set_signal_handler(handler: Any) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, handler)

    async def run_server() -> None:
        async with mcp_stdio.open_streams(sys.stdin.buffer, protocol_output) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    set_signal_handler(exit_on_signal)
    anyio.run(run_server)


def serve_http(
    scenario_queue: ScenarioQueue, server_config: http_server.ServerConfig, on_ready: Callable[[str], object] = print
) -> None:
    """Serve streamable HTTP at `/mcp` until interrupted.

    Args:
        scenario_queue: The scenarios to serve.
        server_config: The address and the session limits.
        on_ready: Called with the URL once clients can connect.

    Raises:
        InputError: If the address cannot be bound.
    """
    manager = StreamableHTTPSessionManager(
        build_server(scenario_queue, lambda: Session(scenario_queue)),
        json_response=True,
        session_idle_timeout=server_config.idle_timeout_seconds,
        max_sessions=server_config.max_sessions,
    )
    # No GET: this server has nothing to push, and an open stream would keep its session from ever being idle.
    route = Route("/mcp", RevisionCheckMiddleware(StreamableHTTPASGIApp(manager)), methods=["POST", "DELETE"])
    app = Starlette(routes=[route], lifespan=lambda _: manager.run())
    http_server.serve_app(app, server_config, lambda url: on_ready(f"{url}/mcp"))


def _to_mcp_tool(tool: ToolSpec) -> Tool:
    return Tool(
        name=tool.name,
        description=tool.description,
        inputSchema=tool.schema["function"]["parameters"],
        annotations=_get_annotations(tool),
    )


def _get_annotations(tool: ToolSpec) -> ToolAnnotations | None:
    if isinstance(tool, MCPTool):
        return ToolAnnotations.model_validate(tool.annotations) if tool.annotations else None
    return ToolAnnotations(readOnlyHint=tool.kind == "read", openWorldHint=False)
