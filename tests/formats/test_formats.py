"""What each release stored, in a folder of its name. Later releases must open it whole, so never make these again."""

import json
import shutil
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.episodes.files import serialize_json
from actionproof.render.episode import render_episode_html
from actionproof.render.report import render_report_html

HERE = Path(__file__).parent


def parametrize_samples(*patterns):
    paths = sorted(path for pattern in patterns for path in HERE.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(HERE).as_posix())


def select_stored_keys(current, stored):
    """`now` without the keys that were added since."""
    if isinstance(stored, dict):
        return {key: select_stored_keys(current[key], value) for key, value in stored.items()}
    return (
        [select_stored_keys(*pair) for pair in zip(current, stored, strict=True)]
        if isinstance(stored, list)
        else current
    )


@parametrize_samples("*/replay.json", "*/sweep/episodes.jsonl", "*/imported.jsonl")
def test_read_episodes_keeps_every_stored_value(path):
    text = path.read_text(encoding="utf-8")
    stored = json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))
    episodes = list(ap.read_episodes(path))
    assert stored and select_stored_keys(json.loads(serialize_json(episodes)), stored) == stored
    assert all(episode.steps[0].call.tool in render_episode_html(episode) for episode in episodes)
    assert run_cli(["replay", str(path)]) == 0


@parametrize_samples("*/replay.json", "*/sweep")
def test_replay_verifies_stored_episodes(path):
    assert run_cli(["replay", str(path), "--verify"]) == 0


@parametrize_samples("*/sweep")
def test_report_reproduces_stored_summary(path, tmp_path, capsys):
    shutil.copytree(path, tmp_path, dirs_exist_ok=True)
    stored = json.loads((path / "summary.json").read_bytes())
    assert "Gate failed" in "".join(render_report_html(stored, []))
    del stored["gate"]
    assert run_cli(["report", str(tmp_path), "--json"]) == 0
    assert select_stored_keys(json.loads(capsys.readouterr().out), stored) == stored
