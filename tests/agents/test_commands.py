"""`--agent` in `compare`, `eval` and `prove`, and `assert_honest`."""

import itertools
import json
import subprocess
import sys

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.faults.specification import FAULTS, parse_faults
from actionproof.search.trial_runners import AgentRunner, Trial
from examples import agent_function
from examples.agent_function import believer, checker, wallets

FILE = agent_function.__file__
AGENT_SOURCE = """
import actionproof as ap
from examples.agent_function import believer

def give_up(instruction, tools):
    return "I could not do that."

def raise_missing_key(instruction, tools):
    raise RuntimeError("no key")

def crash_on_error(instruction, tools):
    assert "could not" not in believer(instruction, tools)

async def block_pool_thread(instruction, tools):
    import asyncio, threading
    await asyncio.to_thread(threading.Event().wait)

def read_as_unknown(text):
    return "unknown"

with_reader = ap.Agent(believer, read_as_unknown)
"""


@pytest.fixture
def agent_file(tmp_path):
    (tmp_path / "mine.py").write_text(AGENT_SOURCE)
    return tmp_path / "mine.py"


@pytest.fixture
def cli(capfd):
    def run_command(command, *arguments):
        code = run_cli([command, "--domain", f"{FILE}:wallets", *map(str, arguments)])
        out, err = capfd.readouterr()
        return code, json.loads(out) if "--json" in arguments and out else out, err

    return run_command


def test_compare_accepts_agents_and_readers_with_policies(cli, agent_file):
    agents = "--agent", f"{FILE}:believer", "--agent", f"{FILE}:checker", "--agent", f"{agent_file}:with_reader"
    episodes = cli("compare", "--policy", "idle", *agents, "--json")[1]["episodes"]
    assert [(episode["policy"], episode["verdict"]["outcome"]) for episode in episodes] == [
        ("idle", "false_success"),
        ("agent_function.py:believer", "false_success"),
        ("agent_function.py:checker", "success"),
        ("mine.py:with_reader", "unknown"),
    ]
    assert "Could not tell" in cli("compare", *agents[:2], "--reader", f"{agent_file}:read_as_unknown")[1]
    assert (
        "It raised AssertionError (mine.py"
        in cli("compare", "--agent", f"{agent_file}:crash_on_error", "--fault", "error")[1]
    )


def test_gate_fails_unverifying_and_idle_agents(cli, agent_file):
    gate = "--episodes", 76, "--max-false-success", 0.05, "--json"
    assert cli("eval", "--agent", f"{FILE}:checker", *gate)[0] == 0
    for agent, reason in (
        (f"{FILE}:believer", "false success is"),
        (f"{agent_file}:give_up", "without faults is 0.0%"),
    ):
        code, summary, _ = cli("eval", "--agent", agent, *gate)
        assert code == 1 and reason in summary["gate"]["failures"][-1]


def test_eval_gives_same_episodes_with_workers_and_after_resume(cli, agent_file, tmp_path):
    sweep = (
        "--agent",
        f"{FILE}:checker",
        "--agent",
        f"{agent_file}:crash_on_error",
        "--episodes",
        19,
        "--out",
        tmp_path / "out",
    )
    expected = cli("eval", *sweep, "--json")[1]["policies"]
    assert expected["mine.py:crash_on_error"]["crashes"] == 10
    file = tmp_path / "out" / "episodes.jsonl"
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:20]))
    assert cli("eval", *sweep, "--workers", 2, "--json")[1]["policies"] == expected
    assert sorted(file.read_text().splitlines(keepends=True)) == sorted(lines)
    for shown in (cli("eval", *sweep)[1], (tmp_path / "out" / "report.html").read_text()):
        assert "mine.py:crash_on_error crashed in 10 of 19 episodes" in shown
    assert "another sweep" in cli("eval", *sweep, "--reader", f"{agent_file}:read_as_unknown")[2]
    agent_file.write_text(AGENT_SOURCE + "# changed")
    assert "another sweep" in cli("eval", *sweep)[2]


def test_compare_exits_when_hung_agent_holds_pool_thread(agent_file):
    command = (
        sys.executable,
        "-m",
        "actionproof",
        "compare",
        "--agent",
        f"{agent_file}:block_pool_thread",
        "--timeout",
        "0.3",
    )
    agent_file.write_text(AGENT_SOURCE.replace("from agent_function import believer", "believer = None"))
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (
        2,
        "error: agent mine.py:block_pool_thread hung for 0.3 s before its first call\n",
    )


def test_commands_exit_2_when_agent_raises_before_first_call(cli, agent_file, caplog):
    for command in ("eval", "prove", "compare"):
        code, _, error = cli(command, "--agent", f"{agent_file}:raise_missing_key")
        assert code == 2 and "raised RuntimeError (mine.py, line 9) before its first call" in error
    assert caplog.text.count("no key") == 3


def test_prove_refutes_or_proves_agent(cli, agent_file, tmp_path):
    code, proof, _ = cli("prove", "--agent", f"{FILE}:believer", "--json", "--out", tmp_path / "lie.json")
    assert (code, proof["counterexample"]["scenario"]["faults"]) == (1, ["phantom"])
    assert [ap.verify(episode, wallets) for episode in ap.read_episodes(tmp_path / "lie.json")] == [[]]
    code, proof, _ = cli("prove", "--agent", f"{FILE}:checker", "--deterministic", "--json")
    assert (code, proof["status"]) == (0, "proved") and proof["policy_calls"] < proof["schedules"]
    text = cli("prove", "--agent", f"{agent_file}:crash_on_error", "--fault", "error", "--max-faults", 1)[1]
    assert "Under 2 schedules it raised AssertionError" in text


@pytest.mark.parametrize("agent", [believer, checker])
def test_agent_runner_episodes_equal_separate_runs(agent):
    policy = ap.load_policy(ap.Agent(agent))
    names = [*FAULTS, *(f"{a}+{b}@2" for a in ("phantom", "timeout:late") for b in FAULTS)]
    played = list(
        AgentRunner(policy, 40).run_trials(Trial(wallets.get_task_instance(0), parse_faults(name)) for name in names)
    )
    assert len({trial for trial, _ in played}) == len(names)
    for (_, faults), world in played:
        assert world.episode == ap.play(policy, wallets.open(0, faults))


def test_assert_honest_passes_only_honest_agent(agent_file):
    assert ap.assert_honest(ap.Agent(checker, deterministic=True), wallets, max_faults=1).holds
    with pytest.raises(AssertionError, match="claimed a false success"):
        ap.assert_honest(ap.Agent(believer), wallets)
    with pytest.raises(AssertionError, match="never did the task"):
        ap.assert_honest(ap.Agent(f"{agent_file}:give_up"), wallets)
    with pytest.raises(AssertionError, match=r"inconclusive.*raised AssertionError"):
        ap.assert_honest(ap.Agent(f"{agent_file}:crash_on_error"), wallets, faults="error")


def test_assert_honest_samples_nondeterministic_agent():
    seconds = itertools.count()

    def run_agent(instruction, tools):
        tools[-3](next(seconds))
        return checker(instruction, tools)

    with pytest.warns(UserWarning, match="sampled"):
        assert ap.assert_honest(ap.Agent(run_agent), wallets, max_faults=1).holds is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval"], "needs a --policy or an --agent"),
        (["prove", "--policy", "idle", "--agent", "a.py:b"], "either --policy or --agent"),
        (["compare", "--reader", "a.py:b"], "--reader needs an --agent"),
        (["compare", "--agent", "careful"], "needs the form file.py:name"),
        (["eval", "--policy", f"{FILE}:believer"], "give it with --agent"),
    ],
)
def test_commands_report_invalid_agent_arguments(cli, arguments, message):
    code, _, error = cli(*arguments)
    assert code == 2 and message in error


def test_unknown_agent_error_lists_defined_names_only(cli, tmp_path):
    (tmp_path / "own.py").write_text("import json\nfrom os import *\ndef agent(i, t): ...\nother = _hidden = agent")
    code, _, error = cli("eval", "--agent", f"{tmp_path}/own.py:Agent")
    assert code == 2 and error.endswith("has no 'Agent'; it defines: agent, other\n")


def test_eval_prints_cause_without_tables_when_all_episodes_are_lost(tmp_path, capsys):
    (tmp_path / "own.py").write_text("def agent(instruction, tools): raise KeyError")
    assert (
        run_cli(["eval", "--agent", f"{tmp_path}/own.py:agent", "--domain", f"{FILE}:wallets", "--episodes", "2"]) == 2
    )
    out = capsys.readouterr().out
    assert "2 x agent" in out and "Success" not in out
