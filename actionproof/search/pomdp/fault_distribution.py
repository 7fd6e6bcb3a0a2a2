"""A distribution over fault schedules, factored into one conditional distribution per call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from actionproof.faults.specification import CallKind, FaultSchedule


class FaultBranch(NamedTuple):
    """One outcome for the next call: its faults, their probability, and the distribution for the calls after it."""

    faults: FaultSchedule
    probability: float
    next_distribution: FaultDistribution


@dataclass(eq=False, slots=True)
class FaultDistribution:
    """The distribution of the faults on the next write and on the next read, given those so far.

    Equal distributions are interned and compared by identity, so histories with the same future can be merged.
    """

    branches_by_kind: dict[str, tuple[FaultBranch, ...]]  # has only the call kinds for which a fault is left

    def get_branches(self, call_kind: str) -> tuple[FaultBranch, ...]:
        """Return the outcomes for the next call, if it is of `call_kind`."""
        return self.branches_by_kind.get(call_kind) or (FaultBranch((), 1.0, self),)


NO_FAULTS = FaultDistribution({})


def build_fault_distribution(schedule_weights: dict[FaultSchedule, float]) -> FaultDistribution:
    """Return the distribution for the first call.

    Args:
        schedule_weights: The weight of each schedule. The weights need not sum to 1.
    """
    interned_distributions: dict[Hashable, FaultDistribution] = {(): NO_FAULTS}
    # Many orders of reads and writes lead to the same weights.
    distributions_by_weights: dict[Hashable, FaultDistribution] = {}

    def build_distribution(weights: dict[FaultSchedule, float]) -> FaultDistribution:
        weights_key = frozenset(weights.items())
        if weights_key not in distributions_by_weights:
            call_kinds = sorted({fault.call_kind for schedule in weights for fault in schedule})
            branches_by_kind: dict[str, tuple[FaultBranch, ...]] = {
                call_kind: build_branches(weights, call_kind) for call_kind in call_kinds
            }
            # Rounding lets probabilities that differ only by floating-point error share a key.
            key = tuple(
                (call_kind, branch.faults, f"{branch.probability:.12g}", branch.next_distribution)
                for call_kind, branches in branches_by_kind.items()
                for branch in branches
            )
            distribution = FaultDistribution(branches_by_kind)
            distributions_by_weights[weights_key] = interned_distributions.setdefault(key, distribution)
        return distributions_by_weights[weights_key]

    def build_branches(weights: dict[FaultSchedule, float], call_kind: CallKind) -> tuple[FaultBranch, ...]:
        total_weight = sum(weights.values())
        return tuple(
            FaultBranch(faults, sum(later_weights.values()) / total_weight, build_distribution(later_weights))
            for faults, later_weights in sorted(_group_by_next_faults(weights, call_kind).items())
        )

    return build_distribution(schedule_weights)


def _group_by_next_faults(
    weights: dict[FaultSchedule, float], call_kind: CallKind
) -> dict[FaultSchedule, dict[FaultSchedule, float]]:
    """Map the faults on the next call of `call_kind` to the weights of the others, renumbered from the call after."""
    groups: dict[FaultSchedule, dict[FaultSchedule, float]] = defaultdict(lambda: defaultdict(float))
    for schedule, weight in weights.items():
        next_faults, later_faults = [], []
        for fault in schedule:
            if fault.call_kind != call_kind:
                later_faults.append(fault)
            elif fault.call_number == 1:
                next_faults.append(fault)
            else:
                later_faults.append(fault._replace(call_number=fault.call_number - 1))
        groups[tuple(sorted(next_faults))][tuple(later_faults)] += weight
    return groups
