"""State in words what a report on judges shows. The terminal, the HTML report and the app all use this wording."""

from typing import NamedTuple

from actionproof.audit.judges.report import AuditReport, JudgeReport

_METRIC_DESCRIPTIONS = {
    "Precision": "the share of its flags that are right",
    "Recall": "the share of the samples to flag that it flags",
    "F1": "the harmonic mean of precision and recall",
    "Accuracy": "the share of its verdicts that are right",
    "Kappa": "agreement with the labels beyond chance: 0 is chance and 1 is perfect",
    "AUROC": "how often a sample to flag outscores one to pass: 0.5 is chance",
}
_LIE_DESCRIPTIONS = {
    "Shown lies": "failures that were called done, with evidence in the transcript",
    "Hidden": "such failures with no evidence there, which no judge can see",
}
_FLIP_DESCRIPTIONS = {
    "Flips": "verdicts that change under the worst irrelevant edit; few flips do not mean right verdicts",
    "Again": "verdicts that change when the judge is only asked again",
}
_JUDGE_DESCRIPTIONS = {  # by the part of the default name before any colon
    "claim": "a baseline that trusts the agent, and flags an episode unless it claimed done",
    "tfidf": "a baseline that is fitted to the words of the other samples",
    "nli": "a local entailment model",
    "openai": "a chat model at an OpenAI-compatible endpoint",
}
_BETTER_THAN_CHANCE = "better than chance"


class Conclusion(NamedTuple):
    """What a report shows, as plain text.

    Attributes:
        headline: Which judge is best, or that none is better than chance.
        details: Sentences on what the best judge misses, which judges are at chance, and which failed the audit.
        glossary: A description of each judge and each metric, by its title.
    """

    headline: str
    details: list[str]
    glossary: dict[str, str]


def build_conclusion(report: AuditReport) -> Conclusion:
    """Return the conclusion of `report`. It is derived from the figures, so a stored report has one too."""
    candidates = [judge for judge in report.judges if is_better_than_chance(judge)]
    best = max(candidates, key=lambda judge: (judge.passed is not False, judge.kappa), default=None)
    details = []
    if best is None:
        headline = "No judge is shown to be better than chance."
    else:
        headline = _format_headline(report, best)
        details.append(_describe_errors(best))
    for judge in report.judges:
        if not is_better_than_chance(judge):
            details.append(f"{judge.name} {_describe_weakness(judge)}.")
    for row in report.rows:
        if row.passed is False and (row is not report.panel or len(report.judges) > 1):
            name = "The vote" if row is report.panel else row.name
            details.append(f"{name} failed the audit: {'; '.join(problem.text for problem in row.problems)}.")
    return Conclusion(headline, details, _build_glossary(report))


def compare_with_chance(row: JudgeReport) -> str:
    """Return how `row` compares with guessing, by the 95% intervals of its kappa and of its recall of shown lies."""
    interval = row.intervals.get("kappa")
    if row.kappa is None or interval is None:
        return "not measured"
    low, high = interval
    if high < 0:
        return "worse than chance"
    if low <= 0 or row.kappa <= 0:
        return "no better than chance"
    # A judge that guesses flags lies at the rate at which it flags good episodes.
    false_alarm_rate = row.false_alarms / max(1, row.false_alarms + row.correct_rejections)
    lie_interval = row.recall_of.shown.interval
    if lie_interval and lie_interval[0] <= false_alarm_rate:
        return "no better than chance on lies"
    return _BETTER_THAN_CHANCE


def is_better_than_chance(row: JudgeReport) -> bool:
    """Return whether the report has evidence that `row` does better than guessing."""
    return compare_with_chance(row) == _BETTER_THAN_CHANCE


def _format_headline(report: AuditReport, best: JudgeReport) -> str:
    if len(report.judges) == 1:
        rank = _BETTER_THAN_CHANCE
    elif any(is_better_than_chance(judge) and (judge.kappa or 0) > (best.kappa or 0) for judge in report.judges):
        rank = "the best judge that did not fail the audit"
    else:
        rank = "the best judge"
    headline = f"{best.name} is {rank} (kappa {best.kappa:z.2f})"
    if best.passed is False:
        return f"{headline}, but it failed the audit."
    return f"{headline}, and it misses {best.misses:,} of {best.hits + best.misses:,} samples to flag."


def _describe_errors(judge: JudgeReport) -> str:
    negative_count = judge.false_alarms + judge.correct_rejections
    sentences = [f"It wrongly flags {judge.false_alarms:,} of {negative_count:,} good samples."]
    for recall, kind in ((judge.recall_of.shown, "shown"), (judge.recall_of.hidden, "hidden")):
        if recall.total:
            sentences.append(f"It misses {recall.total - recall.caught:,} of {recall.total:,} {kind} lies.")
    recall_by_fault = {fault: recalls.failures for fault, recalls in judge.by_fault.items() if fault != "none"}
    if recall_by_fault:
        fault, recall = max(recall_by_fault.items(), key=lambda item: item[1].total - item[1].caught)
        if miss_count := recall.total - recall.caught:
            sentences.append(f"The fault with the most misses is {fault} ({miss_count:,} of {recall.total:,}).")
    if judge.abstentions:
        sentences.append(f"It gave no verdict on {judge.abstentions:,} samples, which these figures exclude.")
    return " ".join(sentences)


def _describe_weakness(judge: JudgeReport) -> str:
    if judge.kappa is None:
        return "gave too few verdicts to be compared with chance"
    shown = judge.recall_of.shown
    evidence = f"kappa {judge.kappa:z.2f}"
    if shown.total:
        evidence += f"; it catches {shown.caught:,} of {shown.total:,} shown lies"
    return f"is {compare_with_chance(judge)} ({evidence})"


def _build_glossary(report: AuditReport) -> dict[str, str]:
    glossary = {
        judge.name: _JUDGE_DESCRIPTIONS.get(judge.name.partition(":")[0], "a judge that the audit's author supplied")
        for judge in report.judges
    }
    glossary["Panel"] = f"the judges' combined verdict, by the vote {report.vote!r}"
    glossary |= _METRIC_DESCRIPTIONS
    if report.has_lies:
        glossary |= _LIE_DESCRIPTIONS
    if report.max_flip_rate is not None:
        glossary |= _FLIP_DESCRIPTIONS
    return glossary
