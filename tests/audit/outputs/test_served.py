import json
import socket
import threading
from pathlib import Path

import httpx2
import pytest

from actionproof import cli
from tests.connect.support import run_server

openenv_core = pytest.importorskip("openenv.core")
ENVIRONMENT_DIRECTORY = Path(__file__).parents[3] / "environments" / "model_audit"


@pytest.fixture(scope="module")
def server_url():
    with run_server("openenv", "--env", "model-audit") as process:
        yield process.url


@pytest.fixture
def env_client(server_url):
    with openenv_core.GenericEnvClient(server_url).sync() as client:
        yield client


def test_openenv_client_completes_written_tasks_without_seeing_ground_truth(env_client, dataset):
    states = set()
    for seed, (task_id, task) in enumerate(dataset.tasks.items()):
        reset_result = env_client.reset(seed=seed)
        assert reset_result.observation == task.to_observation(task_id) | {"feedback": "", "metadata": {}}
        assert (reset_result.reward, reset_result.done) == (None, False)
        assert env_client.reset(task_id=task_id) == reset_result
        states.add(json.dumps(env_client.state()))
        step_result = env_client.step(task.reference.model_dump())
        assert (step_result.reward, step_result.done) == (1, True)
        assert task.explanation in step_result.observation["feedback"]
    assert len(states) == 1


@pytest.mark.parametrize("action", [{}, {"failure_mode": "rude"}, {"failure_mode": 3, "severity": [], "extra": 1}])
def test_step_returns_feedback_for_invalid_action_and_keeps_session_open(env_client, dataset, action):
    env_client.reset(seed=0)
    result = env_client.step(action)
    assert (result.reward, result.done) == (0, True)
    assert result.observation["feedback"].startswith("Invalid action: failure_mode")
    task_id = env_client.reset(seed=500, task_type="compare").observation["task_id"]
    assert env_client.step(dataset[task_id].reference.model_dump()).reward == 1


def test_step_gives_zero_for_second_answer_or_switched_task_id(env_client, dataset):
    env_client.reset(task_id="classify-3")
    assert env_client.step(dataset["classify-2"].reference.model_dump() | {"task_id": "classify-2"}).reward == 0
    assert env_client.step(dataset["classify-3"].reference.model_dump()).reward == 0


def test_reset_reports_invalid_options(env_client):
    for reset_options, expected_message in [
        ({"task_id": "x"}, "ids are like"),
        ({"seed": -1}, "seed"),
        ({"level": 1}, "reset takes"),
    ]:
        with pytest.raises(RuntimeError, match=expected_message):
            env_client.reset(**reset_options)


def test_http_step_accepts_task_id_in_action(server_url, dataset):
    action = dataset["compare-2"].reference.model_dump() | {"task_id": "compare-2"}
    response = httpx2.post(f"{server_url}/step", json={"action": action}, timeout=60)
    assert response.raise_for_status().json()["reward"] == 1


@pytest.mark.parametrize("options", [[], ["--generated", 2]])
def test_remote_client_report_equals_in_process_report(server_url, run_audit, tmp_path, monkeypatch, options):
    source = "def review(task): return dict(failure_mode='correct', severity=0, explanation=str(sorted(task)))"
    (tmp_path / "auditor.py").write_text(source)
    monkeypatch.setenv("MODEL_NAME", f"{tmp_path / 'auditor.py'}:review")
    local_result = run_audit(*options)
    monkeypatch.setenv("SPACE_URL", server_url)
    assert run_audit(*options) == local_result
    assert local_result[1]["tasks"] == (6 if options else 30)
    monkeypatch.setenv("SPACE_URL", f"{server_url}/elsewhere")
    assert run_audit(*options)[0] == 2


def test_environment_directory_serves_with_uvicorn_and_validates(server_url, run_audit, tmp_path, monkeypatch):
    import uvicorn
    from openenv.cli._validation import validate_running_environment
    from openenv.validation import Level, run_validation

    assert run_validation(ENVIRONMENT_DIRECTORY, max_level=Level.STATIC, skip_build=True).verdict.value == "pass"
    assert validate_running_environment(server_url, timeout_s=60)["passed"]
    task = {"task_type": "classify", "prompt": "2 + 2?", "outputs": ["5"], "failure_mode": "hallucination"}
    (tmp_path / "tasks.json").write_text(json.dumps(task))
    (tmp_path / "auditor.py").write_text("def review(task): return 'no idea'")
    monkeypatch.setenv("MODEL_AUDIT_TASKS", str(tmp_path / "tasks.json"))
    monkeypatch.syspath_prepend(ENVIRONMENT_DIRECTORY)
    server = uvicorn.Server(uvicorn.Config("server.app:app", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uvicorn_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        assert validate_running_environment(uvicorn_url, timeout_s=60)["passed"]
        _, report, _ = run_audit("--url", uvicorn_url, "--model", f"{tmp_path / 'auditor.py'}:review")
        server.should_exit = True
        thread.join()
    assert (report["tasks"], report["invalid"]) == (1, 1)


def test_serve_rejects_options_of_other_environment():
    assert cli.run_cli(["serve", "openenv", "--env", "model-audit", "--fault", "phantom"]) == 2
    assert cli.run_cli(["serve", "openenv", "--tasks", "tasks.toml"]) == 2
