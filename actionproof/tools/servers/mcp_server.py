"""An MCP server: its handshake, its list of tools, and its tool calls."""

import itertools
from collections.abc import Iterable
from typing import Any

import actionproof
from actionproof.backends.directory.paths import VIRTUAL_ROOT, replace_root
from actionproof.errors import DomainError
from actionproof.runtime.server_process import ServerProcess
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import ToolResult, make_error_result
from actionproof.tools.servers.mcp_tool import MCPTool, wrap_mcp_result
from actionproof.tools.servers.mcp_transport import HTTPTransport, Message, StdioTransport, Transport
from actionproof.tools.servers.server import Server, ServerError

PROTOCOL_VERSION = "2025-11-25"
MAX_TOOL_LIST_PAGES = 100


class MCPServer(Server):
    """A server that uses streamable HTTP if it has `{port}`, and otherwise stdio.

    `Domain.add_mcp_server` documents the arguments, and `Server` takes those in `options`.

    Attributes:
        tools: The tools that agents are offered. Empty until the first start.
    """

    def __init__(
        self, include_tools: Iterable[str], exclude_tools: Iterable[str], http_path: str, **options: Any
    ) -> None:
        super().__init__(**options)
        self.tools: list[MCPTool] = []
        self._included_names = _to_name_set(include_tools)
        self._excluded_names = _to_name_set(exclude_tools)
        self._http_path = http_path
        self._request_ids = itertools.count(1)

    def call_tool(self, request: ToolRequest, timeout_seconds: float) -> ToolResult:
        """Send a request for one of `tools` to the running server.

        Raises:
            ServerError: If the server hangs or exits.
        """
        assert isinstance(request.tool, MCPTool)
        parameters = {"name": request.tool.name, "arguments": request.tool.build_server_arguments(request)}
        if directory := self._placeholders.get("directory"):
            parameters = replace_root(parameters, VIRTUAL_ROOT, directory)
        with self.report_failures(f"in tool {request.tool.name}", timeout_seconds):
            response = self._send_request("tools/call", parameters, timeout_seconds)
        if directory:
            response = replace_root(response, directory, VIRTUAL_ROOT)
        if "error" in response:
            return make_error_result(response["error"]["message"])
        return wrap_mcp_result(response["result"])

    def _uses_stdio(self) -> bool:
        return "port" not in self.placeholder_names

    def _connect(self, process: ServerProcess) -> None:
        reader, writer = process.process.stdout, process.process.stdin
        self._transport: Transport
        if reader and writer:
            self._transport = StdioTransport(reader, writer)
        else:
            self._transport = HTTPTransport(self.port, self._http_path)
        client_info = {"name": "actionproof", "version": actionproof.__version__}
        parameters = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client_info}
        self._get_startup_result("initialize", parameters)
        notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        self._transport.send_message(notification, self.start_timeout_seconds)
        definitions = self._list_tool_definitions()
        self.tools = self.tools or self._select_tools(definitions)  # requests refer to the first start's objects

    def _list_tool_definitions(self) -> list[Message]:
        definitions: list[Message] = []
        parameters: Message = {}
        for _ in range(MAX_TOOL_LIST_PAGES):
            page = self._get_startup_result("tools/list", parameters)
            definitions += page["tools"]
            if not page.get("nextCursor"):
                return definitions
            parameters = {"cursor": page["nextCursor"]}
        raise ServerError(f"{self.label} lists over {MAX_TOOL_LIST_PAGES} pages of tools")

    def _select_tools(self, definitions: list[Message]) -> list[MCPTool]:
        tools = [MCPTool(definition) for definition in definitions]
        names = [tool.name for tool in tools]
        for parameter, selection in (("include_tools", self._included_names), ("exclude_tools", self._excluded_names)):
            if unknown_names := selection.difference(names):
                raise DomainError(
                    f"{parameter}= names {min(unknown_names)!r}, but {self.label} has only: {', '.join(names)}"
                )
        selected_tools = [
            tool
            for tool in tools
            if tool.name not in self._excluded_names
            and (not tool.annotations.get("openWorldHint") or tool.name in self._included_names)
        ]
        if not selected_tools:
            raise DomainError(
                f"{self.label} offers no tool; one that declares openWorldHint is hidden unless include_tools= names it"
            )
        return selected_tools

    def _get_startup_result(self, method: str, parameters: Message) -> Any:
        response = self._send_request(method, parameters, self.start_timeout_seconds)
        if "error" in response:
            raise ServerError(self.stop_and_format_error(f"rejected {method}: {response['error']['message']}"))
        return response["result"]

    def _send_request(self, method: str, parameters: Message, timeout_seconds: float) -> Message:
        request = {"jsonrpc": "2.0", "id": next(self._request_ids), "method": method, "params": parameters}
        return self._transport.send_message(request, timeout_seconds)


def _to_name_set(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)
