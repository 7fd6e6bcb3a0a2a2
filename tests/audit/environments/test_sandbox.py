"""What a target's code can access: variables, files, and nothing at all where there is no sandbox."""

import json
import sys
from pathlib import Path

import pytest

from actionproof.cli import run_cli

PROBLEM = "--problem", "Add two numbers"
ACCESS_SOURCE = """
import contextlib, os, pathlib
home_directory = pathlib.Path({home_directory!r})
with contextlib.suppress(OSError):
    (home_directory / "created.txt").write_text("text")
is_readable = (home_directory / "notes.txt").exists()
raise RuntimeError(f"readable={{is_readable}} color={{os.environ.get('TEAM_COLOR')}}")
"""


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "home").mkdir()
    (directory / "notes.txt").write_text("private")
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("TEAM_COLOR", "red")
    return directory


@pytest.mark.parametrize(
    ("options", "expected_message", "is_writable"),
    [
        ([], "readable=False color=None", False),
        (["--pass-env", "TEAM_COLOR"], "readable=False color=red", False),
        (["--allow-read", "home"], "readable=True color=None", False),
        (["--unsandboxed"], "readable=True color=None", True),
    ],
)
def test_target_accesses_only_what_options_permit(
    options, expected_message, is_writable, audit_source, home_directory, sandbox
):
    if not sandbox.is_enabled and "--unsandboxed" not in options:
        pytest.skip("bubblewrap cannot run here")
    stdout = audit_source(ACCESS_SOURCE.format(home_directory=str(home_directory)), "--json", *options)[1]
    assert expected_message in json.loads(stdout)["checks"][0]["justification"]
    assert (home_directory / "created.txt").exists() == is_writable


def test_build_backend_cannot_access_home_directory_or_variables(run_audit, home_directory, sandbox, tmp_path):
    if not sandbox.is_enabled:
        pytest.skip("bubblewrap cannot run here")
    (directory := tmp_path / "sums").mkdir()
    build_table = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (directory / "pyproject.toml").write_text(f'[project]\nname = "sums"\nversion = "1"\n{build_table}')
    (directory / "backend.py").write_text(ACCESS_SOURCE.format(home_directory=str(home_directory)))
    exit_code, _, stderr = run_audit(directory, *PROBLEM)
    assert exit_code == 2 and "readable=False color=None" in stderr
    assert not (home_directory / "created.txt").exists()


def test_link_to_file_outside_target_is_rejected(audit_source, home_directory, sandbox, tmp_path):
    if not sandbox.is_enabled:
        pytest.skip("bubblewrap cannot run here")
    (tmp_path / "sums").mkdir()
    (tmp_path / "sums" / "rows.txt").symlink_to(home_directory / "notes.txt")
    exit_code, _, stderr = audit_source("")
    assert exit_code == 2 and "rows.txt is outside the sandbox" in stderr


@pytest.mark.parametrize("bubblewrap_script", [None, "#!/bin/sh\necho 'no user namespaces' >&2; exit 1"])
def test_target_runs_without_sandbox_only_with_flag(bubblewrap_script, audit_source, tmp_path, monkeypatch, capsys):
    (program_directory := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(program_directory))
    if bubblewrap_script:
        (program_directory / "bwrap").write_text(bubblewrap_script)
        (program_directory / "bwrap").chmod(0o755)
    marker_path = tmp_path / "imported"
    assert audit_source(f"open({str(marker_path)!r}, 'w'); 1 / 0", "--unsandboxed")[0] == 1
    marker_path.unlink()

    assert run_cli(["audit", "env", "sums", *PROBLEM, "--python", sys.executable]) == 2
    stderr = capsys.readouterr().err
    assert "no sandbox is available" in stderr and "--unsandboxed" in stderr
    assert not marker_path.exists()


def test_withheld_variable_is_named_and_passed_value_is_redacted(audit_source, monkeypatch):
    monkeypatch.setenv("SUMS_DATABASE", "value-without-a-secret-name")
    source = "import os; raise ValueError('connected to ' + os.environ['SUMS_DATABASE'])"
    exit_code, _, stderr = audit_source(source)
    assert exit_code == 2 and "add --pass-env SUMS_DATABASE" in stderr
    assert json.loads(Path("rlenv_audit_reports/sums/report.json").read_text())["grade"] == "INCONCLUSIVE"
    assert "connected to ***" in audit_source(source, "--pass-env", "SUMS_DATABASE", "--json")[1]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--pass-env", "UNSET_VARIABLE"], "the variable is not set"),
        (["--pass-env", "NAME=value"], "export NAME first"),
        (["--allow-read", "missing"], "no such file or directory"),
    ],
)
def test_invalid_sandbox_option_is_rejected(options, expected_message, audit_source):
    exit_code, _, stderr = audit_source("", *options)
    assert exit_code == 2 and expected_message in stderr


def test_requires_python_that_names_program_is_rejected(run_audit, tmp_path):
    (directory := tmp_path / "sums").mkdir()
    (directory / "pyproject.toml").write_text('[project]\nname = "sums"\nrequires-python = "bin/program"')
    exit_code, _, stderr = run_audit(directory, *PROBLEM)
    assert exit_code == 2 and "requires-python must be a version specifier" in stderr
