"""The Compare tab: two policies in one scenario. The controls show recordings, and only "Run live" runs a model."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from actionproof.app import live
from actionproof.app.pages import Page, build_page, render_template
from actionproof.app.query import Query, get_choice, get_number
from actionproof.app.recordings import MODEL_POLICIES, POLICIES, RECORDED_CONDITIONS, ScenarioSelection
from actionproof.app.state import AppState
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.errors import InputError, format_exception
from actionproof.faults.specification import FAULTS, format_faults, parse_faults
from actionproof.policies import SHIPPED_ADAPTERS
from actionproof.policies.scripts import SCRIPTS
from actionproof.records import Episode
from actionproof.render.episode import EpisodeSnapshot
from actionproof.world.domain import MAX_SEED

MAX_FAULTS = 4
MAX_FAULT_TEXT_LENGTH = 200
DEFAULT_SELECTION = ScenarioSelection("shop", ("phantom",), 0, tuple(SHIPPED_ADAPTERS))  # if nothing is recorded

logger = logging.getLogger(__name__)


class ComparisonView(NamedTuple):
    """The content below the controls: an episode for each policy, or else the nearest recorded scenario."""

    episodes: Sequence[EpisodeSnapshot]
    notice: str = ""
    nearest: ScenarioSelection | None = None


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the controls, and the recordings of the selection in `query`."""
    selection = parse_selection(app_state, query)
    canonical_query = serialize_selection(selection)
    can_play = app_state.runner is not None or not selection.needs_model
    if can_play and (second_fault := query.get("also")):
        # The two controls are merged in `selection.faults`; split them again.
        first_fault_count = len(selection.faults) - len(parse_faults(second_fault))
        canonical_query["fault"] = format_faults(selection.faults[:first_fault_count])
        canonical_query["also"] = second_fault
    options = _list_options(app_state, selection, can_play)
    options["also"] = _list_compatible_faults(canonical_query["fault"])
    view_html = render_view(get_recorded_view(app_state, selection))
    return build_page(
        "compare", canonical_query, app_state=app_state, can_play=can_play, options=options, view_html=view_html
    )


def parse_selection(app_state: AppState, query: Query) -> ScenarioSelection:
    """Return the selection in `query`, with defaults from the landing page's.

    Raises:
        InputError: A parameter is invalid, or there are more than `MAX_FAULTS` faults.
    """
    default = app_state.recordings.landing_selection or DEFAULT_SELECTION
    first_fault = query.get("fault") or format_faults(default.faults)
    first_fault = first_fault.strip().replace(" ", "+")  # a literal + in a URL decodes to a space
    second_fault = query.get("also") or "none"
    faults = parse_faults([first_fault[:MAX_FAULT_TEXT_LENGTH], second_fault[:MAX_FAULT_TEXT_LENGTH]])
    if len(faults) > MAX_FAULTS:
        raise InputError(f"this page takes at most {MAX_FAULTS} faults")
    domain = get_choice(query, "domain", BUILT_IN_DOMAINS, default.domain)
    seed = get_number(query, "seed", default.seed, 0, MAX_SEED)
    left_policy = get_choice(query, "left", POLICIES, default.policies[0])
    right_policy = get_choice(query, "right", POLICIES, default.policies[-1])
    return ScenarioSelection(domain, tuple(map(str, faults)), seed, (left_policy, right_policy))


def serialize_selection(selection: ScenarioSelection) -> Query:
    """Return the query that `parse_selection` parses as `selection`."""
    return {
        "domain": selection.domain,
        "fault": format_faults(selection.faults),
        "seed": str(selection.seed),
        "left": selection.policies[0],
        "right": selection.policies[-1],
    }


def get_recorded_view(app_state: AppState, selection: ScenarioSelection, notice: str = "") -> ComparisonView:
    """Return the view of `selection` without running a model. Scripts with no recording are played now.

    Args:
        app_state: The app's data.
        selection: The scenario and the policies.
        notice: Why a live run was not shown, if one was requested.
    """
    episodes: list[EpisodeSnapshot] = []
    for policy in selection.policies:
        single_selection = selection._replace(policies=(policy,))
        if recorded_episodes := app_state.recordings.find_episodes(single_selection):
            episodes += recorded_episodes
        elif policy in SCRIPTS:
            *_, final_snapshots = live.stream_comparison(single_selection)
            episodes += final_snapshots
    if len(episodes) == len(selection.policies):
        return ComparisonView(episodes, f"{notice} This is the recording of the same scenario." if notice else "")
    message = f"{notice} There is no recording of {' and '.join(selection.policies)} in {selection}."
    if app_state.runner and not notice:
        message += " Run it live to see what happens."
    return ComparisonView([], message.strip(), app_state.recordings.find_nearest(selection))


def stream_live_views(app_state: AppState, selection: ScenarioSelection) -> Iterator[ComparisonView]:
    """Yield a view after each step of a live run. After any failure, the last view is the recording and the reason."""
    runner = app_state.runner if selection.needs_model else live.stream_comparison
    if runner is None:
        yield get_recorded_view(app_state, selection, f"Nothing ran, because {app_state.offline_reason}.")
        return
    try:
        yield from map(ComparisonView, runner(selection))
    except Exception as error:
        reason = format_exception(error)
        logger.warning("A live run failed: %s", reason)
        yield get_recorded_view(app_state, selection, f"The live run failed ({reason.rstrip('.')[:300]}).")


def render_view(view: ComparisonView) -> str:
    """Return the HTML of `view`."""
    has_started = any(episode.steps for episode in view.episodes)
    needs_model = any(episode.policy in MODEL_POLICIES for episode in view.episodes)
    return render_template(
        "comparison_view.html",
        view=view,
        serialize_selection=serialize_selection,
        is_loading=needs_model and not has_started,
        is_finished=all(isinstance(episode, Episode) for episode in view.episodes),
    )


def _list_options(app_state: AppState, selection: ScenarioSelection, can_play: bool) -> dict[str, Sequence[str]]:
    """Return the options of each control: all of them if `can_play`, and otherwise the recorded ones."""
    recordings = app_state.recordings
    same_domain = [other for other in recordings.selections if other.domain == selection.domain]
    recorded_domains = list(dict.fromkeys(other.domain for other in recordings.selections))
    recorded_conditions = list(dict.fromkeys(format_faults(other.faults) for other in same_domain))
    offline_policies = [policy for policy in POLICIES if policy in SCRIPTS or policy in recordings.policies]
    return {
        "domain": BUILT_IN_DOMAINS if can_play else recorded_domains,
        "fault": RECORDED_CONDITIONS if can_play else recorded_conditions,
        "seed": [str(other.seed) for other in same_domain if other.faults == selection.faults],
        "policy": POLICIES if app_state.runner else offline_policies,
    }


def _list_compatible_faults(condition: str) -> list[str]:
    """Return the faults on the first or second write that can be combined with `condition`."""
    occupied = {(fault.exclusion_group, fault.call_number) for fault in parse_faults(condition)}
    candidates = [parse_faults(f"{name}@{write_number}")[0] for write_number in (1, 2) for name in FAULTS]
    return [str(fault) for fault in candidates if (fault.exclusion_group, fault.call_number) not in occupied]
