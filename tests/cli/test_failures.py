import os
import subprocess
import sys

import pytest

import actionproof as ap
from actionproof.cli import run_cli

EXITS = """import sys
import actionproof as ap

def exits(*arguments):
    sys.exit(0)

in_tool, in_task = (ap.Domain(name, sql="CREATE TABLE t (a)") for name in ("in_tool", "in_task"))
@in_tool.write
def leave(db): exits()
in_tool.task(lambda db, rng: ap.Task("Go.", [ap.Call("leave")]))
in_task.task(lambda db, rng: exits())
"""


@pytest.mark.parametrize(
    "command",
    [
        "eval --policy exits.py:exits --episodes 2 --max-false-success 0.02",
        "prove --policy exits.py:exits",
        "solve --reward exits.py:exits",
        "prove --policy careful --domain exits.py:in_tool",
        "prove --policy careful --domain exits.py:in_task",
    ],
)
def test_sys_exit_in_user_code_fails_command(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exits.py").write_text(EXITS)
    assert run_cli(command.split()) == 2
    assert "SystemExit: 0 (exits.py, line 5)" in capsys.readouterr().err


@pytest.mark.parametrize(("out", "cause"), [("file/lie.json", "Not a directory"), ("folder", "Is a directory")])
def test_commands_report_unwritable_output(out, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    assert run_cli(["prove", "--policy", "idle", "--out", out]) == 2
    assert capsys.readouterr().err == f"error: cannot write {out}: {cause}\n"


def test_replay_reports_mismatch_on_ascii_terminal(tmp_path):
    episode = ap.play(ap.load_policy("idle"), ap.load_domain("shop").open(0))
    episode.rewards.state = 1.0
    ap.write_episodes(tmp_path / "changed.json", [episode])
    assert list(ap.read_episodes(tmp_path)) == [episode]
    command = [sys.executable, "-m", "actionproof", "replay", tmp_path, "--verify"]
    result = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    assert "differs in: rewards" in result.stdout
