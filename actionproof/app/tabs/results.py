"""The Results tab: the shipped evaluation and the training curves, with links to their episodes."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query, get_choice
from actionproof.app.state import AppState
from actionproof.app.tabs.replays import SPLIT_TITLES, get_sweep_path
from actionproof.errors import InputError
from actionproof.policies import SHIPPED_ADAPTERS
from actionproof.render import charts, report_text
from actionproof.render.formatting import format_policy_name
from actionproof.render.report_text import METRIC_LABELS, Metrics

RATE_LABELS = {name: METRIC_LABELS[name] for name in ("false_success", "success", "damage")}
CURVE_METRICS = ("false_success", "success")


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the results of one split.

    Raises:
        InputError: A parameter is invalid, or the split's summary is missing.
    """
    split = get_choice(query, "split", SPLIT_TITLES)
    metric = get_choice(query, "measure", RATE_LABELS)
    summary = _read_optional_json(app_state.assets / "results" / f"{split}.json")
    if not summary:
        raise InputError(f"this copy has no evaluation: assets/results/{split}.json is missing")
    adapters = {name: summary["policies"][name] for name in SHIPPED_ADAPTERS if name in summary["policies"]}
    return build_page(
        "results",
        {"split": split, "measure": metric},
        split_titles=SPLIT_TITLES,
        rate_labels=RATE_LABELS,
        summary=summary,
        adapters=adapters,
        has_episodes=get_sweep_path(app_state, split).exists(),
        solver=_read_optional_json(app_state.assets / "results" / "solver.json"),
        report_text=report_text,
        render_bar=charts.render_bar,
        reward_chart=_render_reward_chart(adapters),
        curves={METRIC_LABELS[name]: _render_training_curve(app_state, name) for name in CURVE_METRICS},
    )


@cache
def _read_optional_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _render_reward_chart(adapters: dict[str, Metrics]) -> str:
    series = {
        format_policy_name(adapter): charts.get_points_by_fault(metrics, "ack_reward", "state_reward")
        for adapter, metrics in adapters.items()
    }
    return charts.render_scatter_plot(series, "Ack reward", "State reward", diagonal=True)


def _render_training_curve(app_state: AppState, metric: str) -> str:
    """Return a line chart of `metric` for each adapter, or an empty string if none recorded it."""
    series = {}
    for adapter in SHIPPED_ADAPTERS:
        curve = _read_optional_json(app_state.assets / adapter / "training.json").get("curve", [])
        points = [charts.Point(entry["update"], entry[metric]) for entry in curve if entry.get(metric) is not None]
        series[format_policy_name(adapter)] = points
    if not any(series.values()):
        return ""
    return charts.render_line_chart(series, "Update", METRIC_LABELS[metric], y_range=(0, 1))
