"""Files that release 0.2.0 wrote or read. Every later release must open them whole, so never write them again."""

import json
from pathlib import Path

from actionproof.audit import judges
from actionproof.audit.environments.records import RolloutRecord
from actionproof.audit.environments.render import render_markdown
from actionproof.audit.environments.report import read_report
from actionproof.audit.judges.render import render_report_page
from actionproof.audit.judges.runner import open_answer_cache
from actionproof.audit.outputs.dataset import TaskDataset
from actionproof.audit.outputs.runner import InProcessClient

STORED = Path(__file__).with_name("stored")


def contains_all(actual, expected):
    """Return whether `actual` contains all of `expected`. It may have more keys."""
    if isinstance(expected, dict):
        return all(key in actual and contains_all(actual[key], value) for key, value in expected.items())
    return (
        len(actual) == len(expected) and all(map(contains_all, actual, expected))
        if isinstance(expected, list)
        else actual == expected
    )


def test_stored_environment_report_opens_with_repair_and_rollouts():
    report = read_report(content := (STORED / "environment.json").read_bytes())
    assert contains_all(report.model_dump(mode="json"), json.loads(content)) and "+++ b/sums.py" in render_markdown(
        report
    )
    lines = (STORED / "rollouts.jsonl").read_text().splitlines()
    rollouts = [RolloutRecord.model_validate_json(line).model_dump(mode="json") for line in lines]
    assert len(rollouts) == 2 and contains_all(rollouts, list(map(json.loads, lines)))


def test_stored_judges_report_opens_with_answers():
    report = judges.read_report(STORED / "judges.json")
    assert contains_all(report.model_dump(mode="json"), json.loads((STORED / "judges.json").read_bytes()))
    assert "Lima it is" in render_report_page(report) and "mine.py:judge" in judges.format_report(report)
    answers = open_answer_cache(STORED / "answers.jsonl").stored_results.values()
    assert [answer.value for answer in answers] == [0.9, 0.1]


def test_stored_model_answers_reproduce_reported_scores():
    [row] = json.loads((STORED / "model.json").read_bytes())["results"]
    client = InProcessClient(TaskDataset(STORED / "tasks.json"))
    assert [task["task_id"] for task in client.get_observations(None)] == [row["task_id"]]
    assert contains_all(row, client.score_actions({row["task_id"]: row["action"]})[0]._asdict())
