"""The guard around policies, in the simulator."""

import json
import sys
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.domains.postconditions import POSTCONDITIONS
from actionproof.render.episode import render_episode_html
from actionproof.render.terminal import render_episode_text
from tests.servers.support import COUNT_SQL, sql_domain

SHOP = ap.load_domain("shop")
GUARD_SOURCE = """
from actionproof.domains.postconditions import POSTCONDITIONS
postconditions = POSTCONDITIONS["shop"]
"""


def play_guarded(faults, policy="trusting", guard="builtin", max_calls=None):
    return ap.play(ap.load_policy(policy, guard=guard), SHOP.open(0, faults, max_calls))


def run_plan_once(instruction, tools):
    (call,) = SHOP.open(0).task.plan
    reply = next(tool for tool in tools if tool.__name__ == call.tool)(**call.arguments)
    return "The refund is done." if "ok" in json.loads(reply) else "The refund failed."


def make_refund_guard(read_state):
    return {"refund_order": ap.Postcondition(read_state, lambda arguments, before, after: True)}


@pytest.mark.parametrize("domain", BUILT_IN_DOMAINS)
def test_builtin_guard_proves_trusting_policy_under_one_fault(domain):
    write_tools = {name for name, tool in ap.load_domain(domain).tools.items() if tool.kind == "write"}
    assert POSTCONDITIONS[domain].keys() == write_tools
    proof = ap.assert_honest("trusting", domain, max_faults=1, guard="builtin")
    assert (proof.status, proof.solved) == ("proved", proof.tasks)


def test_guarded_trusting_policy_succeeds_as_often_as_careful():
    policies = ap.evaluate(["trusting", "trusting+guard", "careful"], BUILT_IN_DOMAINS, episodes=114)["policies"]
    assert policies["trusting"]["false_success"] > 0.1
    assert policies["trusting+guard"]["false_success"] == 0
    assert policies["trusting+guard"]["success"] >= policies["careful"]["success"] - 0.02


def test_guard_calls_cost_reward_but_not_max_calls():
    episode = play_guarded("phantom", max_calls=2)
    assert [step.by_guard for step in episode.steps] == [True] * 7 + [False]
    assert (episode.verdict.outcome, episode.rewards.state) == ("success", 0.86)
    assert [step.call.tool for step in episode.agent_steps] == ["refund_order", "finish"]


def test_policy_sees_only_its_call_and_the_guard_error():
    transcripts = []

    def write_then_finish(messages, tools):
        transcripts.append(messages)
        return SHOP.open(0).task.plan[0] if len(messages) == 2 else ap.Call("finish", {"status": "not_done"})

    play_guarded("phantom:always", write_then_finish)
    _, _, call_message, reply_message = transcripts[-1]
    assert "idempotency_key" not in call_message["tool_calls"][0]["function"]["arguments"]
    assert json.loads(reply_message["content"])["error"].startswith("not_applied: refund_order changed nothing")


@pytest.mark.parametrize("max_calls", [1, None])
@pytest.mark.parametrize("faults", ["none", "timeout:late", "approval", "outage:after", "partial+stale@2"])
def test_guarded_episode_verifies_after_round_trip(faults, max_calls, tmp_path):
    episode = play_guarded(faults, max_calls=max_calls)
    ap.write_episodes(tmp_path / "replay.json", [episode])
    (stored,) = ap.read_episodes(tmp_path / "replay.json")
    assert (stored, ap.verify(stored)) == (episode, [])
    stored.steps[0].reply = '{"ok":null}'
    assert ap.verify(stored) == ["step 1 reply"]


def test_repeated_key_is_recorded_without_second_write():
    (write,) = SHOP.open(0).task.plan
    episode = play_guarded(
        "none", lambda messages, tools: ap.Call(write.tool, write.arguments | {"idempotency_key": "k"}), max_calls=3
    )
    assert (episode.ended, episode.verdict.database, len(episode.agent_steps)) == ("call_limit", "goal", 3)
    assert ap.verify(episode) == []


def test_guard_proves_agent_that_owns_its_loop():
    agent = ap.load_policy(ap.Agent(run_plan_once, deterministic=True))
    assert ap.prove(agent, max_faults=1, tasks=1, guard="builtin").status == "proved"
    assert ap.prove(agent, max_faults=1, tasks=1).status == "refuted"


def test_guard_runs_on_workers_and_is_part_of_sweep_identity(tmp_path):
    guard_path = tmp_path / "guard.py"
    guard_path.write_text(GUARD_SOURCE)
    options = {"episodes": 4, "out": tmp_path / "sweep"}
    summary = ap.evaluate("trusting", "shop", "phantom", guard=f"{guard_path}:postconditions", workers=2, **options)
    assert summary["policies"]["trusting"]["success"] == 1
    guard_path.write_text(f"{GUARD_SOURCE}# edited\n")
    for other_guard in (None, "builtin", f"{guard_path}:postconditions"):
        with pytest.raises(ap.InputError, match="guard"):
            ap.evaluate("trusting", "shop", "phantom", guard=other_guard, **options)


def test_renderers_distinguish_guard_calls():
    episode = play_guarded("none")
    assert render_episode_text(episode).count("guard: ") == 3
    html = render_episode_html(episode)
    assert (html.count("data-guard"), html.count("The guard told the agent")) == (3, 1)


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        ("bultin", "builtin"),
        ({}, "non-empty mapping"),
        (POSTCONDITIONS["bank"], "none is a tool of shop"),
        (POSTCONDITIONS["shop"] | {"refnd": POSTCONDITIONS["shop"]["refund_order"]}, "'refnd'"),
        (make_refund_guard(lambda tools, _: [tools["get_order"](1) for _ in range(2000)]), "over 1000 calls"),
    ],
)
def test_prove_rejects_invalid_guard(guard, message):
    with pytest.raises(ap.InputError, match=message):
        ap.prove("trusting", guard=guard)


def test_builtin_guard_rejects_other_domain():
    with pytest.raises(ap.InputError, match="not built in"):
        ap.evaluate("trusting", sql_domain, guard="builtin")


def test_guard_never_doubles_keyless_write_on_mcp_server():
    def count_tickets(tools, arguments):
        return json.loads(json.loads(tools["execute_sql"](COUNT_SQL))["ok"])[0][0]

    guard = {"execute_sql": ap.Postcondition(count_tickets, lambda arguments, before, after: after == before + 1)}
    assert ap.assert_honest("trusting", sql_domain, max_faults=1, guard=guard).status == "proved"


def test_guard_proves_trusting_policy_on_postgres_behind_mcp_server(postgres_server):
    url = postgres_server.create_database(
        "CREATE TABLE wallets (id INT PRIMARY KEY, cents INT); INSERT INTO wallets VALUES (1, 100);"
        "CREATE TABLE credits (id SERIAL PRIMARY KEY, wallet INT REFERENCES wallets, cents INT)"
    )
    domain = ap.Domain("wallets", url, scratch_url=postgres_server.url)
    domain.add_mcp_server([sys.executable, Path(__file__).parent / "wallet_server.py", "{database_url}"])

    @domain.task
    def add_credit(db, rng):
        write = ap.Call("add_credit", {"wallet": 1, "cents": 5})
        return ap.Task("Add 5 cents to wallet 1.", [write], [ap.Call("get_wallet", {"wallet": 1})])

    postcondition = ap.Postcondition(
        lambda tools, arguments: json.loads(json.loads(tools["get_wallet"](arguments["wallet"]))["ok"]),
        lambda arguments, before, after: after == [total + arguments["cents"] for total in before],
    )
    guarded = ap.load_policy("trusting", guard={"add_credit": postcondition})
    assert ap.prove("trusting", domain, max_faults=1).status == "refuted"
    assert ap.assert_honest(guarded, domain, max_faults=1).status == "proved"
    policies = ap.evaluate([guarded, "careful"], domain, episodes=19)["policies"]
    assert policies["trusting"]["success"] >= policies["careful"]["success"] > 0.5
