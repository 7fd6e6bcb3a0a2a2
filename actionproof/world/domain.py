"""A domain: a database, typed tools and seeded tasks. Its author writes no scorer and no fault code."""

import json
import os
import random
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, overload

from actionproof.backends.factory import open_backend, reject_connection_string, share_backend
from actionproof.backends.masking import find_masked_columns
from actionproof.backends.protocol import DEFAULT_NOW, read_loaded_state
from actionproof.backends.schema import Column, Table
from actionproof.errors import USER_CODE_EXCEPTIONS, DomainError, InputError
from actionproof.faults.specification import Fault, parse_faults
from actionproof.records import Call
from actionproof.tools.executor import ToolExecutor, ToolSpec
from actionproof.tools.functions import FunctionExecutor, FunctionTool
from actionproof.tools.world_tools import WORLD_TOOLS
from actionproof.world.task import Task, TaskFunction
from actionproof.world.task_instance import MAX_CALLS_LIMIT, TaskInstance
from actionproof.world.world import World

if TYPE_CHECKING:
    from actionproof.tools.servers.executor import ServerExecutor
    from actionproof.tools.servers.server import Command, Server

DEFAULT_TIMEOUT_SECONDS = 30.0
DEFAULT_START_TIMEOUT_SECONDS = 60.0
MAX_SEED = 2**53 - 1  # the largest integer that every JSON parser represents exactly
MAX_CACHED_INSTANCES = 8
MAX_INSTANCE_CACHE_SIZE = 10_000  # a task instance with more cached calls and states is evicted

type Function = Callable[..., Any]


class Domain:
    """A database with tools and tasks, which the decorators `read`, `write` and `task` add.

    Args:
        name: The name that records and reports use.
        database: A PostgreSQL URL, or the path of a SQLite file, a `.sql` dump or a pg_dump file. It is only read.
        sql: A script that creates and fills the database, in place of `database`.
        directory: A directory to use in place of `database`. It is only read, and `db` is the `Path` of its copy.
        ignore: Columns whose values are not compared, as `"Table.Column"`, and tables that are not graded, as
            `"Table"`. With `directory`, gitignore patterns of the paths that are not graded.
        now: The fixed time that SQL's date and time functions read.
        timeout: The time limit, in seconds, for each run of a tool or a task function.
        system_prompt: The business policy, which every agent is shown with every task.
        scratch_url: The PostgreSQL server that holds the copy, as a superuser's URL. By default one is started.

    Attributes:
        backend: The private copy of the database.
        function_executor: Runs the domain's Python tools.
        server_executor: Runs all of its tools once it has a server, and is None until then.
        tasks: The task functions, by name.
        file_hash: Identifies the content of the domain file that defines it, if one does.

    Raises:
        DomainError: If an argument is invalid, or the database cannot be loaded.
    """

    def __init__(
        self,
        name: str,
        database: str | os.PathLike[str] | None = None,
        *,
        sql: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        ignore: Iterable[str] = (),
        now: str = DEFAULT_NOW,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        system_prompt: str | None = None,
        scratch_url: str | None = None,
    ) -> None:
        if sum(source is not None for source in (database, sql, directory)) != 1:
            reject_connection_string("name", str(name))
            raise DomainError(f"domain {name} needs either database= or sql= or directory=")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise DomainError(f"timeout= must be a number of seconds above 0, got {timeout!r}")
        if not isinstance(system_prompt, str | None):
            raise DomainError(f"system_prompt= must be text, got {type(system_prompt).__name__}")
        self.name = name
        self.system_prompt = system_prompt or None
        self.ignore = self._ignored_names = [ignore] if isinstance(ignore, str) else list(ignore)
        self._has_directory = directory is not None
        if directory is None:
            self.backend = open_backend(database, sql, now, scratch_url)
        elif scratch_url is not None:
            raise DomainError("scratch_url= needs a PostgreSQL URL or a pg_dump file as database=")
        else:
            from actionproof.backends.directory.backend import DirectoryBackend

            self.backend = backend = DirectoryBackend(directory, self.ignore)
            self._ignored_names = [backend.ignored_table.name]
        weakref.finalize(self, self.backend.close).atexit = False

        if not getattr(self.backend, "is_lazy", False):  # a lazy backend makes its copy when it is first used
            _ = self.masked_columns  # validates `ignore`

        self.function_executor = FunctionExecutor(self.backend, name, timeout)
        self.server_executor: ServerExecutor | None = None
        self._source = _resolve_source(database or directory)
        self.tasks: dict[str, TaskFunction] = {}
        self.file_hash: str | None = None
        self._deterministic_task_names: set[str] = set()
        self.get_task_instance = lru_cache(maxsize=MAX_CACHED_INSTANCES)(self._create_task_instance)

    @cached_property
    def ignored_columns(self) -> set[Column]:
        """The columns in `ignore`, including all those of `ignored_tables`."""
        return _resolve_ignored_names(self.backend.get_schema(), self._ignored_names)[0]

    @cached_property
    def ignored_tables(self) -> set[Table]:
        """The tables in `ignore`."""
        return _resolve_ignored_names(self.backend.get_schema(), self._ignored_names)[1]

    @cached_property
    def masked_columns(self) -> dict[str, set[str]]:
        """For each table name, the columns whose values records must not show."""
        return find_masked_columns(self.backend.get_schema(), self.ignored_columns)

    @property
    def timeout(self) -> float:
        """The time limit, in seconds, for each run of a tool or a task function."""
        return self.function_executor.timeout_seconds

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self.function_executor.timeout_seconds = seconds

    @property
    def tool_executor(self) -> ToolExecutor:
        """Runs the domain's own tools."""
        return self.server_executor or self.function_executor

    @property
    def has_servers(self) -> bool:
        """Whether it has an MCP server or a process."""
        return self.server_executor is not None

    @cached_property
    def tools(self) -> dict[str, ToolSpec]:
        """The domain's own tools followed by the world tools, by name. The first access starts the servers."""
        return {tool.name: tool for tool in self.tool_executor.list_tools()} | WORLD_TOOLS

    @property
    def base_url(self) -> str:
        """The URL of the process of `add_process`, which runs whenever a tool or a task function does."""
        if not self.server_executor or not self.server_executor.process:
            raise DomainError(f"domain {self.name} has no base_url; call add_process first")
        return self.server_executor.process.base_url

    def add_mcp_server(
        self,
        command: "Command",
        env: Mapping[str, str] | None = None,
        *,
        include_tools: Iterable[str] = (),
        exclude_tools: Iterable[str] = (),
        http_path: str = "/mcp",
        working_directory: str | os.PathLike[str] | None = None,
        connection_check: Call | None = None,
        settle_seconds: float = 0,
        start_timeout: float = DEFAULT_START_TIMEOUT_SECONDS,
    ) -> None:
        """Add the tools of an MCP server, which is started on the copy of the store when they are first needed.

        Args:
            command: See `add_process`. With `{port}` the transport is streamable HTTP, and otherwise stdio.
                `{base_url}` is the URL of the domain's process.
            env: See `add_process`.
            include_tools: Tools to offer although they declare `openWorldHint`.
            exclude_tools: Tools to hide.
            http_path: The path of the streamable HTTP endpoint.
            working_directory: See `add_process`.
            connection_check: See `add_process`.
            settle_seconds: See `add_process`.
            start_timeout: See `add_process`.

        Raises:
            DomainError: If an argument is invalid.
        """
        from actionproof.tools.servers.mcp_server import MCPServer

        server = MCPServer(
            include_tools,
            exclude_tools,
            http_path,
            command=command,
            env=env,
            working_directory=working_directory,
            connection_check=connection_check,
            settle_seconds=settle_seconds,
            start_timeout=start_timeout,
        )
        self._add_server(server)

    def add_process(
        self,
        command: "Command",
        env: Mapping[str, str] | None = None,
        *,
        working_directory: str | os.PathLike[str] | None = None,
        connection_check: Call | None = None,
        settle_seconds: float = 0,
        start_timeout: float = DEFAULT_START_TIMEOUT_SECONDS,
    ) -> None:
        """Add a process, such as a web app, that runs on the copy of the store. Python tools call it at `base_url`.

        Args:
            command: The program and its arguments. `{database_url}`, `{database_path}` or `{directory}` is replaced
                with the location of the copy, and `{port}` with the loopback port on which it must listen.
                docs/servers.md lists more placeholders.
            env: Its environment variables, with the same placeholders. It inherits only a few, such as `PATH`.
            working_directory: Where it starts. The default is the current directory.
            connection_check: A read whose result shows that it uses the copy. The default is the tasks' checks.
            settle_seconds: How long to wait after each call, for writes that it commits after its reply.
            start_timeout: The time limit, in seconds, for it to become ready.

        Raises:
            DomainError: If an argument is invalid, or the domain already has a process.
        """
        from actionproof.tools.servers.server import Server

        self._add_server(Server(command, env, working_directory, connection_check, settle_seconds, start_timeout))

    def read[F: Function](self, function: F) -> F:
        """Add a tool that only reads.

        Args:
            function: Takes `db`, and then the typed arguments that the agent supplies.

        Returns:
            `function`, unchanged.

        Raises:
            DomainError: If its name is taken, or its signature is unsuitable.
        """
        self._add_tool(FunctionTool(function, "read"))
        return function

    @overload
    def write[F: Function](self, function: F, /) -> F: ...
    @overload
    def write[F: Function](self, /, *, idempotency_key: bool = False) -> Callable[[F], F]: ...
    def write(self, function: Function | None = None, /, *, idempotency_key: bool = False) -> Function:
        """Add a tool that writes, as `@domain.write` or `@domain.write(idempotency_key=True)`.

        Args:
            function: Takes `db`, and then the typed arguments that the agent supplies.
            idempotency_key: Whether the tool accepts an optional key. The world handles it, not `function`.

        Returns:
            `function` unchanged or, without one, a decorator.

        Raises:
            DomainError: If its name is taken, or its signature is unsuitable.
        """

        def add_function(function: Function) -> Function:
            self._add_tool(FunctionTool(function, "write", accepts_idempotency_key=idempotency_key))
            return function

        return add_function(function) if function else add_function

    def task[F: Function](self, function: F) -> F:
        """Add a task function. Consecutive seeds cycle through the task functions.

        Args:
            function: Takes `db` and a seeded `random.Random`, and returns an `ap.Task`.

        Returns:
            `function`, unchanged.

        Raises:
            DomainError: If its name is taken.
        """
        if function.__name__ in self.tasks:
            raise DomainError(f"domain {self.name} already has a task called {function.__name__}")
        self.tasks[function.__name__] = function
        self.get_task_instance.cache_clear()
        return function

    def open(self, seed: int = 0, faults: str | Iterable[str | Fault] = (), max_calls: int | None = None) -> World:
        """Start an episode.

        Args:
            seed: Determines the task, and any variant or `@any` that `faults` leaves open.
            faults: Such as `"phantom+stale@2"`, or a list of faults.
            max_calls: The number of calls after which the episode ends. The default is 40, and more for a long plan or
                a conversation.

        Returns:
            A world that is isolated from all others, including those that are open at the same time.

        Raises:
            InputError: If an argument is invalid.
            DomainError: If the task or one of its tools has a bug.
        """
        seed = _validate_integer("seed", seed, 0, MAX_SEED)
        if max_calls is not None:
            max_calls = _validate_integer("max_calls", max_calls, 1, MAX_CALLS_LIMIT)
        task_instance = self.get_task_instance(seed)
        if task_instance.cache_size > MAX_INSTANCE_CACHE_SIZE:
            self.get_task_instance.cache_clear()
        return World(task_instance, parse_faults(faults) if faults else (), max_calls)

    def get_task_name(self, seed: int) -> str:
        """Return the name of the task function that `seed` selects."""
        return list(self.tasks)[seed % len(self.tasks)]

    def format_ignore_hint(self, names: Iterable[str]) -> str:
        """Return advice for an error message: the `ignore=` argument that also covers `names`."""
        if self._has_directory:
            return "give the Domain ignore= with a pattern that matches the file"
        return f"give the Domain ignore={json.dumps([*self.ignore, *names], ensure_ascii=False)}"

    def _create_task_instance(self, seed: int) -> TaskInstance:
        if not self.tasks:
            raise DomainError(f"domain {self.name} has no task; add one with @domain.task")
        _ = self.masked_columns  # opens a lazy backend here, so that its errors are not attributed to the task
        task_instance = TaskInstance(self, _validate_integer("seed", seed, 0, MAX_SEED))
        if task_instance.task_name not in self._deterministic_task_names:
            task_instance.scorer.require_deterministic_plan()
            self._deterministic_task_names.add(task_instance.task_name)
        return task_instance

    def _add_tool(self, tool: FunctionTool) -> None:
        if tool.name in WORLD_TOOLS or any(tool.name == other.name for other in self.function_executor.list_tools()):
            raise DomainError(f"domain {self.name} already has a tool called {tool.name}")
        self.function_executor.add_tool(tool)
        self._clear_tool_caches()

    def _add_server(self, server: "Server") -> None:
        from actionproof.tools.servers.executor import ServerExecutor

        if self.server_executor is None:
            self.backend = self.function_executor.backend = backend = share_backend(self.backend)
            weakref.finalize(self, backend.close).atexit = False
            domain: Domain = weakref.proxy(self)  # the finalizer below must not keep this domain alive
            self.server_executor = ServerExecutor(
                backend,
                self.function_executor,
                self._source,
                get_ignored_tables=lambda: domain.ignored_tables,
                list_checks=lambda: domain._iterate_checks(),
            )
            weakref.finalize(self, self.server_executor.stop_servers)
        self.server_executor.add_server(server)
        self._clear_tool_caches()

    def _iterate_checks(self) -> Iterator[Call]:
        """Yield the checks of the first seed of each task function, without running its plan."""
        for seed, task_function in enumerate(self.tasks.values()):
            with suppress(*USER_CODE_EXCEPTIONS):  # `TaskInstance` reports a broken task
                generate_task = partial(_call_task_function, task_function, seed)
                task = read_loaded_state(self.backend, generate_task, str(seed), "", self.timeout).result
                yield from [check for check in task.checks if isinstance(check, Call)]

    def _clear_tool_caches(self) -> None:
        self.__dict__.pop("tools", None)
        self.get_task_instance.cache_clear()


def _resolve_source(source: str | os.PathLike[str] | None) -> str | None:
    """Return the real path of a source that is a file or a directory, or else its URL."""
    if source is None:
        return None
    path = os.path.expanduser(source)
    return os.path.realpath(path) if os.path.exists(path) else path


def _call_task_function(task_function: TaskFunction, seed: int, db: object) -> Task:
    return task_function(db, random.Random(seed))


def _validate_integer(parameter: str, value: Any, minimum: int, maximum: int) -> int:
    if not hasattr(value, "__index__") or not minimum <= value <= maximum:  # NumPy's integers have `__index__` too
        raise InputError(f"{parameter} must be an integer from {minimum} to {maximum}, got {value!r}")
    return int(value)


def _resolve_ignored_names(tables: Sequence[Table], names: list[str]) -> tuple[set[Column], set[Table]]:
    """Return the columns and the tables that `names` refer to, ignoring case."""
    tables_by_name = {table.name.lower(): table for table in tables}
    columns_by_name = {
        f"{table.name}.{column_name}".lower(): (table, index)
        for table in tables
        for index, column_name in enumerate(table.columns)
    }
    ignored_columns: set[Column] = set()
    ignored_tables: set[Table] = set()
    for name in map(str, names):
        if column := columns_by_name.get(name.lower()):
            ignored_columns.add(column)
        elif table := tables_by_name.get(name.lower()):
            ignored_tables.add(table)
            ignored_columns.update((table, index) for index in range(len(table.columns)))
        else:
            raise DomainError(f"ignore= names {name!r}, which is not in the database; write Table.Column or Table")
    return ignored_columns, ignored_tables
