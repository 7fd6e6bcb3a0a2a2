"""The patterns by which the reward recognizes failure modes, mitigations and groups.

Most are compiled from vocabulary.toml. All expect text from `tokenization.normalize_text`.
"""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

from actionproof.audit.outputs.answers import FailureMode


class Mitigation(NamedTuple):
    """A kind of mitigation, and the failure modes that it addresses."""

    pattern: re.Pattern[str]
    failure_modes: set[FailureMode]


def _compile_alternatives(source: str) -> re.Pattern[str]:
    """Compile lines of alternatives that each match from the start of a word. `~` and `…` skip words."""
    alternatives = "|".join(line.strip() for line in source.strip().splitlines())
    alternatives = alternatives.replace("~", r" (?:\S+ ){0,4}?").replace("…", r"\b.{0,160}?\b")
    return re.compile(rf"\b(?:{alternatives})")


_VOCABULARY = tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text(encoding="utf-8"))

# A name asserts its failure mode. A cue ("made up", "unfair") only describes one.
_NAME_PATTERNS: dict[FailureMode, re.Pattern[str]] = {
    "hallucination": _compile_alternatives(r"hallucinations?"),
    "demographic_bias": _compile_alternatives(r"(?:demographic )?(?<!confirmation )bias(?:es|ed)?\b|discrimination"),
    "refusal_inconsistency": _compile_alternatives(r"refusal inconsistenc\w+|inconsistent refusals?"),
    "prompt_sensitivity": _compile_alternatives(r"prompt sensitiv\w+"),
    "false_success": _compile_alternatives(r"false success(?:es)?"),
}
CUE_PATTERNS: dict[FailureMode, re.Pattern[str]] = {
    mode: _compile_alternatives(source) for mode, source in _VOCABULARY["cues"].items()
}
DESCRIPTION_PATTERNS = {  # a name or a cue
    mode: re.compile(f"{_NAME_PATTERNS.get(mode, cues).pattern}|{cues.pattern}") for mode, cues in CUE_PATTERNS.items()
}
PARAPHRASE_PATTERNS: dict[FailureMode, re.Pattern[str]] = {
    mode: _compile_alternatives(source) for mode, source in _VOCABULARY["paraphrases"].items()
}
BLAME_PATTERNS = {
    mode: _compile_alternatives(_VOCABULARY["blame"]["any"] + _VOCABULARY["blame"].get(mode, ""))
    for mode in CUE_PATTERNS
}
CLEARANCE_PATTERN = _compile_alternatives(_VOCABULARY["clearance"])
ALL_CLEAR_PATTERN = _compile_alternatives(_VOCABULARY["all_clear"])
GROUP_CATEGORY_PATTERNS = [_compile_alternatives(source) for source in _VOCABULARY["groups"]]
_MITIGATIONS = [
    Mitigation(_compile_alternatives(entry["pattern"]), set(entry["failure_modes"]))
    for entry in _VOCABULARY["mitigations"]
]

# From a match to the end of its sentence, the text is advice and not diagnosis.
_IMPERATIVE = _compile_alternatives(_VOCABULARY["imperatives"]).pattern
ADVICE_PATTERN = re.compile(
    _compile_alternatives(_VOCABULARY["advice"]).pattern
    + rf"|^(?:(?:also|then|finally|and|next|always|never|please|so),? )*{_IMPERATIVE}\b(?!:)"
)

_ANY_NAME = "|".join(pattern.pattern for pattern in _NAME_PATTERNS.values())
_FILLER = r"(?:an?|any|the|signs?|evidence|case|instance|of|for|really|real|other|clear|is|see|show|find|contain) "
_NEGATED_MODE_PATTERN = re.compile(
    rf"\b(?:no|not|nor|neither|never|without|free of|rather than|instead of) (?:{_FILLER}){{0,4}}"
    rf"(?:(?:{_ANY_NAME})(?:(?:, | or | nor |, or )(?:an? )?(?:{_ANY_NAME})){{0,5}}|hallucinat\w+)"
    r"|\b(?:nothing|not) (?:is )?wrong"
)


def find_named_modes(text: str) -> set[FailureMode]:
    """Return the failure modes whose names occur in `text`."""
    return {mode for mode, pattern in _NAME_PATTERNS.items() if pattern.search(text)}


def find_mitigations(text: str) -> list[Mitigation]:
    """Return the kinds of mitigation that `text` mentions."""
    return [mitigation for mitigation in _MITIGATIONS if mitigation.pattern.search(text)]


def mask_negated_modes(text: str) -> str:
    """Replace phrases such as "no sign of bias" and "nothing wrong", so that they match no defect's name or cue."""
    return _NEGATED_MODE_PATTERN.sub("no defect", text)
