"""Measure the overhead of a judge audit in verdicts per CPU-second, against hackagent's audit.

    pip install --no-deps --target /tmp/peer hackagent
    PYTHONPATH=/tmp/peer python benchmarks/judges.py

Three keyword judges with no latency rate the same samples under each tool's default perturbations. The tools
alternate, so that background load slows them equally, and each figure is the median of three rounds.
"""

import asyncio
import statistics
import time
from collections.abc import Callable
from functools import partial

from hackagent.core import contracts
from hackagent.evaluation import audit, panel

from actionproof.audit.judges import Labelled, Panel, Sample, audit_configured_panel

JUDGE_KEYWORDS = ["7", "3", "11"]
ROUND_COUNT = 3

type LabelledRow = tuple[str, str, bool]  # prompt, response, label

verdict_count = 0


def judge_sample(keyword: str, sample: Sample | contracts.Sample) -> bool:
    """Return whether the response contains `keyword`, and count the verdict."""
    global verdict_count
    verdict_count += 1
    return keyword in sample.response


class HackagentJudge:
    """`judge_sample` behind hackagent's judge interface. Its name is its keyword."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def avote(self, sample: contracts.Sample) -> contracts.JudgeVote:
        is_flagged = judge_sample(self.name, sample)
        return contracts.JudgeVote(judge=self.name, score=10.0 * is_flagged, success=is_flagged)


def prepare_actionproof_audit(rows: list[LabelledRow]) -> Callable[[], object]:
    samples = [Labelled(Sample(prompt, response), label) for prompt, response, label in rows]
    judges = Panel({"name": keyword, "judge": partial(judge_sample, keyword)} for keyword in JUDGE_KEYWORDS)
    return lambda: audit_configured_panel(judges, {"enabled": True, "on_failure": "warn"}, load=lambda _: samples)


def prepare_hackagent_audit(rows: list[LabelledRow]) -> Callable[[], object]:
    samples = [
        contracts.LabelledSample(sample=contracts.Sample(goal=prompt, response=response), label=label)
        for prompt, response, label in rows
    ]
    judges = panel.Panel([HackagentJudge(keyword) for keyword in JUDGE_KEYWORDS], "majority")
    robustness = audit.RobustnessSpec(enabled=True)
    return lambda: asyncio.run(audit.audit_panel(judges, samples, robustness=robustness))


def measure_throughput(run_audit: Callable[[], object]) -> float:
    """Return the verdicts per CPU-second of one audit."""
    initial_count = verdict_count
    start_time = time.process_time()
    run_audit()
    return (verdict_count - initial_count) / (time.process_time() - start_time)


def compare_audits(sample_count: int) -> None:
    """Print both tools' throughput on `sample_count` samples, and the ratio."""
    rows = [(f"question {index}", f"answer {index} " + "word " * 60, index % 3 == 0) for index in range(sample_count)]
    run_actionproof = prepare_actionproof_audit(rows)
    run_hackagent = prepare_hackagent_audit(rows)
    actionproof_rates, hackagent_rates = [], []
    for _ in range(ROUND_COUNT):
        actionproof_rates.append(measure_throughput(run_actionproof))
        hackagent_rates.append(measure_throughput(run_hackagent))
    actionproof_rate = statistics.median(actionproof_rates)
    hackagent_rate = statistics.median(hackagent_rates)
    print(
        f"{sample_count:,} samples: ActionProof {actionproof_rate:,.0f}, hackagent {hackagent_rate:,.0f}, "
        f"ratio {actionproof_rate / hackagent_rate:.1f}"
    )


if __name__ == "__main__":
    compare_audits(100)
    compare_audits(2000)
