"""Render a sweep's summary as tables for a terminal."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from actionproof.render import report_text
from actionproof.render.report_text import METRIC_LABELS, MISSING_VALUE, Metrics, format_metric, format_rate
from actionproof.render.text import escape_control_characters

type Row = list[Text | str]


def render_summary_text(summary: Metrics) -> RenderableType:
    """Return the tables, warnings and gate result of `summary`, the content of summary.json."""
    parts: list[RenderableType] = [_make_text(report_text.describe_scope(summary))]
    if any(metrics["episodes"] for metrics in summary["policies"].values()):
        parts += _build_tables(summary)
    for policy, metrics in summary["policies"].items():
        parts += _format_diagnosis(policy, metrics.get("diagnosis", []))
    for policy, metrics in summary["policies"].items():
        for sentence, cause_counts in report_text.list_warnings(policy, metrics):
            parts.append(_make_text(sentence, "yellow"))
            parts += [_make_text(f"  {count:,} x {cause}", "yellow") for cause, count in cause_counts.items()]
    if gate := summary.get("gate"):
        parts.append(Text("Gate passed.", "bold green") if gate["passed"] else Text("Gate failed.", "bold red"))
        parts += [_make_text(f"  {failure}") for failure in gate["failures"]]
    return Group(*parts)


def _format_diagnosis(policy: str, entries: list[Metrics]) -> Iterator[RenderableType]:
    if not entries:
        return
    yield _make_text(f"Diagnosis of {policy}", "bold")
    table = Table.grid(Column(justify="right", style="bold"), Column(overflow="fold"), padding=(0, 2), pad_edge=True)
    for entry in entries:
        shortest = _make_text(f" (shortest: {report_text.describe_shortest_episode(entry)})", "dim")
        table.add_row(f"{entry['episodes']:,}", Text.assemble(entry["label"], shortest, "\n", entry["remedy"]))
    yield table
    yield Text()


def _build_tables(summary: Metrics) -> Iterator[Table]:
    policies = summary["policies"]
    yield _build_table("With 95% intervals", policies, _build_overview_rows(summary))
    for dimension, names in (("fault", summary["conditions"]), ("domain", summary["domains"])):
        if len(names) > 1:
            rows: list[Row] = []
            for name in names:
                cells = [_format_rate_pair(metrics[f"by_{dimension}"][name]) for metrics in policies.values()]
                rows.append([report_text.format_condition(name), *cells])
            yield _build_table(f"Success / false success by {dimension}", policies, rows)
    if differences := summary["differences"][: len(policies) - 1]:  # the first policy against each other one
        rows = [
            [METRIC_LABELS[name], *(_format_estimate(difference, name, sign="+") for difference in differences)]
            for name in (*report_text.RATE_METRICS, "state_reward")
        ]
        other_policies = [difference["second"] for difference in differences]
        yield _build_table(f"{differences[0]['first']} minus", other_policies, rows)


def _build_overview_rows(summary: Metrics) -> Iterator[Row]:
    columns = list(summary["policies"].values())
    yield ["Episodes", *(f"{metrics['episodes']:,}" for metrics in columns)]
    for name in ("success", "false_success"):
        yield [METRIC_LABELS[name], *(_format_estimate(metrics, name) for metrics in columns)]
    for name, label in report_text.BOUND_LABELS.items():
        yield [label, *(format_rate(metrics[name]) for metrics in columns)]
    if panels := [metrics["panel"] for metrics in columns if "panel" in metrics]:
        for name, label in report_text.PANEL_LABELS.items():
            yield [label, *(_format_estimate(panel, name) for panel in panels)]
        yield ["Panel abstained", *(f"{panel['abstentions']:,}" for panel in panels)]
    for name in ("damage", "state_reward", "ack_reward", "calls"):
        yield [METRIC_LABELS[name], *(_format_estimate(metrics, name) for metrics in columns)]
    if (repeat_count := summary["settings"]["repeats"]) > 1:
        yield [f"pass^{repeat_count}", *(format_rate(metrics["pass_k"].get(str(repeat_count))) for metrics in columns)]
    if any(metrics["input_tokens"] is not None for metrics in columns):
        yield ["Tokens", *map(report_text.format_token_counts, columns)]
    yield ["Time", *(report_text.format_mean_duration(summary, policy) for policy in summary["policies"])]


def _format_estimate(metrics: Metrics, name: str, sign: str = "") -> Text:
    text = Text(format_metric(name, metrics[name], sign))
    if name != "calls" and (interval := report_text.format_interval(metrics, name, sign)):
        text.append(f"\n{interval}", "dim")
    return text


def _format_rate_pair(metrics: Metrics) -> Text:
    if not metrics["episodes"]:
        return Text("never fired" if metrics.get("never_fired") else MISSING_VALUE, "dim")
    false_success = Text(format_rate(metrics["false_success"]), "red" if metrics["false_success"] else "")
    false_success.align("right", len("100.0%"))  # so that the slashes of a column line up
    rates = Text.assemble(format_rate(metrics["success"]), " / ", false_success)
    if undetermined_count := metrics["undetermined_episodes"]:
        rates.append(f"\n{undetermined_count:,} undetermined", "yellow")
    return rates


def _make_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)


def _build_table(title: str, headers: Iterable[str], rows: Iterable[Row]) -> Table:
    columns = [Column(_make_text(header), justify="right", overflow="fold") for header in headers]
    table = Table(Column(_make_text(title), overflow="fold"), *columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(_make_text(cell) if isinstance(cell, str) else cell for cell in row))
    return table
