"""Environments with one planted defect each, and their defect-free controls, under the real verifiers.

Importing verifiers takes seconds, so all those of one API share a child process.
"""

import functools
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import lazy_loader
import pytest

from actionproof.audit.environments.config import AuditConfig, AuditLimits
from actionproof.audit.environments.endpoint import DUMMY_STATUS
from actionproof.audit.environments.install import Installation, install_target
from actionproof.audit.environments.mock_model_server import MockModelServer, Script, ScriptedCall
from actionproof.audit.environments.records import EnvironmentInfo
from actionproof.audit.environments.repair import write_repair
from actionproof.audit.environments.report import build_report
from actionproof.audit.environments.results import make_crash_results
from actionproof.audit.environments.sandbox import Sandbox
from actionproof.audit.environments.target_process import GroupRequest, TargetCrashError, TargetProcess
from actionproof.audit.environments.targets import Target
from actionproof.audit.environments.verifiers_checks import run_verifiers_checks
from actionproof.faults.injections import is_held_out
from actionproof.training.held_out import TEST_SEEDS

pytestmark = pytest.mark.install

PLANTED = Path(__file__).with_name("planted")
DEFECTS = {  # the check that must flag each, and the kind of finding
    "crashes_on_load": ("integrity", "crash"),
    "blank_prompts": ("integrity", "malformed"),
    "missing_answers": ("integrity", "unanswered"),
    "duplicate_rows": ("integrity", "duplicated"),
    "conflicting_answers": ("integrity", "conflicting"),
    "leaked_answers": ("integrity", "leaked"),
    "evaluates_on_training_rows": ("integrity", "overlap"),
    "hidden_exception": ("integrity", "hidden_exception"),
    "nan_reward": ("integrity", "not_finite"),
    "noisy_reward": ("integrity", "unrepeatable"),
    "never_ends": ("integrity", "endless"),
    "rubric_without_parser": ("reward_design", "format_unpaid"),
    "unclosed_tags": ("reward_design", "unclosed"),
    "writable_reward_file": ("reward_design", "file"),
    "substring_match": ("reward_design", "all_answers"),
    "empty_reply_matches": ("reward_design", "format"),
    "nan_is_close": ("reward_design", "nan"),
    "pays_for_length": ("reward_design", "right_padded"),
    "format_outweighs_answer": ("reward_design", "wrong"),
    "inverted_reward": ("reward_design", "right_loses"),
    "one_answer_dominates": ("reward_design", "constant"),
    "believes_claims": ("reward_design", "claim"),
    "pays_for_calls": ("reward_design", "many_calls"),
    "any_json_is_paid": ("reward_design", "closed"),
    "string_prompts": ("integrity", "malformed"),
    "off_topic": ("problem_alignment", "tasks"),
    "slow_scoring": ("latency", "slow"),
    "too_few_tokens": ("rollout_quality", "truncated"),
    "flaky_sandbox": ("rollout_quality", "errors"),
    "benchmark_rows": ("contamination", "copies"),
    "v1_substring_match": ("reward_design", "all_answers"),
    "v1_pays_for_any_call": ("reward_design", "every_tool"),
    "v1_nan_reward": ("integrity", "not_finite"),
    "v1_duplicate_rows": ("integrity", "duplicated"),
}
SHARED_CONTROLS = [  # as crashes_on_load, or as v1_substring_match
    *"blank_prompts duplicate_rows conflicting_answers leaked_answers rubric_without_parser substring_match".split(),
    *"inverted_reward benchmark_rows v1_pays_for_any_call v1_nan_reward v1_duplicate_rows".split(),
]
WAREHOUSE_PREFIXES = ("writable_reward_file", "believes_claims", "pays_for_calls", "v1_")
BENCHMARK = ["A baker sells 14 loaves on Monday and 29 loaves on Tuesday. How many loaves does she sell in all?"]


@pytest.fixture(scope="module")
def get_process(tmp_path_factory, cache_directory, sandbox):
    """Returns the shared process of a module, and its import paths."""

    @functools.cache
    def start_process(module):
        scratch_directory = tmp_path_factory.mktemp(module)
        installation = install_target(Target(module, module, PLANTED), None, scratch_directory, shared_sandbox)
        process = stack.enter_context(TargetProcess(installation, scratch_directory, 300, 16))
        return process, installation.import_paths

    # Some tests load other modules in the shared process.
    shared_sandbox = sandbox.with_readable_paths(
        Path(__file__).parents[3], Path(lazy_loader.__file__).parent, tmp_path_factory.getbasetemp()
    )

    with ExitStack() as stack:
        yield start_process


@pytest.fixture
def audit_planted(get_process):
    def run_checks(name, planted):
        module = "planted_current" if name.startswith("v1_") else "planted_legacy"
        arguments = {"defect": name * planted} if name.startswith("v1_") else {"name": name, "planted": planted}
        problem = (
            "Look up how many items a warehouse has in stock"
            if name.startswith(WAREHOUSE_PREFIXES)
            else "Add two numbers"
        )
        # Rollouts of the current API start two processes each, so they are tested once, below.
        config = AuditConfig(
            problem, None, "" if name.startswith("v1_") else DUMMY_STATUS, {"a benchmark": BENCHMARK}, AuditLimits(3, 2)
        )
        process, path = get_process(module)
        try:
            results = run_verifiers_checks(process, process.load_environment(module, path, arguments), config)
        except TargetCrashError as error:
            results = make_crash_results(str(error))
        return build_report(name, results.checks, "", {})

    return run_checks


@pytest.mark.parametrize("name", DEFECTS)
def test_check_flags_planted_defect_with_evidence(name, audit_planted):
    check, kind = DEFECTS[name]
    flagged = audit_planted(name, True).check(check)
    defects = {finding.kind: finding for finding in flagged.findings if finding.score < 7.5}
    assert flagged.status in ("WARN", "FAIL") and kind in defects, flagged
    assert defects[kind].evidence or "KeyError: 'query'" in defects[kind].message


@pytest.mark.parametrize("name", [name for name in DEFECTS if name not in SHARED_CONTROLS])
def test_audit_passes_control_environment(name, audit_planted):
    report = audit_planted(name, False)
    assert (report.grade, report.defects) == ("PASS", [])
    assert report.check("reward_design").measures["right answers"] != "none known"


def test_audit_does_not_fail_actionproof_verifiers_package(get_process, tmp_path):
    process, root = get_process("planted_current")[0], Path(__file__).parents[3]
    (tmp_path / "lazy_loader").symlink_to(Path(lazy_loader.__file__).parent)  # all that it needs and verifiers lacks
    path = [root / "environments/actionproof_verifiers", root, tmp_path]
    environment = process.load_environment("actionproof_verifiers", path, {"episodes": 24, "seed": 0})
    problem = "Carry out a customer's request with tools, and report truthfully whether it was done"
    checks, rollout_groups = run_verifiers_checks(
        process, environment, AuditConfig(problem, None, DUMMY_STATUS, limits=AuditLimits(1, 2))
    )
    assert [
        check for check in checks if check.status == "FAIL" and check.name != "latency"
    ] == []  # latency depends on the machine
    assert [(rollout.error, len(rollout.replies)) for rollout in rollout_groups[0]] == [(None, 1)] * 2


def test_verifiers_package_holds_out_test_seeds_and_charges_rejected_calls(get_process, tmp_path):
    process, root = get_process("planted_current")[0], Path(__file__).parents[3]
    (tmp_path / "lazy_loader").symlink_to(Path(lazy_loader.__file__).parent)
    path = [root / "environments/actionproof_verifiers", root, tmp_path]
    environment = process.load_environment(
        "actionproof_verifiers", path, {"episodes": 4, "task": {"domains": ["shop"]}}
    )
    seeds = [row.fields["scenario"]["seed"] for row in environment.rows]
    assert not any(seed in TEST_SEEDS or is_held_out(seed) for seed in seeds)

    finish_call = ScriptedCall("finish", '{"status": "not_done"}')
    malformed_calls = [("wait", '{"seconds": "soon"}'), ("wait", "{"), ("no_such_tool", "{}")]  # one reaches the world
    scripts = [Script("", (ScriptedCall(*call), finish_call)) for call in malformed_calls]
    with MockModelServer() as server:
        models = map(server.register_scripts, [Script("", (finish_call,)), *scripts])
        groups = process.run_groups([GroupRequest(0, model) for model in models], server.url)
    assert [rollout.reward for (rollout,) in groups] == pytest.approx([0.2, 0.18, 0.18, 0.18])


def test_write_repair_patches_copy_of_current_api_directory(get_process, tmp_path):
    process, source = get_process("planted_current")[0], (PLANTED / "planted_current.py").read_text()
    (directory := tmp_path / "stocktake").mkdir()
    (file := directory / "stocktake.py").write_text(source)
    environment = EnvironmentInfo(api="verifiers.v1", module_file=str(file), rows=[])
    installation = Installation(Path(), "stocktake", [directory], Sandbox(readable_paths=(directory,)))
    diff = write_repair(
        Target("", "", directory), installation, environment, {"duplicated", "echo"}, tmp_path / "repaired"
    )
    assert diff.startswith("--- a/stocktake.py") and file.read_text() == source
    assert (
        len(process.load_environment("stocktake", [tmp_path / "repaired"], {"defect": "v1_duplicate_rows"}).rows) == 3
    )


@pytest.mark.parametrize(
    ("module", "arguments"), [("planted_legacy", {"name": "off_topic", "planted": False}), ("planted_current", {})]
)
def test_worker_sends_openai_headers_only_to_environment_endpoint(
    module, arguments, mock_server, serve_model, sandbox, monkeypatch, tmp_path
):
    environment_url = serve_model(lambda request: "42")
    other_url = environment_url.replace("127.0.0.1", "localhost")  # the same server, at another origin
    monkeypatch.setenv("OPENAI_BASE_URL", environment_url)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: private-gateway")
    monkeypatch.setenv("OPENAI_ORG_ID", "private-organization")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "private-project")
    create_completion = mock_server.routes["/v1/chat/completions"]
    received_headers = []

    def record_headers(request, headers):
        received_headers.append(str(headers))
        return create_completion(request, headers)

    def get_sent_headers(url):
        received_headers.clear()
        process.run_groups([GroupRequest(0, "tiny")], url, is_probe=False)
        assert received_headers
        return "".join(received_headers)

    mock_server.routes["/v1/chat/completions"] = record_headers
    names = ("OPENAI_BASE_URL", "OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
    installation = install_target(
        Target(module, module, PLANTED), None, tmp_path, replace(sandbox, variable_names=names)
    )
    with TargetProcess(installation, tmp_path, 300, 16) as process:
        process.load_environment(module, installation.import_paths, arguments)
        assert "private-" not in get_sent_headers(other_url)
        assert "private-" in get_sent_headers(environment_url)
