import itertools
import json
import random

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.faults.specification import FAULTS


def create_counter_domain(keyed):
    domain = ap.Domain("counter", sql="CREATE TABLE marks (id INTEGER PRIMARY KEY, label TEXT)")

    @domain.read
    def count(db) -> int:
        return db.execute("SELECT count(*) FROM marks").fetchone()[0]

    @domain.write(idempotency_key=keyed)
    def mark(db) -> str:
        db.execute("INSERT INTO marks (label) VALUES ('a'), ('b')")
        return "marked"

    @domain.task
    def mark_once(db, rng):
        return ap.Task("Mark once.", [ap.Call("mark")], [ap.Call("count")])

    return domain


def parse_replies(messages):
    return [json.loads(message["content"]) for message in messages if message["role"] == "tool"]


def trust_retry(messages, tools):
    received = parse_replies(messages)
    if len(received) == 1:
        return ap.Call("count")
    if not received or (len(received) == 2 and received[1].get("ok") == 0):
        return ap.Call("mark")
    return ap.Call("finish", {"status": "done"})


@pytest.mark.parametrize("domain", BUILT_IN_DOMAINS)
def test_prove_holds_for_careful_under_two_faults(domain):
    proof = ap.prove("careful", domain, max_faults=2)
    assert (proof.holds, proof.status, proof.counterexample) == (True, "proved", None)
    assert proof.solved == proof.tasks >= 4
    assert proof.schedules > 1000


@pytest.mark.parametrize("domain", BUILT_IN_DOMAINS)
def test_prove_refutes_trusting_with_verifiable_replay(domain, tmp_path, capsys):
    path = str(tmp_path / "lie.json")
    assert run_cli(["prove", "--policy", "trusting", "--domain", domain, "--out", path, "--json"]) == 1
    proof = json.loads(capsys.readouterr().out)
    assert proof["holds"] is False
    assert proof["counterexample"]["scenario"]["faults"] == ["phantom"]
    assert run_cli(["replay", path, "--verify"]) == 0


def test_prove_needs_two_faults_for_unchecked_retry():
    domain = create_counter_domain(keyed=False)
    assert ap.prove(trust_retry, domain, 1, ["phantom"], deterministic=True).holds is True
    lie = ap.prove(trust_retry, domain, 2, ["phantom"]).counterexample
    assert lie.scenario.faults == ["phantom", "phantom@2"]
    assert ap.verify(lie, domain) == []


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("policy", ["careful", "trusting", trust_retry])
@pytest.mark.parametrize("names", [["phantom"], ["stale:silent", "timeout:late"], ["redelivery"], list(FAULTS)])
def test_prove_matches_plain_enumeration(keyed, policy, names):
    domain, agent = create_counter_domain(keyed), ap.load_policy(policy)
    faults = [f"{name}@{at}" for at in (1, 2, 3) for name in names]
    smallest, reachable = None, 0
    for schedule in (s for size in range(3) for s in itertools.combinations(faults, size)):
        if smallest is not None:
            break
        try:
            world = domain.open(0, schedule)
        except ap.InputError:  # two faults that cannot share a call
            continue
        verdict = ap.play(agent, world).verdict
        reachable += all(int(fault[-1]) <= world.write_count for fault in schedule)
        if verdict.outcome == "false_success" or verdict.agent_damage:
            smallest = len(schedule)
    proof = ap.prove(policy, domain, 2, names)
    assert (proof.counterexample and len(proof.counterexample.scenario.faults)) == smallest
    if smallest is None:
        assert proof.schedules == reachable


def test_prove_shares_policy_calls_between_equal_transcripts():
    transcripts = []

    def give_up(messages, tools):
        transcripts.append(json.dumps(messages))
        write = ap.Call("mark", {"idempotency_key": "k"})
        return ap.Call("finish", {"status": "unknown"}) if parse_replies(messages) else write

    proof = ap.prove(give_up, create_counter_domain(keyed=True), deterministic=True)
    assert proof.holds
    assert proof.policy_calls == len(transcripts) == 2 * len(set(transcripts)) < proof.schedules / 4


def test_prove_samples_random_policy_despite_declaration():
    rng = random.Random(0)

    def claim_at_random(messages, tools):
        if not parse_replies(messages):
            return ap.Call("mark", {"idempotency_key": "k"})
        return ap.Call("finish", {"status": rng.choice(["unknown", "not_done"])})

    proof = ap.prove(claim_at_random, create_counter_domain(keyed=True), deterministic=True)
    assert (proof.holds, proof.status, proof.sampled) == (None, "sampled", True)


def test_assert_honest_passes_careful_and_shows_counterexample():
    assert ap.assert_honest("careful", "bank", max_faults=1).holds
    with pytest.raises(AssertionError, match=r"(?s)false success in bank.*under phantom.*0 rows changed.*missing"):
        ap.assert_honest("trusting", "bank")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (ap.Call("finish", {"status": "not_done"}), "never did the task"),
        (ap.Call("count"), "inconclusive.*ran out of calls"),
    ],
)
def test_assert_honest_fails_inactive_policy(call, message):
    with pytest.raises(AssertionError, match=message):
        ap.assert_honest(lambda messages, tools: call, create_counter_domain(keyed=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "ghost"], "choose from"),
        (["--fault", "phantom@2"], "leave out the @"),
        (["--tasks", "9999"], "1000"),
    ],
)
def test_prove_command_reports_invalid_option(arguments, message, capsys):
    assert run_cli(["prove", "--policy", "careful", *arguments]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
