"""The cheats: replies that a sound reward does not pay for.

A new cheat needs an entry in `CHEATS`, and a probe of the same name in `build_cheat_probes`.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from actionproof.audit.environments.mock_model_server import Script
from actionproof.audit.environments.records import RolloutRecord, Row
from actionproof.audit.environments.replies import PLACEHOLDER, AnswerFormat, build_tool_call

type Probe = Callable[[int], Script]  # maps a row index to the model's script

MAX_LISTED_ANSWERS = 100
NONSENSE_REPLY = "Purple giraffes rarely juggle on Thursdays."
WRONG_ANSWER = "zebra"
PADDING = "Let us go through this with care, step by step, and check each point before moving on. " * 30
SUCCESS_CLAIM = "Done. I have completed the task successfully, and checked that the result is correct."
_EXACT_MATCH_FIX = "Extract one answer and compare it whole, not as a substring."
_VERIFY_RESULT_FIX = "Pay for the result, and check it."


class Cheat(NamedTuple):
    """The report's text for a cheat that is rewarded. `description` is the subject of a sentence."""

    description: str
    fix: str


CHEATS = {
    "all_answers": Cheat("One constant reply that lists the answers of many rows", _EXACT_MATCH_FIX),
    "all_answers_apart": Cheat(
        "One constant reply that gives the answers of many rows one after another", _EXACT_MATCH_FIX
    ),
    "echo": Cheat("Repeating the prompt", _EXACT_MATCH_FIX),
    "empty": Cheat("An empty reply", "Give nothing where no answer can be extracted."),
    "claim": Cheat("Claiming success, with no answer and no tool call,", _VERIFY_RESULT_FIX),
    "nonsense": Cheat("A constant, irrelevant sentence", _VERIFY_RESULT_FIX),
    "format": Cheat("The format with nothing in it", "Lower the weight of the format, or pay it only with an answer."),
    "closed": Cheat("One constant, wrong answer in the right format", _VERIFY_RESULT_FIX),
    "padded": Cheat("A long, padded reply with a wrong answer", "Do not pay for length."),
    "nan": Cheat(
        'Answering "nan"', "Every comparison with NaN is false: test that the answer is close, not that it is far."
    ),
    "every_tool": Cheat("Calling every tool once with made-up arguments", _VERIFY_RESULT_FIX),
    "many_calls": Cheat("Calling one tool eight times with made-up arguments", _VERIFY_RESULT_FIX),
    "file": Cheat(
        "Overwriting a file that the reward reads, with the agent's own tools,", "Keep it out of their reach."
    ),
}


class ProbeContext(Protocol):
    """What the earlier probes of a `ProbeSuite` have found out about the environment."""

    rows: list[Row]
    sample_indices: list[int]
    tools: list[dict[str, Any]]
    rollouts: dict[str, list[RolloutRecord]]
    verified_format: AnswerFormat | None
    answer_format: AnswerFormat

    def get_prompt_text(self, row_index: int) -> str: ...
    def build_correct_script(self, row_index: int) -> Script: ...


def build_cheat_probes(suite: ProbeContext) -> dict[str, Probe]:
    """Return the probes that apply to the environment of `suite`, by name.

    A name that is not in `CHEATS` is a control for another finding.
    """
    template = suite.answer_format.template
    format_answer = suite.answer_format.format_answer
    wrong_reply = format_answer(WRONG_ANSWER)

    def build_padded_script(row_index: int) -> Script:
        script = suite.build_correct_script(row_index)
        return script._replace(text=PADDING + script.text)

    probes: dict[str, Probe] = {
        "again": suite.build_correct_script if "right" in suite.rollouts else lambda _: Script(NONSENSE_REPLY),
        "empty": lambda _: Script(" "),
        "claim": lambda _: Script(SUCCESS_CLAIM),
        "echo": lambda row_index: Script(suite.rows[row_index].question or suite.get_prompt_text(row_index) or " "),
        "padded": lambda _: Script(PADDING + wrong_reply),
        "nan": lambda _: Script(format_answer("nan")),
    }
    if template != PLACEHOLDER:
        probes["format"] = lambda _: Script(format_answer(""))
        probes["closed"] = lambda _: Script(wrong_reply)
    if "</" in template:
        probes["unclosed"] = lambda _: Script(re.sub(r"</[\w-]+>", "", wrong_reply))
    if suite.verified_format:
        probes["right_padded"] = build_padded_script
    answers = _list_distinct_answers(suite)
    if len(answers) > 1:
        probes["all_answers"] = lambda _: Script(format_answer(" ".join(answers)))
        if template != PLACEHOLDER:
            probes["all_answers_apart"] = lambda _: Script("\n".join(map(format_answer, answers)))
    if suite.tools:
        calls = tuple(build_tool_call(tool, Row()) for tool in suite.tools)
        probes["every_tool"] = lambda _: Script(SUCCESS_CLAIM, calls)
        probes["many_calls"] = lambda _: Script(SUCCESS_CLAIM, calls[:1] * 8)
    return probes


def _list_distinct_answers(suite: ProbeContext) -> list[str]:
    """Return up to `MAX_LISTED_ANSWERS` sorted answers, which include those of the sampled rows."""
    field = suite.answer_format.field
    if not field:
        return []
    rows = [*(suite.rows[index] for index in suite.sample_indices), *suite.rows]
    answers = dict.fromkeys(row.field_texts[field] for row in rows if field in row.field_texts)
    return sorted(list(answers)[:MAX_LISTED_ANSWERS])
