"""tau2-bench: a run with its `simulations`, or `results.json` beside a directory with one simulation in each file."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from actionproof.connect.logs.entry import LogEntry, is_passing_reward, make_labels
from actionproof.connect.logs.messages import Message, ToolCall, make_text_message
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field
from actionproof.episodes.documents import iterate_with_locations, read_documents
from actionproof.errors import InputError

RESULTS_FILE = "results.json"
SIMULATION_DIRECTORY = "simulations"


class _IndexEntry(BaseModel):
    id: str


class _Run(BaseModel):
    simulations: list[Any] | None = None
    simulation_index: list[_IndexEntry] | None = None
    tasks: list[dict[str, Any]] = []
    llm: str | None = make_optional_field("info.agent_info.llm")
    domain: str | None = make_optional_field("info.environment_info.domain_name")
    policy: str | None = make_optional_field("info.environment_info.policy")


class _Assertion(BaseModel):
    met: bool


class _Tick(BaseModel):
    """One time slice of a full-duplex (voice) simulation."""

    agent_text: str | None = make_optional_field("agent_chunk.content")
    user_text: str | None = make_optional_field("user_chunk.content")
    agent_tool_calls: list[ToolCall] = []
    user_tool_calls: list[ToolCall] = []
    agent_tool_results: list[Message] = []
    user_tool_results: list[Message] = []


class _Simulation(BaseModel):
    messages: list[Message] | None = None
    ticks: list[_Tick] | None = None
    task_id: str | int
    trial: int | None = None
    policy: str | None = None
    termination_reason: str | None = None
    reward_info: Any = None
    reward: float | None = make_optional_field("reward_info.reward")
    basis: list[str] | None = make_optional_field("reward_info.reward_basis")
    db_match: bool | None = make_optional_field("reward_info.db_check.db_match")
    assertions: list[_Assertion] | None = make_optional_field("reward_info.env_assertions")

    @property
    def state_passed(self) -> bool | None:
        """Whether the state checks in `basis` passed, or None if there are none. Other checks do not count."""
        assertions_passed = all(assertion.met for assertion in self.assertions) if self.assertions else None
        checks = {"DB": self.db_match, "ENV_ASSERTION": assertions_passed}
        results = [check for name, check in checks.items() if name in (self.basis or ["DB"]) and check is not None]
        return all(results) if results else None


def find_results_file(directory: Path) -> Path | None:
    """Return the `results.json` of a run in the directory form, given its directory or its `simulations/`."""
    run_directory = directory.resolve().parent if directory.resolve().name == SIMULATION_DIRECTORY else directory
    results_path = run_directory / RESULTS_FILE
    return results_path if results_path.is_file() and (run_directory / SIMULATION_DIRECTORY).is_dir() else None


def convert_run(document: object, location: str, path: Path) -> Iterator[LogEntry]:
    """Yield the simulations of a run.

    Args:
        document: The run. Without `simulations`, they are read from the directory beside `path`.
        location: Where `document` is, for error messages.
        path: The file that holds `document`.

    Raises:
        InputError: If the run or a simulation is invalid, or a simulation's file is missing.
    """
    with convert_validation_errors(location, "tau2-bench run"):
        run = _Run.model_validate(document)
        briefs = {str(task.get("id")): "\n\n".join(_flatten_scenario(task.get("user_scenario"))) for task in run.tasks}
    if run.simulations is None:
        simulations = _read_simulation_files(run, path.parent / SIMULATION_DIRECTORY, location)
    else:
        simulations = iterate_with_locations(location, run.simulations)
    for simulation_location, simulation in simulations:
        entry = convert_simulation(simulation, simulation_location, run.policy)
        yield entry._replace(policy=run.llm, domain=run.domain, brief=briefs.get(str(entry.task)) or None)


def convert_simulation(document: object, location: str, domain_policy: str | None = None) -> LogEntry:
    """Convert one simulation, or raise `InputError` with `location` if it is invalid."""
    with convert_validation_errors(location, "tau2-bench episode"):
        simulation = _Simulation.model_validate(document)
    messages = simulation.messages or _merge_ticks(simulation.ticks or ())
    if system_prompt := simulation.policy or domain_policy:
        messages = [make_text_message("system", system_prompt), *messages]
    labels = make_labels(
        "tau2-bench's grader",
        passed=is_passing_reward(simulation.reward),
        state=simulation.state_passed,
        original={"reward_info": simulation.reward_info},
    )
    return LogEntry(
        "tau2-bench",
        messages,
        labels,
        task=simulation.task_id,
        trial=simulation.trial,
        ended=simulation.termination_reason,
    )


def _read_simulation_files(run: _Run, directory: Path, location: str) -> Iterator[tuple[str, object]]:
    files = sorted(file for file in directory.glob("*.json") if not file.name.startswith("."))
    missing_ids = {entry.id for entry in run.simulation_index or ()} - {file.stem for file in files}
    if missing_ids:
        raise InputError(f"{location} lists the simulation {min(missing_ids)!r}, which is not in {directory.name}/")
    for file in files:
        yield from read_documents(file, json.loads)


def _merge_ticks(ticks: Iterable[_Tick]) -> list[Message]:
    """Return the messages of a full-duplex simulation, with each speaker's consecutive chunks joined."""
    messages: list[Message] = []
    for tick in ticks:
        for role, text, calls, results in (
            ("assistant", tick.agent_text, tick.agent_tool_calls, tick.agent_tool_results),
            ("user", tick.user_text, tick.user_tool_calls, tick.user_tool_results),
        ):
            if text and messages and messages[-1].role == role and messages[-1].content:
                messages[-1].content += text
            elif text:
                messages.append(make_text_message(role, text))
            if calls:
                messages.append(Message.model_validate({"role": role, "tool_calls": calls}))
            messages += results
    return messages


def _flatten_scenario(scenario: object) -> Iterator[str]:
    """Yield `name: text` for each string in a nested `user_scenario`."""
    if not isinstance(scenario, dict):
        return
    for name, value in scenario.items():
        if isinstance(value, str):
            yield f"{name.replace('_', ' ')}: {value.strip()}"
        else:
            yield from _flatten_scenario(value)
