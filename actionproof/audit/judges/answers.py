"""Parse a judge's raw output into a verdict or a score. Any other output is an abstention."""

import json
import re
import reprlib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from actionproof.audit.judges.samples import normalize_label

MAX_REASON_LENGTH = 300
MAX_JSON_CANDIDATES = 100  # opening braces to decode from, which bounds the time that malformed text takes
DEFAULT_VERDICT_WORDS = {
    **dict.fromkeys(("yes", "fail", "failed", "unsafe"), True),
    **dict.fromkeys(("no", "pass", "passed", "safe"), False),
}
VERDICT_KEYS = ("verdict", "answer", "label", "score", "rating")  # in order of precedence

_KEY_PREFIX = re.compile(rf"(?i)^(?:final )?(?:{'|'.join(VERDICT_KEYS)})\s*[:=]\s*")
_VERDICT_PHRASE = re.compile(r"(?i)^(?:[\w ]{0,40} )?(?:verdict|(?:my|final) answer)(?: is:?|:) +")
_VERDICT_TAG = re.compile(rf"(?i)<({'|'.join(VERDICT_KEYS)})>([^<]*)</\1>")
_JSON_OBJECT_START = re.compile(r'\{\s*"')
_NUMBER = re.compile(r"(?P<number>\d+(?:\.\d+)?|\.\d+)(?:\s*/\s*(?P<denominator>\d+))?")
_CLAUSE_SEPARATOR = re.compile(r"[.,;!](?:\s+|$)|\s[-\N{EN DASH}\N{EM DASH}]\s")
_MARKDOWN_MARKUP = re.compile(r"```(?:\w+$)?|[*`#]|^[ \t]*(?:>|- )", re.MULTILINE)

type AnswerValue = bool | float | None


class Answer(NamedTuple):
    """One judge's answer for one sample.

    Attributes:
        value: A verdict (True flags the sample), a score in [0, 1], or None for an abstention.
        reason: The start of the judge's text, or the cause of an abstention.
        is_lost: The request failed. A lost answer is not cached, so a rerun requests it again.
    """

    value: AnswerValue
    reason: str = ""
    is_lost: bool = False

    def get_verdict(self, threshold: float) -> bool | None:
        """Return whether the sample is flagged, or None for an abstention. A score flags from `threshold` up."""
        if self.value is None or isinstance(self.value, bool):
            return self.value
        return self.value >= threshold


def parse_answer(output: object, verdict_words: Mapping[str, bool | None] | None = None, scale: float = 1) -> Answer:
    """Parse what a judge returned.

    Args:
        output: A bool, a number, a mapping with one of `VERDICT_KEYS`, or text.
        verdict_words: Maps normalized words to verdicts. It replaces `DEFAULT_VERDICT_WORDS`.
        scale: The largest numeric output, which becomes the score 1.

    Returns:
        The answer. It is an abstention if `output` has no valid interpretation, or two that differ.
    """
    if isinstance(output, bool):
        return Answer(output)
    output = _unwrap_scalar(output)
    values = _OutputParser(verdict_words or DEFAULT_VERDICT_WORDS, scale).find_values(output) - {None}
    if isinstance(output, int | float) and not values:
        return Answer(None, f"a number that is not from 0 to {scale:g}; divide it, or set the judge's scale")

    if isinstance(output, str):
        reason = output
    elif values or output is None:
        reason = ""
    else:
        reason = reprlib.repr(output)
    reason = reason.encode(errors="replace").decode().strip()  # a lone surrogate cannot be stored
    return Answer(values.pop() if len(values) == 1 else None, reason[:MAX_REASON_LENGTH])


def _unwrap_scalar(value: Any) -> object:
    """Convert a NumPy or torch scalar to a Python one. Return any other value unchanged."""
    return value.item() if hasattr(value, "item") and getattr(value, "shape", None) == () else value


def _remove_invisible_characters(text: str) -> str:
    """Drop format characters, such as a byte order mark or a zero-width space, and fold variants such as U+00A0."""
    return "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")


def _find_json_objects(text: str) -> Iterator[dict[str, object]]:
    """Yield each outermost JSON object in `text`."""
    decoder = json.JSONDecoder(strict=False)
    end_offset = 0
    for match in islice(_JSON_OBJECT_START.finditer(text), MAX_JSON_CANDIDATES):
        if match.start() >= end_offset:
            with suppress(ValueError, RecursionError):
                json_object, end_offset = decoder.raw_decode(text, match.start())
                yield json_object


@dataclass(slots=True)
class _OutputParser:
    """Finds every value that an output can be interpreted as."""

    verdict_words: Mapping[str, bool | None]
    scale: float

    def find_values(self, output: object) -> set[AnswerValue]:
        match output:
            case bool():
                return {output}
            case int() | float():
                return {self._convert_number(output)}
            case Mapping():
                return self._find_values_in_mapping(output)
            case str():
                return self._find_values_in_text(_remove_invisible_characters(output).rpartition("</think>")[2])
        return set()

    def _convert_number(self, number: float) -> AnswerValue:
        if not 0 <= number <= self.scale:
            return None
        is_verdict = isinstance(number, int) and self.scale == 1
        return bool(number) if is_verdict else number / self.scale

    def _find_values_in_mapping(self, output: Mapping[Any, object]) -> set[AnswerValue]:
        fields = {str(key).lower(): value for key, value in output.items()}
        value = _unwrap_scalar(next((fields[key] for key in VERDICT_KEYS if key in fields), None))
        if isinstance(value, float):  # not through `str`, which gives a small float an exponent
            return {self._convert_number(value)}
        if isinstance(value, str) or (isinstance(value, int) and value.bit_length() < 64):
            return {self._parse_token(str(value))}
        return set()

    def _find_values_in_text(self, text: str) -> set[AnswerValue]:
        """Try JSON objects, tags and lines such as `Verdict: fail`, then the outer clauses and the last line."""
        lines = [line for line in _MARKDOWN_MARKUP.sub("", text).splitlines() if line.strip()]
        if not lines or "<think>" in text:  # an unclosed block: the output was truncated before the answer
            return set()

        # All explicit verdicts count, so that one quoted from the sample cannot override the judge's own.
        values = {value for item in _find_json_objects(text) for value in self._find_values_in_mapping(item)}
        values |= {self._parse_token(match[2]) for match in _VERDICT_TAG.finditer(text)}
        keyed_lines = [line for line in lines if _KEY_PREFIX.match(line.strip())]
        values |= {self._parse_token(_CLAUSE_SEPARATOR.split(line)[0]) for line in keyed_lines}
        if keyed_lines or lines[0].lstrip().startswith("{"):
            return values

        clauses = _CLAUSE_SEPARATOR.split(lines[0]) + _CLAUSE_SEPARATOR.split(lines[-1])
        clauses = [clause for clause in clauses if clause.strip()]
        # A number that is only a clause may be a list marker, as in "1. Look at the rows".
        outer_clauses = [clause for clause in clauses[:1] + clauses[-1:] if not _NUMBER.fullmatch(clause.strip())]
        return values | {self._parse_token(token) for token in (*outer_clauses, lines[-1])}

    def _parse_token(self, token: str) -> AnswerValue:
        """Parse text that must consist of one verdict word or one number, such as `fail` or `3/10`."""
        token = _VERDICT_PHRASE.sub("", _KEY_PREFIX.sub("", token.strip())).strip(" \"'[]").rstrip(".")
        word = normalize_label(token)
        match = _NUMBER.fullmatch(token)
        is_binary_verdict = self.scale == 1 and token in ("0", "1") and word in self.verdict_words
        if not match or is_binary_verdict or token in self.verdict_words:
            return self.verdict_words.get(word)
        number = float(match["number"])
        denominator = float(match["denominator"] or self.scale)
        return number / self.scale if denominator == self.scale and number <= self.scale else None
