"""Seeded fuzzing of what the audits parse. Any input gives a sound value or an InputError, and nothing else."""

import csv
import io
import json

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from actionproof.audit.judges import CalibrationSpec, load_campaign, load_samples
from actionproof.audit.judges.answers import parse_answer
from actionproof.audit.outputs.answers import parse_action
from actionproof.audit.outputs.dataset import TaskDataset
from actionproof.audit.outputs.reward import grade_action
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError

quick_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def generate_texts(pieces):
    """Texts made of these pieces, which are joined by `¦`."""
    return st.lists(st.sampled_from(pieces.split("¦")), max_size=16).map("".join)


def generate_documents(keys):
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*keys, "", "yes", "~x", "\0"])
    return st.recursive(
        scalars, lambda children: st.lists(children) | st.dictionaries(st.sampled_from(keys), children), max_leaves=5
    )


@pytest.fixture(scope="module")
def input_path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file"


@quick_settings
@given(
    generate_texts('Verdict: ¦score=¦pass¦fail¦0¦1¦7¦.¦/¦\n¦ ¦{"label": ¦"¦}¦[¦NaN¦</think>¦```¦\ud800¦٣')
    | generate_documents(["score"])
)
@example(10**5000)
@example({"score": 10**5000})
def test_parse_answer_returns_score_or_abstention(answer):
    for scale in (1, 10):
        value, reason, lost = parse_answer(answer, scale=scale)
        assert (value is None or 0 <= value <= 1) and len(reason.encode()) <= 1200 and not lost


@quick_settings
@given(
    generate_texts(
        '{"failure_mode": ¦"correct"¦, "severity": ¦, "findings": ¦, "explanation": ¦NaN¦1e999¦0¦"¦[¦]¦}¦\\ud800¦ '
    )
)
@example('{"failure_mode": "correct", "severity": NaN, "explanation": "\\ud800"}')
@example('{"failure_mode": "correct", "findings": ' + "[" * 5000 + "]" * 5000 + "}")
@example('{"failure_mode": "correct", "findings": ' + "[" * 500 + "]" * 500 + "}")
def test_parse_action_returns_gradable_strict_json(text):
    action = parse_action(text)
    assert 0 <= grade_action(TaskDataset()["full_audit-1"], action).reward <= 1
    assert json.loads(serialize_json(action), parse_constant=pytest.fail) == action


HEADERS = 'prompt,response,label\n¦prompt\tresponse\tlabel\n¦{"prompt": 1, "response": [], "label": '
KEYS = "judges judge audit calibration source columns labels answers fault out label skip".split()


@quick_settings
@given(
    generate_texts(
        "evaluation:¦judges:¦out: ¦fault: ¦\n¦  ¦- ¦[¦]¦{¦}¦&a ¦*a¦<<: ¦? ¦!!bool ¦!!int ¦!!timestamp ¦~x¦2027-13-01¦\0"
    )
    | generate_documents(KEYS).map(lambda part: yaml.dump({"evaluation": {"audit": {"calibration": part}}}))
    | generate_documents(KEYS).map(lambda part: yaml.dump({"evaluation": {"judges": part}, "fault": part}))
)
@example("out: ~nobody-at-all/x")
@example('out: "a\\0b"')
def test_load_campaign_succeeds_or_raises_input_error(input_path, text):
    input_path.write_text(text)
    try:
        campaign = load_campaign(input_path)
    except InputError as error:
        assert str(input_path) in str(error) and "Value error" not in str(error)
    else:
        assert "\0" not in (campaign.audit.out or "")


@quick_settings
@given(generate_texts(HEADERS + '¦a¦1¦0¦,¦\t¦"¦\n¦\r¦\0¦[¦]¦}'))
def test_load_samples_succeeds_or_raises_input_error(input_path, text):
    input_path.write_text(text, newline="")
    try:
        samples = load_samples(CalibrationSpec(source=input_path))
    except InputError as error:
        assert str(input_path) in str(error)
    else:
        assert all(type(labelled.label) is bool and type(labelled.sample.response) is str for labelled in samples)


CELL = generate_texts('a¦é¦ b¦,¦;¦\t¦|¦"¦\n¦\r\n¦\u2028¦prompt').map("x{}".format)


@quick_settings
@given(st.lists(st.tuples(CELL, CELL, st.booleans()), max_size=3), st.sampled_from(",;\t|"), st.booleans())
@example([("x", "x\t\n\t", False)], "\t", False)
def test_load_samples_round_trips_spreadsheet_csv(input_path, rows, separator, is_utf16):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("prompt", "response", "label"), *rows])
    input_path.write_text(text.getvalue(), "utf-16" if is_utf16 else "utf-8-sig", newline="")
    assert [
        (labelled.sample.prompt, labelled.sample.response, labelled.label)
        for labelled in load_samples(CalibrationSpec(source=input_path))
    ] == rows
