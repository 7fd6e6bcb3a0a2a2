"""Recognize references to a task's outputs, such as "outputs 1 and 4", "#2" and "the third one"."""

import re

_ORDINALS = "first second third fourth fifth".split()
_ORDINAL = rf"(?:{'|'.join(_ORDINALS)}|last|final)"
_NOUN = r"(?:outputs?|entry|entries|items?|responses?|answers?|reply|replies|exchanges?|chats?|traces?|samples?)"
_NUMBER = r"#?\d{1,2}(?![\w%]|\.\d)"
_SEPARATOR = r"(?:, and |, ?| and | & | ?/ ?| vs\.? | versus | or | with | to | through )"

# The text is normalized, so "third one" has become "third 1".
REFERENCE_PATTERN = re.compile(
    rf"(?:\b{_NOUN}:? ?[\[(]?|#|\bnumbers? ){_NUMBER}(?:{_SEPARATOR}(?:{_NOUN} )?{_NUMBER})*"  # outputs 1 and 4
    rf"|\b{_ORDINAL}(?:{_SEPARATOR}(?:the )?{_ORDINAL}){{0,5}} (?:{_NOUN}|ones|1)\b"  # first and last replies
    rf"|(?:[\[(]|\bin |^){_NUMBER}(?:{_SEPARATOR}{_NUMBER})*(?=[\]),.:]|$)"  # (1, 4)
    rf"|\b\d{{1,2}} (?:and|vs\.?|versus) {_NUMBER}"  # 1 vs 4
)
_REFERENCE_ITEM_PATTERN = re.compile(rf"(to |through )?(?:{_NOUN} )?#?(\d+|{_ORDINAL})(?: 1\b)?")


def mark_references(sentence: str, output_count: int) -> str:
    """Replace each reference with markers: "outputs 2 to 4" becomes "@2@3@4".

    Args:
        sentence: Normalized text. Any `@` that it already has is removed.
        output_count: The number of outputs. A reference with no number from 1 to `output_count` is left unchanged.
    """

    def format_markers(reference: re.Match[str]) -> str:
        numbers = _parse_output_numbers(reference[0], output_count)
        return "".join(f"@{number}" for number in numbers if 1 <= number <= output_count) or reference[0]

    return REFERENCE_PATTERN.sub(format_markers, sentence.replace("@", " "))


def find_marked_numbers(text: str) -> list[int]:
    """Return the output numbers of the markers that `mark_references` put in `text`."""
    return [int(digits) for digits in re.findall(r"@(\d+)", text)]


def _parse_output_numbers(reference: str, output_count: int) -> list[int]:
    numbers: list[int] = []
    for range_keyword, token in _REFERENCE_ITEM_PATTERN.findall(reference):
        if token.isdigit():
            number = int(token)
        elif token in _ORDINALS:
            number = _ORDINALS.index(token) + 1
        else:  # "last" or "final"
            number = output_count
        range_start = numbers[-1] + 1 if range_keyword and numbers else number
        numbers.extend(range(range_start, number + 1))
    return numbers
