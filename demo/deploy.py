"""Publish the Space and prove that it runs: `python -m demo.deploy USER/NAME`."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from gradio_client import Client
from huggingface_hub import HfApi, SpaceHardware, get_token

from actionproof.errors import format_exception

REPOSITORY_ROOT = Path(__file__).parent.parent
FILE_PATHS = ["README.md", "LICENSE", "app.py", "requirements.txt", "theme.css", "docs/compare.png"]
SUFFIXES_BY_DIRECTORY = {
    "actionproof": {".py", ".pyi", ".html", ".css", ".js", ".toml", ".jinja", ".gz"},
    "demo": {".py"},
    "replays": {".json"},
    "assets": {".json", ".jsonl", ".safetensors", ".md"},
}
COMPARISON_TIMEOUT_SECONDS = 300


def stage_files(directory: Path) -> None:
    """Copy the Space's files, and no others, into `directory`."""
    paths = [REPOSITORY_ROOT / name for name in FILE_PATHS if (REPOSITORY_ROOT / name).exists()]
    for name, suffixes in SUFFIXES_BY_DIRECTORY.items():
        paths += [path for path in (REPOSITORY_ROOT / name).rglob("*") if path.suffix in suffixes]
    for path in paths:
        destination = directory / path.relative_to(REPOSITORY_ROOT)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, destination)


def publish_space(space_id: str, private: bool, timeout_minutes: float) -> str | None:
    """Upload the Space, wait for it to start, and run one live comparison.

    Args:
        space_id: USER/NAME on the Hub.
        private: Whether a new Space is private.
        timeout_minutes: The time limit for the Space to start.

    Returns:
        An error message, or None if both episodes ran on CUDA.
    """
    hub = HfApi()
    space_id = _upload_space(hub, space_id, private)
    print(f"Uploaded. Waiting for {space_id} to start.", file=sys.stderr)
    hub.restart_space(space_id)  # otherwise the previous version might still answer
    runtime = hub.wait_for_space(space_id, timeout=timeout_minutes * 60, poll_interval=5)
    if runtime.stage != "RUNNING":
        return f"the Space is in stage {runtime.stage}; see its logs"
    return _check_live_comparison(space_id)


def _upload_space(hub: HfApi, space_id: str, private: bool) -> str:
    """Create the Space if it does not exist, replace its files, and return its full id."""
    hardware = SpaceHardware.ZERO_A10G  # the Hub's name for ZeroGPU, on any GPU model
    repository = hub.create_repo(
        space_id, repo_type="space", space_sdk="gradio", space_hardware=hardware, private=private, exist_ok=True
    )
    space_id = repository.repo_id
    hub.request_space_hardware(space_id, hardware)
    with tempfile.TemporaryDirectory() as directory:
        stage_files(Path(directory))
        delete_patterns = [f"{name}/*" for name in SUFFIXES_BY_DIRECTORY]
        hub.upload_folder(repo_id=space_id, repo_type="space", folder_path=directory, delete_patterns=delete_patterns)
    return space_id


def _check_live_comparison(space_id: str) -> str | None:
    """Run one comparison on the Space. Return an error message, or None if both episodes ran live on CUDA."""
    client = Client(space_id, token=get_token(), verbose=False, analytics_enabled=False, download_files=False)
    result = client.submit(live=True, api_name="/compare").result(timeout=COMPARISON_TIMEOUT_SECONDS)
    sources = {f"{episode['source']['mode']} on {episode['source']['device']}" for episode in result["episodes"]}
    if sources != {"live on cuda"}:
        return f"no live episode ran on CUDA: {result['notice'] or ', '.join(sources)}"
    print(f"{space_id} is live on CUDA. {result['sentence']}")
    return None


def deploy_space(
    space: Annotated[str, typer.Argument(help="USER/NAME on the Hub. It is created if it does not exist.")],
    private: Annotated[bool, typer.Option("--private", help="Make a new Space private.")] = False,
    minutes: Annotated[float, typer.Option(min=0, help="How long to wait for it to start.")] = 30,
) -> None:
    """Upload the Space's files, ask for ZeroGPU, wait, and exit 1 unless a live episode ran on CUDA."""
    try:
        error_message = publish_space(space, private, minutes)
    except Exception as error:  # the Hub, the network and the Space each have errors of their own
        error_message = format_exception(error)
    if error_message:
        sys.exit(f"error: {error_message}")


if __name__ == "__main__":
    typer.run(deploy_space)
