import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import actionproof as ap
from examples.agent_function import believer, checker, wallets

SWEEP = {"policies": ["careful", "trusting"], "domains": ["shop", "bank"], "episodes": 12, "repeats": 2}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_resume_recovers_from_truncation_at_any_byte(tmp_path):
    first = ap.evaluate(**SWEEP, out=tmp_path)
    path, rng = tmp_path / "episodes.jsonl", random.Random(0)
    content = path.read_bytes()
    lines = content.splitlines(keepends=True)
    for size in (0, 1, len(content) - 1, *rng.sample(range(len(content)), 5)):
        truncated = b"".join(rng.sample(lines, len(lines)))[:size]
        path.write_bytes(truncated)
        assert ap.evaluate(**SWEEP, out=tmp_path)["policies"] == first["policies"]
        assert sorted(path.read_bytes().splitlines()) == sorted(content.splitlines())
        assert path.read_bytes().startswith(truncated[: truncated.rfind(b"\n") + 1])


def test_rerun_of_finished_script_sweep_changes_nothing(tmp_path):
    ap.evaluate(**SWEEP, out=tmp_path)
    before, progress_calls = read_files(tmp_path), []
    ap.evaluate(**SWEEP, out=tmp_path, progress=lambda *counts: progress_calls.append(counts))
    assert progress_calls == [(48, 48)] and read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed was 0, not 1"),
        ({"episodes": 13}, "episodes was 12"),
        ({"repeats": 1}, "repeats was 2"),
        ({"max_calls": 5}, "max_calls was None"),
        ({"faults": "phantom"}, "mix had none"),
        ({"domains": ["bank", "shop"]}, "domains had shop, bank"),
        ({"policies": ["careful"]}, "policies had careful, trusting"),
    ],
)
def test_resume_refuses_other_settings(tmp_path, change, cause):
    ap.evaluate(**SWEEP, out=tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(ap.InputError, match=cause):
        ap.evaluate(**SWEEP | change, out=tmp_path)
    assert read_files(tmp_path) == before


def test_resume_refuses_changed_source_file(tmp_path, lamps):
    agent = tmp_path / "agent.py"
    agent.write_text("import actionproof as ap\ndef act(messages, tools): return ap.Call('look')\n")
    sweep = {"policies": f"{agent}:act", "domains": lamps, "episodes": 2, "out": tmp_path / "out"}
    ap.evaluate(**sweep)
    assert not any(str(tmp_path).encode() in data for data in read_files(tmp_path / "out").values())
    for path in (agent, Path(lamps.rpartition(":")[0])):
        text = path.read_text()
        path.write_text(text + "changed = True\n")
        with pytest.raises(ap.InputError, match=r"code was"):
            ap.evaluate(**sweep)
        path.write_text(text)


def test_resume_refuses_changed_data(tmp_path, lamps):
    def create_domain(level):
        with closing(sqlite3.connect(path := tmp_path / f"{level}.db", autocommit=True)) as db:
            db.executescript(
                f"CREATE TABLE lamps (id INTEGER PRIMARY KEY, level); INSERT INTO lamps VALUES (1,{level})"
            )
        domain, template = ap.Domain("lamps", path), ap.load_domain(lamps)
        domain.read(template.tools["look"].function)
        domain.write(template.tools["dim"].function)
        domain.task(template.tasks["set_level"])
        return domain

    ap.evaluate("careful", create_domain(0), episodes=2, out=tmp_path / "out")
    with pytest.raises(ap.InputError, match="data was"):
        ap.evaluate("careful", create_domain(-1), episodes=2, out=tmp_path / "out")


def test_fingerprint_accepts_invalid_text_in_unread_row(tmp_path, lamps):
    path = Path(lamps.rpartition(":")[0])
    path.write_text(path.read_text().replace("(1, 0)", "(1, 0); CREATE TABLE old AS SELECT CAST(x'ff' AS TEXT) AS t"))
    assert (
        ap.evaluate("careful", lamps, "none", episodes=2, out=tmp_path / "out")["policies"]["careful"]["success"] == 1
    )


@pytest.mark.parametrize("name", ["episodes.jsonl", "report.html", "summary.json", "sweep.json"])
def test_evaluate_does_not_overwrite_foreign_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ap.InputError, match=name):
        ap.evaluate(**SWEEP, out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(("extra", "cause"), [(None, "an episode too many"), (b"{}\n", "line 49 is not an episode")])
def test_resume_reports_invalid_line(tmp_path, extra, cause):
    ap.evaluate(**SWEEP, out=tmp_path)
    path = tmp_path / "episodes.jsonl"
    corrupted = path.read_bytes() + (extra or path.read_bytes().splitlines(keepends=True)[0])
    path.write_bytes(corrupted)
    with pytest.raises(ap.InputError, match=cause):
        ap.evaluate(**SWEEP, out=tmp_path)
    assert path.read_bytes() == corrupted


def run_agent_sweep(agent, output_directory, **options):
    summary = ap.evaluate(ap.Agent(agent), wallets, episodes=19, out=output_directory, **options)
    return summary["policies"][agent.__name__]


def test_evaluate_refuses_finished_run_of_agent(tmp_path, monkeypatch):
    def run_agent(instruction, tools):
        return {"old": checker, "new": believer}[os.environ["MODEL"]](instruction, tools)

    monkeypatch.setenv("MODEL", "old")
    assert run_agent_sweep(run_agent, tmp_path)["false_success"] == 0
    monkeypatch.setenv("MODEL", "new")
    stored_files = read_files(tmp_path)
    for options in ({}, {"max_false_success": 0.5}):
        with pytest.raises(ap.InputError, match=r"--resume.*--overwrite"):
            run_agent_sweep(run_agent, tmp_path, **options)
    assert read_files(tmp_path) == stored_files
    assert run_agent_sweep(run_agent, tmp_path, resume=True)["false_success"] == 0
    assert run_agent_sweep(run_agent, tmp_path, overwrite=True)["false_success"] > 0


def test_evaluate_replays_only_crashed_episodes_without_flag(tmp_path):
    instructions, is_provider_down = [], True

    def run_agent(instruction, tools):
        instructions.append(instruction)
        text = believer(instruction, tools)
        if is_provider_down and len(instructions) % 3 == 0:
            raise ConnectionError("HTTP 429")
        return text

    options = ap.ModelOptions(concurrency=1)
    assert run_agent_sweep(run_agent, tmp_path, options=options)["crashes"] == 6
    is_provider_down = False
    resumed = run_agent_sweep(run_agent, tmp_path, options=options)
    assert instructions[19:] == instructions[2:19:3]
    assert resumed == run_agent_sweep(run_agent, None)
    assert len(list(ap.read_episodes(tmp_path))) == 19


def test_overwrite_replaces_other_sweep_and_keeps_foreign_files(tmp_path):
    ap.evaluate("careful", "shop", "phantom", episodes=4, min_success=0.5, out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    summary = ap.evaluate("trusting", "shop", "phantom", episodes=2, min_success=0.5, out=tmp_path, overwrite=True)
    assert summary["policies"]["trusting"]["episodes"] == 2
    for directory in (tmp_path, tmp_path / "control"):
        assert {episode.policy for episode in ap.read_episodes(directory)} == {"trusting"}
    assert (tmp_path / "notes.txt").read_text() == "mine"
