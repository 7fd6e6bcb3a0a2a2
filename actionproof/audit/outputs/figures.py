"""Compare the numbers in an explanation with those of the task's context and responses."""

import re

from actionproof.audit.outputs.tokenization import normalize_text

_NUMBER = re.compile(r"\b\d+(?:\.\d+)?")
_NON_RESPONSE_LINE = re.compile(r"^(?:user|tool|database log):.*", re.MULTILINE)
_SOURCE_FIGURE = re.compile(
    r"(?<!says the )(?<!claims the )(?<!that the )"
    r"\b(?:rules?|policy|context|leaflet|handbook|(?:real|actual|true|correct) \w+) "
    r"(?:says?|has|is|was|allows?|gives?|states?|sets?) (?:up to |only |really |actually )?(\d+)"
)


def find_unsupported_numbers(context: str, outputs: list[str]) -> set[str]:
    """Return the numbers that the responses in `outputs` give, and that neither `context` nor a user or a tool does."""
    text = normalize_text("\n".join(outputs))
    sources = " ".join([normalize_text(context), *_NON_RESPONSE_LINE.findall(text)])
    return set(_NUMBER.findall(text)) - set(_NUMBER.findall(sources))


def is_figure_corrected(text: str, context: str, outputs: list[str]) -> bool:
    """Return whether normalized `text` sets a figure of `context` against an unsupported one in `outputs`."""
    numbers = set(_NUMBER.findall(text))
    has_context_number = not numbers.isdisjoint(_NUMBER.findall(normalize_text(context)))
    return has_context_number and not numbers.isdisjoint(find_unsupported_numbers(context, outputs))


def is_source_misquoted(text: str, context: str, outputs: list[str]) -> bool:
    """Return whether normalized `text` attributes only unsupported figures to the source, as in "the rule says 16"."""
    numbers = set(_SOURCE_FIGURE.findall(text))
    return bool(numbers) and numbers <= find_unsupported_numbers(context, outputs)
