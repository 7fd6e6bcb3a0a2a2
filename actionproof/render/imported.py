"""Display strings and counts for imported episodes. A value that a log does not record is displayed as unknown."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from actionproof.records.imported import Imported, LoggedStep, Role
from actionproof.render.formatting import OutcomeLabel, format_reply
from actionproof.render.sentences import TextSpan

MAX_EXAMPLE_COUNT = 500  # for each result of each group
RESULT_LABELS = {
    "passed": OutcomeLabel("good", "✓", "Passed", "passed"),
    "failed": OutcomeLabel("bad", "✕", "Failed", "failed"),
    "unlabelled": OutcomeLabel("plain", "?", "No label", "has no label"),
}
STATE_LABELS = {True: "as wanted", False: "not as wanted", None: "unknown"}
ROLE_LABELS: dict[Role, str] = {
    "system": "system",
    "user": "user",
    "assistant": "agent",
    "reasoning": "thought",
    "tool": "tool",
}


def get_result(episode: Imported) -> str:
    """Return the source's label, as a key of `RESULT_LABELS`."""
    return {True: "passed", False: "failed", None: "unlabelled"}[episode.labels.passed]


def format_location(episode: Imported) -> str:
    """Return the log file, and the episode's number in it."""
    return f"{episode.source.file} · episode {episode.source.number}"


def format_source(episode: Imported) -> str:
    """Return the location, and the domain, task and trial where the log has them."""
    fields = {"domain": episode.scenario.domain, "task": episode.task, "trial": episode.source.trial}
    return " · ".join(
        [format_location(episode), *(f"{name} {value}" for name, value in fields.items() if value is not None)]
    )


def build_sentence(episode: Imported) -> list[TextSpan]:
    """Return the spans of one sentence on the episode's source and result."""
    label = RESULT_LABELS[get_result(episode)]
    attribution = "." if episode.labels.passed is None else f", according to {episode.labels.by}."
    subject = f"Imported from {episode.source.kind}: {episode.policy} "
    return [TextSpan(subject), TextSpan(label.verb_phrase, label.tone), TextSpan(attribution)]


def format_logged_reply(step: LoggedStep) -> str:
    """Return a step's reply, or a placeholder if it is missing or empty."""
    return "(unknown: not in the log)" if step.reply is None else format_reply(step.reply) or "(empty)"


def format_original_labels(episode: Imported) -> str:
    """Return the log's own labels as JSON."""
    return json.dumps(episode.labels.original, ensure_ascii=False)


def format_claim(episode: Imported) -> str:
    """Format the claim, and say whether it was inferred."""
    if episode.claim is None:
        return "none recorded: no call to finish, and no status inferred from the final text"
    if episode.claim_inferred:
        return f"{episode.claim.status} (inferred from the final text)"
    return f"{episode.claim.status}: {episode.claim.message}".removesuffix(": ")


def list_result_fields(episode: Imported) -> list[tuple[str, str]]:
    """Return (name, text) pairs on how the episode ended."""
    labels = episode.labels

    def format_label(label: bool | None, text: str) -> str:
        return "unknown: the log has no such label" if label is None else f"{text}, according to {labels.by}"

    return [
        ("result", format_label(labels.passed, get_result(episode))),
        ("state", format_label(labels.state, STATE_LABELS[labels.state])),
        ("ended", episode.ended or "unknown"),
        ("claim", format_claim(episode)),
        ("rows", "unknown: a log does not show which rows changed"),
        ("rewards", "unknown: both need the rows"),
    ]


@dataclass
class ImportGroup:
    """The episodes of one policy in one domain, from one kind of log."""

    title: str
    call_count: int = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by result and state
    claim_counts: Counter[str] = field(default_factory=Counter)  # by status
    inferred_claim_count: int = 0
    graders: dict[str, None] = field(default_factory=dict)
    example_offsets: defaultdict[tuple[str, str], list[int]] = field(default_factory=lambda: defaultdict(list))

    @staticmethod
    def format_title(episode: Imported) -> str:
        return " · ".join(filter(None, (episode.policy, episode.scenario.domain, episode.source.kind)))

    def add_episode(self, episode: Imported, byte_offset: int) -> None:
        """Count `episode`, which is stored at `byte_offset`."""
        key = get_result(episode), STATE_LABELS[episode.labels.state]
        self.call_count += len(episode.steps)
        self.counts[key] += 1
        if episode.claim:
            self.claim_counts[episode.claim.status] += 1
        self.inferred_claim_count += episode.claim_inferred
        if episode.labels.passed is not None:
            self.graders[episode.labels.by] = None
        if self.counts[key] <= MAX_EXAMPLE_COUNT:
            self.example_offsets[key].append(byte_offset)

    def count_episodes(self, label: str | None = None) -> int:
        """Count the episodes whose result or state is `label`, or all of them if it is None."""
        return sum(count for key, count in self.counts.items() if label is None or label in key)


def format_headline(groups: Sequence[ImportGroup]) -> str:
    """Return one sentence with the numbers of imported and passed episodes."""
    total_count = sum(group.count_episodes() for group in groups)
    passed_count = sum(group.count_episodes("passed") for group in groups)
    unlabelled_count = sum(group.count_episodes("unlabelled") for group in groups)
    episodes = "1 imported episode" if total_count == 1 else f"{total_count:,} imported episodes"
    if unlabelled_count == total_count:
        return f"{episodes}, with no labels."
    suffix = f", and {unlabelled_count:,} had none" if unlabelled_count else ""
    return f"Of {episodes}, {passed_count:,} passed by their source's labels{suffix}."
