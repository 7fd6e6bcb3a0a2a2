"""Calls with a timeout, and the background event loop."""

import asyncio
import sys
import threading
from contextvars import ContextVar

import pytest

from actionproof.runtime import event_loop
from actionproof.runtime.event_loop import get_background_loop, resolve_awaitable
from actionproof.runtime.timeouts import ThreadInterrupt, run_with_timeout


def test_run_with_timeout_copies_the_context():
    variable = ContextVar("variable")
    variable.set(7)
    assert run_with_timeout(60, variable.get).result() == 7


@pytest.mark.parametrize("error", [TimeoutError(), SystemExit(0)])
def test_run_with_timeout_returns_the_functions_exception(error):
    def raise_error():
        raise error

    assert run_with_timeout(60, raise_error).exception() is error


def test_run_with_timeout_interrupts_a_busy_loop():
    interrupted = threading.Event()

    def loop_forever():
        try:
            while True:
                interrupted.wait(0.001)
        except ThreadInterrupt:
            interrupted.set()

    with pytest.raises(TimeoutError):
        run_with_timeout(0.2, loop_forever)
    assert interrupted.wait(60)


async def get_running_loop():
    return asyncio.get_running_loop()


def test_resolve_awaitable_uses_one_loop_and_passes_other_values_through():
    assert resolve_awaitable(get_running_loop()) is resolve_awaitable(get_running_loop())
    assert resolve_awaitable("text") == "text"


def test_background_loop_survives_system_exit_in_a_subtask():
    async def exit_process():
        sys.exit(3)

    async def await_subtask():
        await asyncio.create_task(exit_process())

    loop = get_background_loop().loop
    with pytest.raises(SystemExit):
        resolve_awaitable(await_subtask())
    assert resolve_awaitable(get_running_loop()) is loop


def test_background_loop_is_replaced_only_if_blocked(monkeypatch):
    background_loop, release = get_background_loop(), threading.Event()
    monkeypatch.setattr(event_loop, "BLOCKED_LOOP_SECONDS", 60)
    background_loop.abandon_if_blocked()
    assert get_background_loop() is background_loop
    monkeypatch.setattr(event_loop, "BLOCKED_LOOP_SECONDS", 0.01)
    background_loop.loop.call_soon_threadsafe(release.wait)
    background_loop.abandon_if_blocked()
    release.set()
    assert get_background_loop() is not background_loop
