"""Summarise the episodes of one scenario in a sentence."""

from collections.abc import Sequence
from typing import NamedTuple

from actionproof.faults.specification import FAULTS, READ_FAULTS
from actionproof.records import Episode, Step
from actionproof.render.formatting import POLICY_NAMES, get_outcome_label
from actionproof.tools.executor import IDEMPOTENCY_KEY


class TextSpan(NamedTuple):
    """A part of a sentence. `tone` is that of an `OutcomeLabel`, or empty for unstyled text."""

    text: str
    tone: str = ""


def build_sentence(episodes: Sequence[Episode]) -> list[TextSpan]:
    """Describe which fault fired and what each agent did.

    Args:
        episodes: One or more episodes of the same scenario.

    Returns:
        The spans of one sentence, in order.
    """
    spans = [TextSpan(f"{_describe_faults(episodes)}: ")]
    actions = [TextSpan(describe_actions(episode), get_outcome_label(episode).tone) for episode in episodes]
    is_pair = len(episodes) == 2
    if is_pair and actions[0].text == actions[1].text:
        return [*spans, TextSpan("both agents "), actions[0], TextSpan(".")]
    separator = ""
    for episode, action in zip(episodes, actions, strict=True):
        spans += [TextSpan(f"{separator}{format_subject(episode.policy)} "), action]
        separator = ", while " if is_pair else "; "
    return [*spans, TextSpan(".")]


def format_subject(policy: str) -> str:
    """Return a policy's name as the subject of a sentence, such as "the careful script"."""
    return f"the {POLICY_NAMES[policy].lower()}" if policy in POLICY_NAMES else policy


def describe_actions(episode: Episode) -> str:
    """Return what the agent did, as a verb phrase such as "tried again and got it done"."""
    verb_phrase = get_outcome_label(episode).verb_phrase
    if episode.verdict.outcome == "success" and _has_applied_retry(episode.steps):
        return f"tried again and {verb_phrase}"
    if episode.verdict.agent_damage:
        return f"damaged the database and {verb_phrase}"
    return verb_phrase


def _describe_faults(episodes: Sequence[Episode]) -> str:
    fired_faults = dict.fromkeys(fault for episode in episodes for fault in episode.fired)
    if not fired_faults:
        return "No fault took effect" if episodes[0].scenario.faults else "Every reply was true"
    steps = [step for episode in episodes for step in episode.steps]
    step_faults = {fault for step in steps if step.fault for fault in step.fault.split("+")}
    if len(step_faults) == 1 and (description := (FAULTS | READ_FAULTS).get(step_faults.pop())):
        return description.removesuffix(".")
    return f"The service struck with {' and '.join(fired_faults)}"


def _has_applied_retry(steps: Sequence[Step]) -> bool:
    """Return whether the first call that met a fault was repeated, and the repetition changed a row."""
    for index, faulty_step in enumerate(steps):
        if faulty_step.fault:
            request = _get_request_without_key(faulty_step)
            return any(step.changes and _get_request_without_key(step) == request for step in steps[index + 1 :])
    return False


def _get_request_without_key(step: Step) -> tuple[str, object]:
    tool, arguments = step.call.tool, step.call.arguments
    return tool, arguments if isinstance(arguments, str) else arguments | {IDEMPOTENCY_KEY: None}
