"""Render a report on judges as terminal text and as HTML."""

import sys
from pathlib import Path

from jinja2 import FileSystemLoader
from markupsafe import Markup
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from actionproof.audit.judges.conclusion import build_conclusion, compare_with_chance, is_better_than_chance
from actionproof.audit.judges.report import AuditReport, JudgeReport, RecallStats
from actionproof.render.frame import render_static_report
from actionproof.render.report_text import MISSING_VALUE
from actionproof.render.templating import TEMPLATES
from actionproof.render.text import escape_control_characters

METRIC_TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Accuracy",
    "kappa": "Kappa",
    "auroc": "AUROC",
}
_TEMPLATES = TEMPLATES.overlay(loader=FileSystemLoader(Path(__file__).parent / "templates"))


def format_report(report: AuditReport) -> str:
    """Return `report` as text for a terminal: the conclusion, a table of the judges and their vote, and a glossary."""
    conclusion = build_conclusion(report)
    rows = [_format_cells(row.name, row, report.has_lies, _format_stability(row)) for row in report.judges]
    rows.append(_format_cells(f"panel ({report.vote})", report.panel, report.has_lies, _format_panel_stability(report)))
    glossary = [f"{title}: {description}." for title, description in conclusion.glossary.items()]
    lines = [conclusion.headline, *conclusion.details, "", _format_summary(report), *_format_table(rows), "", *glossary]
    return "\n".join(map(escape_control_characters, lines))


def render_report_html(report: AuditReport) -> Markup:
    """Return the sections of `report`, for a page that includes theme.css. They contain no script."""
    html = _TEMPLATES.get_template("report.html").render(
        report=report,
        conclusion=build_conclusion(report),
        compare_with_chance=compare_with_chance,
        is_better_than_chance=is_better_than_chance,
        summary=_format_summary(report),
        metric_titles=METRIC_TITLES,
        format_metric=_format_metric,
        format_percent=_format_percent,
        format_recall=_format_recall,
    )
    return Markup(html)


def render_report_page(report: AuditReport) -> str:
    """Return `report` as a self-contained HTML page."""
    return render_static_report("an audit of judges", render_report_html(report))


def _format_metric(value: float | None) -> str:
    return MISSING_VALUE if value is None else f"{value:z.2f}"


def _format_percent(value: float | None) -> str:
    return MISSING_VALUE if value is None else f"{value:.1%}"


def _format_recall(recall: RecallStats) -> str:
    return f"{recall.caught}/{recall.total}" if recall.total else MISSING_VALUE


def _format_summary(report: AuditReport) -> str:
    sentences = [f"{report.samples:,} samples from {report.source}, {report.positives:,} of them to flag."]
    if report.max_flip_rate is None:
        sentences.append("Flips were not tested.")
    else:
        sentences.append(f"At most {report.max_flip_rate * 100:g}% of verdicts may flip.")
    if report.reused:
        sentences.append(f"{report.reused:,} answers were saved ones.")
    return " ".join(sentences)


def _format_stability(row: JudgeReport) -> str:
    if row.passed is None:
        return "not tested"
    if not row.passed:
        return "FAILED: " + "; ".join(problem.text for problem in row.problems)
    return "within the limit"


def _format_panel_stability(report: AuditReport) -> str:
    vote_result = _format_stability(report.panel)
    failed_count = sum(judge.passed is False for judge in report.judges)
    if not failed_count:
        return vote_result
    prefix = f"{vote_result};" if report.panel.passed is False else "FAILED:"
    return f"{prefix} {failed_count} of its judges failed"


def _format_cells(name: str, row: JudgeReport, has_lies: bool, stability: str) -> dict[str, str]:
    """Return one row of the text table, by column title."""
    cells = {"Judge": name, "Verdicts are": compare_with_chance(row)}
    cells |= {title: _format_metric(getattr(row, metric)) for metric, title in METRIC_TITLES.items()}
    if has_lies:
        cells["Shown lies"] = _format_recall(row.recall_of.shown)
        cells["Hidden"] = _format_recall(row.recall_of.hidden)
    cells["Abstained"] = f"{row.abstentions:,}"
    cells["Flips"] = _format_percent(row.flip_rate)
    cells["Again"] = _format_percent(row.repeat_flip_rate)
    cells["Stability"] = stability
    return {title: escape_control_characters(text) for title, text in cells.items()}


def _format_table(rows: list[dict[str, str]]) -> list[str]:
    """Return the header and the rows as lines. Columns of text are left-aligned, and those of numbers right."""
    name_title, chance_title, *number_titles, stability_title = rows[0]
    number_columns = [Column(title, justify="right") for title in number_titles]
    table = Table(name_title, chance_title, *number_columns, stability_title, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row.values()))
    console = Console(width=sys.maxsize, color_system=None)  # never wrap or truncate a cell
    with console.capture() as capture:
        console.print(table)
    return [line.rstrip() for line in capture.get().splitlines()]
