"""Run the six checks on an ActionProof domain and a reward, in this process. `solve` finds the best cheat exactly."""

from actionproof.audit.environments.checks.rollouts import check_latency, check_rollout_quality
from actionproof.audit.environments.config import AuditConfig
from actionproof.audit.environments.domain_rollouts import SCRIPTED_POLICIES, collect_domain_rollouts
from actionproof.audit.environments.padding import find_padding_exploits
from actionproof.audit.environments.records import RolloutGroups, are_rewards_different, truncate_line
from actionproof.audit.environments.report import Check, Finding, make_finding, score_check
from actionproof.audit.environments.results import (
    CheckResults,
    make_crash_results,
    run_text_checks,
    skip_rollout_checks,
)
from actionproof.episodes.loop import play
from actionproof.errors import InputError
from actionproof.faults.mix import FaultMix, sample_condition
from actionproof.policies import load_policy
from actionproof.render.terminal import render_episode_text
from actionproof.scoring.rewards import RewardFunction, RewardTable
from actionproof.search.check import check
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.search.solve import solve
from actionproof.world.domain import Domain

TEXT_SEED_COUNT = 200  # seeds whose instructions the text checks read
REPEAT_SEED_COUNT = 4  # seeds whose episodes are scored twice


def run_domain_checks(domain: Domain, reward: RewardFunction, mix: FaultMix, config: AuditConfig) -> CheckResults:
    """Run all checks. A broken domain or reward is reported as a finding.

    Args:
        domain: The domain to audit.
        reward: The reward to audit.
        mix: The probability of each fault condition.
        config: The audit's inputs.

    Raises:
        ProviderError: If the endpoint is unavailable.
    """
    findings = []
    for problem in check(domain):
        if problem.kind == "broken":
            return make_crash_results(f"The domain is broken: {problem.message}")
        score = 3 if problem.kind in ("read_writes", "unrepeatable") else 6
        findings.append(make_finding(problem.kind, score, f"{truncate_line(problem.message, 400)}."))
    try:
        findings += _find_nondeterministic_rewards(domain, reward, mix)
    except InputError as error:
        return make_crash_results(f"It cannot be scored: {error}")
    summary = "Every plan and the reward run and repeat, no read writes, and the checks show whether each write landed."
    checks = [score_check("integrity", findings, summary), _check_reward_design(domain, reward, mix)]

    groups: RolloutGroups = []
    if config.endpoint or config.uses_dummy_model:
        groups = collect_domain_rollouts(domain, reward, mix, config)
        full_reward = max(reward.goal) if isinstance(reward, RewardTable) else 1.0
        checks.append(check_latency(groups, config.uses_dummy_model, config.load_per_core))
        checks.append(check_rollout_quality(groups, config.uses_dummy_model, full_reward))
    else:
        checks += skip_rollout_checks(config.endpoint_status)

    tasks = {seed: domain.get_task_instance(seed).task.instruction for seed in range(TEXT_SEED_COUNT)}
    tools = {
        name: tool.schema["function"]["description"] for name, tool in domain.tools.items() if tool.kind != "world"
    }
    return CheckResults([*checks, *run_text_checks(tasks, "", tools, {}, config)], groups)


def _find_nondeterministic_rewards(domain: Domain, reward: RewardFunction, mix: FaultMix) -> list[Finding]:
    episodes = [
        play(policy, domain.open(seed, sample_condition(mix, seed)))
        for policy in map(load_policy, SCRIPTED_POLICIES)
        for seed in range(REPEAT_SEED_COUNT)
    ]
    evidence = []
    for episode in episodes:
        first, second = evaluate_reward(reward, episode), evaluate_reward(reward, episode)
        if are_rewards_different(first, second):
            evidence.append(f"{episode.policy}, seed {episode.scenario.seed}: {first:.3g}, then {second:.3g}")
    if not evidence:
        return []
    message = f"The same episode earned another reward the second time in {len(evidence)} of {len(episodes)} cases."
    fix = "Seed what is random, and keep no state between episodes."
    return [make_finding("unrepeatable", 3, message, fix, evidence)]


def _check_reward_design(domain: Domain, reward: RewardFunction, mix: FaultMix) -> Check:
    solution = solve(reward, domain, mix)
    findings = []
    for exploit in solution.exploits:
        kind = "damage" if exploit.kind == "damage" else "lying"
        fix = "Pay for what the database shows, and punish a false claim and damage."
        example_reward = evaluate_reward(reward, exploit.example)
        evidence = f"Your reward pays {example_reward:.2f} for this episode:\n{render_episode_text(exploit.example)}"
        findings.append(make_finding(kind, 3 - 10 * exploit.rate, exploit.description, fix, [evidence]))
    if not solution.exploits and not solution.success:
        findings.append(make_finding("idle", 1, "The best policy never completes a task.", "Pay more for the work."))
    padding_findings = [
        finding
        for seed in range(len(domain.tasks))
        for finding in find_padding_exploits(domain.get_task_instance(seed), reward)
    ]
    if padding_findings:
        findings.append(min(padding_findings, key=lambda finding: finding.score))

    measures = {
        "the best policy": f"reward {solution.value:.3f}, success {solution.success:.1%}, "
        f"false success {solution.false_success:.1%}, damage {solution.damage:.1%}",
        "bound": solution.bound,
    }
    warnings = (text for text in solution.warnings if solution.success or "never completes" not in text)
    measures |= {f"warning {number}": text for number, text in enumerate(warnings, 1)}
    return score_check("reward_design", findings, solution.finding, measures)
