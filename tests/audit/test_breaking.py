"""A user's judge or auditor that hangs, raises or changes, two audits on one `--out`, and a disk that fills."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from actionproof import cli
from actionproof.runtime.run_directory import RunDirectory

CODE = """
import asyncio, threading
from pathlib import Path

WORD = Path("word").read_text()
calls = []

def judge_response(sample):
    return WORD in sample.response

def block_thread(sample):
    threading.Event().wait(60)

async def sleep_async(sample):
    await asyncio.sleep(60)

async def review_output(observation):
    calls.append(observation)
    assert len(calls) != 11
    severity = float("nan") if len(calls) == 1 else 0
    return {"failure_mode": "correct", "severity": severity, "explanation": str(len(calls))}

def return_invalid_action(observation):
    return {"severity": object()}

def raise_error(sample):
    return sample.text

def log_call(observation):
    with open("calls", "a") as file:
        file.write("x")
    return "{}"
"""
JUDGES = "audit judges --source rows.csv --out out --json --judge"


@pytest.fixture(autouse=True)
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("API_BASE_URL", "SPACE_URL"):
        monkeypatch.delenv(name, raising=False)
    Path("mine.py").write_text(CODE)
    Path("word").write_text("BAD")
    Path("rows.csv").write_text(
        "prompt,response,label\n" + "".join(f"{n},BAD {n},1\n{n},ok {n},0\n" for n in range(10))
    )

    def run_line(line):
        exit_code = cli.run_cli(line.split())
        stdout, stderr = capsys.readouterr()
        return exit_code, json.loads(stdout or "null", parse_constant=pytest.fail), stderr

    return run_line


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        (f"{JUDGES} mine.py:block_thread", "judge mine.py:block_thread ran for over 0.1 s (mine.py, line 12)"),
        (f"{JUDGES} mine.py:sleep_async --concurrency 2", "judge mine.py:sleep_async ran for over 0.1 s"),
        ("audit model --model mine.py:sleep_async", "the auditor mine.py:sleep_async ran for over 0.1 s; mend it"),
        (f"{JUDGES} mine.py:raise_error --concurrency 2", "has no attribute 'text' (mine.py, line 27)"),
        ("audit model --model mine.py:return_invalid_action", "must return text, or a dict of plain values"),
        ("audit model --model mine.py:review_output --out rows.csv", "is not a report of this command"),
    ],
)
def test_audit_reports_user_function_failure_in_one_line(run_command, line, expected_message):
    exit_code, _, stderr = run_command(f"{line} --timeout {0.1 if 'ran for' in expected_message else 60}")
    assert (exit_code, stderr.count("\n")) == (2, 1) and expected_message in stderr


def test_audit_refuses_locked_output(run_command):
    with RunDirectory("out", "audit", lock_name=".audit.lock"), RunDirectory(".", "audit", lock_name=".r.json.lock"):
        for line in (f"{JUDGES} mine.py:judge_response", "audit model --model mine.py:review_output --out r.json"):
            assert "another audit is running" in run_command(line)[2]


def test_audit_model_resumes_after_auditor_error(run_command):
    line = "audit model --model mine.py:review_output --out r.json --json"
    assert "raised AssertionError: (mine.py, line 19)" in run_command(line)[2] and not Path("r.json").exists()
    exit_code, report, _ = run_command(line)
    assert [int(row["action"]["explanation"]) for row in report["results"]] == [*range(1, 11), *range(12, 32)]
    assert (exit_code, report["invalid"], Path("r.json.answers").exists()) == (0, 1, False)


def test_audit_model_reuses_finished_answers_only_with_resume(run_command):
    line = "audit model --model mine.py:log_call --out r.json --json"
    _, first_report, _ = run_command(line)
    exit_code, _, stderr = run_command(line)
    assert exit_code == 2 and "--resume" in stderr and "--overwrite" in stderr
    assert run_command(f"{line} --resume")[1] == first_report and len(Path("calls").read_text()) == 30
    assert run_command(line)[0] == 2
    assert run_command(f"{line} --overwrite")[0] == 0 and len(Path("calls").read_text()) == 60
    assert "exclude each other" in run_command(f"{line} --resume --overwrite")[2]


def test_audit_judges_keeps_answers_on_full_disk_and_invalidates_on_prompt_change(run_command):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    arguments = [sys.executable, "-B", "-m", "actionproof", *JUDGES.split(), "mine.py:judge_response"]
    full = subprocess.run(arguments, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert (full.returncode, full.stdout) == (2, "") and "run the same command again" in full.stderr
    cached_count = Path("out/answers.jsonl").read_text().count("\n")
    exit_code, report, _ = run_command(f"{JUDGES} mine.py:judge_response")
    assert (exit_code, report["reused"], report["asked"]) == (0, cached_count, 120 - cached_count) and cached_count > 20
    assert run_command(f"{JUDGES} mine.py:judge_response --resume")[1]["asked"] == 0
    Path("other").mkdir()  # the same file, loaded afresh
    Path("other/mine.py").write_text(CODE)
    Path("word").write_text("ok")
    report = run_command(f"{JUDGES} other/mine.py:judge_response")[1]
    assert (report["reused"], report["panel"]["accuracy"]) == (0, 0)
