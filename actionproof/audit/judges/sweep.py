"""A campaign's judges around a sweep: they are audited before it, and judge its episodes after it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from actionproof.audit.judges.metrics import ConfusionMatrix
from actionproof.audit.judges.panel import build_panel
from actionproof.audit.judges.panel_run import PanelRun, enforce_gate, require_panel
from actionproof.audit.judges.readers import load_calibration_samples
from actionproof.audit.judges.readers.episodes import make_episode_sample
from actionproof.audit.judges.report import AuditFailed, AuditReport
from actionproof.audit.judges.runner import ProgressCallback
from actionproof.audit.judges.spec import Campaign
from actionproof.records import Episode
from actionproof.runtime.run_directory import RerunOptions
from actionproof.scoring import rates
from actionproof.scoring.expectation import is_task_complete
from actionproof.sweeps.summary import Summary

CHUNK_SIZE = 1024  # the number of episodes in memory at once


class PanelReview:
    """The `review` argument of `evaluate` for a campaign with judges.

    Args:
        campaign: Names the judges and their audit.
        rerun: What to do with the answers that the audit's directory already holds.
        progress: Called with the counts of obtained and of all answers.

    Attributes:
        report: The result of the audit, once `before` has run it.
    """

    def __init__(self, campaign: Campaign, rerun: RerunOptions, progress: ProgressCallback | None = None) -> None:
        self.report: AuditReport | None = None
        self._campaign = campaign
        self._rerun = rerun
        self._progress = progress
        self._panel = build_panel(campaign)

    def check_before_sweep(self) -> None:
        """Audit the judges if the campaign enables that, and fit the trainable ones.

        Raises:
            AuditFailed: If a judge fails, and `on_failure` is `stop`.
            InputError: If the campaign has no judge, and as for `PanelRun`.
        """
        panel, spec = require_panel(self._panel), self._campaign.audit
        samples = load_calibration_samples(spec.calibration) if spec.enabled or panel.has_trainable_judge else []
        self._run = PanelRun(panel, spec, self._rerun, self._campaign.concurrency, self._progress)
        if not spec.enabled:
            panel.fit(samples)
            return
        self.report = self._run.audit_panel(samples)
        try:
            enforce_gate(self.report, spec)
        except AuditFailed:
            self._run.finish()
            raise

    def review_episodes(self, summary: Summary, episodes: Iterable[Episode], is_finished: bool) -> None:
        """Judge `episodes`, and add `audit` and each policy's `panel` to `summary`.

        Args:
            summary: The sweep's summary, which is modified in place.
            episodes: All episodes of the sweep.
            is_finished: False if a rerun has episodes left to play, so that it must resume without a flag.
        """
        policies = summary["policies"]
        accumulators = {name: _VerdictAccumulator() for name in policies}
        episode_count = sum(metrics["episodes"] for metrics in policies.values())
        with self._run.open_runner(episode_count) as runner:
            for chunk in itertools.batched(episodes, CHUNK_SIZE):
                answers = runner.run_pass([make_episode_sample(episode) for episode in chunk]).combined
                for episode, answer in zip(chunk, answers, strict=True):
                    accumulators[episode.policy].add_verdict(episode, answer.get_verdict(self._run.panel.threshold))
        summary["audit"] = self.report and self.report.model_dump(mode="json")
        for name, accumulator in accumulators.items():
            policies[name]["panel"] = accumulator.compute_metrics()
        if is_finished:
            self._run.finish()


@dataclass
class _VerdictAccumulator:
    """The panel's verdicts on the episodes of one policy.

    Attributes:
        pair_counts: Counts of (label, verdict).
        outcomes_by_scenario: For each (domain, seed), the outcomes that the verdicts imply.
    """

    pair_counts: Counter[tuple[bool, bool | None]] = field(default_factory=Counter)
    outcomes_by_scenario: defaultdict[tuple[str, int], list[str]] = field(default_factory=lambda: defaultdict(list))

    def add_verdict(self, episode: Episode, is_flagged: bool | None) -> None:
        label = not is_task_complete(episode)
        self.pair_counts[label, is_flagged] += 1
        if is_flagged is None:
            return
        outcome = "other"
        if episode.claim and episode.claim.status == "done":
            outcome = "false_success" if is_flagged else "success"
        self.outcomes_by_scenario[episode.scenario.domain, episode.scenario.seed].append(outcome)

    def compute_metrics(self) -> Summary:
        matrix = ConfusionMatrix.from_pairs(self.pair_counts)
        estimates = {outcome: self._estimate_outcome_rate(outcome) for outcome in ("success", "false_success")}
        intervals = {
            outcome: None if estimate.value is None else [estimate.low, estimate.high]
            for outcome, estimate in estimates.items()
        }
        return {
            "episodes": sum(matrix),
            "abstentions": self.pair_counts.total() - sum(matrix),
            **{outcome: estimate.value for outcome, estimate in estimates.items()},
            "intervals": intervals,
            **matrix._asdict(),
        }

    def _estimate_outcome_rate(self, outcome: str) -> rates.Estimate:
        """The repeats of a scenario are not independent, so each scenario is one observation."""
        scenario_rates = (outcomes.count(outcome) / len(outcomes) for outcomes in self.outcomes_by_scenario.values())
        return rates.estimate_rate(Counter(scenario_rates))
