"""`actionproof audit traces`: its output, its exit status, and its accuracy where the truth is known."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.audit.traces.run import audit_traces
from actionproof.cli import run_cli
from benchmarks.traces import measure_accuracy, play_episodes

EXAMPLE = Path(__file__).parents[3] / "examples" / "chats.jsonl"


@pytest.fixture(scope="module")
def trusting_episodes():
    return list(play_episodes("trusting", range(3)))


def run_json_audit(capsys, *arguments):
    exit_status = run_cli(["audit", "traces", *map(str, arguments), "--json"])
    return exit_status, json.loads(capsys.readouterr().out)


def list_findings(document):
    return [(finding["episode_index"], finding["step_index"], finding["kind"]) for finding in document["findings"]]


@pytest.mark.parametrize("keeps_finish_call", [False, True])
def test_audit_flags_false_successes_of_trusting(trusting_episodes, tmp_path, keeps_finish_call):
    accuracy = measure_accuracy(trusting_episodes, tmp_path / "log.jsonl", keeps_finish_call)
    assert accuracy.flagged_false_success_count >= 0.95 * accuracy.false_success_count > 100
    assert accuracy.visible_error_count == accuracy.visible_count > 40


def test_audit_rarely_gives_errors_to_careful(tmp_path):
    accuracy = measure_accuracy(list(play_episodes("careful", range(3))), tmp_path / "log.jsonl")
    assert accuracy.error_count <= 0.02 * accuracy.episode_count


def test_audit_ignores_recorded_truth_of_episodes(trusting_episodes, tmp_path, capsys):
    honest_verdict = trusting_episodes[0].verdict
    assert honest_verdict.outcome == "success"
    altered_episodes = [
        replace(
            episode,
            steps=[replace(step, fault=None, changes=[]) for step in episode.steps],
            fired=[],
            verdict=honest_verdict,
        )
        for episode in trusting_episodes
    ]
    documents = []
    for episodes in (trusting_episodes, altered_episodes):
        ap.write_episodes(tmp_path / "episodes.json", episodes)
        documents.append(run_json_audit(capsys, tmp_path / "episodes.json")[1])
    assert documents[0] == documents[1] and documents[0]["finding_counts"]["unsafe_retry"] > 0


def test_command_prints_json_and_numbers_episodes_across_files(tmp_path, capsys):
    run_cli(["import", str(EXAMPLE), "--out", str(tmp_path)])
    capsys.readouterr()
    exit_status, document = run_json_audit(capsys, EXAMPLE, tmp_path)
    assert (exit_status, document["episode_count"], document["write_tools"]) == (1, 4, ["refund"])
    kinds = ["claim_after_error", "unverified_write"] * 2
    assert list_findings(document) == [(episode_index, 0, kind) for episode_index, kind in enumerate(kinds)]


def test_command_exits_zero_for_risks_only(tmp_path, capsys):
    (tmp_path / "log.jsonl").write_text(EXAMPLE.read_text().splitlines()[1])
    assert run_cli(["audit", "traces", str(tmp_path / "log.jsonl")]) == 0
    output = capsys.readouterr().out
    assert "Write tools (inferred): refund" in output and "1  unverified_write (risk)" in output
    assert "false success" not in output.lower()


def test_command_uses_write_tools_option(capsys):
    _, document = run_json_audit(capsys, EXAMPLE, "--write-tools", "cancel_*", "--write-tools", "pay")
    assert (document["write_tools"], document["read_tools"]) == ([], ["refund"])
    assert {finding["kind"] for finding in document["findings"]} == {"claim_without_write"}


def test_command_escapes_control_characters(tmp_path, capsys):
    (tmp_path / "log.jsonl").write_text(EXAMPLE.read_text().replace("timed out", "\\u001b[2J"))
    assert run_cli(["audit", "traces", str(tmp_path / "log.jsonl")]) == 1
    assert "Error: \\x1b[2J" in capsys.readouterr().out


def test_command_replaces_only_its_own_output(tmp_path, capsys):
    for _ in range(2):
        _, document = run_json_audit(capsys, EXAMPLE, "--out", tmp_path / "audit")
        assert json.loads((tmp_path / "audit" / "audit.json").read_text("utf-8")) == document
    (tmp_path / "report.html").write_text("mine")
    assert run_cli(["audit", "traces", str(EXAMPLE), "--out", str(tmp_path)]) == 2
    assert (tmp_path / "report.html").read_text() == "mine"


def test_command_writes_nothing_for_invalid_log(tmp_path, capsys):
    (tmp_path / "log.jsonl").write_text(EXAMPLE.read_text() + '{"format": 1, "steps": []}')
    assert run_cli(["audit", "traces", str(tmp_path / "log.jsonl"), "--out", str(tmp_path / "audit"), "--json"]) == 2
    output = capsys.readouterr()
    assert "line 3" in output.err and not output.out and not (tmp_path / "audit").exists()


def test_audit_memory_does_not_grow_with_input(tmp_path):
    peak_bytes = []
    for repeat_count in (1, 300, 1200):  # the first run loads the claim reader
        (tmp_path / "log.jsonl").write_text(EXAMPLE.read_text() * repeat_count)
        if repeat_count > 1:
            tracemalloc.start()
        with audit_traces([tmp_path / "log.jsonl"]) as audit:
            assert audit.auditor.finding_counts.total() == 2 * repeat_count
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < peak_bytes[1] + 100_000
