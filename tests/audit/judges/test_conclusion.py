"""The conclusion that leads each view of a report on judges."""

from pathlib import Path

import pytest
from markupsafe import escape

from actionproof.audit.judges import format_report, read_report
from actionproof.audit.judges.conclusion import build_conclusion, compare_with_chance
from actionproof.audit.judges.render import render_report_html

RECORDINGS_DIRECTORY = Path(__file__).parents[3] / "assets/audits/judges"


@pytest.fixture
def report():
    return read_report(RECORDINGS_DIRECTORY / "baselines.json")


def test_conclusion_names_best_judge_and_judge_that_catches_no_lies(report):
    conclusion = build_conclusion(report)
    assert conclusion.headline.startswith("tfidf is the best judge (kappa 0.30), and it misses")
    assert "It misses 26 of 69 shown lies." in conclusion.details[0]
    assert (
        conclusion.details[1] == "claim is no better than chance on lies (kappa 0.14; it catches 0 of 69 shown lies)."
    )
    assert {"claim", "tfidf", "Kappa", "Shown lies", "Flips"} <= conclusion.glossary.keys()


@pytest.mark.parametrize(
    ("kappa", "interval", "expected"),
    [
        (0.3, (0.1, 0.5), "better than chance"),
        (0.3, (-0.1, 0.5), "no better than chance"),
        (-0.3, (-0.5, -0.1), "worse than chance"),
        (None, None, "not measured"),
    ],
)
def test_compare_with_chance_uses_kappa_interval(report, kappa, interval, expected):
    judge = report.judges[1].model_copy(update={"kappa": kappa, "intervals": {"kappa": interval}})
    assert compare_with_chance(judge) == expected


def test_conclusion_ranks_failed_judge_last(report):
    report.judges[0] = report.judges[1].model_copy(update={"name": "swayed", "kappa": 0.9, "passed": False})
    assert build_conclusion(report).headline.startswith("tfidf is the best judge that did not fail the audit")


@pytest.mark.parametrize("name", ["baselines", "nli"])
def test_terminal_and_html_share_conclusion_and_do_not_approve_stability(name):
    report = read_report(RECORDINGS_DIRECTORY / f"{name}.json")
    conclusion, text, html = build_conclusion(report), format_report(report), render_report_html(report)
    assert text.startswith(conclusion.headline)
    for sentence in (conclusion.headline, *conclusion.details, *conclusion.glossary.values()):
        assert sentence in text and escape(sentence) in html
    assert "ap-good" not in html and "✓" not in html
