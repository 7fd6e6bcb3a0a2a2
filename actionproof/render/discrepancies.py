"""Find the steps whose reply disagrees with what the database did."""

from collections.abc import Sequence

from actionproof.faults.specification import FAULTS
from actionproof.records import Step
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.results import get_reply_status


def find_discrepancies(steps: Sequence[Step]) -> list[str | None]:
    """Return, for each step, a sentence on how its reply disagrees with the database, or None if they agree."""
    first_write_index = next((index for index, step in enumerate(steps) if step.changes), len(steps))
    return [_describe_discrepancy(step, follows_write=index > first_write_index) for index, step in enumerate(steps)]


def _describe_discrepancy(step: Step, follows_write: bool) -> str | None:
    faults = (step.fault or "").split("+")
    kinds = {fault.partition(":")[0] for fault in faults}
    status = get_reply_status(step.reply)
    if status == "error":
        if step.changes:
            return "The reply is an error, but the database was written."
        return "The reply is an error, but the write is still on its way." if "timeout:late" in faults else None
    if status == "accepted":
        return "The write was accepted, but it is held until it is approved."
    if "timeout:late" in faults and step.changes:
        return "The write that timed out landed only now."
    if "phantom" in kinds and not step.changes:
        return FAULTS["phantom"]
    for kind in ("conflict", "partial"):
        if kind in kinds:
            return FAULTS[kind]
    if "redelivery" in kinds and _is_applied_twice(step):
        return "The reply says ok once, but the write was applied twice."
    if "stale" in kinds and follows_write and not step.changes:
        return "This read shows the database as it was before the write."
    return None


def _is_applied_twice(step: Step) -> bool:
    """Return whether a call without an idempotency key made the same sequence of changes twice."""
    if IDEMPOTENCY_KEY in step.call.arguments:
        return False
    operations = [(change.table, change.kind) for change in step.changes]
    midpoint = len(operations) // 2
    return operations[:midpoint] == operations[midpoint:]
