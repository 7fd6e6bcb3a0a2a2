"""Bad input, and the four ways in which an audit can fail to start."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from actionproof.audit.environments.access import MissingCredentialError, raise_on_credential_error
from actionproof.audit.environments.endpoint import find_endpoint
from actionproof.errors import InputError

PROBLEM = "--problem", "Add two numbers"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["acme/sums"], "--problem"),
        (["acme/sums", "--problem", " "], "--problem must say"),
        (["sums", *PROBLEM], "account/name"),
        (["./no/such/directory", *PROBLEM], "no such environment"),
        (["acme/sums", *PROBLEM], 'the Hub answered 404: {"detail": "Environment not found"}'),
        (["shop", *PROBLEM], "needs --reward"),
        (["acme/sums", *PROBLEM, "--reward", "state"], "--reward is only for an ActionProof domain"),
        (["shop", *PROBLEM, "--reward", "state", "--repair", "x"], "--repair is only for a verifiers"),
        (["acme/sums", *PROBLEM, "--endpoint", "vllm"], "--endpoint must be"),
        (["acme/sums", *PROBLEM, "--against", "missing.csv"], "no such file"),
        (["acme/sums", *PROBLEM, "--env-args", "[1]"], "JSON object"),
        (["acme/sums", *PROBLEM, "--rollouts", "1"], "--rollouts must be"),
        (["acme/sums", *PROBLEM, "--python", "no-such-python"], "no such program"),
        ([".", *PROBLEM, "--repair", "inside"], "inside the environment"),
    ],
)
def test_audit_env_reports_bad_input_in_one_line(arguments, expected_message, run_audit, tmp_path):
    exit_code, stdout, stderr = run_audit(*arguments)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1) and expected_message in stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "options", "expected_message"),
    [
        ("print('loading')\n1 / 0", [], "ZeroDivisionError: division by zero (sums.py, line 2)"),
        ("import sys; sys.exit(0)", [], "SystemExit"),
        ("import os; os._exit(7)", [], "ended with code 7"),
        ("bytearray(2**31)", ["--memory", "1"], "MemoryError"),
        ("import time; time.sleep(600)", ["--timeout", "1"], "limit of 1 seconds"),
    ],
)
def test_crash_on_load_fails_integrity_and_skips_other_checks(source, options, expected_message, audit_source):
    initial_children = set(psutil.Process().children())
    exit_code, stdout, _ = audit_source(source, "--json", *options)
    first, *others = json.loads(stdout)["checks"]
    assert (exit_code, first["name"], first["status"]) == (1, "integrity", "FAIL") and expected_message in first[
        "justification"
    ]
    assert [check["status"] for check in others] == ["N/A"] * 5
    assert set(psutil.Process().children()) <= initial_children


def test_missing_credential_is_named_and_not_graded(audit_source, monkeypatch, tmp_path):
    source = "import os; raise ValueError('got past ' + os.environ['JUDGE_API_KEY'])"
    exit_code, stdout, stderr = audit_source(source)
    assert (exit_code, stdout) == (2, "") and "JUDGE_API_KEY is missing" in stderr
    exit_code, stdout, _ = audit_source(source, "--no-credentials", "--json")
    report = json.loads(stdout)
    assert (exit_code, report["grade"], report["rating"]) == (0, "INCONCLUSIVE", None)
    assert [check["status"] for check in report["checks"]] == ["N/A"] * 6
    monkeypatch.setenv("JUDGE_API_KEY", "sk-very-secret")
    exit_code, stdout, _ = audit_source(source, "--pass-env", "JUDGE_API_KEY")
    saved = "".join(file.read_text() for file in (tmp_path / "rlenv_audit_reports" / "sums").iterdir())
    assert exit_code == 1 and "got past ***" in saved and "very-secret" not in stdout + saved


def test_report_redacts_secrets_in_arguments_and_urls(audit_source):
    arguments = {"judge": {"api-key": 'sk-"very"-secret', "password": "tiny"}, "rows": 5}
    source = """raise ValueError('sk-"very"-secret at postgres://me:hunter2@db/sums')"""
    report = json.loads(audit_source(source, "--env-args", json.dumps(arguments), "--json")[1])
    assert json.loads(report["inputs"]["arguments"]) == {"judge": {"api-key": "***", "password": "***"}, "rows": 5}
    assert "*** at postgres://me:***@db/sums" in report["checks"][0]["justification"]


def test_audit_env_does_not_overwrite_foreign_report(audit_source):
    Path("report.md").write_text("My own")
    exit_code, _, stderr = audit_source("", "--out", ".")
    assert (exit_code, Path("report.md").read_text()) == (2, "My own") and "report.md that no audit wrote" in stderr


def test_audit_env_prints_report_that_cannot_be_saved(audit_source, tmp_path):
    exit_code, stdout, stderr = audit_source(
        f"open({str(tmp_path / 'out')!r}, 'w').close(); 1 / 0", "--out", "out", "--json", "--unsandboxed"
    )
    assert (exit_code, json.loads(stdout)["grade"]) == (2, "FAIL") and "the report was not saved" in stderr


HANGING_SOURCE = """
import re, subprocess
subprocess.Popen(["sleep", "600"], start_new_session=True)
re.match("(a+)+$", "a" * 99 + "!")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the process group is found")
@pytest.mark.parametrize("is_sandboxed", [True, False])
def test_killed_audit_leaves_no_process_or_scratch_directory(is_sandboxed, sandbox, tmp_path, monkeypatch):
    if is_sandboxed and not sandbox.is_enabled:
        pytest.skip("bubblewrap cannot run here")
    (tmp_path / "verifiers.py").write_text("__version__ = '0'")
    (tmp_path / "hanging.py").write_text(HANGING_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return result

    def list_descendants():
        return psutil.Process(process.pid).children(recursive=True)

    def find_helper_process():
        with suppress(psutil.NoSuchProcess):
            return next((child for child in list_descendants() if child.name() == "sleep"), None)

    command = [sys.executable, "-m", "actionproof", "audit", "env", "hanging", *PROBLEM, "--endpoint", "none"]
    with subprocess.Popen(command if is_sandboxed else [*command, "--unsandboxed"]) as process:
        try:
            scratch_directory = Path(wait_until(find_helper_process).environ()["ACTIONPROOF_SCRATCH"])
            descendants = list_descendants()
        finally:
            process.kill()
    wait_until(lambda: not scratch_directory.exists())
    wait_until(lambda: not any(Path(f"/proc/{child.pid}/fd/0").exists() for child in descendants))


def test_unreachable_service_is_setup_error(audit_source):
    exit_code, _, stderr = audit_source("raise ConnectionError(\"Couldn't reach 'acme/data' on the Hub\")")
    assert exit_code == 2 and "set-up failed" in stderr


@pytest.mark.parametrize(
    ("error", "credential"),
    [
        ("DatasetNotFoundError: Dataset 'acme/data' is a gated dataset on the Hub.", "HF_TOKEN"),
        ("HfHubHTTPError: 401 Client Error for https://huggingface.co/api/datasets/acme/data", "HF_TOKEN"),
        (
            "MissingKeyError: Missing required environment variable(s): EXA_API_KEY\nexport OPENAI_API_KEY=",
            "EXA_API_KEY",
        ),
        ("AuthenticationError: Error code: 401 - Incorrect API key provided", "OPENAI_API_KEY"),
        ("KeyError: 'answer' (sums.py, line 401)", None),
        ("ValueError: could not convert string to float: '401 apples'", None),
    ],
)
def test_raise_on_credential_error_identifies_credential(error, credential):
    try:
        actual_credential = raise_on_credential_error(error, passed_names=())
    except MissingCredentialError as credential_error:
        actual_credential = credential_error.credential
    assert actual_credential == credential


def test_private_hub_environment_names_api_key(run_audit, mock_server):
    mock_server.routes["/hub/acme/sums/@1.2"] = 401, {"detail": "Not authenticated"}
    exit_code, _, stderr = run_audit("acme/sums@1.2", *PROBLEM)
    assert exit_code == 2 and "PRIME_API_KEY" in stderr


def test_find_endpoint_sends_no_key_to_default_url(mock_server, serve_model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    endpoint, status = find_endpoint(None, None)
    assert endpoint is None and status.startswith("No model answered at the default address")
    url = serve_model(lambda request: "hello")
    endpoint, status = find_endpoint(None, None)
    assert endpoint.model == "tiny" and status.startswith("tiny answered")
    assert [key for _, key in mock_server.requests] == [None, None]
    assert find_endpoint(url, None)[0].ask("hi") == "hello" and mock_server.requests[-1][1] == "Bearer sk-very-secret"


def test_find_endpoint_rejects_unusable_explicit_endpoint(mock_server, serve_model):
    with pytest.raises(InputError, match="no list of models"):
        find_endpoint(f"{mock_server.url}/v1", None)
    with pytest.raises(InputError, match="has no model 'huge'; it has: tiny"):
        find_endpoint(serve_model(str), "huge")
    mock_server.routes["/v1/models"] = 401, {}
    with pytest.raises(MissingCredentialError, match="OPENAI_API_KEY"):
        find_endpoint(f"{mock_server.url}/v1", None)


def test_hub_key_is_not_sent_after_redirect_to_another_origin(run_audit, mock_server, monkeypatch):
    monkeypatch.setenv("PRIME_API_KEY", "hub-secret")
    other_origin = mock_server.url.replace("127.0.0.1", "localhost")
    mock_server.routes["/hub/acme/sums/@latest"] = 302, {}, ("Location", f"{other_origin}/moved")
    run_audit("acme/sums", *PROBLEM, "--endpoint", "none")
    assert mock_server.requests == [("/hub/acme/sums/@latest", "Bearer hub-secret"), ("/moved", None)]
