"""Enumerate fault schedules, from the fewest faults upwards."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actionproof.errors import InputError
from actionproof.faults.specification import FAULTS, READ_FAULT_KINDS, Fault, FaultSchedule, parse_faults
from actionproof.search.trial_runners import Trial

MAX_SCHEDULES = 5_000_000


class PlayedTrial(NamedTuple):
    """A trial, with the numbers of valid writes and reads in its episode."""

    trial: Trial
    write_count: int
    read_count: int


def parse_candidate_faults(faults: str | Iterable[str] | None) -> list[Fault]:
    """Return the exact faults that `faults` names, or every fault on a write for None.

    Raises:
        InputError: A fault is unknown or has a call number, or there is none.
    """
    names = [faults] if isinstance(faults, str) else list(faults or FAULTS)
    parsed = [fault for name in names for part in name.split("+") for fault in parse_faults(part)]
    for fault in parsed:
        if fault.call_number > 1:
            suffix = "@" if fault.call_kind == "write" else "number"
            raise InputError(f"prove tries each fault on every {fault.call_kind}, so leave out the {suffix} in {fault}")
    if not parsed:
        raise InputError("prove needs a fault to try; for none at all, allow 0 faults")
    return list(dict.fromkeys(variant._replace(call_number=1) for fault in parsed for variant in fault.list_variants()))


def add_read_faults(candidates: list[Fault]) -> list[Fault]:
    """Return the candidates for a task with no write: `candidates`, and each of them that a read can have."""
    read_faults = [fault.move_to_read(1) for fault in candidates if fault.kind in READ_FAULT_KINDS]
    return list(dict.fromkeys([*candidates, *read_faults]))


def extend_trials(played_trials: Iterable[PlayedTrial], candidates: list[Fault], played_count: int) -> list[Trial]:
    """Return each trial with one more fault, on a call that its episode made: no other could fire.

    A fault changes nothing before its own call, so adding the faults of one call kind in order reaches each schedule.

    Args:
        played_trials: The trials to extend.
        candidates: The faults to add. A task with no write also gets those of `add_read_faults`.
        played_count: How many schedules count towards `MAX_SCHEDULES` already.

    Raises:
        InputError: The search would exceed `MAX_SCHEDULES`.
    """
    candidates_without_writes = add_read_faults(candidates)
    extended: dict[Trial, None] = {}  # an ordered set: a read fault and a write fault can be added in either order
    for (task_instance, schedule), write_count, read_count in played_trials:
        task_candidates = candidates if task_instance.write_requests else candidates_without_writes
        write_faults = tuple(fault for fault in schedule if fault.call_kind == "write")
        read_faults = tuple(fault for fault in schedule if fault.call_kind == "read")
        write_candidates = [fault for fault in task_candidates if fault.call_kind == "write"]
        read_candidates = [fault for fault in task_candidates if fault.call_kind == "read"]
        for fault in _iterate_later_faults(write_faults, write_candidates, write_count):
            extended[Trial(task_instance, (*write_faults, fault, *read_faults))] = None
        for fault in _iterate_later_faults(read_faults, read_candidates, read_count):
            extended[Trial(task_instance, (*schedule, fault))] = None
        if played_count + len(extended) > MAX_SCHEDULES:
            raise InputError(f"that is over {MAX_SCHEDULES:,} schedules; allow fewer faults, or name the ones to try")
    return list(extended)


def _iterate_later_faults(schedule: FaultSchedule, candidates: list[Fault], call_count: int) -> Iterator[Fault]:
    """Yield each candidate on each call that comes after the last fault of `schedule`, all of one call kind."""
    last_position = (1, -1)  # of the schedule's last fault: its call number, then its index in `candidates`
    if schedule:
        last_position = (schedule[-1].call_number, candidates.index(schedule[-1]._replace(call_number=1)))
    occupied = {(fault.exclusion_group, fault.call_number) for fault in schedule}
    for call_number in range(last_position[0], call_count + 1):
        for index, fault in enumerate(candidates):
            if (call_number, index) > last_position and (fault.exclusion_group, call_number) not in occupied:
                yield fault._replace(call_number=call_number)
