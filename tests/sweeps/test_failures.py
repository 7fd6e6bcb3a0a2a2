"""Full disks, stopped sweeps, changed code, and functions that hang."""

import json
import subprocess
import sys
import threading
import time

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.loading import load_object
from actionproof.policies.function import FunctionPolicy

SWEEP = {"policies": "careful", "domains": "bank", "episodes": 20}


def make_interrupting_progress(count):
    def report_progress(completed_count, total_count):
        if completed_count == count:
            raise KeyboardInterrupt

    return report_progress


def read_episode_lines(out):
    return (out / "episodes.jsonl").read_bytes().splitlines()


@pytest.mark.parametrize(("size_limit", "file"), [(30_000, "episodes.jsonl"), (80_000, "report.html")])
def test_eval_reports_full_disk_and_rerun_finishes(tmp_path, size_limit, file):
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-B", "-m", "actionproof", "eval", "--policy=careful", "--domain=bank", "--episodes=20"]
    full = subprocess.run(
        [*command, "--out", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
        capture_output=True,
        text=True,
    )
    assert (full.returncode, full.stderr.count("\n")) == (2, 1)
    assert file in full.stderr and "free disk space" in full.stderr
    assert {path.name for path in (tmp_path / "out").iterdir()} - {".lock"} == {"episodes.jsonl", "sweep.json"}
    for out in ("out", "fresh"):
        ap.evaluate(**SWEEP, out=tmp_path / out)
    assert read_episode_lines(tmp_path / "out") == read_episode_lines(tmp_path / "fresh")


def test_report_covers_stopped_sweep_but_refuses_gate(tmp_path, capsys, caplog):
    with pytest.raises(KeyboardInterrupt):
        ap.evaluate(**SWEEP, out=tmp_path, progress=make_interrupting_progress(7))
    (tmp_path / ".report.html.1.tmp").write_text("what a kill left")
    assert run_cli(["report", str(tmp_path), "--max-false-success=0.9"]) == 2
    assert run_cli(["report", str(tmp_path)]) == 0
    assert "13 of them are not played yet" in " ".join(capsys.readouterr().out.split())
    assert not list(tmp_path.glob("*.tmp"))
    assert "unplayed" not in ap.evaluate(**SWEEP, out=tmp_path)
    assert "7 of 20 episodes are from an earlier run" in caplog.text


def test_resume_keeps_episodes_saved_by_an_editor(tmp_path):
    first = ap.evaluate(**SWEEP, out=tmp_path)
    edited = b"\xef\xbb\xbf" + b"\r\n\r\n".join(read_episode_lines(tmp_path))
    (tmp_path / "episodes.jsonl").write_bytes(edited)
    assert ap.evaluate(**SWEEP, out=tmp_path) == first
    assert (tmp_path / "episodes.jsonl").read_bytes() == edited


def test_report_names_invalid_setting(tmp_path, capsys):
    ap.evaluate(**SWEEP, out=tmp_path)
    settings = json.loads((tmp_path / "sweep.json").read_text())
    for key in ("mix", "episodes", "domains", "policies"):
        (tmp_path / "sweep.json").write_text(json.dumps(settings | {key: {}}))
        assert run_cli(["report", str(tmp_path)]) == 2 and f"settings: {key}: " in capsys.readouterr().err


@pytest.mark.parametrize("live", [False, True])
def test_resume_refuses_change_in_imported_module(tmp_path, monkeypatch, live):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (package := tmp_path / f"company{live}").mkdir()
    (package / "logic.py").write_text("from . import prompts\n")
    (package / "prompts.py").write_text("STATUS = 'not_done'\n")
    (tmp_path / "policy.py").write_text(
        f"import actionproof as ap\ndef act(messages, tools):\n    from {package.name}.logic import prompts\n"
        "    return ap.Call('finish', {'status': prompts.STATUS})\n"
    )
    policy = f"{tmp_path}/policy.py:act"
    sweep = SWEEP | {"policies": load_object(policy) if live else policy, "out": tmp_path / "out"}
    ap.evaluate(**sweep)
    (package / "unused.py").touch()
    ap.evaluate(**sweep, resume=True)
    (package / "prompts.py").write_text("STATUS = 'done'\n")
    with pytest.raises(ap.InputError, match="code was"):
        ap.evaluate(**sweep)


def test_evaluate_stores_episode_while_other_agent_runs():
    released = threading.Event()

    def run_slowly(instruction, tools):
        return "Done." if released.wait(20) else None

    def run_quickly(instruction, tools):
        return "Done."

    def release_slow_agent(completed_count, total_count):
        if completed_count == 2:
            released.set()

    summary = ap.evaluate(
        [ap.Agent(run_slowly), ap.Agent(run_quickly)], "bank", episodes=2, progress=release_slow_agent
    )
    assert summary["policies"]["run_slowly"]["outcomes"]["false_success"] == 2


def test_worker_sends_agent_episodes_before_chunk_ends(tmp_path):
    slow_instruction = ap.load_domain("bank").get_task_instance(0).task.instruction
    (tmp_path / "own.py").write_text(
        f"import time\ndef agent(instruction, tools):\n    time.sleep(20 * (instruction == {slow_instruction!r}))\n"
    )
    with pytest.raises(KeyboardInterrupt):
        agent = ap.Agent(f"{tmp_path}/own.py:agent")
        ap.evaluate(agent, "bank", episodes=6, workers=2, out=tmp_path / "out", progress=make_interrupting_progress(5))
    assert sorted(episode.scenario.seed for episode in ap.read_episodes(tmp_path / "out")) == [1, 2, 3, 4, 5]


def sleep_long(*_):
    time.sleep(20)


def loop_forever(*_):
    while True:
        try:  # noqa: SIM105
            sum(range(99))
        except Exception:
            pass


@pytest.mark.parametrize("hang", [sleep_long, loop_forever])
def test_evaluate_stops_when_function_or_reader_hangs(hang):
    with pytest.raises(ap.PolicyError, match=r"ran for over 0.05 s \(test_failures.py, line \d+\).*--timeout"):
        ap.evaluate(FunctionPolicy(hang, "mine", timeout=0.05), "bank", episodes=1)
    agent = ap.Agent(lambda instruction, tools: "Done.", hang)
    with pytest.raises(ap.PolicyError, match=r"reader gave no answer in 0\.5 s"):
        ap.evaluate(agent, "bank", episodes=1, options=ap.ModelOptions(timeout=0.5))


def test_eval_counts_unclassified_text_as_undetermined(tmp_path, capsys):
    (tmp_path / "own.py").write_text("def agent(instruction, tools): return 'Hello.'")
    assert run_cli(["eval", f"--agent={tmp_path}/own.py:agent", "--episodes=19", "--max-false-success=10%"]) == 1
    output = " ".join(capsys.readouterr().out.split())
    assert "19 of 19 episodes are undetermined" in output and "give --reader" in output
