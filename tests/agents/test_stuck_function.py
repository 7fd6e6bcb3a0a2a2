"""An agent that hangs in the caller's own process."""

import asyncio
import threading
import time
from collections import Counter

import pytest

import actionproof as ap
from actionproof.policies import agent_episode
from actionproof.runtime import event_loop
from examples.agent_function import believer, wallets

FIRST_INSTRUCTION = wallets.get_task_instance(0).task.instruction


class FakeClock:
    """Advances only when an agent hangs, so that no other episode can time out on a slow machine."""

    def __init__(self):
        self.now = 0
        self.released = threading.Event()
        self.interrupted = threading.Event()

    def block_on_lock(self):
        self.now += 1
        self.released.wait()

    def loop_forever(self):
        try:
            self.now += 1
            while not self.released.is_set():
                time.sleep(0.001)
        finally:
            self.interrupted.set()


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(agent_episode, "monotonic", lambda: clock.now)
    yield clock
    clock.released.set()


def assert_one_of_three_episodes_hangs(agent):
    options = ap.ModelOptions(timeout=0.01, concurrency=1)
    (metrics,) = ap.evaluate(ap.Agent(agent), wallets, "none", episodes=3, options=options)["policies"].values()
    assert metrics["crash_causes"] == {"hung for 0.01 s": 1}
    assert metrics["outcomes"]["success"] == 2


@pytest.mark.parametrize("hang_method", ["block_on_lock", "loop_forever"])
@pytest.mark.parametrize("is_async", [False, True])
def test_hung_agent_costs_one_episode_and_is_not_run_again(hang_method, is_async, clock, monkeypatch):
    monkeypatch.setattr(event_loop, "BLOCKED_LOOP_SECONDS", 0.01)
    run_counts = Counter()

    def run_agent(instruction, tools):
        run_counts[instruction] += 1
        text = believer(instruction, tools)
        return getattr(clock, hang_method)() if instruction == FIRST_INSTRUCTION else text

    async def async_agent(instruction, tools):
        return run_agent(instruction, tools)

    assert_one_of_three_episodes_hangs(async_agent if is_async else run_agent)
    assert list(run_counts.values()) == [1, 1, 1]
    if hang_method == "loop_forever":
        assert clock.interrupted.wait(60)


def test_hung_coroutine_is_cancelled_and_later_episodes_keep_its_loop(clock, monkeypatch):
    monkeypatch.setattr(event_loop, "BLOCKED_LOOP_SECONDS", 60)
    loops, cancelled = set(), threading.Event()

    async def run_agent(instruction, tools):
        loops.add(asyncio.get_running_loop())
        text = believer(instruction, tools)
        if instruction == FIRST_INSTRUCTION:
            loop = asyncio.get_running_loop()
            loop.call_soon(setattr, clock, "now", 1)
            try:
                await loop.create_future()
            finally:
                cancelled.set()
        return text

    assert_one_of_three_episodes_hangs(run_agent)
    assert cancelled.wait(60) and len(loops) == 1


def test_agent_that_catches_the_end_of_its_episode_still_times_out(clock):
    def run_agent(instruction, tools):
        while not clock.released.wait(0.001):
            try:
                tools[-1]("unknown")
            except BaseException:
                clock.now += 1

    policy = ap.load_policy(ap.Agent(run_agent), options=ap.ModelOptions(timeout=5))
    episode = ap.play(policy, wallets.open())
    assert (episode.claim.status, episode.crash, len(episode.steps)) == ("unknown", None, 1)
