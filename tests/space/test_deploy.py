"""The deploy command against a mock hub, whose Space is the real app."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from actionproof.app import live, server
from actionproof.app.recordings import Recordings
from actionproof.app.state import AppState
from demo.deploy import REPOSITORY_ROOT, stage_files
from tests.app import support

ROOT = Path(__file__).parents[2]


class MockHub:
    def __init__(self, host):
        self.host, self.stage, self.calls, self.commit, self.url = host, "RUNNING", {}, [], ""

    def __call__(self, path, query, body):
        action = path.removeprefix("/api/").removeprefix("spaces/me/app").strip("/")
        self.calls[action] = body
        match action:
            case "repos/create":
                return 200, {"url": f"{self.url}/spaces/me/app"}
            case "tree/main":
                return 200, [{"type": "file", "path": p, "size": 1, "oid": "0"} for p in ("demo/old.py", "notes.txt")]
            case "preupload/main":
                files = json.loads(body)["files"]
                return 200, {
                    "files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]
                }
            case "commit/main":
                self.commit = [json.loads(line) for line in body.splitlines()]
                return 200, {"commitUrl": f"{self.url}/spaces/me/app/commit/1", "commitOid": "1"}
        return 200, {"id": "me/app", "host": self.host, "stage": self.stage}

    def get_paths(self, key):
        return {line["value"]["path"] for line in self.commit if line["key"] == key}


@pytest.fixture(scope="module")
def app_url(replays):
    app_state = AppState(Recordings(replays), live.stream_comparison)
    blocks = server.launch_app(app_state, support.find_free_port())
    yield blocks.local_url
    blocks.close()


@pytest.fixture
def run_deploy(app_url, json_server, tmp_path, monkeypatch):
    def run_deploy(load_policy, stage="RUNNING"):
        monkeypatch.setattr(live, "load_policy", load_policy)
        hub = MockHub(app_url)
        with json_server(hub) as url:
            hub.url, hub.stage = url, stage
            mock = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_TOKEN": "mock", "HF_HUB_DISABLE_XET": "1"}
            command = [sys.executable, "-m", "demo.deploy", "me/app", "--minutes", "0"]
            return hub, subprocess.run(command, env=os.environ | mock, cwd=ROOT, capture_output=True, text=True)

    return run_deploy


def test_deploy_uploads_files_requests_zerogpu_and_runs_live(run_deploy):
    hub, result = run_deploy(lambda name: support.load_fake_policy(name, "cuda"))
    assert result.returncode == 0, result.stderr
    assert json.loads(hub.calls["hardware"]) == {"flavor": "zero-a10g"}
    uploaded = hub.get_paths("file")
    assert {"app.py", "README.md", "requirements.txt", "theme.css", "actionproof/app/page.js"} <= uploaded
    assert not [p for p in uploaded if re.search(r"^(tests|benchmarks|runs|\.)|__pycache__|pyproject", p)]
    assert hub.get_paths("deletedFile") == {"demo/old.py"}


@pytest.mark.parametrize(
    ("load_policy", "stage", "cause"),
    [
        (support.load_fake_policy, "RUNNING", "no live episode ran on CUDA: live on cpu"),
        (lambda name: 1 / 0, "RUNNING", "The live run failed (ZeroDivisionError: division by zero)"),
        (support.load_fake_policy, "BUILD_ERROR", "BUILD_ERROR"),
        (support.load_fake_policy, "BUILDING", "still in stage"),
    ],
)
def test_deploy_exits_1_without_cuda_episode(run_deploy, load_policy, stage, cause):
    _, result = run_deploy(load_policy, stage)
    assert result.returncode == 1
    assert cause in result.stderr and "Traceback" not in result.stderr


def test_space_metadata_matches_package_requirements():
    front_matter = yaml.safe_load((ROOT / "README.md").read_text().split("---\n")[1])
    lines = (line.partition("#")[0].strip() for line in (ROOT / "requirements.txt").read_text().splitlines())
    space = {requirement.name: str(requirement.specifier) for requirement in map(Requirement, filter(None, lines))}
    assert (front_matter["sdk"], front_matter["app_file"], front_matter["python_version"]) == (
        "gradio",
        "app.py",
        "3.12.12",
    )
    assert len(front_matter["short_description"]) <= 60
    assert space["gradio"] == f"=={front_matter['sdk_version']}" and "spaces" in space
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for needed in map(Requirement, project["dependencies"] + extras["app"] + extras["model"]):
        assert space[needed.name].lstrip("=>") in needed.specifier, needed


def test_stage_files_copies_every_file_of_the_package(tmp_path):
    stage_files(tmp_path)
    package = REPOSITORY_ROOT / "actionproof"
    files = [path for path in package.rglob("*.*") if path.is_file() and path.suffix not in (".pyc", ".typed")]
    assert [path for path in files if not (tmp_path / path.relative_to(package.parent)).exists()] == []
