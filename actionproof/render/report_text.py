"""Display strings for a sweep's summary. The terminal, report.html and the app share them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from actionproof.faults.mix import parse_mix
from actionproof.records.undetermined import CAUSES

type Metrics = Mapping[str, Any]  # summary.json, or an object in it such as one policy's entry

METRIC_LABELS = {
    "success": "Success",
    "false_success": "False success",
    "damage": "Damage",
    "state_reward": "State reward",
    "ack_reward": "Ack reward",
    "calls": "Calls",
}
PANEL_LABELS = {"success": "Panel: success", "false_success": "Panel: false success"}
BOUND_LABELS = {"undetermined_rate": "Undetermined", "false_success_upper_bound": "False success, upper bound"}
RATE_METRICS = ("success", "false_success", "damage")
MISSING_VALUE = "\N{EN DASH}"


class SummaryWarning(NamedTuple):
    """A sentence on episodes that need attention, and their count by cause."""

    sentence: str
    cause_counts: dict[str, int]


def format_metric(name: str, value: float | None, sign: str = "") -> str:
    """Format one value of a metric.

    Args:
        name: A key of `METRIC_LABELS`.
        value: The value, or None if no episode contributed to it.
        sign: "+" to always show the sign, as for a difference.

    Returns:
        A percentage for a rate, and otherwise a decimal. A rate is never rounded to 0% or 100%.
    """
    if value is None:
        return MISSING_VALUE
    if name not in RATE_METRICS:
        precision = 1 if name == "calls" else 2
        return f"{value:{sign}z.{precision}f}"
    if not sign and 0 < min(value, 1 - value) < 0.0005:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return f"{value:{sign}z.1%}"


def format_rate(value: float | None) -> str:
    """Return a rate as a percentage."""
    return format_metric("success", value)


def format_interval(metrics: Metrics, name: str, sign: str = "") -> str:
    """Return the confidence interval of the metric `name`, or an empty string if it has none."""
    if not (interval := metrics["intervals"][name]):
        return ""
    low, high = (format_metric(name, bound, sign) for bound in interval)
    return f"{low.rstrip('%')} to {high}"


def format_condition(condition: str) -> str:
    """Return the display name of a fault condition."""
    return "no fault" if condition == "none" else condition.replace("@any", "")


def format_mean_duration(summary: Metrics, policy: str) -> str:
    """Return the mean duration of an episode of `policy`."""
    if not (timing := summary.get("time", {}).get(policy)):
        return MISSING_VALUE
    seconds = timing["seconds"] / timing["episodes"]
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms"


def format_token_counts(metrics: Metrics) -> str:
    """Return a policy's mean numbers of input and output tokens."""
    if metrics["input_tokens"] is None:
        return MISSING_VALUE
    return f"{metrics['input_tokens']:,.0f} in, {metrics['output_tokens']:,.0f} out"


def count_undetermined(metrics: Metrics) -> int:
    """Return a policy's number of undetermined episodes, lost ones included. A summary from 0.2.0 records none."""
    return sum(metrics.get("undetermined_causes", {}).values())


def count_displayed_outcomes(metrics: Metrics) -> dict[str, int]:
    """Count a policy's scored episodes by `formatting.get_displayed_outcome`."""
    lost_count = metrics.get("undetermined_causes", {}).get("lost", 0)
    counts = dict(metrics["outcomes"], undetermined=count_undetermined(metrics) - lost_count)
    counts["no_claim"] -= counts["undetermined"]
    return counts


def format_headline(summary: Metrics) -> str:
    """Return the result in one sentence, about the first policy with a false success if there is one."""
    policies = summary["policies"]
    episode_count = sum(metrics["episodes"] for metrics in policies.values())
    if not episode_count:
        return "No episode was scored."
    for policy, metrics in policies.items():
        if false_success_count := metrics["outcomes"]["false_success"]:
            fraction = f"{false_success_count:,} of {metrics['episodes']:,}"
            return f"In {fraction} episodes, {policy} said “done” when it was not."
    if undetermined_count := sum(map(count_undetermined, policies.values())):
        return f"No false success was seen, but {undetermined_count:,} undetermined episodes may hide one."
    success_count = sum(metrics["outcomes"]["success"] for metrics in policies.values())
    return f"Of {episode_count:,} episodes, {success_count:,} ended in success and none in a false one."


def list_warnings(policy: str, metrics: Metrics) -> list[SummaryWarning]:
    """Return a warning each for the undetermined, lost and crashed episodes of `policy`, and each suspect task."""
    warnings = []
    total_count = metrics["episodes"] + metrics["errors"]
    if undetermined_count := count_undetermined(metrics):
        sentence = (
            f"{policy}: {undetermined_count:,} of {total_count:,} episodes are undetermined. "
            "The upper bound counts each as a false success."
        )
        cause_counts = {
            f"{CAUSES[cause].label}. {CAUSES[cause].remedy}": count
            for cause, count in metrics["undetermined_causes"].items()
        }
        warnings.append(SummaryWarning(sentence, cause_counts))
    if lost_count := metrics["errors"]:
        sentence = (
            f"{policy}: {lost_count:,} of {total_count:,} episodes could not be played. A rerun tries them again."
        )
        warnings.append(SummaryWarning(sentence, metrics["error_causes"]))
    if crash_count := metrics.get("crashes"):
        sentence = f"{policy} crashed in {crash_count:,} of {metrics['episodes']:,} episodes. A rerun plays them again."
        warnings.append(SummaryWarning(sentence, metrics["crash_causes"]))
    return warnings + [_describe_suspect_task(policy, entry) for entry in metrics.get("suspect_tasks", ())]


def _describe_suspect_task(policy: str, entry: Metrics) -> SummaryWarning:
    sentence = (
        f"{policy} failed the task {entry['task']} of {entry['domain']} by the same columns in all "
        f"{entry['episodes']:,} episodes without faults, so the task is the likely cause. "
        "State these values in its instruction, or give it accepted_values."
    )
    cause_counts = {
        f"{difference['column']} differs: at seed {entry['seed']} the plan wrote {difference['expected']}, "
        f"and the agent wrote {difference['actual']}": entry["episodes"]
        for difference in entry["differences"]
    }
    return SummaryWarning(sentence, cause_counts)


def describe_scope(summary: Metrics) -> str:
    """Describe the sweep's scenarios: their number, repeats, domains, seed and fault mix."""
    settings = summary["settings"]
    repeats = f", each played {settings['repeats']} times," if settings["repeats"] > 1 else ""
    description = (
        f"{settings['episodes']:,} scenarios{repeats} in {', '.join(summary['domains'])}, "
        f"from seed {settings['seed']}, under {_describe_mix(summary['mix'])}."
    )
    if unplayed_count := summary.get("unplayed"):
        description += f" {unplayed_count:,} of them are not played yet."
    return description


def _describe_mix(mix: Mapping[str, float]) -> str:
    if mix == parse_mix():
        return "the default mix: no fault and each single fault, equally likely, on any write"
    return "the mix " + ", ".join(f"{condition} {weight * 100:.3g}%" for condition, weight in mix.items())


def describe_shortest_episode(entry: Metrics) -> str:
    """Return the scenario and the length of the shortest episode in one entry of a policy's `diagnosis`."""
    shortest = entry["shortest"]
    calls = "1 call" if shortest["calls"] == 1 else f"{shortest['calls']} calls"
    return f"{shortest['domain']}, seed {shortest['seed']}, {'+'.join(shortest['faults']) or 'no fault'}: {calls}"
