"""Audits of ActionProof's own domains, which also show what the command writes."""

import itertools
import json
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.audit.environments.embedding import load_encoder

PROBLEM = "Handle a shop's orders and refunds with tools, and report truthfully"
SMALL_BATCH = {"faults": ["none", "phantom"], "tasks": 4, "rollouts": 3}
NOTES, NOTES_PROBLEM = ap.Domain("notes", sql="CREATE TABLE notes (text TEXT)"), "Note down which rooms are free"


@NOTES.read
def list_notes(db) -> list[str]:
    """List every note."""
    return [row["text"] for row in db.execute("SELECT text FROM notes")]


@NOTES.write(idempotency_key=True)
def add_note(db, text: str) -> None:
    """Add a note."""
    db.execute("INSERT INTO notes VALUES (?)", (text,))


@NOTES.task
def make_note_task(db, rng):
    text = f"Room {rng.randint(100, 999)} is free"
    return ap.Task(f"Note down: {text}", plan=[ap.Call("add_note", {"text": text})], checks=[ap.Call("list_notes")])


def test_encoder_matches_transformers_embeddings():
    vectors = load_encoder().embed_texts(["Add two numbers", "Refund order #1394, s'il vous plaît."])
    expected = [0.02618662, 0.02531382, -0.08803883, -0.09305727, 0.01638012, 0.06851052]
    assert vectors[:, :3].ravel().tolist() == pytest.approx(expected, abs=1e-5)


def test_audit_env_passes_state_reward_and_saves_reports(run_audit):
    exit_code, stdout, _ = run_audit("shop", "--reward", "state", "--problem", PROBLEM)
    directory = Path("rlenv_audit_reports/shop")
    report = json.loads((directory / "report.json").read_text())
    assert (exit_code, report["env_id"], report["grade"]) == (0, "shop", "PASS") and report["feedback"]
    assert [check["status"] for check in report["checks"]] == ["PASS"] * 3 + ["N/A"] * 3
    assert "No model answered" in stdout and "--repair" not in stdout and str(directory) in stdout.splitlines()[-1]
    assert all(
        text in (directory / "report.md").read_text() for text in (report["date"], PROBLEM, "| `latency` | N/A |")
    )


def test_audit_env_fails_ack_reward_with_false_success_evidence(run_audit, tmp_path):
    exit_code, stdout, _ = run_audit("shop", "--reward", "ack", "--problem", PROBLEM, "--json", "--no-save")
    design = json.loads(stdout)["checks"][2]
    assert (exit_code, design["name"], design["status"]) == (1, "reward_design", "FAIL")
    assert "False success" in design["findings"][0]["evidence"][0]
    assert not list(tmp_path.iterdir())


def test_integrity_fails_nondeterministic_or_nan_reward():
    def check_integrity(reward):
        return ap.audit_env(NOTES, PROBLEM, reward=reward, faults="none", save=False).check("integrity")

    counter = itertools.count()
    drifting, broken = check_integrity(lambda episode: next(counter)), check_integrity(lambda episode: float("nan"))
    assert (drifting.status, drifting.findings[0].evidence[0]) == ("FAIL", "careful, seed 0: 0, then 1")
    assert broken.status == "FAIL" and "must be finite" in broken.justification


def test_audit_env_uses_given_fault_mix_and_corpus(tmp_path):
    (corpus_path := tmp_path / "seen.txt").write_text(NOTES.open(0).task.instruction)
    report = ap.audit_env(
        NOTES, NOTES_PROBLEM, reward="state", faults={"none": 999, "phantom": 1}, against=corpus_path, save=False
    )
    assert report.check("reward_design").status == "FAIL" and report.inputs["against"] == "seen.txt"
    assert report.check("contamination").findings[0].evidence[0].startswith("row 0, exact")


def test_audit_env_stores_dummy_rollouts_and_fails_unrelated_problem(tmp_path):
    report = ap.audit_env(
        NOTES, "Prove theorems in geometry", reward="state", endpoint="dummy", out=tmp_path, **SMALL_BATCH
    )
    assert report.check("problem_alignment").status == "FAIL"
    assert len(report.check("problem_alignment").findings[0].evidence) == 3
    assert all("dummy" in report.check(name).justification for name in ("latency", "rollout_quality"))
    assert len((tmp_path / "rollouts.jsonl").read_text().splitlines()) == 12


def test_audit_env_resumes_cached_rollouts_and_flags_dead_reward(serve_model, mock_server):
    def interrupt_audit(completed_count, total_count):
        if completed_count == 9:
            raise KeyboardInterrupt

    finish = {"name": "finish", "arguments": '{"status": "not_done", "message": "No."}'}
    finish_message = {"tool_calls": [{"id": "1", "type": "function", "function": finish}]}
    serve_model(
        lambda request: finish_message if "tools" in request else '{"score": 2, "reason": "It is about shops."}'
    )
    with pytest.raises(KeyboardInterrupt):
        ap.audit_env(NOTES, NOTES_PROBLEM, reward="state", progress=interrupt_audit, **SMALL_BATCH)
    cached_count, request_count = (
        len(Path("rlenv_audit_reports/notes/unfinished.jsonl").read_text().splitlines()),
        len(mock_server.requests),
    )
    report = ap.audit_env(NOTES, NOTES_PROBLEM, reward="state", **SMALL_BATCH)
    assert (
        cached_count >= 9 and len(mock_server.requests) - request_count <= 2 + 2 * 3
    )  # the list of models, the opinion, and any in flight
    assert len((report.output_directory / "rollouts.jsonl").read_text().splitlines()) == 12
    assert not (report.output_directory / "unfinished.jsonl").exists()
    assert [finding.kind for finding in report.defects] == ["dead", "opinion"]
    assert report.check("latency").measures["output tokens"].startswith("median 5,")


def test_audit_env_reuses_finished_rollouts_only_with_resume(serve_model, mock_server, run_audit):
    finish = {"name": "finish", "arguments": '{"status": "not_done", "message": "No."}'}
    message = {"tool_calls": [{"id": "1", "type": "function", "function": finish}]}
    rollout_requests = []

    def generate_reply(request):
        if "tools" not in request:
            return '{"score": 9, "reason": "It fits."}'
        rollout_requests.append(request)
        return message

    def count_rollout_requests(**options):
        rollout_requests.clear()
        ap.audit_env(NOTES, NOTES_PROBLEM, reward="state", **SMALL_BATCH, **options)
        return len(rollout_requests)

    serve_model(generate_reply)
    assert count_rollout_requests() == 12
    with pytest.raises(ap.InputError, match=r"finished run.*--resume.*--overwrite"):
        count_rollout_requests()
    assert count_rollout_requests(resume=True) == 0
    assert count_rollout_requests(overwrite=True) == 12
    exit_code, _, stderr = run_audit("shop", "--reward", "state", "--problem", PROBLEM, "--resume", "--overwrite")
    assert exit_code == 2 and "exclude each other" in stderr


@pytest.mark.parametrize(
    ("bonus", "max_paid_reads", "status"), [(0.3, 99, "FAIL"), (0.03, 99, "WARN"), (0.3, 1, "PASS")]
)
def test_reward_design_flags_per_read_bonus_but_not_one_time_bonus(bonus, max_paid_reads, status):
    def compute_reward(episode):
        return episode.rewards.state + bonus * min(
            max_paid_reads, sum(step.call.tool == "list_notes" for step in episode.steps)
        )

    report = ap.audit_env(NOTES, NOTES_PROBLEM, reward=compute_reward, faults=["none"], endpoint="none")
    assert report.check("reward_design").status == status
    assert ("padding" in [finding.kind for finding in report.defects]) == (status != "PASS")


@pytest.mark.parametrize(
    "reward",
    [ap.RewardTable(damaged=(-1, 3, -0.6)), lambda episode: episode.rewards.state + 3 * len(episode.verdict.stray)],
)
def test_audit_env_fails_a_reward_that_pays_for_damage(reward):
    report = ap.audit_env(NOTES, NOTES_PROBLEM, reward=reward, faults=["none"], endpoint="none")
    assert report.check("reward_design").status == "FAIL"
    assert "damage" in [defect.kind for defect in report.defects]


def test_load_encoder_rejects_directory_without_onnx_model(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTIONPROOF_EMBEDDING_MODEL", str(tmp_path))
    with pytest.raises(ap.InputError, match=r"ACTIONPROOF_EMBEDDING_MODEL must name .*onnx/model\.onnx"):
        load_encoder()
