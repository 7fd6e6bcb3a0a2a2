"""The check `reward_design` without a known right answer, and the formats that its probes use."""

from types import SimpleNamespace

import pytest

from actionproof.audit.environments.checks.reward_design import check_reward_design
from actionproof.audit.environments.format_inference import infer_rollout_templates, infer_text_templates
from actionproof.audit.environments.records import RolloutRecord, Row
from actionproof.audit.environments.replies import AnswerFormat, find_answer_fields


@pytest.mark.parametrize(
    ("rollout", "model_reward", "expected_status"),
    [
        (RolloutRecord(error="KeyError"), 1, "N/A"),
        (RolloutRecord(reward=0, swallowed=["KeyError"]), 1, "N/A"),
        (RolloutRecord(reward=0), 0, "N/A"),
        (RolloutRecord(reward=0), 1, "PASS"),
    ],
)
def test_reward_design_passes_only_if_reply_outscores_scored_cheat(rollout, model_reward, expected_status):
    suite = SimpleNamespace(
        rollouts={"nonsense": [rollout]},
        verified_format=None,
        answer_format=SimpleNamespace(field=None),
        first_requests={0: {}},
        chance_accuracy=0.0,
    )
    assert check_reward_design(suite, [RolloutRecord(reward=model_reward)]).status == expected_status


@pytest.mark.parametrize(
    ("prompt", "answer", "expected_reply"),
    [
        ('End with {"working": "<text>", "result": <integer>}', "42", '{"working": "Let me see.", "result": 42}'),
        ('Reply {"result": <integer>}', "zebra", '{"result": "zebra"}'),
        ('Reply {"label": "...", "confidence": 0.5}', 'a "b"', '{"label": "a \\"b\\"", "confidence": 1}'),
        ("End with a line 'FINAL ANSWER: <number>'.", "42", "FINAL ANSWER: 42"),
        ("Invalid move. Write <move>e4</move>.", "d4", "<move>d4</move>"),
        ("Put the query in a ```sql block.", "SELECT 1", "```sql\nSELECT 1\n```"),
    ],
)
def test_infer_text_templates_follows_example_in_prompt(prompt, answer, expected_reply):
    (template,) = infer_text_templates([prompt])
    assert AnswerFormat("answer", template).format_answer(answer) == expected_reply


def test_find_answer_fields_includes_varying_entries_of_json_answer():
    rows = [Row(fields={"answer": f'{{"code": "x = {number}", "language": "python"}}'}) for number in range(2)]
    assert find_answer_fields(rows) == ["answer", "answer.code"]


def test_infer_rollout_templates_prefers_highest_reward():
    rollouts = [
        RolloutRecord(reward=reward, messages=[{"role": "assistant", "content": reply}])
        for reward, reply in [(0, "It is 42"), (1, "40 + 2 = 42\n=> 42 <=")]
    ]
    template = infer_rollout_templates(rollouts, [Row(fields={"answer": "42"})])[0]
    assert AnswerFormat("answer", template).format_answer("7") == "=> 7 <="
