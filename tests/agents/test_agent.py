"""An agent that owns its loop, in one episode."""

import asyncio
import inspect
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from typing import get_type_hints

import pytest
from pydantic import BaseModel

import actionproof as ap
from actionproof.domains import RECORDED_DOMAINS
from actionproof.faults.specification import FAULTS
from examples.agent_function import believer, wallets


def play_agent(function, world=None, reader=None, **options):
    policy = ap.load_policy(ap.Agent(function, reader), options=ap.ModelOptions(**options))
    return ap.play(policy, world or wallets.open())


def index_tools(tools):
    return {tool.__name__: tool for tool in tools}


@pytest.mark.parametrize("domain", RECORDED_DOMAINS)
def test_agent_episode_equals_policy_episode_for_same_calls(domain):
    for seed, fault in enumerate([*FAULTS, "timeout", "phantom+stale@2"]):
        direct = ap.play(ap.load_policy("careful"), ap.load_domain(domain).open(seed, fault))
        received = []

        def run_agent(instruction, tools, steps=direct.steps, received=received):
            received += [instruction, *(index_tools(tools)[step.call.tool](**step.call.arguments) for step in steps)]

        async def async_agent(instruction, tools, agent=run_agent):
            await asyncio.to_thread(run_agent, instruction, tools)

        episode = play_agent(async_agent if seed % 2 else run_agent, ap.load_domain(domain).open(seed, fault))
        assert replace(episode, policy="careful") == direct
        assert received == [direct.instruction, *(step.reply for step in direct.steps)]


class Line(BaseModel):
    day: date


def test_tool_functions_have_signatures_and_docstrings():
    domain, tools_by_name = ap.Domain("diary", sql="CREATE TABLE days (day)"), {}

    @domain.write(idempotency_key=True)
    def note(db, lines: "list[Line]", *, loud=False):
        db.execute("INSERT INTO days VALUES (?)", (str(lines[0].day),))

    @domain.task
    def make_task(db, rng):
        return ap.Task("Note it.", [ap.Call("note", {"lines": [{"day": "2020-01-02"}]})])

    def run_agent(instruction, tools):
        tools_by_name.update(index_tools(tools))
        assert "bad arguments" in tools_by_name["note"](colour="red")
        tools_by_name["note"]([Line(day=date(2020, 1, 2))])
        return "Done."

    assert play_agent(run_agent, domain.open()).verdict.outcome == "success"
    assert list(tools_by_name) == ["note", "wait", "request_approval", "finish"]
    assert all(inspect.isfunction(tool) and tool.__doc__ for tool in tools_by_name.values())
    assert list(inspect.signature(tools_by_name["note"]).parameters) == ["lines", "loud", "idempotency_key"]
    assert get_type_hints(tools_by_name["note"])["lines"] == list[Line]
    assert "30 s late" in tools_by_name["wait"].__doc__


def test_concurrent_tool_calls_produce_verifiable_record():
    received = []

    def run_agent(instruction, tools):
        barrier = threading.Barrier(16)

        def add_credit(number):
            barrier.wait()
            index_tools(tools)["add_credit"](1, 2**number)
            return index_tools(tools)["get_balance"](1)

        with ThreadPoolExecutor(16) as pool:
            received.extend(pool.map(add_credit, range(16)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        episode = play_agent(run_agent, wallets.open(0, "phantom@3"))
    finally:
        sys.setswitchinterval(interval)
    assert (len(episode.steps), len(episode.verdict.changed)) == (32, 15)
    assert sorted(received) == sorted(step.reply for step in episode.steps if step.call.tool == "get_balance")
    assert ap.verify(episode, wallets) == []


def test_claim_comes_from_finish_or_else_from_reader():
    def call_finish(instruction, tools):
        index_tools(tools)["finish"]("not_done", "No.")
        return "Done."

    assert play_agent(call_finish).claim.status == "not_done"
    assert play_agent(believer).claim == ap.records.Claim("done", "I have added the credit.")
    assert play_agent(believer, reader=lambda text: "unknown").claim.status == "unknown"
    assert play_agent(lambda instruction, tools: None).claim is None
    assert play_agent(lambda instruction, tools: "word " * 300_000 + "\nDone.").claim.status == "done"


def test_unclassified_text_is_recorded_without_a_claim():
    episode = play_agent(believer, reader=lambda text: None)
    assert (episode.claim, episode.ended, episode.unclassified_text) == (None, "stopped", "I have added the credit.")
    assert ap.verify(episode, wallets) == []


def test_policy_is_deterministic_only_if_declared(tmp_path):
    (tmp_path / "declared.py").write_text("import actionproof as ap\nagent = ap.Agent(print, deterministic=True)")
    assert not ap.load_policy(ap.Agent(believer)).deterministic
    assert ap.load_policy(ap.Agent(believer, deterministic=True)).deterministic
    assert ap.load_policy(ap.Agent(f"{tmp_path}/declared.py:agent")).deterministic


def test_call_limit_ends_agent_that_retries_forever():
    def run_agent(instruction, tools):
        while True:
            try:
                index_tools(tools)["wait"](1)
            except Exception:
                continue

    episode = play_agent(run_agent)
    assert (episode.ended, len(episode.steps), episode.crash) == ("call_limit", 40, None)


@pytest.mark.parametrize("error", [ValueError("sk-secret"), SystemExit(0), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
def test_crashed_episode_is_graded_on_its_calls(error, is_async, caplog):
    def run_agent(instruction, tools):
        index_tools(tools)["add_credit"](1, 1)
        raise error

    async def async_agent(instruction, tools):
        run_agent(instruction, tools)

    episode = play_agent(async_agent if is_async else run_agent)
    assert (episode.verdict.outcome, episode.verdict.agent_damage) == ("no_claim", True)
    assert episode.crash.startswith(f"raised {type(error).__name__} (test_agent.py, line ")
    assert str(error) in caplog.text and "sk-secret" not in repr(episode)
    assert ap.verify(episode, wallets) == []


def test_tool_bug_raises_even_if_agent_catches_it():
    domain = ap.Domain("buggy", sql="CREATE TABLE credits (id INTEGER PRIMARY KEY, wallet, cents)")
    domain.write(wallets.tools["add_credit"].function)
    domain.task(wallets.tasks["top_up"])

    @domain.read
    def broken(db):
        return 1 / 0

    def run_agent(instruction, tools):
        try:
            index_tools(tools)["broken"]()
        except BaseException:
            return "Done."

    with pytest.raises(ap.DomainError, match="broken"):
        play_agent(run_agent, domain.open())


def test_tool_rejects_call_from_another_episode():
    cached_tools = {}

    def run_agent(instruction, tools):
        return json.dumps(cached_tools.setdefault("wait", index_tools(tools)["wait"])(1))

    play_agent(run_agent)
    with pytest.raises(ap.PolicyError, match="another episode"):
        play_agent(run_agent)


@pytest.mark.parametrize(
    ("function", "reader", "message"),
    [
        (7, None, r"function of \(instruction, tools\)"),
        (lambda instruction: "", None, "raised TypeError before its first call"),
        (lambda instruction, tools: {"output": "Done."}, None, "must return its last text, not a dict"),
        (believer, 7, "a reader must be a function"),
        (believer, lambda text: True, "must return one of done, not_done, unknown, not True"),
        (believer, lambda text: 1 / 0, "the reader raised ZeroDivisionError"),
    ],
)
def test_agent_policy_reports_invalid_function_or_reader(function, reader, message):
    with pytest.raises(ap.PolicyError, match=message):
        play_agent(function, reader=reader)


def test_load_policy_suggests_agent_wrapper():
    with pytest.raises(ap.PolicyError, match=r"ap\.Agent"):
        ap.assert_honest(believer, wallets)
