"""Replace a training example's words and values with random ones, so that a model must copy them from its context."""

import random
import re
from collections.abc import Callable, Iterable, Sequence

from actionproof.policies import prompt
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.world_tools import WORLD_TOOLS
from actionproof.world.task_instance import TaskInstance

type Substitution = Callable[[str], str]

STEM_REPLACEMENT_RATE = 0.6
VALUE_REPLACEMENT_RATE = 0.4
_NUMERIC_PART_RATE = 0.3  # the probability that one part of a random value is a number

# Text that is the same in every domain. No substring of it is replaced.
_WORLD_SIGNATURES = " ".join(prompt.format_signature(tool.schema) for tool in WORLD_TOOLS.values())
_RESERVED_TEXT = f"{IDEMPOTENCY_KEY} {_WORLD_SIGNATURES} notice stale waited"


def sample_substitution(
    task_instances: Sequence[TaskInstance], vocabulary: Sequence[str], rng: random.Random
) -> Substitution:
    """Sample one consistent replacement of word stems and argument values.

    Args:
        task_instances: The tasks of one training example, all from the same domain.
        vocabulary: The words that replacements are made of.
        rng: The source of randomness.

    Returns:
        A function that applies the replacement to a signature, instruction, call or reply of these tasks.
    """
    value_replacements = {}
    for value in _list_copied_values(task_instances):
        if rng.random() < VALUE_REPLACEMENT_RATE:
            value_replacements[value] = _sample_value(vocabulary, rng)
    stem_replacements = {}
    for stem in _list_replaceable_stems(task_instances):
        if rng.random() < STEM_REPLACEMENT_RATE:
            stem_replacements[stem] = rng.choice(vocabulary)

    # A value matches exactly, as a whole word. A stem matches in any case, at the start of a word.
    value_pattern = rf"\b(?P<value>{_build_alternation(value_replacements)})\b"
    stem_pattern = rf"(?i:(?<![a-z])(?P<stem>{_build_alternation(stem_replacements)}))"
    pattern = re.compile(f"{value_pattern}|{stem_pattern}", re.ASCII)

    def replace_match(match: re.Match[str]) -> str:
        if match["value"]:
            return value_replacements[match["value"]]
        replacement = stem_replacements[match["stem"].lower()]
        return replacement.capitalize() if match["stem"][0].isupper() else replacement

    return lambda text: pattern.sub(replace_match, text)


def _list_copied_values(task_instances: Sequence[TaskInstance]) -> list[str]:
    """Return the distinct string arguments of the plans that appear verbatim in their instruction."""
    values = []
    for task_instance in task_instances:
        for request in task_instance.plan:
            for value in request.parsed_arguments.values():
                if isinstance(value, str) and value in task_instance.task.instruction:
                    values.append(value)
    return [value for value in dict.fromkeys(values) if len(value) > 2 and value not in _RESERVED_TEXT]


def _sample_value(vocabulary: Sequence[str], rng: random.Random) -> str:
    """Return one to three words or numbers, joined by a separator. The result is never purely numeric."""
    part_count = rng.randint(1, 3)
    parts = [
        str(rng.randrange(20)) if rng.random() < _NUMERIC_PART_RATE else rng.choice(vocabulary)
        for _ in range(part_count)
    ]
    value = rng.choice(" -_./:").join(parts)
    if value.isdigit():
        return rng.choice(vocabulary)
    return rng.choice([value, value, value.title()])


def _list_replaceable_stems(task_instances: Sequence[TaskInstance]) -> list[str]:
    """Return the stems of the words in tool names, parameter names and the JSON keys of check replies."""
    tools = task_instances[0].domain.tools.values()
    identifiers = [prompt.format_signature(tool.schema) for tool in tools if tool.kind != "world"]
    for task_instance in task_instances:
        for check in task_instance.checks:
            reply = task_instance.run_request(task_instance.plan_states[-1], check).result.text
            identifiers += re.findall(r'"(\w+)":', reply)
    words = dict.fromkeys(_split_words(" ".join(identifiers)))
    # A stem is a word that does not extend another: of "refund" and "refunded", only "refund".
    stems = [word for word in words if not any(word != other and word.startswith(other) for other in words)]
    protected_words = _find_protected_words(task_instances)
    return [
        stem
        for stem in stems
        if stem not in _RESERVED_TEXT and not any(word.startswith(stem) for word in protected_words)
    ]


def _find_protected_words(task_instances: Sequence[TaskInstance]) -> set[str]:
    """Return the words of planned tool names that their instruction lacks.

    Such an instruction uses a synonym, so only the original word links the tool to the task.
    """
    protected_words = set[str]()
    for task_instance in task_instances:
        instruction = task_instance.task.instruction.lower()
        for request in task_instance.plan:
            protected_words.update(word for word in _split_words(request.tool.name) if word not in instruction)
    return protected_words


def _split_words(text: str) -> list[str]:
    return re.findall("[a-z]{3,}", text.lower())


def _build_alternation(texts: Iterable[str]) -> str:
    """Return a regular expression that matches any of `texts`, longest first, or never matches if there are none."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
