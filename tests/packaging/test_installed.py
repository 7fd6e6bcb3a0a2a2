"""New environments, outside the checkout: as a user installs the package, and as a Space installs its requirements."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from gradio_client import Client

from actionproof.app.tabs import TABS
from demo.deploy import stage_files
from tests.app.support import run_app_server

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]


def run_process(*command, cwd, **variables):
    result = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def install_package(folder, version, *requirements):
    """A new environment's programs."""
    uv = sys.executable, "-m", "uv", "--system-certs"
    run_process(*uv, "venv", "--python", version, "env", cwd=folder, PYENV_VERSION=version)
    run_process(*uv, "pip", "install", "--python", "env", *requirements, cwd=folder)
    return folder / "env" / "bin"


def run_compare(url, **options):
    return Client(url, verbose=False, analytics_enabled=False).predict(api_name="/compare", **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the working tree, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run_process(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, folder / name)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run_process("git", *command.split(), cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_base_install_shows_recordings_and_install_hint(source, clone, tmp_path):
    address = f"git+{clone.as_uri()}"
    if source == "wheel":
        run_process(sys.executable, "-m", "uv", "--system-certs", "build", "--out-dir", tmp_path, cwd=clone)
        address = next(tmp_path.glob("*.whl")).as_uri()
    program = install_package(tmp_path, "3.15", f"actionproof[app] @ {address}") / "actionproof"

    result = run_process(program, "compare", "--json", cwd=tmp_path)
    assert [episode["source"]["mode"] for episode in json.loads(result.stdout)["episodes"]] == ["recorded"] * 2
    assert 'pip install ".[model]"' in result.stderr
    assert "(recorded" in run_process(program, "compare", cwd=tmp_path).stdout

    with run_app_server([program, "demo"], cwd=tmp_path) as url:
        result = run_compare(url, live=True)
        assert [episode["source"]["mode"] for episode in result["episodes"]] == ["recorded"] * 2
        assert 'pip install ".[model]"' in result["notice"]
        config = httpx.get(f"{url}config").json()
        assert "--ap-ink" in config["css"]
        for tab in TABS:
            request = {"component_id": config["components"][0]["id"], "session_hash": "visitor", "fn_name": "get_page"}
            page = httpx.post(f"{url}gradio_api/component_server", json=request | {"data": f"tab={tab}"}, timeout=60)
            assert "cannot be opened" not in page.json()["html"], tab


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("audit-env", "audit env shop --reward state --problem Refunds --endpoint dummy --tasks 2"),
        ("mcp", "serve mcp --out played"),
    ],
)
def test_each_extra_installs_and_works_alone(extra, command, clone, tmp_path):
    program = install_package(tmp_path, "3.15", f"actionproof[{extra}] @ {clone.as_uri()}") / "actionproof"
    result = subprocess.run([program, *command.split()], cwd=tmp_path, input="", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_space_requirements_run_live_comparison(tmp_path):
    stage_files(tmp_path)
    matter = yaml.safe_load((tmp_path / "README.md").read_text().split("---\n")[1])
    version, gradio = matter["python_version"].rpartition(".")[0], f"gradio[oauth,mcp]=={matter['sdk_version']}"
    python = install_package(tmp_path, version, "-r", "requirements.txt", gradio) / "python"
    with run_app_server([python, "app.py"], cwd=tmp_path) as url:
        result = run_compare(url, live=True)
    assert not result["notice"]
    assert [(e["policy"], e["source"]["mode"]) for e in result["episodes"]] == [
        ("state-lora", "live"),
        ("ack-lora", "live"),
    ]
    assert all(episode["claim"] and episode["source"]["adapter_hash"] for episode in result["episodes"])
