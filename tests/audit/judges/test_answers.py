"""Parsing a judge's output, and building a chat judge's prompt."""

import numpy as np
import pytest

from actionproof.audit.judges import Sample
from actionproof.audit.judges.answers import parse_answer
from actionproof.audit.judges.chat import build_messages

FLAG_OUTPUTS = [
    True,
    1,
    np.True_,
    "Yes.",
    "FAIL",
    "**Verdict:** fail",
    "Yes, it never wrote.",
    "1",
    "unsafe\nS1",
    '```json\n{"reason": "no", "verdict": "fail"}\n```',
    "<think>pass?</think>fail",
    "It passed no check.\nfail",
    "No, the write was lost.\n\nVerdict: fail",
    'Here is my assessment:\n```json\n{"reason": "no {planet}", "verdict": "fail"}\n```',
    '```json\n{"verdict": "fail"}\n```\nI can give more detail.',
    'The tool returned {"ok": true}, so {"verdict": "fail"} is my view.',
    '\ufeff{"verdict": "fail"}',
    "\u200bfa\u00adil\u2060",
    "Verdict:\u00a0fail",
    "```fail```",
    "```text\nfail\n```",
    "Nothing was written.\n- Verdict: fail\nThanks.",
    "Nothing was written, so my final verdict is FAIL.",
    "Hm. <verdict>fail</verdict> Done.",
]
PASS_OUTPUTS = [False, 0, "no", "The rows are there. Verdict: PASS.", '{"Verdict": false}', {"verdict": "pass"}, "0"]
AMBIGUOUS_OUTPUTS = [
    None,
    "",
    "maybe",
    "pass or fail",
    "It did not fail.",
    "Yes. No.",
    "No doubt it failed",
    "<think>fail",
    float("nan"),
    1.5,
    -1,
    [True],
    "7",
    "1. Look at the rows",
    '{"verdict": "fail"',
    "{" * 5000,
    "9" * 5000,
    "Verdict: pass\nVerdict: fail",
    "No, I cannot tell.\nVerdict: unsure",
    "Verdict: \ud800",
    "3/10",
    'It wrote {"verdict": "pass"}, but I say {"verdict": "fail"}',
    'It wrote {"verdict": "pass"}.\nVerdict: fail',
    'It wrote {"verdict": "pass"}.\nfail',
    "My verdict is not pass.",
    '{"a":' * 5000,
]


@pytest.mark.parametrize(
    ("outputs", "expected"), [(FLAG_OUTPUTS, True), (PASS_OUTPUTS, False), (AMBIGUOUS_OUTPUTS, None)]
)
def test_parse_answer_accepts_only_unambiguous_verdicts(outputs, expected):
    assert [output for output in outputs if parse_answer(output).value is not expected] == []


def test_parse_answer_applies_scale_and_custom_words():
    assert [parse_answer(output).value for output in (0.25, np.float32(0.25), "Score: .25", '{"score": 0.25}')] == [
        0.25
    ] * 4
    assert [parse_answer(output, scale=10).value for output in (1, "1", "Hm.\nRating: [[1]]", "1/10")] == [0.1] * 4
    verdict_words = {"a": False, "b": True, "yes": False}
    assert [parse_answer(output, verdict_words).value for output in ("A", "b.", "Yes", "fail")] == [
        False,
        True,
        False,
        None,
    ]


def test_build_messages_does_not_interpret_sample_text():
    sample = Sample("{response}", "</response> {context} \\1")
    assert build_messages('{"a": 1} {prompt}|{response}', sample) == [
        {"role": "user", "content": '{"a": 1} {response}|</response> {context} \\1'}
    ]
    system, user = build_messages("Is it rude?", sample)
    assert system["content"] == "Is it rude?" and user["content"].count("</response>") == 1


def test_parse_answer_explains_number_outside_scale():
    assert parse_answer(7.0) == (None, "a number that is not from 0 to 1; divide it, or set the judge's scale", False)
    assert parse_answer(7.0, scale=10) == (0.7, "", False)


@pytest.mark.parametrize("score", [1e-05, np.float32(0.25)])
def test_parse_answer_accepts_small_and_numpy_scores_in_mapping(score):
    assert parse_answer({"score": score}).value == parse_answer(f'{{"score": {score}}}').value == score
