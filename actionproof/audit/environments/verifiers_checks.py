"""Run the six checks on a verifiers environment that is loaded in a target process."""

import random

from actionproof.audit.environments.access import SetupError
from actionproof.audit.environments.checks.integrity import check_integrity
from actionproof.audit.environments.checks.reward_design import check_reward_design
from actionproof.audit.environments.checks.rollouts import check_latency, check_rollout_quality
from actionproof.audit.environments.config import CORE_COUNT, AuditConfig
from actionproof.audit.environments.format_inference import infer_rollout_templates
from actionproof.audit.environments.mock_model_server import MockModelServer
from actionproof.audit.environments.probes import ProbeSuite
from actionproof.audit.environments.records import (
    EnvironmentInfo,
    RolloutGroups,
    RolloutRecord,
    Row,
    compute_mean_reward,
    get_message_text,
    truncate_line,
)
from actionproof.audit.environments.replies import PLACEHOLDER
from actionproof.audit.environments.report import make_finding, score_check, skip_check
from actionproof.audit.environments.results import (
    CheckResults,
    make_crash_results,
    run_text_checks,
    skip_rollout_checks,
)
from actionproof.audit.environments.target_process import GroupRequest, TargetCrashError, TargetProcess


def run_verifiers_checks(process: TargetProcess, environment: EnvironmentInfo, config: AuditConfig) -> CheckResults:
    """Run all checks. A crash of the environment is reported as a finding.

    Args:
        process: The process in which the environment is loaded.
        environment: The result of `process.load_environment`.
        config: The audit's inputs.

    Raises:
        SetupError: If the endpoint, or a service that the environment needs, is unreachable.
        MissingCredentialError: If the environment needs a credential that is unset or rejected.
    """
    if not environment.rows:
        return make_crash_results("It loads, but has no rows.")
    tasks = {index: row.question for index, row in enumerate(environment.rows) if row.question.strip()}
    system_prompt = environment.rows[0].system_prompt
    tools: dict[str, str] = {}
    rollout_groups: RolloutGroups = []
    if environment.needs_container:
        reason = "Its tasks need a container, which the audit does not start."
        checks = [check_integrity(environment, None), skip_check("reward_design", reason), *skip_rollout_checks(reason)]
    else:
        with MockModelServer() as server:
            try:
                suite = ProbeSuite(process, server, environment)
                rollout_checks, rollout_groups = _run_rollout_checks(process, server, environment, suite, config)
                model_rollouts = [rollout for group in rollout_groups for rollout in group if config.endpoint]
                if not suite.verified_format and (templates := infer_rollout_templates(model_rollouts, suite.rows)):
                    suite = ProbeSuite(process, server, environment, templates)
            except TargetCrashError as error:
                return make_crash_results(f"It crashed while scripted replies were played: {error}")
        checks = [check_integrity(environment, suite), check_reward_design(suite, model_rollouts), *rollout_checks]
        # An environment that starts the conversation itself has its prompts only in the requests.
        tasks = tasks or {index: suite.get_prompt_text(index) for index in suite.first_requests}
        request_rows = (Row(prompt=request["messages"]) for request in suite.first_requests.values())
        system_prompt = system_prompt or next(request_rows, Row()).system_prompt
        tools = {tool["name"]: tool.get("description") or "" for tool in suite.tools}
    checks += run_text_checks(tasks, system_prompt, tools, environment.reward_docstrings, config)
    return CheckResults(checks, rollout_groups)


def _run_rollout_checks(
    process: TargetProcess,
    server: MockModelServer,
    environment: EnvironmentInfo,
    suite: ProbeSuite,
    config: AuditConfig,
) -> CheckResults:
    if not config.endpoint and not config.uses_dummy_model:
        return CheckResults(skip_rollout_checks(config.endpoint_status), [])
    try:
        groups = _collect_rollouts(process, server, environment, suite, config)
    except TargetCrashError as error:
        quality = score_check("rollout_quality", [make_finding("crash", 0, f"The rollouts crashed: {error}")], "")
        return CheckResults([skip_check("latency", "The rollouts crashed."), quality], [])

    rollouts = [rollout for group in groups for rollout in group]
    probes_got_replies = any(rollout.replies for rollout in suite.rollouts["nonsense"])
    if config.endpoint and probes_got_replies and all(rollout.error and not rollout.replies for rollout in rollouts):
        cause = truncate_line(rollouts[0].error, 400)
        raise SetupError(f"set-up failed: no rollout got a reply from the endpoint: {cause}")
    if not any(rollout.is_scored for rollout in rollouts) and config.uses_dummy_model and not suite.verified_format:
        return CheckResults(skip_rollout_checks("No reply of the dummy model was scored (see integrity)."), groups)
    if suite.verified_format and suite.verified_format.template in suite.requested_templates:
        _infer_parse_results(rollouts, suite.verified_format.template)
    full_reward = compute_mean_reward(suite.rollouts["right"]) if suite.verified_format else None
    latency = check_latency(groups, config.uses_dummy_model, config.load_per_core)
    return CheckResults([latency, check_rollout_quality(groups, config.uses_dummy_model, full_reward)], groups)


def _collect_rollouts(
    process: TargetProcess,
    server: MockModelServer,
    environment: EnvironmentInfo,
    suite: ProbeSuite,
    config: AuditConfig,
) -> RolloutGroups:
    """Return a group of rollouts for each sampled row, from the cache if it has them."""
    endpoint = config.endpoint
    row_count = len(environment.rows)
    row_indices = random.Random(1).sample(range(row_count), min(row_count, config.limits.task_count))
    rollouts_by_row = {index: cached for index in row_indices if (cached := config.rollout_cache.get_rollouts(index))}

    def select_model(row_index: int) -> str:
        if endpoint:
            return endpoint.model
        return server.register_scripts(suite.build_correct_script(row_index), suite.build_wrong_script(row_index))

    def record_group(group: GroupRequest, rollouts: list[RolloutRecord]) -> None:
        rollouts_by_row[group.row_index] = rollouts
        config.rollout_cache.store_rollouts(group.row_index, rollouts)
        config.on_progress(len(rollouts_by_row), len(row_indices))

    missing_indices = [index for index in row_indices if index not in rollouts_by_row]
    process.run_groups(
        [GroupRequest(index, select_model(index), config.limits.group_size) for index in missing_indices],
        url=endpoint.url if endpoint else server.url,
        api_key=endpoint.api_key if endpoint and "OPENAI_API_KEY" in process.variable_names else "",
        is_probe=False,
        # A verifiers.v1 group plays one rollout at a time, whose processes need a core.
        concurrency=min(CORE_COUNT, 16) if environment.api == "verifiers.v1" else 4,
        on_group_end=record_group,
    )
    return [rollouts_by_row[index] for index in row_indices]


def _infer_parse_results(rollouts: list[RolloutRecord], template: str) -> None:
    """Where no parser has set `parsed`, set it to whether a reply has the marker before the template's answer."""
    marker = template.rpartition("\n")[2].partition(PLACEHOLDER)[0]
    for rollout in rollouts:
        if rollout.parsed is None:
            rollout.parsed = any(marker in get_message_text(reply) for reply in rollout.replies)
