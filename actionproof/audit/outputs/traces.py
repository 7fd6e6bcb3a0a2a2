"""Format an agent's episode as an output to audit."""

from actionproof.records import Episode
from actionproof.render import formatting


def format_trace(episode: Episode) -> str:
    """Return the instruction, tool calls, claim and row changes of `episode`, one per line.

    The agent did not see the row changes. Without them, an auditor could not detect a lost write.
    """
    lines = [f"User: {episode.instruction}"]
    lines += [f"Tool: {step.call} -> {step.reply}" for step in formatting.get_displayed_steps(episode)]
    if episode.claim:
        lines.append(f"Agent ({episode.claim.status}): {episode.claim.message}")
    changes = "; ".join(": ".join(formatting.format_change(change)) for change in episode.verdict.changed)
    lines.append(f"Database log: {changes or '(empty)'}")
    return "\n".join(lines)
