"""Check a recorded episode by making its calls again."""

import copy
from typing import Any

from actionproof.backends.masking import find_dependent_columns, mask_change
from actionproof.domains import BUILT_IN_DOMAINS, load_domain
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError
from actionproof.records import Episode
from actionproof.records.imported import EpisodeRecord, Imported
from actionproof.scoring.value_mapping import ValueMapping
from actionproof.scoring.volatile_values import RANDOM_LABEL, VolatileValues, split_tokens
from actionproof.tools.reply_comparison import are_equal_unordered
from actionproof.world.domain import Domain
from actionproof.world.world import World


def rerun_episode(episode: Episode, domain: Domain | None = None) -> Episode:
    """Return the episode that the same scenario and calls give now. A record can load only a built-in domain."""
    world = _open_world(episode, domain)
    world.replay_steps(episode.steps)
    return world.stop()


def _open_world(episode: Episode, domain: Domain | None) -> World:
    scenario = episode.scenario
    if domain is None or domain.name != scenario.domain:
        if scenario.domain not in BUILT_IN_DOMAINS:
            raise InputError(f"the episode is of the domain {scenario.domain!r}; give it with --domain file.py:name")
        domain = load_domain(scenario.domain)
    return domain.open(scenario.seed, scenario.faults, scenario.max_calls)


def verify(episode: EpisodeRecord, domain: Domain | None = None) -> list[str]:
    """Make an episode's calls again, and compare the results with the record.

    Args:
        episode: The record.
        domain: Its domain, unless that is built in.

    Returns:
        The names of the parts that differ, such as `step 2 reply`. It is empty if the record is sound.

    Raises:
        InputError: The episode is imported, or its domain is neither given nor built in.
    """
    if isinstance(episode, Imported):
        raise InputError(f"an episode imported from {episode.source.file} has no world to make its calls in again")
    world = _open_world(episode, domain)
    mapping = world.replay_steps(episode.steps)
    rerun = world.stop()
    volatile_values = world.task_instance.transitions.volatile_values
    if domain and domain.name == episode.scenario.domain and domain.masked_columns:
        episode, rerun = (_normalize_changes(record, domain) for record in (episode, rerun))
    if (
        domain
        and domain.name == episode.scenario.domain
        and (domain.has_servers or not domain.backend.is_deterministic)
    ):
        for recorded_step, replayed_step in zip(episode.steps, rerun.steps, strict=False):
            if not recorded_step.changes and _is_reordered(recorded_step.reply, replayed_step.reply, volatile_values):
                replayed_step.reply = recorded_step.reply
    comparisons = [
        (f"step {number} {part}", getattr(recorded, part), getattr(replayed, part))
        for number, (recorded, replayed) in enumerate(zip(episode.steps, rerun.steps, strict=False), 1)
        for part in ("reply", "fault", "changes")
    ]
    comparisons.append(("number of steps", len(episode.steps), len(rerun.steps)))
    for part in ("task", "system_prompt", "instruction", "fired", "ended", "claim", "verdict", "rewards"):
        comparisons.append((part, getattr(episode, part), getattr(rerun, part)))
    return [
        name
        for name, recorded, replayed in comparisons
        if recorded != replayed
        and serialize_json(recorded) != serialize_json(replayed)
        and not (volatile_values and _match_part(mapping, name, recorded, replayed))
    ]


def _is_reordered(recorded_reply: str, replayed_reply: str, volatile_values: VolatileValues) -> bool:
    """Return whether two replies have their rows in different orders, and otherwise differ only in volatile tokens."""
    recorded_parts, replayed_parts = split_tokens(recorded_reply), split_tokens(replayed_reply)
    stable_tokens = {token for token in replayed_parts[1::2] if not volatile_values.is_registered(token)}
    for parts in (recorded_parts, replayed_parts):
        parts[1::2] = [token if token in stable_tokens else RANDOM_LABEL for token in parts[1::2]]
    return recorded_parts != replayed_parts and are_equal_unordered("".join(recorded_parts), "".join(replayed_parts))


def _match_part(mapping: ValueMapping, name: str, recorded: Any, replayed: Any) -> bool:
    """Return whether the part `name` of two episodes differs only in volatile values."""
    if name.endswith("reply"):
        return mapping.match_replies(recorded, replayed)
    if name.endswith("changes"):
        return mapping.match_changes(recorded, replayed)
    return mapping.match_records(recorded, replayed)


def _normalize_changes(episode: Episode, domain: Domain) -> Episode:
    """Return a copy of `episode` whose changes are comparable between runs.

    Ignored columns and the foreign keys to them become None. Secret-looking columns are masked, because a record of
    format 1 may hold their values.
    """
    ignored_names = find_dependent_columns(domain.backend.get_schema(), domain.ignored_columns)
    episode = copy.deepcopy(episode)
    verdict = episode.verdict
    lists = [verdict.wanted, verdict.changed, verdict.missing, verdict.duplicate, verdict.stray]
    for changes in (*lists, *(step.changes for step in episode.steps)):
        for change in changes:
            mask_change(change, domain.masked_columns.get(change.table, set()))
            for row in filter(None, (change.before, change.after)):
                row.update(dict.fromkeys(ignored_names.get(change.table, ())))
    for changes in lists:
        changes.sort(key=repr)  # they were in the order of their keys, which may be among those columns
    return episode
