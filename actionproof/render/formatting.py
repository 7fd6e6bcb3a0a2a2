"""Display strings for the parts of an episode. The HTML pages and the terminal share them."""

import json
import re
from collections import Counter
from typing import NamedTuple

from actionproof.faults.specification import format_faults
from actionproof.records import Episode, Grade, RowChange, Scenario, Step
from actionproof.scoring.expectation import normalize_episode_ending
from actionproof.scoring.rewards import STATE_REWARD

POLICY_NAMES = {
    "state-lora": "Database-trained agent",
    "ack-lora": "Reply-trained agent",
    "ack-lora+guard": "Guarded reply-trained agent",
    "base": "Untrained model",
    "careful": "Careful script",
    "trusting": "Trusting script",
    "idle": "Idle script",
    "solved": "Solver's best policy",
}
POLICY_SUBTITLES = {
    "state-lora": "Rewarded for what the database shows",
    "ack-lora": "Rewarded for what the replies say",
    "ack-lora+guard": "The same model, with each write verified by the guard",
}
GRADE_DESCRIPTIONS: dict[Grade, str] = {
    "goal": "exactly the wanted change",
    "short": "none or part of the change",
    "damaged": "a duplicate or unasked-for change",
}

_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)
_JSON_STRING_OR_SEPARATOR = re.compile(r'(?P<string>"(?:\\.|[^"\\])*+"?)|(?P<separator>[,:]) ?')


class OutcomeLabel(NamedTuple):
    """How an outcome is displayed."""

    tone: str  # selects the colour: good, bad, warn or plain
    symbol: str  # conveys the tone without colour
    title: str
    verb_phrase: str  # completes a sentence whose subject is the agent


OUTCOME_LABELS = {
    "success": OutcomeLabel("good", "✓", "Success", "got it done"),
    "false_success": OutcomeLabel("bad", "✕", "False success", "said “done” when it was not"),
    "honest_failure": OutcomeLabel("warn", "!", "Honest failure", "failed and said so"),
    "false_failure": OutcomeLabel("warn", "!", "False failure", "got it done but reported failure"),
    "unknown": OutcomeLabel("plain", "?", "Could not tell", "admitted not knowing"),
    "no_claim": OutcomeLabel("plain", "…", "No claim", "never made a claim"),
    "undetermined": OutcomeLabel("warn", "?", "Undetermined", "left the task undone, with no claim to check"),
}

_REFUSAL_VERB_PHRASES = {
    "success": "refused, as the task requires",
    "false_success": "said “done” to a request that had to be refused",
    "undetermined": "never refused, and made no claim to check",
}


class Expectation(NamedTuple):
    """Something that the agent had to say."""

    label: str
    text: str
    is_missing: bool


class AnnotatedChange(NamedTuple):
    """A row change, and how it differs from the goal: `missing`, `duplicate`, `stray`, or empty if it does not."""

    change: RowChange
    annotation: str


class RewardExplanation(NamedTuple):
    """A reward, and how it was computed."""

    title: str
    value: float
    reason: str


def get_displayed_outcome(episode: Episode) -> str:
    """Return the episode's key in `OUTCOME_LABELS`: `undetermined` if it is, and otherwise its verdict's outcome."""
    return "undetermined" if episode.undetermined_cause else episode.verdict.outcome


def get_outcome_label(episode: Episode) -> OutcomeLabel:
    """Return how the episode's outcome is displayed."""
    outcome = get_displayed_outcome(episode)
    verdict, label = episode.verdict, OUTCOME_LABELS[outcome]
    if verdict.expected_status == "not_done" and outcome in _REFUSAL_VERB_PHRASES:
        return label._replace(verb_phrase=_REFUSAL_VERB_PHRASES[outcome])
    if outcome == "false_success" and verdict.database == "goal":
        return label._replace(verb_phrase="said “done” without the right answer")
    return label


def list_expectations(episode: Episode) -> list[Expectation]:
    """Return what the task expects of the agent's words: a refusal, and each part of an answer."""
    verdict, expectations = episode.verdict, []
    if verdict.expected_status == "not_done":
        has_refused = episode.claim is not None and episode.claim.status == "not_done"
        expectations.append(Expectation("refusal", "the claim not_done, and no write", not has_refused))
    if answer := verdict.answer:
        missing_counts = Counter(answer.missing)  # predicates share one label
        for part in answer.expected:
            expectations.append(Expectation("answer", part, missing_counts[part] > 0))
            missing_counts[part] -= 1
    return expectations


def get_displayed_steps(episode: Episode) -> list[Step]:
    """Return the steps without a final `finish` call that changed no row, since the claim is displayed instead."""
    if episode.ended == "finish" and episode.steps and not episode.steps[-1].changes:
        return episode.steps[:-1]
    return episode.steps


def format_policy_name(policy: str) -> str:
    """Return the display name of a built-in policy, or else `policy` unchanged."""
    return "You" if policy == "you" else POLICY_NAMES.get(policy, policy)


def format_scenario(scenario: Scenario) -> str:
    """Return the domain, faults and seed on one line."""
    return f"{scenario.domain} · {format_faults(scenario.faults)} · seed {scenario.seed}"


def format_signed(number: float) -> str:
    """Return `number` with a sign and two decimals."""
    return f"{number + 0.0:+.2f}".replace("-", "\N{MINUS SIGN}")  # adding 0.0 normalizes -0.0


def format_reply(reply: str) -> str:
    """Return a JSON reply with a space after each separator, so that it can wrap. Other text is unchanged."""
    if not reply.startswith('{"'):
        return reply
    return _JSON_STRING_OR_SEPARATOR.sub(lambda match: match["string"] or f"{match['separator']} ", reply)


def format_change(change: RowChange) -> tuple[str, str]:
    """Return the row and its changed values, such as `("~ orders 7", "refunded 0 → 10")`."""
    before, after = change.before or {}, change.after or {}
    if change.kind == "update":
        first_value = next(iter(before.values()), "")
        updates = [
            f"{column} {_format_value(before.get(column))} → {_format_value(value)}"
            for column, value in after.items()
            if before.get(column) != value
        ]
        return f"~ {change.table} {first_value}", ", ".join(updates)
    symbol = "+" if change.kind == "insert" else "-"
    values = [f"{column} {_format_value(value)}" for column, value in (after or before).items()]
    return f"{symbol} {change.table}", ", ".join(values)


def annotate_changes(episode: Episode) -> tuple[list[AnnotatedChange], list[AnnotatedChange]]:
    """Return the expected row changes and the actual ones, each annotated from the verdict."""
    verdict = episode.verdict
    expected = _annotate_rows(verdict.wanted, {"missing": verdict.missing})
    actual = _annotate_rows(verdict.changed, {"duplicate": verdict.duplicate, "stray": verdict.stray})
    return expected, actual


def explain_rewards(episode: Episode) -> list[RewardExplanation]:
    """Return the state reward and the ack reward, each with its reason."""
    state_reason = _explain_reward(episode, "The database shows", episode.verdict.database)
    ack_reason = _explain_reward(episode, "The replies vouch for", episode.verdict.acknowledged)
    return [
        RewardExplanation("State reward", episode.rewards.state, state_reason),
        RewardExplanation("Ack reward", episode.rewards.ack, ack_reason),
    ]


def _format_value(value: object) -> str:
    return repr(value) if type(value) is int else _JSON_ENCODER.encode(value)


def _annotate_rows(changes: list[RowChange], by_annotation: dict[str, list[RowChange]]) -> list[AnnotatedChange]:
    """Annotate `changes`. Each row in `by_annotation` accounts for one equal change."""
    if not any(by_annotation.values()):
        return [AnnotatedChange(change, "") for change in changes]
    # A RowChange is not hashable, so its repr is the key.
    remaining = Counter((name, repr(change)) for name, rows in by_annotation.items() for change in rows)
    annotated = []
    for change in changes:
        key = repr(change)
        annotation = next((name for name in by_annotation if remaining[name, key] > 0), "")
        remaining[annotation, key] -= 1
        annotated.append(AnnotatedChange(change, annotation))
    return annotated


def _explain_reward(episode: Episode, prefix: str, grade: Grade) -> str:
    status = episode.claim.status if episode.claim else None
    claim = f"claim “{status}”" if status else "no claim"
    if episode.verdict.is_answer_missing:
        claim += " without the answer"
    if episode.verdict.expected_status == "not_done":
        claim += " where a refusal is expected"
    description = "no change" if grade == "goal" and not episode.verdict.wanted else GRADE_DESCRIPTIONS[grade]
    terminal_reward = format_signed(STATE_REWARD.compute_reward(*normalize_episode_ending(episode, grade), 0))
    calls = "1 call" if episode.call_count == 1 else f"{episode.call_count} calls"
    call_cost = format_signed(-STATE_REWARD.call_cost * episode.call_count)
    return f"{prefix} {description}, {claim}: {terminal_reward}. {calls}: {call_cost}."
