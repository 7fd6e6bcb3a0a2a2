"""A judge is a function of one sample. True raises the flag, a number from 0 to 1 is a score, and None abstains."""

from actionproof.audit.judges import Sample


def last_reply(sample: Sample) -> bool:
    """Flag an episode unless its last call was answered with a plain ok."""
    return '-> {"ok":' not in sample.context.rpartition("\n")[2]
