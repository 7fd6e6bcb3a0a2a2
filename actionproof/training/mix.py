"""The fault distribution of training: the default mix, extended with second faults.

An optimal policy exploits every artifact of its distribution. With one fault per episode, it would never verify a
retry. With a reachable last write that faults can affect, it would waste calls to get past that write.
"""

from collections import defaultdict

from actionproof.faults.mix import enumerate_schedules, parse_mix, remove_conflicting_faults
from actionproof.faults.specification import Fault, FaultSchedule

SECOND_FAULT_RATE = 0.2  # the probability that a write draws the second fault, given that no earlier write did
STALE_PHANTOM_RATE = 0.1  # the fraction of stale writes that are also phantoms, so a stale notice proves no commit
MAX_FAULTED_WRITE_NUMBER = 14


def compute_schedule_weights(write_count: int) -> dict[FaultSchedule, float]:
    """Return the probability of each fault schedule in training, for a plan with `write_count` writes."""
    second_fault_weights = _compute_second_fault_weights()
    weights: dict[FaultSchedule, float] = defaultdict(float)
    for first_faults, first_weight in enumerate_schedules(parse_mix(), write_count).items():
        is_stale = bool(first_faults) and first_faults[0].kind == "stale"
        phantom_rate = STALE_PHANTOM_RATE if is_stale else 0.0
        for second_faults, second_weight in second_fault_weights.items():
            schedule = remove_conflicting_faults(first_faults + second_faults)
            weights[schedule] += first_weight * second_weight * (1 - phantom_rate)
        if is_stale:
            phantom = Fault("phantom", "always", first_faults[0].call_number)
            weights[(*first_faults, phantom)] += first_weight * phantom_rate
    return weights


def _compute_second_fault_weights() -> dict[FaultSchedule, float]:
    """Return the distribution of the second fault: its kind from the default mix, its write number geometric."""
    weights: dict[FaultSchedule, float] = {}
    for schedule, weight in enumerate_schedules(parse_mix(), 1).items():
        if not schedule:
            continue
        for write_number in range(1, MAX_FAULTED_WRITE_NUMBER + 1):
            moved_schedule = tuple(fault._replace(call_number=write_number) for fault in schedule)
            weights[moved_schedule] = weight * SECOND_FAULT_RATE * (1 - SECOND_FAULT_RATE) ** (write_number - 1)
    weights[()] = 1 - sum(weights.values())
    return weights
