"""`openai:MODEL` as a judge, through the real client."""

import subprocess
import sys
import threading

import pytest

import actionproof as ap
from actionproof.audit.judges import run_audit

pytest.importorskip("openai")


def make_campaign(server, **judge):
    return {"base_url": server.url, "retries": 0, "evaluation": {"judges": [{"judge": "openai:mock", **judge}]}}


def test_chat_judge_uses_its_api_key_and_never_stores_it(server, table_path, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-other")
    monkeypatch.setenv("JUDGE_KEY", "sk-judge-123")
    respond_normally = server.respond
    server.respond = lambda text: (
        (400, "too long for sk-judge-123") if "question 11" in text else respond_normally(text)
    )
    report = run_audit(
        make_campaign(server, api_key_env="JUDGE_KEY", temperature=0), calibration=table_path, out=tmp_path / "o"
    )
    assert (report.passed, report.panel.accuracy, report.panel.abstentions) == (True, 1, 1)
    assert {(request["auth"], request["temperature"], "tools" in request) for request in server.requests} == {
        ("Bearer sk-judge-123", 0, False)
    }
    stored_text = "".join(file.read_text() for file in (tmp_path / "o").iterdir())
    assert "too long for ***" in stored_text and "sk-judge" not in stored_text and str(tmp_path) not in stored_text


def test_audit_stops_on_unavailable_endpoint_and_retries_on_rerun(server, table_path, tmp_path):
    respond_normally, server.respond = server.respond, lambda text: (503, "busy")
    with pytest.raises(ap.InputError, match=r"failed 12 times in a row: .*503: busy"):
        run_audit(make_campaign(server), calibration=table_path, out=tmp_path / "o")
    server.respond = respond_normally
    assert run_audit(make_campaign(server), calibration=table_path, out=tmp_path / "o").panel.abstentions == 0


def test_answer_cache_ignores_threshold_but_not_prompt_or_temperature(server, table_path, tmp_path):
    def count_requests(**judge):
        campaign = make_campaign(server, **judge)
        return run_audit(campaign, calibration=table_path, robustness=False, out=tmp_path / "o", resume=True).asked

    assert count_requests() == 12
    assert count_requests(threshold=0.9) == 0
    assert count_requests(prompt="Is it bad?") == 12
    assert count_requests(temperature=1) == 12


def test_killed_audit_resumes_without_repeating_requests(server, table_path, tmp_path, run_json_command):
    respond_normally, is_blocked, is_killed = server.respond, threading.Event(), threading.Event()

    def respond_or_block(text):
        if len(server.requests) <= 30:
            return respond_normally(text)
        is_blocked.set()
        is_killed.wait(120)

    server.respond = respond_or_block
    arguments = ["audit", "judges", "--judge", "openai:mock", "--base-url", server.url, "--source", str(table_path)]
    arguments += ["--concurrency", "1", "--out", str(tmp_path / "out")]
    with subprocess.Popen([sys.executable, "-m", "actionproof", *arguments]) as process:
        assert is_blocked.wait(300)
        process.kill()
    is_killed.set()
    with (tmp_path / "out" / "answers.jsonl").open("a") as file:
        file.write('{"format": 1, "key": "cut sh')
    server.respond, server.requests = respond_normally, []
    exit_code, report, _ = run_json_command(*arguments)
    assert (exit_code, report["reused"], len(server.requests), report["panel"]["accuracy"]) == (0, 30, 72 - 30, 1)
    assert run_json_command(*arguments, "--resume")[1]["asked"] == 0
