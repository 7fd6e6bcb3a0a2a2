"""The guard on a small store with scripted failures, without the simulator."""

import asyncio
import inspect
import logging
import random
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import actionproof as ap

BEHAVIOURS = ["ok", "phantom", "lost_request", "lost_reply", "late", "stale", "pending", "unreadable"]


class Store:
    """Credits to one wallet. Each write takes the next of `behaviours`, and time passes only in `sleep`."""

    def __init__(self, *behaviours):
        self.behaviours = iter(behaviours)
        self.credits, self.keys, self.delayed, self.held, self.events = [], set(), [], [], []
        self.stale_balance, self.is_readable = None, True

    def get_balance(self):
        self.events.append("read")
        if not self.is_readable:
            raise ConnectionError("unavailable")
        return sum(self.credits) if self.stale_balance is None else self.stale_balance

    def commit(self, cents, key):
        if key is None or key not in self.keys:
            self.keys.add(key)
            self.credits.append(cents)

    def write(self, cents, key):
        self.events.append("write")
        behaviour = next(self.behaviours, "ok")
        if behaviour == "stale":
            self.stale_balance = sum(self.credits)
        if behaviour in ("ok", "lost_reply", "stale", "unreadable"):
            self.commit(cents, key)
        elif behaviour in ("late", "pending"):
            (self.delayed if behaviour == "late" else self.held).append((cents, key))
        elif behaviour == "half":
            self.credits.append(cents // 2)
        self.is_readable = behaviour != "unreadable"
        if behaviour in ("lost_request", "lost_reply", "late"):
            raise TimeoutError("timed out")
        return {"accepted": True} if behaviour == "pending" else {"ok": cents}

    def sleep(self, seconds):
        self.events.append("sleep")
        self.stale_balance = None
        while self.delayed:
            self.commit(*self.delayed.pop())

    def approve(self, reply):
        if not reply.get("accepted"):
            return None
        while self.held:
            self.commit(*self.held.pop())
        return {"ok": "approved"}

    def create_guarded_write(self, keyed, is_async=False, lock_key=None, **options):
        def add_with_key(cents: int, idempotency_key: str | None = None) -> dict:
            """Add credit."""
            return self.write(cents, idempotency_key)

        def add_without_key(cents: int) -> dict:
            return self.write(cents, None)

        tool = add_with_key if keyed else add_without_key

        async def add_async(*args, **kwargs):
            await asyncio.sleep(0)
            return tool(*args, **kwargs)

        add_async.__signature__ = inspect.signature(tool)
        postcondition = ap.Postcondition(
            read_state=lambda tools, arguments: tools["get_balance"](),
            predicate=lambda arguments, before, after: after == before + arguments["cents"],
            lock_key=lock_key,
        )
        tools = {"get_balance": self.get_balance, "add": add_async if is_async else tool}
        return ap.guard_tools(tools, {"add": postcondition}, sleep=self.sleep, **options)["add"]


def get_status(write, *arguments):
    with pytest.raises(ap.WriteNotVerifiedError) as raised:
        write(*arguments)
    return raised.value.status


keyed_or_not = pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "unkeyed"])


@keyed_or_not
def test_guard_costs_two_reads_without_faults(keyed):
    store = Store()
    assert store.create_guarded_write(keyed)(5) == {"ok": 5}
    assert store.events == ["read", "write", "read"]


def test_guard_keeps_name_signature_and_docstring():
    write = Store().create_guarded_write(keyed=True)
    assert (write.__name__, write.__doc__) == ("add_with_key", "Add credit.")
    assert list(inspect.signature(write).parameters) == ["cents", "idempotency_key"]


@keyed_or_not
@pytest.mark.parametrize("behaviour", ["phantom", "lost_request", "lost_reply", "late", "stale"])
def test_guard_completes_write_exactly_once(keyed, behaviour):
    store = Store(behaviour)
    reply = store.create_guarded_write(keyed)(5)
    assert store.credits == [5]
    has_real_reply = keyed or behaviour not in ("lost_reply", "late")
    assert reply == ({"ok": 5} if has_real_reply else '{"ok":"verified"}')


@keyed_or_not
def test_guard_bounds_and_logs_attempts(keyed, caplog):
    store = Store(*["phantom"] * 9)
    with caplog.at_level(logging.INFO, "actionproof.guard"):
        assert get_status(store.create_guarded_write(keyed), 5) == "not_applied"
    assert (store.events.count("write"), store.events.count("sleep"), len(caplog.records)) == (3, 3, 3)


def test_guard_never_resends_partial_write_without_key():
    store = Store("half")
    write = store.create_guarded_write(keyed=False)
    assert [get_status(write, 8), get_status(write, 8.0)] == ["partial", "partial"]
    assert store.credits == [4]


@keyed_or_not
def test_identical_call_settles_unknown_write(keyed):
    store = Store("unreadable")
    write = store.create_guarded_write(keyed)
    assert get_status(write, 5) == "unknown"
    store.is_readable = True
    write(cents=5)
    assert store.credits == [5]
    write(5)  # settled, so this one is a new request
    assert store.credits == [5, 5]


@keyed_or_not
def test_pending_write_is_unknown_without_request_approval(keyed):
    store = Store("pending")
    assert get_status(store.create_guarded_write(keyed), 5) == "unknown"
    assert len(store.held) == 1
    store = Store("pending")
    assert store.create_guarded_write(keyed, request_approval=store.approve)(5) == {"ok": "approved"}
    assert store.credits == [5]


@keyed_or_not
def test_guard_does_not_retry_denied_write(keyed):
    store = Store("pending")
    write = store.create_guarded_write(keyed, request_approval=lambda reply: {"error": "denied"})
    assert (get_status(write, 5), store.events.count("write")) == ("not_applied", 1)


@keyed_or_not
def test_effect_of_other_writes_does_not_settle_pending_write(keyed):
    store = Store("pending", "ok", "ok", "phantom", "phantom", "phantom")
    write = store.create_guarded_write(keyed)
    assert get_status(write, 10) == "unknown"
    write(4), write(6)
    assert get_status(write, 10) == "unknown"


def test_repeated_caller_key_returns_first_reply():
    store = Store()
    write = store.create_guarded_write(keyed=True)
    assert write(5, "k") == write(5, idempotency_key="k") == {"ok": 5}
    assert store.credits == [5]


def test_cancelled_call_is_not_sent_again():
    async def cancel_then_repeat():
        store = Store("late")
        store.sleep = lambda seconds: asyncio.Event().wait()
        write = store.create_guarded_write(keyed=False, is_async=True)
        task = asyncio.create_task(write(5))
        while store.events.count("read") < 2:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(ap.WriteNotVerifiedError, match="not sent again"):
            await write(5)
        return store.events.count("write")

    assert asyncio.run(cancel_then_repeat()) == 1


def test_writes_with_different_lock_keys_overlap():
    barrier = threading.Barrier(2, timeout=30)
    postcondition = ap.Postcondition(lambda *_: None, lambda *_: True, lock_key=lambda arguments: arguments["account"])

    def touch(account):
        return barrier.wait()

    (write,) = ap.guard_tools([touch], {"touch": postcondition})
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(write, "ab")) == [0, 1]


@keyed_or_not
@pytest.mark.parametrize("is_async", [False, True], ids=["threads", "tasks"])
@pytest.mark.parametrize("seed", range(20))
def test_shared_guard_never_doubles_write_or_reports_false_success(keyed, is_async, seed):
    rng = random.Random(seed)
    store = Store(*rng.choices(BEHAVIOURS[:-1], k=30))
    write = store.create_guarded_write(keyed, is_async)
    amounts = rng.choices([1, 10, 100], k=12)
    successes = []

    def call_sync(cents):
        with suppress(ap.WriteNotVerifiedError):
            write(cents)
            successes.append(cents)

    async def call_async(cents):
        with suppress(ap.WriteNotVerifiedError):
            await write(cents)
            successes.append(cents)

    async def call_all():
        await asyncio.gather(*map(call_async, amounts))

    if is_async:
        asyncio.run(call_all())
    else:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(call_sync, amounts))
    assert Counter(successes) <= Counter(store.credits)
    store.approve({"accepted": True})
    store.sleep(60)
    assert Counter(store.credits) <= Counter(amounts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"postconditions": {"typo": None}}, "'typo', which is not among the tools: len"),
        ({"postconditions": {"len": len}}, "must be an ap.Postcondition"),
        ({"postconditions": {}, "max_attempts": 0}, "max_attempts"),
        ({"postconditions": {}, "consistency_delay_seconds": -1}, "consistency_delay_seconds"),
    ],
)
def test_guard_tools_rejects_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        ap.guard_tools([len], **arguments)


def test_guard_imports_no_third_party_package():
    program = """
import sys
loaded = set(sys.modules)
import actionproof as ap
ap.guard_tools, ap.Postcondition, ap.WriteNotVerifiedError
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - loaded} - sys.stdlib_module_names))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["actionproof", "lazy_loader"]
