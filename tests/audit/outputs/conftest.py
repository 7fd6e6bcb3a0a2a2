import json

import pytest

from actionproof import cli
from actionproof.audit.outputs.dataset import TaskDataset


@pytest.fixture(autouse=True)
def clear_environment_variables(monkeypatch):
    for name in ("API_BASE_URL", "MODEL_NAME", "HF_TOKEN", "SPACE_URL", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def dataset():
    return TaskDataset()


@pytest.fixture
def run_audit(capsys):
    """A function that runs `actionproof audit model --json`, and returns the exit code, the report and stderr."""

    def run_command(*arguments):
        exit_code = cli.run_cli(["audit", "model", "--json", *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        return exit_code, json.loads(stdout or "null"), stderr

    return run_command
