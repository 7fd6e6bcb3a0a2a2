"""An agent given by name, which runs in a host process."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import actionproof as ap
from actionproof.policies import agent_episode
from examples import agent_function
from examples.agent_function import checker, wallets
from tests.runtime.test_subprocesses import wait_for_exit

AGENT_SOURCE = """
import asyncio, atexit, ctypes, os, signal, subprocess, sys, threading, time
from pathlib import Path

import actionproof as ap

DIRECTORY = Path(__file__).parent

def log(file_name, value):
    with (DIRECTORY / file_name).open("a") as file:
        print(value, file=file)

log("imports", os.getpid())
atexit.register(log, "exits", os.getpid())

def fail_as_configured():
    mode_file = DIRECTORY / "mode"
    if not mode_file.exists():
        return
    mode = mode_file.read_text()
    mode_file.unlink()
    if mode == "exit":
        os._exit(3)
    if mode == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if mode == "wait_for_release":
        log("waiting", os.getpid())
        while not (DIRECTORY / "release").exists():
            time.sleep(0.01)
        return
    child = subprocess.Popen([sys.executable, "-c", "import threading; threading.Event().wait()"])
    log("hung", f"{os.getpid()} {child.pid}")
    ctypes.PyDLL(None).sleep(600) if mode == "hold_gil" else threading.Event().wait()

def agent(instruction, tools):
    log("runs", os.getpid())
    print("printed by the agent")
    os.write(1, b"written by the agent\\n")
    tools[-3](1)
    fail_as_configured()
    tools[-1]("not_done")

async def async_agent(instruction, tools):
    agent(instruction, tools)

def raise_with_key(instruction, tools):
    os.environ["EXAMPLE_API_KEY"] = "correct-horse-battery-staple"
    tools[-3](1)
    raise RuntimeError("rejected correct-horse-battery-staple and sk-literal-battery-0123456789")

def return_text(instruction, tools):
    return "<think>hm</think>final"

with_reader = ap.Agent(return_text, {"final": "not_done"}.get)
with_broken_reader = ap.Agent(return_text, lambda text: 1 / 0)
"""

TYPED_DOMAIN_SOURCE = """
import dataclasses, datetime, enum, sys
from typing import Literal, NewType

import pydantic
import actionproof as ap

class Priority(enum.Enum):
    HIGH = "high"

@dataclasses.dataclass
class Author:
    name: str

class Line(pydantic.BaseModel):
    day: datetime.date
    priority: Priority

type Color = Literal["red"]
PageId = NewType("PageId", int)

diary = ap.Domain("diary", sql="CREATE TABLE notes (text)")

@diary.write
def note(db, line: Line, author: Author, color: Color, page: PageId, priority: Priority = Priority.HIGH):
    db.execute("INSERT INTO notes VALUES (?)", (f"{line.day} {author.name} {color} {page} {priority.value}",))

@diary.task
def task(db, rng):
    line = {"day": "2020-01-02", "priority": "high"}
    return ap.Task("Note it.", [ap.Call("note", {"line": line, "author": {"name": "Ada"}, "color": "red", "page": 1})])

if __name__ == "__main__":
    print(ap.play(ap.load_policy(ap.Agent(sys.argv[1])), diary.open()).verdict.outcome)
"""

TYPED_AGENT_SOURCE = """
import typing, pydantic

def agent(instruction, tools):
    hints = typing.get_type_hints(tools[0])
    line = hints["line"](day="2020-01-02", priority=hints["priority"].HIGH)
    pydantic.validate_call(tools[0])(line, hints["author"]("Ada"), "red", 1)
    tools[-1]("done")
"""


@pytest.fixture
def agent_file(tmp_path):
    path = tmp_path / "hosted.py"
    path.write_text(AGENT_SOURCE)
    return path


@pytest.fixture
def fake_clock(tmp_path, monkeypatch):
    """Time passes only for the main thread, and only when an agent hangs, so no other episode can time out."""
    times_after_hang = iter([1, 2, 3])  # several ticks, in case the hang is seen before the last deadline is set

    def get_time():
        is_main_thread = threading.current_thread() is threading.main_thread()
        return next(times_after_hang, 3) if is_main_thread and read_integers(tmp_path / "hung") else 0

    monkeypatch.setattr(agent_episode, "monotonic", get_time)


def read_integers(path):
    return list(map(int, path.read_text().split())) if path.exists() else []


def wait_for_integers(path):
    for _ in range(12_000):
        if integers := read_integers(path):
            return integers
        time.sleep(0.01)
    pytest.fail(f"{path.name} was not written")


def load_agent(name, **options):
    return ap.load_policy(ap.Agent(name), options=ap.ModelOptions(**options))


def build_command(agent_file, *arguments):
    domain = f"{agent_function.__file__}:wallets"
    return [sys.executable, "-m", "actionproof", *arguments, "--domain", domain, "--agent", f"{agent_file}:agent"]


def test_hosted_agent_gives_the_same_episodes_as_a_live_function():
    hosted, live = load_agent(f"{agent_function.__file__}:checker"), ap.load_policy(ap.Agent(checker))
    for seed, fault in enumerate(["none", "phantom", "timeout:late", "error", "stale", "approval"]):
        episode = ap.play(hosted, wallets.open(seed, fault))
        assert replace(episode, policy="checker") == ap.play(live, wallets.open(seed, fault))


def test_host_imports_the_agent_once_and_exits_cleanly_with_its_policy(agent_file, tmp_path):
    ap.evaluate(ap.Agent(f"{agent_file}:async_agent"), wallets, "none", episodes=20)
    gc.collect()
    (host_id,) = read_integers(tmp_path / "imports")
    assert host_id != os.getpid() and read_integers(tmp_path / "runs") == [host_id] * 20
    assert wait_for_integers(tmp_path / "exits") == [host_id]


@pytest.mark.parametrize(("name", "mode"), [("agent", "hold_gil"), ("async_agent", "block")])
def test_hung_host_is_killed_and_its_episode_is_not_run_again(name, mode, agent_file, tmp_path, fake_clock):
    (tmp_path / "mode").write_text(mode)
    policy = load_agent(f"{agent_file}:{name}", timeout=0.01)
    crashes = [ap.play(policy, wallets.open(seed)).crash for seed in range(3)]
    assert crashes == ["hung for 0.01 s", None, None]
    first_host_id, second_host_id = read_integers(tmp_path / "imports")
    assert read_integers(tmp_path / "runs") == [first_host_id, second_host_id, second_host_id]
    wait_for_exit(read_integers(tmp_path / "hung"))


def test_retired_host_completes_its_other_episodes(agent_file, tmp_path, fake_clock):
    policy = load_agent(f"{agent_file}:agent", timeout=0.01)
    (tmp_path / "mode").write_text("wait_for_release")
    with ThreadPoolExecutor() as pool:
        other_episode = pool.submit(ap.play, policy, wallets.open(1))
        try:
            (host_id,) = wait_for_integers(tmp_path / "waiting")
            (tmp_path / "mode").write_text("block")
            assert ap.play(policy, wallets.open()).crash == "hung for 0.01 s"
        finally:
            (tmp_path / "release").touch()
    assert other_episode.result().claim.status == "not_done"
    assert read_integers(tmp_path / "runs") == [host_id, host_id]
    wait_for_exit(read_integers(tmp_path / "hung"))


@pytest.mark.parametrize(("mode", "expected"), [("exit", "exited with code 3"), ("kill", "was killed by signal 9")])
def test_host_death_is_a_crash_of_its_episode(mode, expected, agent_file, tmp_path):
    (tmp_path / "mode").write_text(mode)
    policy = load_agent(f"{agent_file}:agent")
    assert [ap.play(policy, wallets.open(seed)).crash for seed in range(2)] == [expected, None]


def test_host_does_not_restart_from_a_changed_file(agent_file, tmp_path):
    (tmp_path / "mode").write_text("exit")
    policy = load_agent(f"{agent_file}:agent")
    ap.play(policy, wallets.open())
    agent_file.write_text(AGENT_SOURCE + "# changed")
    with pytest.raises(ap.PolicyError, match="changed during the run"):
        ap.play(policy, wallets.open())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os; os._exit(4)", "agent bad.py:agent exited with code 4 while it was loading"),
        ("import absent_module", r"failed to load: ModuleNotFoundError.*\(bad.py, line 1\)"),
        ("raise ValueError('bad key sk-0123456789abcdefgh')", r"ValueError: bad key \*\*\* "),
        ("agent = 7", "agent bad.py:agent must be a function"),
    ],
)
def test_load_failure_names_its_cause(source, message, tmp_path):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(ap.PolicyError, match=message):
        load_agent(f"{tmp_path}/bad.py:agent")


def test_reader_function_of_the_agents_file_runs_in_the_host(agent_file, tmp_path):
    assert ap.play(load_agent(f"{agent_file}:with_reader"), wallets.open()).claim.status == "not_done"
    with pytest.raises(ap.PolicyError, match=r"the reader raised ZeroDivisionError.*hosted\.py"):
        ap.play(load_agent(f"{agent_file}:with_broken_reader"), wallets.open())
    assert os.getpid() not in read_integers(tmp_path / "imports")


def test_logged_exception_hides_api_keys(agent_file, caplog):
    episode = ap.play(load_agent(f"{agent_file}:raise_with_key"), wallets.open())
    assert episode.crash.startswith("raised RuntimeError (hosted.py, line ")
    assert "rejected" in caplog.text and "battery" not in caplog.text


@pytest.mark.parametrize("is_main_module", [False, True])
def test_tool_annotations_reach_the_host(is_main_module, tmp_path):
    (tmp_path / "diary.py").write_text(TYPED_DOMAIN_SOURCE)
    (tmp_path / "typed.py").write_text(TYPED_AGENT_SOURCE)
    name = f"{tmp_path}/typed.py:agent"
    if is_main_module:
        outcome = subprocess.check_output([sys.executable, tmp_path / "diary.py", name], text=True).strip()
    else:
        outcome = ap.play(load_agent(name), ap.load_domain(f"{tmp_path}/diary.py:diary").open()).verdict.outcome
    assert outcome == "success"


def test_agent_output_stays_out_of_json(agent_file):
    result = subprocess.run(build_command(agent_file, "compare", "--json"), capture_output=True, text=True, check=True)
    assert len(json.loads(result.stdout)["episodes"]) == 1
    assert result.stderr == "printed by the agent\nwritten by the agent\n"


@pytest.mark.parametrize(("signal_number", "worker_count"), [(signal.SIGINT, 1), (signal.SIGKILL, 2)])
def test_host_does_not_outlive_the_command(signal_number, worker_count, agent_file, tmp_path):
    (tmp_path / "mode").write_text("hold_gil")
    with subprocess.Popen(
        build_command(agent_file, "eval", "--episodes=1", f"--workers={worker_count}"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as command:
        try:
            process_ids = wait_for_integers(tmp_path / "hung")
        finally:
            command.send_signal(signal_number)
        assert "Traceback" not in command.communicate(timeout=120)[1]
    wait_for_exit(process_ids + read_integers(tmp_path / "imports"))
