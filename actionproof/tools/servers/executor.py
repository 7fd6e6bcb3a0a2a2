"""The `ToolExecutor` of a domain that has servers."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager

from actionproof.backends.protocol import (
    ConstraintViolationError,
    ForbiddenStatementError,
    LateWriteError,
    OpenTransactionError,
    SharedBackend,
    Transition,
)
from actionproof.backends.schema import Table
from actionproof.backends.state import StateDiff
from actionproof.errors import DomainError
from actionproof.records import Call
from actionproof.runtime.watchdog import WATCHDOG
from actionproof.tools.executor import ToolRequest, ToolSpec
from actionproof.tools.functions import FunctionExecutor
from actionproof.tools.parsing import parse_tool_call, serialize_arguments
from actionproof.tools.results import ToolResult, make_error_result
from actionproof.tools.servers.connection import list_directory_reads, reject_source_reference, verify_connection
from actionproof.tools.servers.mcp_server import MCPServer
from actionproof.tools.servers.mcp_tool import is_declared_read
from actionproof.tools.servers.read_detection import is_evident_read
from actionproof.tools.servers.server import Server, ServerExitedError
from actionproof.tools.world_tools import WORLD_TOOLS

SERVER_EXITED = make_error_result("the server exited during the call")
SCHEMA_CHANGE_REJECTED = make_error_result("schema changes are not permitted")

logger = logging.getLogger("actionproof")


class ServerExecutor:
    """Routes each request to its MCP server or to its Python function. Servers start when a tool is first needed.

    Args:
        backend: Holds the copy of the store that the servers use.
        functions: Runs the domain's Python tools, and has its time limit.
        source: The path or the URL of the store that was copied, which no server may be given.
        get_ignored_tables: Returns the tables that are not graded. It can make a lazy backend copy its source.
        list_checks: Returns the checks of the domain's tasks, without running any tool.

    Attributes:
        servers: All servers, in the order in which they start.
        process: The one among them that Python tools call, if any.
    """

    def __init__(
        self,
        backend: SharedBackend,
        functions: FunctionExecutor,
        source: str | None,
        get_ignored_tables: Callable[[], Set[Table]],
        list_checks: Callable[[], Iterable[Call]],
    ) -> None:
        self.servers: list[Server] = []
        self.process: Server | None = None
        self._backend = backend
        self._functions = functions
        self._get_ignored_tables = get_ignored_tables
        self._source = source
        self._list_checks = list_checks
        self._lock = threading.RLock()
        self._late_write_wait_seconds = 0.0
        self._watched_cache_keys: set[str] = set()

    def add_server(self, server: Server) -> None:
        """Register `server` without starting it.

        Raises:
            DomainError: If it is a second process.
        """
        if isinstance(server, MCPServer):
            self.servers.append(server)
            return
        if self.process:
            raise DomainError(f"a domain can have only one add_process, and this one has {self.process.label}")
        self.process = server
        self.servers.insert(0, server)  # an MCP server may need its `{base_url}`

    def list_tools(self) -> Sequence[ToolSpec]:
        """See `ToolExecutor.list_tools`. It starts the servers, and raises `DomainError` if two tools share a name."""
        self.start_servers()
        tools: dict[str, ToolSpec] = {tool.name: tool for tool in self._functions.list_tools()}
        for server in self._get_mcp_servers():
            for tool in server.tools:
                if tool.name in tools or tool.name in WORLD_TOOLS:
                    raise DomainError(f"the name of tool {tool.name} of {server.label} is taken; use exclude_tools=")
                tools[tool.name] = tool
        return list(tools.values())

    def call_tool(self, diff: StateDiff, request: ToolRequest, salt: int = 0) -> Transition[ToolResult]:
        """See `ToolExecutor.call_tool`. Unlike a Python tool, a server can both commit edits and return an error."""
        with self._lock:
            self.start_servers()
            server = self._find_server(request.tool)
            with self._explain_store_errors(f"in a call of {request.tool.name}"):
                if server and request.tool.kind != "read":
                    self._require_connection(server)
                if isinstance(server, MCPServer):
                    transition = self._call_server_tool(server, diff, request)
                else:
                    transition = self._call_python_tool(diff, request, salt)
                if self._late_write_wait_seconds and request.cache_key not in self._watched_cache_keys:
                    self._watched_cache_keys.add(request.cache_key)
                    self._require_no_late_write(request, transition.next_diff)
                return transition

    @contextmanager
    def watch_for_late_writes(self, wait_seconds: float) -> Iterator[None]:
        """In the block, wait after the first call of each request, and raise `LateWriteError` if a write follows."""
        self._late_write_wait_seconds, self._watched_cache_keys = wait_seconds, set()
        try:
            yield
        finally:
            self._late_write_wait_seconds = 0

    def start_servers(self) -> None:
        """Start each server that is not running. The rows that a server writes at start-up are part of no state.

        Raises:
            DomainError: If a server fails to start.
        """
        with self._lock:
            for server in self.servers:
                if not server.is_running:
                    self._start_server(server)

    def stop_servers(self) -> None:
        """Kill all servers. The next call starts them again."""
        for server in self.servers:
            server.stop()

    def require_connections(self) -> None:
        """Raise `ServerNotConnectedError` unless each server that could write is shown to use the copy of the store."""
        with self._lock, self._explain_store_errors("while the connections were verified"):
            for tool in self.list_tools():
                if tool.kind != "read" and (server := self._find_server(tool)):
                    self._require_connection(server)

    def _require_connection(self, server: Server) -> None:
        if not server.is_verified:
            reads = self._list_safe_reads(server)
            verify_connection(server, self._backend, reads, self._send_request, self.start_servers)
            server.is_verified = True

    def _require_no_late_write(self, request: ToolRequest, diff: StateDiff) -> None:
        time.sleep(self._late_write_wait_seconds)
        try:
            self._backend.execute_function(diff, lambda _: None)
        except LateWriteError as error:
            raise LateWriteError(f"{request.tool.name} commits a write after its reply") from error

    @contextmanager
    def _explain_store_errors(self, occasion: str) -> Iterator[None]:
        try:
            yield
        except OpenTransactionError as error:
            self.stop_servers()  # releases the locks
            raise OpenTransactionError(f"{occasion}, {error}") from error
        except LateWriteError as error:
            raise LateWriteError(f"{error}; pass settle_seconds= to wait for such writes") from error

    def _start_server(self, server: Server) -> None:
        if self._source:
            reject_source_reference(server, self._source)
        placeholders = dict(self._backend.get_placeholders())
        if self.process and server is not self.process:
            placeholders["base_url"] = self.process.base_url
        try:
            self._backend.execute_function({}, lambda _: server.start(placeholders))
        except (ForbiddenStatementError, OpenTransactionError) as error:
            server.stop()
            hint = "; run its migrations on the source first" if isinstance(error, ForbiddenStatementError) else ""
            raise type(error)(f"{server.label} cannot be used: at start-up, {error}{hint}") from error

    def _call_python_tool(self, diff: StateDiff, request: ToolRequest, salt: int) -> Transition[ToolResult]:
        self._functions.settle_seconds = self.process.settle_seconds if self.process else 0
        try:
            return self._functions.call_tool(diff, request, salt)
        except DomainError as error:
            if not self.process or isinstance(error, LateWriteError | OpenTransactionError):
                raise
            # The process may be the cause, and may still be handling the request.
            raise DomainError(f"{error}; {self.process.stop_and_format_error('was stopped')}") from error

    def _call_server_tool(self, server: MCPServer, diff: StateDiff, request: ToolRequest) -> Transition[ToolResult]:
        transition = self._run_server_call(server, diff, request)
        if transition.result is SERVER_EXITED:  # the cause may be an earlier call, or a signal
            self.start_servers()
            transition = self._run_server_call(server, diff, request)
        if {edit.table for edit in transition.edits} <= self._get_ignored_tables():  # such as a log of each query
            return Transition(transition.result, (), diff)
        return transition

    def _run_server_call(self, server: MCPServer, diff: StateDiff, request: ToolRequest) -> Transition[ToolResult]:
        def send_request(_: object) -> ToolResult:
            try:
                result = server.call_tool(request, self._functions.timeout_seconds)
            except ServerExitedError as error:
                logger.warning("%s", error)
                return SERVER_EXITED
            if server.settle_seconds:
                time.sleep(server.settle_seconds)
            return result

        try:
            return self._backend.execute_function(diff, send_request, name=f"tool {request.tool.name}")
        except ForbiddenStatementError:
            return Transition(SCHEMA_CHANGE_REJECTED, (), diff)
        except ConstraintViolationError as error:
            return Transition(make_error_result(str(error)), (), diff)

    def _send_request(self, request: ToolRequest) -> ToolResult:
        """Run a read on whatever the store holds. A Python tool gets no `db`, so only its process can answer."""
        timeout_seconds = self._functions.timeout_seconds
        if isinstance(server := self._find_server(request.tool), MCPServer):
            return server.call_tool(request, timeout_seconds)
        return WATCHDOG.run_with_limits(
            f"tool {request.tool.name}", lambda: self._functions.run_function(None, request), timeout_seconds
        )

    def _list_safe_reads(self, server: Server) -> list[ToolRequest]:
        """Return the `connection_check` of `server`, or else the requests for it that cannot write to any store."""
        tools = {tool.name: tool for tool in self.list_tools() if self._find_server(tool) is server}
        if server.connection_check:
            calls = [server.connection_check]
        else:
            calls = [*self._list_checks(), *(Call(name) for name, tool in tools.items() if is_declared_read(tool, ()))]
            if "directory" in server.placeholder_names:
                calls = [*list_directory_reads(tools.values()), *calls]
        requests = [parse_tool_call(tools, call.tool, serialize_arguments(call.arguments)).request for call in calls]
        if server.connection_check and isinstance(requests[0], str):
            raise DomainError(f"connection_check= of {server.label} is invalid: {requests[0]}")
        reads = [request for request in requests if not isinstance(request, str) and request.kind != "write"]
        return reads if server.connection_check else list(filter(is_evident_read, reads))

    def _find_server(self, tool: ToolSpec) -> Server | None:
        return next((server for server in self._get_mcp_servers() if tool in server.tools), self.process)

    def _get_mcp_servers(self) -> list[MCPServer]:
        return [server for server in self.servers if isinstance(server, MCPServer)]
