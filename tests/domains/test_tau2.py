"""The tau2-bench example, on a real checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.tau2 import EXAMPLE_PATH, compare_grades, count_outcomes, load_tau2_domain

RESULTS_DIRECTORY = Path(os.environ.get("ACTIONPROOF_DATA", "-"), "tau2-bench")
requires_checkout = pytest.mark.skipif(
    not os.environ.get("TAU2_BENCH"), reason="needs a checkout of sierra-research/tau2-bench in TAU2_BENCH"
)
parametrize_domains = pytest.mark.parametrize("name", ["retail", "airline"])


def get_data_directory(name):
    return Path(os.environ["TAU2_BENCH"], "data", "tau2", "domains", name)


@requires_checkout
@parametrize_domains
def test_careful_completes_every_task_without_faults(name):
    task_count = len(json.loads((get_data_directory(name) / "tasks.json").read_bytes()))
    outcomes = count_outcomes(load_tau2_domain(name), range(task_count), ["none"])
    assert outcomes["careful"] == {"success": task_count}


@requires_checkout
@parametrize_domains
def test_faults_deceive_trusting_but_not_careful(name):
    outcomes = count_outcomes(load_tau2_domain(name), range(12, 24), ["phantom@any", "partial@any", "redelivery@any"])
    assert outcomes["trusting"]["false_success"] > 0
    assert outcomes["careful"]["false_success"] == 0


@requires_checkout
@parametrize_domains
def test_domain_keeps_policy_and_tool_schemas(name):
    world = load_tau2_domain(name).open()
    assert (get_data_directory(name) / "policy.md").read_text(encoding="utf-8").strip() in world.system_prompt

    toolkit_class = getattr(sys.modules[f"tau2.domains.{name}.tools"], f"{name.title()}Tools")
    schemas = {tool["function"]["name"]: tool["function"] for tool in world.tools}
    for tool in toolkit_class(None).get_tools().values():
        expected = tool.openai_schema["function"]
        for subschema in (expected["parameters"], *expected["parameters"]["properties"].values()):
            del subschema["title"]
        expected["parameters"]["additionalProperties"] = False
        assert schemas[tool.name] == expected


@requires_checkout
@parametrize_domains
def test_state_grade_agrees_with_recorded_db_match(name):
    path = RESULTS_DIRECTORY / f"{name}.json"
    if not path.is_file():
        pytest.skip(f"needs tau2-bench/{name}.json under ACTIONPROOF_DATA")
    simulation_count, differences = compare_grades(path)
    assert simulation_count > 0
    assert differences == []


def test_example_reports_missing_checkout(tmp_path):
    command = [sys.executable, "-m", "actionproof", "check", "--domain", f"{EXAMPLE_PATH}:retail"]
    result = subprocess.run(command, env=os.environ | {"TAU2_BENCH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 2
    assert "set TAU2_BENCH" in result.stderr
