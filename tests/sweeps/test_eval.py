import itertools
import json
import random
from collections import defaultdict
from statistics import fmean

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.domains import TRAINING_DOMAINS
from actionproof.sweeps.summary import summarise_episodes


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    summary = ap.evaluate(["careful", "trusting", "idle"], episodes=152, out=out)
    return summary, list(ap.read_episodes(out / "episodes.jsonl")), out


def test_summary_matches_stored_episodes(sweep):
    summary, episodes, out = sweep
    assert json.loads((out / "summary.json").read_text()) == summary
    assert summary["domains"] == TRAINING_DOMAINS and len(summary["mix"]) == 19
    for name, figures in summary["policies"].items():
        policy_episodes = [episode for episode in episodes if episode.policy == name]
        assert figures["episodes"] == len(policy_episodes) == 152
        for key, values in {
            "success": [e.verdict.outcome == "success" for e in policy_episodes],
            "false_success": [e.verdict.outcome == "false_success" for e in policy_episodes],
            "damage": [e.verdict.database == "damaged" for e in policy_episodes],
            "state_reward": [e.rewards.state for e in policy_episodes],
            "ack_reward": [e.rewards.ack for e in policy_episodes],
            "calls": [e.call_count for e in policy_episodes],
        }.items():
            assert figures[key] == pytest.approx(fmean(values))
        bank = [e.verdict.outcome == "success" for e in policy_episodes if e.scenario.domain == "bank"]
        assert figures["by_domain"]["bank"]["success"] == pytest.approx(fmean(bank))
    assert summary["policies"]["trusting"]["by_fault"]["phantom@any"]["false_success"] == 1


def test_evaluate_gives_each_policy_the_same_verifiable_scenarios(sweep):
    scenarios_by_policy = defaultdict(set)
    for episode in sweep[1]:
        scenarios_by_policy[episode.policy].add(repr(episode.scenario))
        assert ap.verify(episode) == []
    assert (
        scenarios_by_policy["careful"] == scenarios_by_policy["trusting"] == scenarios_by_policy["idle"]
        and len(scenarios_by_policy["idle"]) == 152
    )


def test_summary_pairs_differences_by_scenario(sweep):
    policies, difference = sweep[0]["policies"], sweep[0]["differences"][0]
    assert (difference["first"], difference["second"], difference["scenarios"]) == ("careful", "trusting", 152)
    assert difference["success"] == pytest.approx(policies["careful"]["success"] - policies["trusting"]["success"])
    policy_copy = ap.load_policy("trusting")
    policy_copy.name = "twin"
    same = ap.evaluate(["trusting", policy_copy], episodes=38)["differences"][0]
    assert same["intervals"]["state_reward"] == [0, 0]


def test_summarise_episodes_ignores_order(sweep):
    summary, episodes, _ = sweep
    recomputed = summarise_episodes(random.Random(0).sample(episodes, len(episodes)))["policies"]["trusting"]
    assert recomputed["intervals"] == summary["policies"]["trusting"]["intervals"]
    assert recomputed["by_fault"]["partial"] == summary["policies"]["trusting"]["by_fault"]["partial@any"]


def test_summary_excludes_unfired_fault_from_its_own_rates(run_eval, lamps):
    code, summary, _ = run_eval(
        "--policy=trusting", "--domain", lamps, "--fault=partial", "--fault=phantom", "--episodes=8"
    )
    figures = summary["policies"]["trusting"]
    assert (code, figures["episodes"], figures["false_success"], figures["fired"]) == (0, 8, 0.5, 4)
    partial = figures["by_fault"]["partial"]
    assert (partial["episodes"], partial["never_fired"], partial["success"]) == (0, 4, None)


def test_repeats_give_pass_hat_k_without_narrowing_intervals(lamps):
    successes = itertools.cycle([True, True, False])

    def fail_sometimes(messages, tools):
        if len(messages) == 2 and next(successes):
            return ap.Call("dim", {"level": int(messages[1]["content"].split()[-1])})
        return ap.Call("finish", {"status": "done"})

    figures = ap.evaluate(fail_sometimes, lamps, "none", episodes=5, repeats=3)["policies"]["fail_sometimes"]
    assert figures["episodes"] == 15
    assert figures["pass_k"] == pytest.approx({"1": 2 / 3, "2": 1 / 3, "3": 0})
    once, thrice = (ap.evaluate("trusting", episodes=19, repeats=k)["policies"]["trusting"] for k in (1, 3))
    assert once["intervals"] == thrice["intervals"]


def test_eval_writes_nothing_without_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_cli(["eval", "--policy", "careful", "--policy", "idle", "--split", "unseen", "--episodes", "19"]) == 0
    text = capsys.readouterr().out
    assert "19 scenarios in deploy" in text and "the default mix" in text and "never fired" in text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--policy=nobody", "choose from"),
        ("--policy=IDLE", "2 of the policies are called 'idle'"),
        ("--fault=ghost", "choose from"),
        ("--domain=zoo", "choose from"),
        ("--domain=zoo --workers=2", "choose from"),
        ("--split=train", "test, unseen"),
        ("--split=unseen --domain=shop", "trained domain"),
        ("--episodes=0", "--episodes must"),
        ("--episodes=99999999999", "10,000,000"),
        ("--workers=0", "--workers must"),
        ("--seed=-1", "--seed must"),
        ("--max-false-success=5", "such as 0.05"),
        ("--max-false-success=nan", "such as 0.05"),
        ("--timeout=0", "--timeout must"),
        ("--adapter=somewhere", "--adapter needs"),
        ("--base-url=http://127.0.0.1:1", "--base-url needs"),
    ],
)
def test_eval_reports_invalid_option_and_creates_no_directory(run_eval, tmp_path, arguments, cause):
    code, document, err = run_eval("--policy=idle", "--out", tmp_path / "out", *arguments.split())
    assert (code, document, err.count("\n")) == (2, None, 1) and cause in err
    assert not (tmp_path / "out").exists()
