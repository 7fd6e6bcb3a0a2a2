"""The results of the six checks, and the steps that domains and verifiers environments share."""

from collections.abc import Mapping
from typing import NamedTuple

from actionproof.audit.environments.config import AuditConfig
from actionproof.audit.environments.records import RolloutGroups
from actionproof.audit.environments.report import CHECK_WEIGHTS, Check, make_finding, score_check, skip_check


class CheckResults(NamedTuple):
    """All six checks, and the rollouts that `latency` and `rollout_quality` measured."""

    checks: list[Check]
    rollout_groups: RolloutGroups


def skip_remaining_checks(reason: str, *completed_checks: Check) -> CheckResults:
    """Return results in which each check other than `completed_checks` is N/A for `reason`."""
    completed_names = {check.name for check in completed_checks}
    skipped_checks = [skip_check(name, reason) for name in CHECK_WEIGHTS if name not in completed_names]
    return CheckResults([*completed_checks, *skipped_checks], [])


def make_crash_results(message: str) -> CheckResults:
    """Return results in which `integrity` fails with `message`, and all other checks are N/A."""
    finding = make_finding("crash", 0, message, "Fix that first: nothing else could be checked.")
    return skip_remaining_checks("Not run: integrity failed.", score_check("integrity", [finding], ""))


def skip_rollout_checks(reason: str) -> list[Check]:
    """Return `latency` and `rollout_quality` as N/A for `reason`."""
    return [skip_check("latency", reason), skip_check("rollout_quality", reason)]


def run_text_checks(
    tasks: Mapping[int, str],
    system_prompt: str,
    tools: Mapping[str, str],
    rewards: Mapping[str, str],
    config: AuditConfig,
) -> list[Check]:
    """Run `problem_alignment` and `contamination`, which need no rollouts. See `check_alignment` for the arguments."""
    if not tasks:
        return [skip_check(name, "No row has a prompt to read.") for name in ("problem_alignment", "contamination")]
    from actionproof.audit.environments.checks.alignment import check_alignment  # slow to import

    alignment = check_alignment(config.problem, tasks, system_prompt, tools, rewards, config.endpoint)
    if not config.corpora:
        return [alignment, skip_check("contamination", "No data was named with --against.")]
    from actionproof.audit.environments.checks.contamination import check_contamination  # slow to import

    return [alignment, check_contamination(tasks, config.corpora)]
