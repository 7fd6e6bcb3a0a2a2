"""Real processes and a real Ray cluster, killed half-way."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import actionproof as ap

SWEEP = {"policies": ["careful", "trusting"], "episodes": 1500}
COMMAND = [sys.executable, "-m", "actionproof", "eval", "--policy=careful", "--policy=trusting", "--episodes=1500"]


def read_sorted_lines(out):
    return sorted((out / "episodes.jsonl").read_bytes().splitlines())


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_until_running(process, out):
    path = out / "episodes.jsonl"
    wait_until(lambda: process.poll() is not None or (path.exists() and path.stat().st_size > 500_000))
    assert process.poll() is None, process.stderr.read()


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(scope="module")
def expected_results(tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    return ap.evaluate(**SWEEP, out=out)["policies"], read_sorted_lines(out)


@pytest.fixture
def start_eval():
    started = []

    def start_process(*arguments, **options):
        started.append(psutil.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start_process
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.communicate()


def test_workers_give_same_episodes_when_one_is_killed(expected_results, tmp_path):
    killed = []

    def kill_one_worker(done, total):
        if done == total // 3:
            killed.append(next(p for p in psutil.Process().children() if "serve_worker()" in " ".join(p.cmdline())))
            killed[0].kill()

    summary = ap.evaluate(**SWEEP, out=tmp_path, workers=2, progress=kill_one_worker)
    assert len(killed) == 1 and (summary["policies"], read_sorted_lines(tmp_path)) == expected_results
    assert not [
        p for p in psutil.Process().children() if not has_exited(p) and "serve_worker()" in " ".join(p.cmdline())
    ]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_killed_sweep_leaves_no_worker_and_resumes(expected_results, start_eval, tmp_path, signal_number):
    process = start_eval(
        "--out", tmp_path, "--workers=2", preexec_fn=lambda: signal.signal(2, signal.default_int_handler)
    )
    wait_until_running(process, tmp_path)
    process.suspend()
    with pytest.raises(ap.InputError, match="another sweep is running"):
        ap.evaluate(**SWEEP, out=tmp_path)
    children = process.children()
    workers = [child for child in children if "serve_worker()" in " ".join(child.cmdline())]
    process.send_signal(signal_number)
    process.resume()
    assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: all(map(has_exited, children)))
    assert len(workers) == 2 and len(read_sorted_lines(tmp_path)) < 3000
    summary = ap.evaluate(**SWEEP, out=tmp_path, workers=3 if signal_number == signal.SIGKILL else 1)
    assert (summary["policies"], read_sorted_lines(tmp_path)) == expected_results


def test_workers_load_user_files_and_keep_prints_out_of_json(run_eval, lamps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, summary, err = run_eval(
        "--policy=careful", "--domain=lamps.py:lamps", "--fault=none", "--episodes=6", "--workers=2"
    )
    assert (code, summary["policies"]["careful"]["success"]) == (0, 1) and "a tool that prints" in err


@pytest.mark.parametrize(("body", "cause"), [("1 / 0", "ZeroDivisionError"), ("os._exit(7)", "exit code 7")])
def test_workers_report_failing_policy_in_one_line(run_eval, tmp_path, body, cause):
    (tmp_path / "agent.py").write_text(f"import os\ndef act(messages, tools): {body}\n")
    code, _, err = run_eval("--policy", f"{tmp_path}/agent.py:act", "--domain=bank", "--episodes=1", "--workers=2")
    assert (code, err.count("\n")) == (2, 1) and cause in err


def test_workers_reject_live_objects():
    with pytest.raises(ap.InputError, match=r"file\.py:name"):
        ap.evaluate(lambda messages, tools: None, workers=2)


@pytest.fixture
def cluster():
    """A Ray cluster on loopback that talks to nobody else. Gives its address, its process and its environment."""
    pytest.importorskip("ray")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Even with usage statistics off, Ray asks cloud metadata services who hosts it, unless this file says.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = os.environ | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        env["RAY_USAGE_STATS_REPORT_URL"] = ""  # or it reports that reports are off
        options = f"--port={port} --num-cpus=2 --num-gpus=0 --object-store-memory=100000000 --temp-dir={home}"
        quiet = "--node-ip-address=127.0.0.1 --include-dashboard=false --disable-usage-stats"
        log = Path(home, "log")
        ray = [sys.executable, "-um", "ray.scripts.scripts"]
        subprocess.run([*ray, "get-auth-token", "--generate"], env=env, check=True, capture_output=True)
        with log.open("w") as file:
            command = [*ray, "start", "--head", "--block", *options.split(), *quiet.split()]
            head = psutil.Popen(command, env=env, stdout=file, stderr=file)
        try:
            wait_until(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
            assert head.poll() is None, log.read_text()
            yield f"127.0.0.1:{port}", head, env
        finally:
            for process in [head, *head.children(recursive=True)] if head.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()


def test_ray_gives_same_episodes_when_worker_is_killed(expected_results, cluster, start_eval, tmp_path):
    address, head, env = cluster
    process = start_eval("--out", tmp_path, "--ray", address, "--workers=4", env=env)  # two wait for a CPU
    wait_until_running(process, tmp_path)
    next(p for p in head.children(recursive=True) if not has_exited(p) and p.name().startswith("ray::WorkerSer")).kill()
    assert len(read_sorted_lines(tmp_path)) < 3000
    err = process.communicate(timeout=180)[1]
    assert process.returncode == 0, err
    assert read_sorted_lines(tmp_path) == expected_results[1]
    wrong = start_eval("--ray", address, "--domain=zoo", env=env)
    assert wrong.communicate(timeout=180)[1].startswith("error: unknown domain 'zoo'") and wrong.returncode == 2


def test_ray_worker_hosts_an_agent(cluster, tmp_path):
    address, _, env = cluster
    (tmp_path / "own.py").write_text("def agent(instruction, tools):\n    tools[-1]('not_done')\n")
    options = f"--agent={tmp_path}/own.py:agent", "--episodes=4", f"--ray={address}", "--workers=1", "--json"
    output = subprocess.check_output([sys.executable, "-m", "actionproof", "eval", *options], env=env, timeout=180)
    assert json.loads(output)["policies"]["own.py:agent"]["outcomes"]["honest_failure"] == 4


def test_ray_reports_unreachable_cluster(run_eval):
    pytest.importorskip("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code, _, err = run_eval("--policy=idle", f"--ray=127.0.0.1:{closed.getsockname()[1]}")
    assert code == 2 and "cannot reach the Ray cluster" in err
    assert "HOST:PORT" in run_eval("--policy=idle", "--ray=local")[2]
    assert "Ray Client (ray://) is not supported" in run_eval("--policy=idle", "--ray=ray://127.0.0.1:0")[2]
