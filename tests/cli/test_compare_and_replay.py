"""`compare`, `record`, `replay` and `demo`."""

import json
import socket
import sys

import pytest

from actionproof.app import recordings
from actionproof.cli import run_cli
from tests.app import support


@pytest.fixture
def run_command(capfd):
    def run_command(line, *paths):
        code = run_cli([*line.split(), *map(str, paths)])
        return code, *capfd.readouterr()

    return run_command


@pytest.fixture
def recorded_directory(run_command, tmp_path):
    assert run_command("record --policy careful --policy trusting --domain shop --seeds 1 --out", tmp_path)[0] == 0
    return tmp_path / "shop.json"


@pytest.fixture
def without_torch(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "actionproof.policies.local", None)
    support.record_replays(tmp_path, ["shop"])
    monkeypatch.setattr(recordings, "get_data_path", lambda name: tmp_path)


def test_compare_joins_faults_into_one_scenario(run_command):
    code, out, _ = run_command(
        "compare --policy careful --policy trusting --fault phantom --fault stale --seed 4 --json"
    )
    episodes = json.loads(out)["episodes"]
    assert code == 0 and [episode["verdict"]["outcome"] for episode in episodes] == ["success", "false_success"]
    assert all(episode["scenario"]["faults"] == ["phantom", "stale"] for episode in episodes)


def test_compare_without_torch_shows_recording_and_install_hint(run_command, without_torch):
    code, out, err = run_command("compare --policy state-lora --policy ack-lora --policy idle")
    assert code == 0 and all(mark in out for mark in ("state-lora (recorded)", "ack-lora (recorded)", "idle (live)"))
    assert err.count('pip install ".[model]"') == 1


def test_compare_without_torch_refuses_unrecorded_scenario(run_command, without_torch):
    code, out, err = run_command("compare --seed 40")
    assert (code, out) == (2, "") and "--domain shop --fault phantom --seed 2" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare --domain mall", "shop, bank"),
        ("compare --fault ghost", "phantom"),
        ("compare --policy nobody", "trusting"),
        ("compare --adapter mine", "--adapter needs"),
        ("compare --base-url http://127.0.0.1:1", "--base-url needs"),
        ("replay missing.json", "missing.json"),
        ("replay pyproject.toml", "pyproject.toml is not valid JSON"),
        ("replay actionproof", "holds no .json"),
    ],
)
def test_commands_report_invalid_input_in_one_line(run_command, line, cause):
    code, _, err = run_command(line)
    assert code == 2 and cause in err and err.count("\n") == 1


def test_record_writes_marked_verifiable_episodes(run_command, recorded_directory):
    count = 2 * len(recordings.RECORDED_CONDITIONS)
    code, out, _ = run_command("replay --verify --json", recorded_directory, recorded_directory.parent)
    assert (code, json.loads(out)["episodes"], json.loads(out)["mismatches"]) == (0, 2 * count, 0)
    assert run_command("replay", recorded_directory)[1].count("(recorded)") == count


@pytest.mark.parametrize("part", ["step 1 reply", "rewards"])
def test_verify_finds_a_changed_reply_or_score(run_command, recorded_directory, part):
    episodes = json.loads(recorded_directory.read_text())
    if part == "rewards":
        episodes[3]["rewards"]["state"] = 1
    else:
        episodes[3]["steps"][0]["reply"] = '{"ok":1}'
    recorded_directory.write_text(json.dumps(episodes))
    code, out, _ = run_command("replay --verify", recorded_directory)
    assert code == 1 and "episode 4" in out and f"differs in: {part}" in out and "mismatches: 1" in out


def test_replay_opens_sweep_directory(run_command, tmp_path):
    assert run_command("eval --policy careful --episodes 8 --out", tmp_path)[0] == 0
    assert run_command("replay --verify", tmp_path)[:2] == (0, "episodes: 8, mismatches: 0\n")


def test_replay_loads_user_domain_only_from_option(run_command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import actionproof as ap\n"
        "mine = ap.Domain('mine', sql='CREATE TABLE t (n)')\n"
        "@mine.write\n"
        "def add(db, n: int): db.execute('INSERT INTO t VALUES (?)', (n,))\n"
        "@mine.task\n"
        "def one(db, rng): return ap.Task('Add 1.', [ap.Call('add', {'n': 1})])\n"
    )
    domain, file = f"{tmp_path}/mine.py:mine", tmp_path / "out.json"
    file.write_text(run_command("compare --policy trusting --json --domain", domain)[1])
    assert run_command("replay", file)[0] == 0
    code, _, err = run_command("replay --verify", file)
    assert code == 2 and "--domain" in err
    assert run_command("replay --verify --domain", domain, file)[0] == 0


def test_demo_reports_port_in_use(run_command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, _, err = run_command(f"demo --port {port}")
    assert code == 2 and f"port {port}" in err
