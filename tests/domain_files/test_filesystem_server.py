"""examples/notes, on the reference filesystem server from npm."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.domain_files.parsing import read_domain_file
from tests.backends.directory.conftest import dump_directory

EXAMPLE = Path(__file__).parents[2] / "examples/notes"

pytestmark = [pytest.mark.install, pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")]


def test_init_and_record_reproduce_example(run_command, tmp_path, monkeypatch):
    subprocess.run(["npm", "install", "--prefix", tmp_path, "@modelcontextprotocol/server-filesystem"], check=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/node_modules/.bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "notes", ignore=shutil.ignore_patterns("*.yaml")))
    expected_tasks = read_domain_file(EXAMPLE / "domain.yaml").content.tasks

    task_options = [f"--task={task.instruction}" for task in expected_tasks]
    assert run_command("init", "--directory", "files", "--mcp", "mcp-server-filesystem files", *task_options)[0] == 0
    assert run_command(*"record --agent agent.py:run --domain domain.yaml --write-plans --yes".split())[0] == 0
    assert read_domain_file(Path("domain.yaml")).content.tasks == expected_tasks

    domain = ap.load_domain(shutil.copy(EXAMPLE / "domain.yaml", "example.yaml"))
    assert ap.check(domain, tasks=2) == []
    assert ap.prove(ap.load_policy("careful"), domain, max_faults=1).status == "proved"
    assert ap.prove(ap.load_policy("trusting"), domain, max_faults=1).status == "refuted"
    assert dump_directory(Path("files")) == dump_directory(EXAMPLE / "files")
