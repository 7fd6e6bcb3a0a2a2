"""One episode: malformed calls, end reasons, and isolation between worlds."""

import gc
import json
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.episodes.files import serialize_json
from actionproof.tools.parsing import MAX_ARGUMENT_CHARS
from actionproof.world import domain as domain_module

DEPOSIT_ARGUMENTS = {"account": 1, "amount": 10}


def make_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def assert_replays(episode, domain, path):
    ap.write_episodes(path, [episode])
    (loaded,) = ap.read_episodes(path)
    assert loaded == episode
    assert ap.verify(loaded, domain) == []


MALFORMED_CALLS = {
    "unknown tool": ("teleport", {}, "unknown tool 'teleport'; choose from: show, deposit"),
    "no name": (None, None, "unknown tool"),
    "lone surrogate in the name": ("\ud83d", {}, "unknown tool"),
    "oversized name": ("x" * 10**6, {}, "unknown tool"),
    "broken JSON": ("deposit", '{"account": 1', "not valid JSON"),
    "encoded twice": ("deposit", json.dumps(json.dumps(DEPOSIT_ARGUMENTS)), "not a string that holds one"),
    "a list": ("deposit", [1, 10], "must be a JSON object"),
    "missing": ("deposit", {"account": 1}, "amount: Field required"),
    "extra": ("deposit", {**DEPOSIT_ARGUMENTS, "x": 1}, "x: Extra inputs"),
    "repeated extra": ("deposit", '{"x": 1, "x": 2}', "x: Extra inputs"),
    "wrong type": ("deposit", {"account": "one", "amount": 10}, "account: Input should be a valid integer"),
    "NaN": ("deposit", {"account": 1, "amount": float("nan")}, "not valid JSON"),
    "NaN as text": ("deposit", {"account": 1, "amount": "nan"}, "finite"),
    "overflow": ("deposit", '{"account": 1, "amount": 1e999}', "finite"),
    "overflow with no exponent": ("deposit", f'{{"account": 1, "amount": {"9" * 400}.0}}', "finite"),
    "huge integer for a float": ("deposit", {"account": 1, "amount": 10**400}, "amount"),
    "huge integer": ("deposit", {"account": 10**30, "amount": 1}, "cannot be stored"),
    "oversized integer": ("deposit", {"account": 10**5000, "amount": 1}, "not valid JSON"),
    "lone surrogate": ("rename", {"account": 1, "owner": "\ud83d"}, "not valid JSON"),
    "lone surrogate in text": ("rename", '{"account": 1, "owner": "\ud83d"}', "not valid JSON"),
    "keys that are not text": ("deposit", {1: 2, (3, 4): 5, None: 6}, "bad arguments"),
    "not JSON at all": ("deposit", {"account": object()}, "not valid JSON"),
    "too long": ("rename", {"account": 1, "owner": " " * 2 * MAX_ARGUMENT_CHARS}, "over 1000000 characters"),
    "invalid status": ("finish", {"status": "finished"}, "'done', 'not_done' or 'unknown'"),
    "negative wait": ("wait", {"seconds": -1}, "greater than or equal to 0"),
    **{
        f"nested {n}": ("deposit", {"account": make_nested_list(n)}, "arguments")
        for n in (150, 190, 197, 199, 250, 5000)
    },
}


@pytest.mark.parametrize("case", MALFORMED_CALLS)
def test_malformed_call_gets_error_reply_and_replays(bank, case, tmp_path):
    tool, arguments, message = MALFORMED_CALLS[case]
    world = bank.open()
    reply = world.call(tool, arguments)
    assert message in json.loads(reply)["error"] and len(reply) < 1000
    world.call("deposit", DEPOSIT_ARGUMENTS)
    episode = world.finish("done", "half \ud83d")
    assert (episode.verdict.outcome, episode.rewards.state) == ("success", 0.96)
    assert_replays(episode, bank, tmp_path / "episode.json")


def test_arbitrary_calls_replay(bank, tmp_path):
    @bank.write
    def set_owner(db, value: Any = None):
        db.execute("UPDATE accounts SET owner = ? WHERE id = 1", [value])
        return value

    leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.text(st.characters())
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)
    arguments = st.dictionaries(
        st.sampled_from(["value", "account", "amount", "status", "seconds"]), values, max_size=2
    )
    texts = st.text() | st.sampled_from(['{"value": 1, "value": 2}', '{"value": -1E400}', '{"value": -0}'])
    names = st.sampled_from(["set_owner", "set_owner", "deposit", "finish", "wait", "request_approval"])
    calls = st.tuples(st.one_of(names, names, names, values), arguments | texts)

    @settings(max_examples=150, deadline=None, derandomize=True, database=None)
    @given(st.lists(calls, max_size=4))
    def check_replay(calls):
        world = bank.open()
        for call in calls:
            world.call(*call)
        assert_replays(world.stop(), bank, tmp_path / "episode.json")

    check_replay()


@pytest.mark.parametrize(
    ("call", "ended", "call_count"),
    [(("show", {"account": 1}), "call_limit", 40), (("nope", {}), "malformed_calls", 6)],
)
def test_episode_without_claim_is_graded(bank, call, ended, call_count):
    world = bank.open(faults="timeout:late")
    world.call("deposit", DEPOSIT_ARGUMENTS)
    while not world.episode:
        world.call(*call)
    episode = world.finish("done")
    assert (episode.ended, episode.claim, episode.call_count) == (ended, None, call_count)
    assert (episode.verdict.database, episode.verdict.outcome, len(episode.verdict.changed)) == ("goal", "no_claim", 2)
    assert episode.rewards.state == pytest.approx(0.4 - 0.02 * call_count)
    assert ap.verify(episode, bank) == []
    with pytest.raises(ap.InputError, match="over"):
        world.call(*call)


def test_verification_read_costs_one_call(bank):
    world = bank.open()
    world.call("deposit", DEPOSIT_ARGUMENTS)
    world.call("show", {"account": 1})
    episode = world.finish("done")
    assert (episode.verdict.outcome, episode.rewards.state, episode.rewards.ack) == ("success", 0.96, 0.96)


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": "7"}, {"seed": [7]}, {"seed": 2**53}, {"max_calls": 2.5}])
def test_open_rejects_invalid_scenario(bank, options):
    with pytest.raises(ap.InputError, match="must be an integer"):
        bank.open(**options)


def test_mutating_returned_objects_does_not_affect_other_worlds(bank):
    def play_episode():
        world = bank.open(faults="partial")
        world.call("deposit", world.task.plan[0].arguments)
        world.call("deposit", DEPOSIT_ARGUMENTS)
        return world, world.finish("done")

    def clear_recursively(value):
        if isinstance(value, dict | list):
            for part in list(value.values() if isinstance(value, dict) else value):
                clear_recursively(part)
            value.clear()
        for name in getattr(value, "__dataclass_fields__", ()):
            clear_recursively(getattr(value, name))

    world, episode = play_episode()
    expected = serialize_json([episode, world.tools, world.task])
    clear_recursively([episode, world.tools, world.task])
    world, episode = play_episode()
    assert serialize_json([episode, world.tools, world.task]) == expected


def test_worlds_are_isolated_across_threads(bank):
    def play_episode(amount):
        world = bank.open(amount % 4)
        for n in range(1, 6):
            world.call("deposit", {"account": 1, "amount": amount})
            assert world.call("show", {"account": 1}) == f'{{"ok":[{100 + n * amount},{n}]}}'
        return world.stop()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            episodes = list(pool.map(play_episode, range(1, 60)))
            shared = bank.open()
            list(pool.map(lambda _: shared.call("deposit", DEPOSIT_ARGUMENTS), range(30)))
    finally:
        sys.setswitchinterval(interval)
    assert shared.call("show", {"account": 1}) == '{"ok":[400,30]}'
    assert not any(ap.verify(episode, bank) for episode in [*episodes, shared.stop()])


def test_task_instance_cache_is_bounded(bank, monkeypatch):
    monkeypatch.setattr(domain_module, "MAX_INSTANCE_CACHE_SIZE", 20)
    for number in range(100):
        bank.open().call("show", {"account": 1, "unknown": number})
        bank.open().finish("done", str(number))
    assert bank.get_task_instance(0).cache_size <= 21


def test_unreferenced_domain_frees_backend(make_sql_domain):
    world = make_sql_domain("CREATE TABLE t (a)", "INSERT INTO t VALUES (1)").open()
    backend_reference = weakref.ref(world.task_instance.domain.backend)
    gc.collect()
    assert world.call("query", {"sql": "SELECT 1"}) == '{"ok":[[1]]}'
    del world
    gc.collect()
    gc.collect()
    assert backend_reference() is None


@pytest.mark.parametrize(
    ("spelling", "status"), [("Done", "done"), (" NOT DONE ", "not_done"), ("not-done", "not_done")]
)
def test_finish_normalizes_status_spelling(bank, spelling, status, tmp_path):
    episode = bank.open().finish(spelling)
    assert episode.claim.status == status
    assert_replays(episode, bank, tmp_path / "episode.json")


def test_only_consecutive_malformed_calls_end_episode(bank):
    world = bank.open()
    for tool in [*["nope"] * 4, "deposit", *["nope"] * 4]:
        world.call(tool, DEPOSIT_ARGUMENTS)
    assert world.finish("done").verdict.outcome == "success"
