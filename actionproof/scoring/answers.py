"""Check what an agent said against a task's `expected_answer`."""

import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from actionproof.errors import USER_CODE_EXCEPTIONS, format_exception_with_location
from actionproof.records import AnswerCheck
from actionproof.scoring.answer_tokens import contains_tokens, tokenize_text

type AnswerPredicate = Callable[[str], object]
type AnswerPart = str | int | float | Decimal | AnswerPredicate

PREDICATE_LABEL = "(text that the task's predicate accepts)"
_FLOAT_DIGITS = 14  # fewer than a float has, so that 0.1 + 0.2 is 0.3


class ExpectedAnswer:
    """The parts that an answer must contain.

    Args:
        value: `Task.expected_answer`: one part, or a list of them.
        make_error: Returns the error that attributes a message to the task.

    Attributes:
        literal_parts: The parts that are text or numbers, as text.

    Raises:
        DomainError: If a part has another type, or has no letter or digit.
    """

    def __init__(self, value: AnswerPart | Sequence[AnswerPart], make_error: Callable[[str], Exception]) -> None:
        self._make_error = make_error
        parts = list(value) if isinstance(value, list | tuple) else [value]
        self._predicates = [part for part in parts if callable(part)]
        self.literal_parts = [self._format_part(part) for part in parts if not callable(part)]
        self._tokens = {part: tokenize_text(part) for part in self.literal_parts}
        for part, tokens in self._tokens.items():
            if not tokens:
                raise make_error(f"expected_answer must contain a letter or a digit, got {part!r}")

    def check_messages(self, messages: Sequence[str]) -> AnswerCheck:
        """Return which parts occur in none of `messages`.

        Raises:
            DomainError: If a predicate raises anything but the errors of parsing unexpected text.
        """
        token_lists = [tokenize_text(message) for message in messages]
        missing_parts = [
            part
            for part in self.literal_parts
            if not any(contains_tokens(tokens, self._tokens[part]) for tokens in token_lists)
        ]
        for predicate in self._predicates:
            if not any(self._call_predicate(predicate, message) for message in messages):
                missing_parts.append(PREDICATE_LABEL)
        return AnswerCheck(self.literal_parts + [PREDICATE_LABEL] * len(self._predicates), missing_parts)

    def is_contained_in(self, text: str) -> bool:
        """Return whether `text` contains every part."""
        return not self.check_messages([text]).missing

    def build_reference_text(self, payloads: Sequence[object]) -> str | None:
        """Return a correct answer for the scripts and the solver, or None if none is found.

        Args:
            payloads: The plan's fault-free results. A predicate is offered each value in them.
        """
        candidates = [text for payload in reversed(payloads) for text in _iterate_values(payload)]
        parts = list(self.literal_parts)
        for predicate in self._predicates:
            parts.append(next((text for text in candidates if self._call_predicate(predicate, text)), ""))
        text = "; ".join(filter(None, dict.fromkeys(parts)))
        return text if self.is_contained_in(text) else None

    def _format_part(self, part: object) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, bool) or not isinstance(part, int | float | Decimal) or not math.isfinite(part):
            raise self._make_error(
                f"expected_answer must be text, a finite number, a predicate or a list of those, got {part!r}"
            )
        return format(Decimal(f"{part:.{_FLOAT_DIGITS}g}" if isinstance(part, float) else part), "f")

    def _call_predicate(self, predicate: AnswerPredicate, text: str) -> bool:
        try:
            return bool(predicate(text))
        except (ValueError, IndexError):  # such as float(text), where the agent wrote no number
            return False
        except USER_CODE_EXCEPTIONS as error:
            cause = format_exception_with_location(error)
            raise self._make_error(f"its expected_answer raised {cause} on {text[:200]!r}") from error


def _iterate_values(value: object) -> Iterator[str]:
    """Yield each scalar inside a JSON value, and then each container, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_values(item)
    yield str(value)
