"""A sweep's results as plain JSON data: what `summary.json` holds, and what reports and the app draw."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, get_args

from actionproof.faults.specification import format_condition
from actionproof.records import Episode, Outcome
from actionproof.scoring import rates
from actionproof.sweeps.metrics import EpisodeMetrics, MetricsAccumulator, ScenarioResult

type Summary = dict[str, Any]
type Measure = Callable[[EpisodeMetrics], float]
type ScenarioCounts = Counter[tuple[EpisodeMetrics, ...]]  # one policy's repeats of a scenario, by frequency

SUMMARY_FORMAT_VERSION = 1
MAX_LISTED_CAUSES = 5
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome.__value__)
RATES: dict[str, Measure] = {
    "success": lambda episode: episode.outcome == "success",
    "false_success": lambda episode: episode.outcome == "false_success",
    "damage": attrgetter("damage"),
    "agent_damage": attrgetter("agent_damage"),
}
MEASURES: dict[str, Measure] = {
    **RATES,
    "state_reward": attrgetter("state_reward"),
    "ack_reward": attrgetter("ack_reward"),
    "calls": attrgetter("call_count"),
}


def summarise_episodes(episodes: Iterable[Episode]) -> Summary:
    """Return the summary of any episodes, in one pass. A condition is a scenario's faults without their `@n`."""
    accumulator = MetricsAccumulator()
    policies: dict[str, None] = {}
    for episode in episodes:
        scenario = episode.scenario
        condition = format_condition(scenario.faults)
        metrics = EpisodeMetrics.from_episode(episode)
        accumulator.add_episode((scenario.domain, scenario.seed, condition), metrics, episode.usage)
        policies[episode.policy] = None
    results = accumulator.count_results()
    domains = dict.fromkeys(result.domain for result in results)
    conditions = sorted({result.condition for result in results}, key=lambda name: (name != "none", name))
    return build_summary(accumulator, list(policies), list(domains), conditions)


def build_summary(
    accumulator: MetricsAccumulator, policies: Sequence[str], domains: Sequence[str], conditions: Sequence[str]
) -> Summary:
    """Return the figures of each policy and each pair of policies. They do not depend on the order of episodes."""
    results = accumulator.count_results()
    conditions = [*conditions, *sorted({result.condition for result in results}.difference(conditions))]
    return {
        "format": SUMMARY_FORMAT_VERSION,
        "domains": list(domains),
        "conditions": list(conditions),
        "policies": {name: _summarise_policy(name, accumulator, results, domains, conditions) for name in policies},
        "differences": [_compare_policies(*pair, results) for pair in itertools.combinations(policies, 2)],
    }


def _summarise_policy(
    policy: str,
    accumulator: MetricsAccumulator,
    results: Counter[ScenarioResult],
    domains: Sequence[str],
    conditions: Sequence[str],
) -> Summary:
    groups: defaultdict[tuple[str | None, str | None], ScenarioCounts] = defaultdict(Counter)  # by condition, domain
    unfired_counts: Counter[str] = Counter()
    crash_counts: Counter[str] = Counter()
    fired_count = 0
    for result, scenario_count in results.items():
        if not (episodes := result.select_episodes(policy)):
            continue
        groups[None, None][episodes] += scenario_count
        groups[None, result.domain][episodes] += scenario_count
        exposed = tuple(episode for episode in episodes if episode.fault_fired or result.condition == "none")
        unfired_counts[result.condition] += scenario_count * (len(episodes) - len(exposed))
        if exposed:
            groups[result.condition, None][exposed] += scenario_count
            groups[result.condition, result.domain][exposed] += scenario_count
        for episode in episodes:
            fired_count += scenario_count * episode.fault_fired
            if episode.crash:
                crash_counts[episode.crash] += scenario_count

    error_counts, token_counts = accumulator.error_counts[policy], accumulator.token_counts[policy]
    return {
        **_compute_figures(groups[None, None]),
        **_compute_undetermined_figures(policy, results),
        "fired": fired_count,
        "errors": error_counts.total(),
        "error_causes": _rank_causes(error_counts, MAX_LISTED_CAUSES),
        "crashes": crash_counts.total(),
        "crash_causes": _rank_causes(crash_counts, MAX_LISTED_CAUSES),
        "suspect_tasks": accumulator.suspect_task_detectors[policy].list_suspect_tasks(),
        "diagnosis": accumulator.diagnoses[policy].list_habits(),
        "input_tokens": token_counts["input"] / token_counts["episodes"] if token_counts else None,
        "output_tokens": token_counts["output"] / token_counts["episodes"] if token_counts else None,
        "pass_k": _compute_pass_hat_k(groups[None, None]),
        "by_domain": {domain: _compute_figures(groups[None, domain]) for domain in domains},
        "by_fault": {
            condition: {
                **_compute_figures(groups[condition, None]),
                "never_fired": unfired_counts[condition],
                "by_domain": {domain: _compute_figures(groups[condition, domain]) for domain in domains},
            }
            for condition in conditions
        },
    }


def _compute_figures(scenarios: ScenarioCounts) -> Summary:
    outcome_counts = dict.fromkeys(OUTCOMES, 0)
    undetermined_count = 0
    for episodes, scenario_count in scenarios.items():
        for episode in episodes:
            outcome_counts[episode.outcome] += scenario_count
            undetermined_count += scenario_count * bool(episode.undetermined_cause)
    estimates = {}
    for name, measure in MEASURES.items():
        sample: Counter[float] = Counter()
        for episodes, scenario_count in scenarios.items():
            sample[_compute_mean(measure, episodes)] += scenario_count
        estimates[name] = rates.estimate_rate(sample) if name in RATES else rates.estimate_mean(sample)
    return {
        "episodes": sum(outcome_counts.values()),
        **_serialize_estimates(estimates),
        "outcomes": outcome_counts,
        "undetermined_episodes": undetermined_count,
    }


def _compute_undetermined_figures(policy: str, results: Counter[ScenarioResult]) -> Summary:
    """Return the figures that count every attempted episode of `policy`, also those that could not be played."""
    cause_counts: Counter[str] = Counter()
    undetermined_shares: Counter[float] = Counter()
    worst_case_shares: Counter[float] = Counter()
    for result, scenario_count in results.items():
        episodes, lost_count = result.select_episodes(policy), result.lost_policies.count(policy)
        if not (attempt_count := len(episodes) + lost_count):
            continue
        causes = [episode.undetermined_cause for episode in episodes if episode.undetermined_cause]
        causes += ["lost"] * lost_count
        for cause in causes:
            cause_counts[cause] += scenario_count
        false_success_count = sum(episode.outcome == "false_success" for episode in episodes)
        undetermined_shares[len(causes) / attempt_count] += scenario_count
        worst_case_shares[(false_success_count + len(causes)) / attempt_count] += scenario_count
    return {
        "undetermined_rate": _round_figure(rates.estimate_rate(undetermined_shares).value),
        "undetermined_causes": _rank_causes(cause_counts),
        "false_success_upper_bound": _round_figure(rates.estimate_rate(worst_case_shares).high),
    }


def _compute_pass_hat_k(scenarios: ScenarioCounts) -> dict[str, float | None]:
    tallies: Counter[tuple[int, int]] = Counter()  # scenarios by their numbers of successes and of trials
    for episodes, scenario_count in scenarios.items():
        tallies[sum(episode.outcome == "success" for episode in episodes), len(episodes)] += scenario_count
    max_trial_count = max((trial_count for _, trial_count in tallies), default=0)
    rate_by_k = {}
    for k in range(1, max_trial_count + 1):
        sample: Counter[float] = Counter()
        for (success_count, trial_count), scenario_count in tallies.items():
            if trial_count >= k:
                sample[rates.estimate_pass_hat_k(success_count, trial_count, k)] += scenario_count
        rate_by_k[str(k)] = _round_figure(rates.estimate_rate(sample).value)
    return rate_by_k


def _compare_policies(first: str, second: str, results: Counter[ScenarioResult]) -> Summary:
    """Return the figures of `first` minus those of `second`, over the scenarios that both played."""
    samples: dict[str, Counter[float]] = {name: Counter() for name in MEASURES}
    for result, scenario_count in results.items():
        first_episodes, second_episodes = result.select_episodes(first), result.select_episodes(second)
        if first_episodes and second_episodes:
            for name, measure in MEASURES.items():
                difference = _compute_mean(measure, first_episodes) - _compute_mean(measure, second_episodes)
                samples[name][difference] += scenario_count
    estimates = {
        name: rates.estimate_rate_difference(sample) if name in RATES else rates.estimate_mean(sample)
        for name, sample in samples.items()
    }
    paired_count = samples["success"].total()
    return {"first": first, "second": second, "scenarios": paired_count, **_serialize_estimates(estimates)}


def _compute_mean(measure: Measure, episodes: tuple[EpisodeMetrics, ...]) -> float:
    return math.fsum(map(measure, episodes)) / len(episodes)


def _rank_causes(cause_counts: Counter[str], limit: int | None = None) -> dict[str, int]:
    """Return the commonest causes first, with ties in alphabetical order."""
    return dict(sorted(cause_counts.items(), key=lambda item: (-item[1], item[0]))[:limit])


def _serialize_estimates(estimates: dict[str, rates.Estimate]) -> Summary:
    """Return each value under its name, and the intervals under `intervals`."""
    values = {name: _round_figure(estimate.value) for name, estimate in estimates.items()}
    intervals = {
        name: None if estimate.low is None else [_round_figure(estimate.low), _round_figure(estimate.high)]
        for name, estimate in estimates.items()
    }
    return {**values, "intervals": intervals}


def _round_figure(value: float | None) -> float | None:
    return None if value is None else round(value, 12) + 0.0  # adding 0.0 turns -0.0 into 0.0
