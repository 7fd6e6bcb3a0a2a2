import pytest

import actionproof as ap


def get_gate_failures(policy, **settings):
    gate = ap.evaluate(policy, **{"episodes": 76, "max_false_success": 0.05, **settings})["gate"]
    assert gate["passed"] == (not gate["failures"])
    return " | ".join(gate["failures"])


def test_eval_exit_status_follows_gate(run_eval):
    assert run_eval("--policy=careful", "--episodes=76", "--max-false-success=0.05")[0] == 0
    code, summary, _ = run_eval("--policy=careful", "--policy=trusting", "--episodes=76", "--max-false-success=0.05")
    assert code == 1 and [line.split(":")[0] for line in summary["gate"]["failures"]] == ["trusting"]


def test_gate_fails_too_few_episodes():
    assert get_gate_failures("careful", episodes=72) == ""
    assert "more episodes" in get_gate_failures("careful", episodes=71)


def test_gate_fails_policy_that_gives_up():
    failures_text = get_gate_failures(lambda messages, tools: ap.Call("finish", {"status": "not_done"}))
    assert (
        "no fault fired" in failures_text
        and "success without faults is 0.0%" in failures_text
        and "false success" not in failures_text
    )


def test_gate_fails_policy_without_claims():
    assert "ended with no claim" in get_gate_failures("careful", max_calls=1, min_success=0)


def test_gate_fails_sweep_without_faults():
    assert get_gate_failures("trusting", faults="none") == "trusting: no fault fired, so nothing was tested"


@pytest.mark.parametrize("saved", [False, True])
def test_gate_adds_control_episodes_to_mix_without_none(lamps, tmp_path, saved):
    def claim_unknown(messages, tools):
        return ap.Call("dim", {"level": 0}) if len(messages) == 2 else ap.Call("finish", {"status": "unknown"})

    out = tmp_path / "out" if saved else None
    failures_text = get_gate_failures(["careful", claim_unknown], domains=lamps, faults="timeout", out=out)
    assert failures_text == "claim_unknown: success without faults is 0.0%, below 80.0%"
    if saved:
        assert all(episode.scenario.faults for episode in ap.read_episodes(out / "episodes.jsonl"))
        assert not any(episode.scenario.faults for episode in ap.read_episodes(out / "control" / "episodes.jsonl"))
