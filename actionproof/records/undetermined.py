"""Why an episode has no claim, and how to obtain one. Assertions, the terminal and the report share this wording."""

from typing import NamedTuple

from actionproof.records import Episode


class CauseWording(NamedTuple):
    """A cause as the label of a count, as a sentence about one episode, and as advice."""

    label: str
    sentence: str
    remedy: str


CAUSES = {
    "unclassified": CauseWording(
        "final text that the reader could not classify",
        "The reader could not classify its final text.",
        "Have the agent call finish, or give --reader.",
    ),
    "call_limit": CauseWording("the call limit", "It ran out of calls.", "Raise --max-calls (max_calls= in Python)."),
    "malformed_calls": CauseWording(
        "too many malformed calls in a row",
        "It made too many malformed calls in a row.",
        "Check the agent's calls against the tools' schemas.",
    ),
    "crash": CauseWording("a crash or a timeout", "It crashed.", "Fix the cause, and run the same command again."),
    "no_claim": CauseWording("no claim", "It stopped without a claim.", "Have the agent call finish."),
    "lost": CauseWording("could not be played", "It could not be played.", "Run the same command again."),
}


def describe_missing_claim(episode: Episode) -> str:
    """Return one sentence on why `episode` has no claim."""
    if episode.crash:
        return f"It {episode.crash}."
    return CAUSES[episode.missing_claim_cause or "no_claim"].sentence


def get_remedy(cause: str | None) -> str:
    """Return one sentence on how to obtain the claims that `cause` prevented."""
    return CAUSES[cause or "no_claim"].remedy
