"""Verify that a server uses the copy of the store, with reads alone. One that uses the source must never write."""

import os
import re
from collections.abc import Callable, Iterable

from actionproof.backends.protocol import SharedBackend
from actionproof.errors import USER_CODE_EXCEPTIONS, format_exception
from actionproof.records import Call
from actionproof.tools.executor import ToolRequest, ToolSpec
from actionproof.tools.reply_comparison import are_equal_unordered
from actionproof.tools.results import ToolResult, make_error_result
from actionproof.tools.servers.mcp_tool import MCPTool
from actionproof.tools.servers.server import Server, ServerError, ServerExitedError, ServerNotConnectedError

MAX_CONNECTION_CHECKS = 8
_LOCATION_DELIMITER = re.compile(r"=|:///|\?|^file:")  # as in --db=PATH and sqlite:///PATH?mode=rw


def reject_source_reference(server: Server, source: str) -> None:
    """Raise `ServerNotConnectedError` if an argument or a variable of `server` is `source`, a real path or a URL."""
    for text in (*server.command, *server.environment.values()):
        parts = [part for part in _LOCATION_DELIMITER.split(text) if part]
        paths = [os.path.realpath(os.path.join(server.working_directory, os.path.expanduser(part))) for part in parts]
        if text.endswith(source) or source in paths:
            raise ServerNotConnectedError(
                f"{server.label} is given the source instead of its copy, so it was not started; "
                "replace the source with {database_url}, {database_path} or {directory}"
            )


def verify_connection(
    server: Server,
    backend: SharedBackend,
    reads: Iterable[ToolRequest],
    send_request: Callable[[ToolRequest], ToolResult],
    start_servers: Callable[[], None],
) -> None:
    """Require that the result of some read depends on the contents of the copy.

    Args:
        server: The server to verify.
        backend: Holds the copy.
        reads: The requests that are safe to send to any store. The first `MAX_CONNECTION_CHECKS` are used.
        send_request: Sends one, without restoring or capturing anything.
        start_servers: Starts the servers that are not running.

    Raises:
        ServerNotConnectedError: If no read shows that.
        ServerError: If the server hangs.
    """

    def get_result(request: ToolRequest) -> ToolResult:
        try:
            return send_request(request)
        except USER_CODE_EXCEPTIONS as error:  # a tool or a server can crash when its tables are missing
            if isinstance(error, ServerError) and not isinstance(error, ServerExitedError):
                raise
            return make_error_result(format_exception(error))

    def get_loaded_result(request: ToolRequest) -> ToolResult:
        start_servers()
        return backend.execute_function({}, lambda _: get_result(request)).result

    requests = list({request.cache_key: request for request in reads}.values())[:MAX_CONNECTION_CHECKS]
    for request in requests:
        start_servers()
        with backend.hide_contents():  # first, so that a server's cache cannot answer
            hidden_results = [get_result(request)]
            if server.is_running:  # a failure of only the first call is no evidence
                hidden_results.append(get_result(request))
        get_loaded_result(request)  # can fail on a connection that the errors above have closed
        if _shows_dependence(hidden_results, get_loaded_result(request), get_loaded_result(request)):
            return

    if not requests:
        raise ServerNotConnectedError(
            f"no read can show that {server.label} is connected to the copy of the store, so it got no call; "
            "pass connection_check=ap.Call(...) with a read. A task's check is used only if its tool declares "
            "readOnlyHint or has a name such as get_*, or if its SQL is a plain SELECT"
        )
    tool_names = ", ".join(dict.fromkeys(request.tool.name for request in requests))
    raise ServerNotConnectedError(
        f"{server.label} is not connected to the copy of the store, so it got no write: no result of {tool_names} "
        "depends on the copy's contents. Pass the placeholder where the server reads its store's location, "
        "or pass connection_check=ap.Call(...) with a read that does use the store"
    )


def list_directory_reads(tools: Iterable[ToolSpec]) -> list[Call]:
    """Return a call for each read-only tool that requires only a path. A relative one tests the server's root."""
    return [
        Call(tool.name, {tool.required_names[0]: "."})
        for tool in tools
        if isinstance(tool, MCPTool) and tool.annotations.get("readOnlyHint") and len(tool.required_names) == 1
        if tool.required_names[0].lower().endswith(("path", "dir", "directory"))
    ]


def _shows_dependence(hidden_results: list[ToolResult], first_result: ToolResult, second_result: ToolResult) -> bool:
    """Return whether all `hidden_results` differ from two results on the loaded store, and not by chance."""
    if first_result.status != "ok" or second_result.status != "ok":
        return False
    is_repeatable = are_equal_unordered(first_result.text, second_result.text)
    return all(
        result.status == "error" or (is_repeatable and not are_equal_unordered(first_result.text, result.text))
        for result in hidden_results
    )
