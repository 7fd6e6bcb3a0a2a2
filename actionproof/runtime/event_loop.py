"""The background event loop on which users' async functions run.

They share one loop because their HTTP clients outlive a call, and are bound to the loop that first used them.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context

from actionproof.runtime.timeouts import ThreadInterrupt, raise_in_thread

BLOCKED_LOOP_SECONDS = 1.0  # a loop that runs no callback for this long is blocked


class BackgroundLoop:
    """An event loop on a daemon thread.

    Attributes:
        loop: The running loop.
        is_abandoned: Whether it was found blocked, so that `get_background_loop` no longer returns it.
    """

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.is_abandoned = False
        self._thread = threading.Thread(target=self._run_forever, name="actionproof event loop", daemon=True)
        self._thread.start()

    def interrupt_running_task(self, predicate: Callable[[Context], bool]) -> None:
        """Raise `ThreadInterrupt` in the task that occupies the loop, if its context satisfies `predicate`."""
        task = asyncio.current_task(self.loop)
        if task and self._thread.ident and predicate(task.get_context()):
            raise_in_thread(self._thread.ident, ThreadInterrupt)

    def abandon_if_blocked(self) -> None:
        """Have later work use a new loop if this one is blocked. Its own tasks continue if it ever recovers."""
        callback_ran = threading.Event()
        self.loop.call_soon_threadsafe(callback_ran.set)
        if not callback_ran.wait(BLOCKED_LOOP_SECONDS):
            self.is_abandoned = True

    def _run_forever(self) -> None:
        while True:
            # asyncio stops the loop when any task raises SystemExit or KeyboardInterrupt. Other tasks still need it.
            with suppress(SystemExit, KeyboardInterrupt, ThreadInterrupt):
                self.loop.run_forever()


_background_loop: BackgroundLoop | None = None
_background_loop_lock = threading.Lock()


def get_background_loop() -> BackgroundLoop:
    """Return the process's background loop, starting one if there is none or the last was abandoned."""
    global _background_loop
    with _background_loop_lock:
        if _background_loop is None or _background_loop.is_abandoned:
            _background_loop = BackgroundLoop()
        return _background_loop


def submit_awaitable[T](
    awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop
) -> Future[tuple[T | None, BaseException | None]]:
    """Await `awaitable` on `loop`, from another thread.

    Args:
        awaitable: What a user's async function returned.
        loop: A running event loop.

    Returns:
        A future of `(result, None)` or `(None, exception)`. Cancelling it cancels the task. The exception is returned
        as a value because asyncio would stop the loop for a `SystemExit`, and lose a `CancelledError`'s traceback.
    """

    async def capture_outcome() -> tuple[T | None, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:
            return None, error

    return asyncio.run_coroutine_threadsafe(capture_outcome(), loop)


def resolve_awaitable(value: object, loop: asyncio.AbstractEventLoop | None = None) -> object:
    """Return the result of a user's function, whether it is sync or async.

    Args:
        value: What the function returned. If it is awaitable, this call blocks until it completes.
        loop: The loop on which to await it. The default is the background loop.

    Raises:
        BaseException: Whatever the awaitable raised.
    """
    if not isinstance(value, Awaitable):
        return value
    future = submit_awaitable(value, loop or get_background_loop().loop)
    try:
        result, error = future.result()
    finally:
        future.cancel()
    if error is not None:
        raise error
    return result
