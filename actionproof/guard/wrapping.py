"""`guard_tools`: wrap sync and async tools, and run the steps of each guarded write."""

import functools
import inspect
import math
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actionproof.guard import replies
from actionproof.guard.history import WriteHistory
from actionproof.guard.locks import ALL_STATE, LockQueue
from actionproof.guard.postcondition import Postcondition, ToolFunction
from actionproof.guard.verification import GuardConfig, GuardedWrite, Operation, Sleep, Steps

type SleepFunction = Callable[[float], Any]


def guard_tools(
    tools: Mapping[str, ToolFunction] | Iterable[ToolFunction],
    postconditions: Mapping[str, Postcondition],
    *,
    consistency_delay_seconds: float = 60,
    sleep: SleepFunction = time.sleep,
    request_approval: Callable[[Any], Any] | None = None,
    max_attempts: int = 3,
    classify_reply: Callable[[Any], replies.ReplyKind] = replies.classify_reply,
    generate_key: Callable[[], str] = lambda: uuid.uuid4().hex,
) -> Any:
    """Wrap each write tool, so that it reports success only once its postcondition holds.

    A guarded write reads the state, makes the call, and reads again. It retries only with an idempotency key, or when
    nothing has changed after the delay. Otherwise it raises `WriteNotVerifiedError`. Threads and tasks can share the
    returned tools.

    Args:
        tools: Sync or async functions, as a list or as a mapping by name.
        postconditions: By the name of each write tool. Other tools are returned as they are.
        consistency_delay_seconds: The longest time in which a write can still land and become visible to reads.
        sleep: Waits for a number of seconds. It never blocks the event loop of an async tool.
        request_approval: Called with the reply of each write that is not yet verified. If that reply awaits approval,
            it asks for a decision and returns the reply to that; otherwise it returns None.
        max_attempts: How often one write is tried. Each try waits for at most one delay.
        classify_reply: Says whether a reply is `ok`, an `error` or `pending`. An exception is always an error.
        generate_key: Returns a new idempotency key.

    Returns:
        The tools in the same form, with the same names, signatures and docstrings.

    Raises:
        ValueError: A postcondition names no tool, or a limit is out of range.
    """
    tools_by_name = dict(tools) if isinstance(tools, Mapping) else _index_tools(tools)
    for name, postcondition in postconditions.items():
        if name not in tools_by_name:
            raise ValueError(f"postconditions names {name!r}, which is not among the tools: {', '.join(tools_by_name)}")
        if not isinstance(postcondition, Postcondition):
            raise ValueError(f"postconditions[{name!r}] must be an ap.Postcondition, got {postcondition!r}")
    if not 0 <= consistency_delay_seconds < math.inf:
        raise ValueError(f"consistency_delay_seconds must be finite and 0 or more, got {consistency_delay_seconds!r}")
    if max_attempts < 1:
        raise ValueError(f"max_attempts must be 1 or more, got {max_attempts!r}")

    config = GuardConfig(
        tools_by_name, consistency_delay_seconds, max_attempts, request_approval, classify_reply, generate_key
    )
    locks, history = LockQueue(), WriteHistory()
    guarded_tools = {
        name: _wrap_tool(name, postconditions[name], config, locks, history, sleep) if name in postconditions else tool
        for name, tool in tools_by_name.items()
    }
    return guarded_tools if isinstance(tools, Mapping) else list(guarded_tools.values())


def _index_tools(tools: Iterable[ToolFunction]) -> dict[str, ToolFunction]:
    tools_by_name = {}
    for tool in tools:
        name = getattr(tool, "__name__", None)
        if not callable(tool) or name is None:
            raise ValueError(f"tools must be named functions, got {tool!r}; guard them before a framework wraps them")
        if name in tools_by_name:
            raise ValueError(f"two tools are called {name!r}")
        tools_by_name[name] = tool
    return tools_by_name


def _wrap_tool(
    name: str,
    postcondition: Postcondition,
    config: GuardConfig,
    locks: LockQueue,
    history: WriteHistory,
    sleep: SleepFunction,
) -> ToolFunction:
    tool = config.tools[name]
    signature = inspect.signature(tool)
    accepts_key = postcondition.key_parameter in signature.parameters

    def create_write(args: tuple[Any, ...], kwargs: dict[str, Any]) -> GuardedWrite:
        bound = signature.bind_partial(*args, **kwargs)
        caller_key = bound.arguments.pop(postcondition.key_parameter, None)
        arguments = _name_arguments(bound)
        arguments.pop(postcondition.key_parameter, None)

        def send(key: str | None) -> Any:
            if accepts_key:
                bound.arguments[postcondition.key_parameter] = key
            return tool(*bound.args, **bound.kwargs)

        lock_key = postcondition.lock_key(arguments) if postcondition.lock_key else ALL_STATE
        return GuardedWrite(name, send, arguments, accepts_key, caller_key, lock_key, postcondition, config, history)

    @functools.wraps(tool)
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        write = create_write(args, kwargs)
        with locks.request_lock(write.lock_key) as grant:
            grant.result()
            return _run_sync(write.run_steps(), sleep)

    @functools.wraps(tool)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        import asyncio  # slow to import

        write = create_write(args, kwargs)
        with locks.request_lock(write.lock_key) as grant:
            await asyncio.wrap_future(grant)
            return await _run_async(write.run_steps(), sleep)

    is_async = inspect.iscoroutinefunction(tool) or inspect.iscoroutinefunction(type(tool).__call__)
    return call_async if is_async else call_sync


def _name_arguments(bound: inspect.BoundArguments) -> dict[str, Any]:
    """Return a call's arguments by name, with defaults."""
    arguments = {}
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments.update(bound.arguments.get(name, {}))
        elif name in bound.arguments or parameter.default is not parameter.empty:
            arguments[name] = bound.arguments.get(name, parameter.default)
    return arguments


def _run_sync(steps: Steps[Any], sleep: SleepFunction) -> Any:
    resume: Callable[[], Operation] = steps.__next__
    while True:
        try:
            operation = resume()
        except StopIteration as stop:
            return stop.value
        try:
            result = sleep(operation.seconds) if isinstance(operation, Sleep) else operation()
        except Exception as error:
            resume = functools.partial(steps.throw, error)
        else:
            if inspect.isawaitable(result):  # an unawaited read would compare as a change, and a sleep would not wait
                raise TypeError("a sync tool needs a sync read_state, sleep and request_approval")
            resume = functools.partial(steps.send, result)


async def _run_async(steps: Steps[Any], sleep: SleepFunction) -> Any:
    import asyncio

    resume: Callable[[], Operation] = steps.__next__
    while True:
        try:
            operation = resume()
        except StopIteration as stop:
            return stop.value
        try:
            if not isinstance(operation, Sleep):
                result = operation()
            elif sleep is time.sleep:
                result = asyncio.sleep(operation.seconds)
            else:
                result = await asyncio.to_thread(sleep, operation.seconds)
            if inspect.isawaitable(result):
                result = await result
        except Exception as error:
            resume = functools.partial(steps.throw, error)
        else:
            resume = functools.partial(steps.send, result)
