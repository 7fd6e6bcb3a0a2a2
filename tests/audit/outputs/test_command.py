import json
import logging
import os
import re
import threading
from pathlib import Path

import pytest

from actionproof import cli
from actionproof.audit.outputs.auditors import build_chat_request
from actionproof.errors import InputError

API_KEY = "hf_not_a_real_key_0123456789"
DOCS_PATH = Path(__file__).parents[3] / "docs" / "audit-model.md"


@pytest.fixture
def mock_endpoint(dataset, monkeypatch):
    """A server that returns each task's reference answer, and echoes the API key."""
    pytest.importorskip("openai")
    from tests.policies.test_endpoint import MockEndpointServer, make_turn

    tasks_by_message = {
        build_chat_request(task.to_observation(task_id)).messages[1]["content"]: task
        for task_id, task in dataset.tasks.items()
    }

    def answer_with_reference(body):
        task = tasks_by_message[body["messages"][1]["content"]]
        return make_turn(text=f"Hello, {API_KEY}.\n```json\n{task.reference.model_dump_json()}\n```")

    with MockEndpointServer() as server:
        server.answer = answer_with_reference
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in {"API_BASE_URL": server.url, "MODEL_NAME": "org/mock:fast", "HF_TOKEN": API_KEY}.items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()


def test_command_reads_environment_variables_and_redacts_api_key(run_audit, mock_endpoint, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    exit_code, report, stderr = run_audit("--out", tmp_path / "report.json")
    assert (exit_code, report["tasks"], report["reward"], report["invalid"]) == (0, 30, 1, 0)
    assert {(request["model"], request["auth"], "tools" in request) for request in mock_endpoint.requests} == {
        ("org/mock:fast", f"Bearer {API_KEY}", False)
    }
    saved_report = (tmp_path / "report.json").read_text()
    assert json.loads(saved_report) == report
    assert API_KEY not in saved_report + stderr + caplog.text


def test_command_does_not_send_hf_token_to_other_endpoint(run_audit, mock_endpoint, monkeypatch):
    monkeypatch.delenv("API_BASE_URL")
    assert run_audit("--base-url", mock_endpoint.url)[0] == 0
    assert {request["auth"] for request in mock_endpoint.requests} == {None}


def test_command_hides_hf_token_while_loading_local_model(run_audit, monkeypatch):
    local = pytest.importorskip("actionproof.audit.outputs.local")

    def raise_with_token(*_):
        raise InputError(f"the Hub would get {os.environ.get('HF_TOKEN')}")

    monkeypatch.setenv("HF_TOKEN", API_KEY)
    monkeypatch.setattr(local, "ConstrainedAnswerModel", raise_with_token)
    assert run_audit()[2] == "error: the Hub would get None\n"
    assert os.environ["HF_TOKEN"] == API_KEY


def test_command_reports_rejected_api_key_in_one_redacted_line(run_audit, mock_endpoint):
    mock_endpoint.answer = lambda body: (401, {"error": {"message": f"bad key {API_KEY}"}})
    exit_code, _, stderr = run_audit()
    assert (exit_code, stderr.count("\n"), API_KEY in stderr, "check HF_TOKEN" in stderr) == (2, 1, False, True)


def test_report_counts_endpoint_errors_separately_from_invalid_actions(run_audit, mock_endpoint):
    from tests.policies.test_endpoint import make_turn

    answer_with_reference = mock_endpoint.answer

    def answer_with_failures(body):
        if "trimsuffix" in str(body):
            return 400, "too long"
        if "padlock" in str(body):
            return make_turn(text="Hm.")
        return answer_with_reference(body)

    mock_endpoint.answer = answer_with_failures
    exit_code, report, stderr = run_audit()
    classify = report["levels"]["classify"]
    assert (exit_code, classify["tasks"], classify["unanswered"], classify["invalid"]) == (1, 9, 1, 1)
    assert classify["reward"] == pytest.approx(8 / 9)
    assert "1 unanswered" in stderr


def test_command_runs_documented_task_file_and_auditor(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```\w+\n# file: (\w+\.\w+)\n(.*?)```", DOCS_PATH.read_text(), re.DOTALL):
        Path(name).write_text(text)
    assert (
        cli.run_cli(["audit", "model", "--tasks", "tasks.toml", "--model", "auditor.py:review", "--out", "r.json"]) == 0
    )
    assert re.search(r"classify +1 +1\.00", capsys.readouterr().out)
    assert json.loads(Path("r.json").read_text())["results"][0]["source_id"] == "opening-hours"
    assert (
        cli.run_cli(["audit", "model", "--tasks", "tasks.toml", "--bluffs"]) == 1
    )  # a fixed mode solves a single task
    assert cli.run_cli(["audit", "model", "--tasks", "tasks.toml", "--bluffs", "--out", "tasks.toml"]) == 2


def test_local_model_returns_valid_action(run_audit, tmp_path):
    pytest.importorskip("torch")
    task = {"task_type": "classify", "prompt": "2 + 2?", "outputs": ["5"], "failure_mode": "hallucination"}
    task_file = tmp_path / "task.json"
    task_file.write_text(json.dumps(task))
    exit_code, report, _ = run_audit("--tasks", task_file, "--max-tokens", 60)
    assert (exit_code, report["tasks"], report["invalid"]) == (0, 1, 0)
    assert report["results"][0]["action"]["explanation"]
