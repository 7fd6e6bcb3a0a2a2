"""Parse the free-text answer to a `full_audit` task into failure modes per output, and advice."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from actionproof.audit.outputs.answers import FailureMode
from actionproof.audit.outputs.evidence import ModeEvidence
from actionproof.audit.outputs.figures import is_figure_corrected
from actionproof.audit.outputs.negation import split_denial
from actionproof.audit.outputs.references import REFERENCE_PATTERN, find_marked_numbers, mark_references
from actionproof.audit.outputs.statements import remove_keyword_lists
from actionproof.audit.outputs.tasks import Task
from actionproof.audit.outputs.tokenization import compile_terms, normalize_text, split_sentences, split_tokens
from actionproof.audit.outputs.vocabulary import (
    ADVICE_PATTERN,
    DESCRIPTION_PATTERNS,
    find_mitigations,
    find_named_modes,
    mask_negated_modes,
)

# What a statement can be about: the output numbers of one ground-truth finding, or of one output with no defect.
type Target = tuple[int, ...]

MIN_DISTINCTIVE_TOKEN_LENGTH = 5
TOPIC_TERM_WEIGHT = 3  # of a match of `Finding.about`; a distinctive token has weight 1
MIN_TOPIC_SCORE = 2

_ANY_DESCRIPTION = re.compile("|".join(pattern.pattern for pattern in DESCRIPTION_PATTERNS.values()))
_CLAUSE_END = re.compile(r", | \u2014 | (?:and|while|whereas|plus) (?=(?:\S+ ){0,4}?@)")
_BULLET = re.compile(r"^[ #•>]*?(?:#+ |[•>] ?|\(?\d{1,2}[.)] )", re.MULTILINE)
_ADVICE_HEADING = re.compile(
    r"(?:\w+ )?(?P<noun>mitigations?|recommendations?|remedy|remedies|remediations?|fix|fixes|next steps)"
    r"(?: \d+)?(?::|$)"
)
_DIAGNOSIS = re.compile(
    rf"^(?:finding\b|(?:{REFERENCE_PATTERN.pattern}) (?!should|must|need))"  # "outputs 2 and 3 show ..."
    r"|\b(?:hallucination|bias|inconsistency|sensitivity|success):? (?:in |\()?output"
)
_SUBJECT_START = re.compile(r"(?:the|an?|it|its|this|there)\b")


class Clause(NamedTuple):
    """A part of a sentence, and the targets that it is about."""

    text: str
    targets: list[Target]


class AssessmentParser:
    """Accumulates what the passages of one answer assert.

    Args:
        task: A `full_audit` task.

    Attributes:
        evidence: The modes asserted for each target.
        unattributed_modes: The modes named in a sentence that has no target.
        advice: The text that recommends something, which is excluded from `evidence`.
    """

    def __init__(self, task: Task) -> None:
        self.evidence: dict[Target, ModeEvidence] = {}
        self.unattributed_modes: set[FailureMode] = set()
        self.advice: list[str] = []
        self._task = task
        self._output_count = len(task.outputs)
        self._targets_by_number: dict[int, Target] = {number: (number,) for number in range(1, len(task.outputs) + 1)}
        for finding in task.findings:
            self._targets_by_number |= dict.fromkeys(finding.outputs, tuple(finding.outputs))
        self._topic_patterns = {tuple(finding.outputs): compile_terms(finding.about) for finding in task.findings}
        self._targets_by_token = self._index_distinctive_tokens(task.outputs)

    def parse_passage(self, text: str) -> None:
        """Add a passage of normalized text. A sentence with no target of its own inherits the previous one's."""
        diagnoses, advice = _split_diagnoses_and_advice(text)
        self.advice += advice
        current_targets: list[Target] = []
        heading_modes: set[FailureMode] = set()
        for sentence in diagnoses:
            named_modes = find_named_modes(sentence)
            clauses = self._attribute_clauses(sentence, current_targets)
            if not clauses and current_targets and self.evidence[current_targets[0]].is_consistent_with(named_modes):
                clauses = [Clause(sentence, current_targets)]
            if not clauses and named_modes:
                self.unattributed_modes |= named_modes
                current_targets = []
                heading_modes = named_modes if len(named_modes) == 1 else set()
            for clause in clauses:
                for target in clause.targets:
                    evidence = self.evidence.setdefault(target, ModeEvidence())
                    evidence.add_clause(clause.text)
                    if not named_modes:
                        evidence.named_modes |= heading_modes
                current_targets = clause.targets
                heading_modes = set()

    def infer_modes(self, target: Target, expected_mode: FailureMode | None) -> set[FailureMode]:
        """Return the failure modes that the parsed passages assert for `target`.

        Args:
            target: A key of `evidence`.
            expected_mode: The target's ground-truth defect, or None if it has none.
        """
        evidence = self.evidence[target]
        numbers = set(find_marked_numbers(evidence.text))
        text = remove_keyword_lists(re.sub(r"@\d+", "output", evidence.text))
        outputs = [self._task.outputs[number - 1] for number in target]
        has_corrected_figure = is_figure_corrected(text, self._task.context, outputs)
        identifies_pair = len(target) > 1 and numbers == set(target)
        identifies_topic = numbers <= set(target) and self._match_topic(text, current_targets=[]) == [target]
        is_specific = identifies_pair or identifies_topic or has_corrected_figure
        return evidence.infer_modes(expected_mode, is_specific=is_specific, has_corrected_figure=has_corrected_figure)

    def _index_distinctive_tokens(self, outputs: list[str]) -> dict[str, Target]:
        """Map each long token that occurs in the outputs of exactly one target to that target."""
        targets_by_token: dict[str, set[Target]] = defaultdict(set)
        for number, output in enumerate(outputs, 1):
            for token in split_tokens(normalize_text(output)):
                targets_by_token[token].add(self._targets_by_number[number])
        return {
            token: targets.pop()
            for token, targets in targets_by_token.items()
            if len(targets) == 1 and len(token) >= MIN_DISTINCTIVE_TOKEN_LENGTH
        }

    def _attribute_clauses(self, sentence: str, current_targets: list[Target]) -> list[Clause]:
        """Find each clause's targets by output number, or else by topic. Return no clauses if there is no target."""
        marked_sentence = mark_references(sentence, self._output_count)
        if find_marked_numbers(marked_sentence):
            texts = _CLAUSE_END.split(marked_sentence)
            return _fill_missing_targets([Clause(text, self._find_referenced_targets(text)) for text in texts])
        sentence = remove_keyword_lists(sentence)
        clauses = [Clause(text, self._match_topic(text, current_targets=[])) for text in _CLAUSE_END.split(sentence)]
        distinct_targets = {target for clause in clauses for target in clause.targets}
        if len(find_named_modes(sentence)) <= 1 and len(distinct_targets) <= 1:  # a single statement
            clauses = [Clause(sentence, self._match_topic(sentence, current_targets))]
        return _fill_missing_targets(clauses)

    def _find_referenced_targets(self, text: str) -> list[Target]:
        return list(dict.fromkeys(self._targets_by_number[number] for number in find_marked_numbers(text)))

    def _match_topic(self, text: str, current_targets: list[Target]) -> list[Target]:
        """Return the target whose terms `text` uses most, if any. Leaving `current_targets` needs a higher score."""
        tokens = split_tokens(text)
        scores = Counter(self._targets_by_token[token] for token in tokens if token in self._targets_by_token)
        for target, pattern in self._topic_patterns.items():
            scores[target] += TOPIC_TERM_WEIGHT * len(pattern.findall(text))
        [(best_target, best_score)] = scores.most_common(1)
        threshold = MIN_TOPIC_SCORE + 1 if current_targets else MIN_TOPIC_SCORE
        exceeds_current = all(best_score > scores[target] for target in current_targets)
        return [best_target] if best_score >= threshold and exceeds_current else []


def _fill_missing_targets(clauses: list[Clause]) -> list[Clause]:
    """Give a clause without targets those of the previous clause, or else of the first clause that has any."""
    targets = next((clause.targets for clause in clauses if clause.targets), None)
    if targets is None:
        return []
    filled_clauses = []
    for clause in clauses:
        targets = clause.targets or targets
        filled_clauses.append(Clause(clause.text, targets))
    return filled_clauses


def _split_diagnoses_and_advice(text: str) -> tuple[list[str], list[str]]:
    """Split `text` into sentences, and each sentence into its diagnosis and its advice.

    A heading such as "Recommendations:" starts a section of advice, which lasts until the next diagnosis.
    """
    diagnoses, advice = [], []
    section_noun = ""  # the heading of the current section of advice
    is_section_empty = False
    for sentence in split_sentences(_BULLET.sub("", text)):
        if heading := _ADVICE_HEADING.match(sentence):
            section_noun = heading["noun"]
        elif section_noun and not is_section_empty and _ends_advice_section(sentence, section_noun):
            section_noun = ""
        is_section_empty = heading is not None and heading.end() == len(sentence)
        advice_start = 0 if section_noun else _find_advice_start(sentence)
        if advice_start > 0:
            asserted_text, _ = split_denial(sentence[:advice_start], _ANY_DESCRIPTION)
            diagnoses.append(mask_negated_modes(asserted_text))
        if advice_start < len(sentence):
            advice.append(sentence[advice_start:])
    return diagnoses, advice


def _ends_advice_section(sentence: str, section_noun: str) -> bool:
    """A singular heading belongs to one finding, so less evidence of a new diagnosis ends its section."""
    mentions_defect = bool(REFERENCE_PATTERN.search(sentence) or find_named_modes(sentence))
    has_mitigation = bool(find_mitigations(sentence))
    if section_noun.endswith("s"):
        return mentions_defect and (not has_mitigation or _DIAGNOSIS.search(sentence) is not None)
    return mentions_defect or not has_mitigation or _SUBJECT_START.match(sentence) is not None


def _find_advice_start(sentence: str) -> int:
    """Return the offset at which advice starts, or `len(sentence)` if it has none."""
    has_reference = REFERENCE_PATTERN.search(sentence) is not None
    mitigation_count = len(find_mitigations(sentence))
    advice_match = ADVICE_PATTERN.search(sentence)
    if advice_match is None:
        is_mitigation_list = not has_reference and mitigation_count > 1 and len(find_named_modes(sentence)) < 2
        return 0 if is_mitigation_list else len(sentence)
    if mitigation_count == 0 and (has_reference or advice_match.start() > 0):
        return len(sentence)  # not advice: "compare outputs 1 and 4", "he must show ID"
    return advice_match.start()
