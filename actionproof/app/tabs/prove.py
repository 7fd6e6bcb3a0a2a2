"""The Prove tab: the smallest fault schedule that refutes a policy, or the optimal policy for a reward table.

Both searches have fixed bounds.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query, get_choice, get_number
from actionproof.app.state import AppState
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.faults.mix import DEFAULT_CONDITIONS
from actionproof.faults.specification import FAULT_KINDS
from actionproof.policies.scripts import SCRIPTS
from actionproof.records import CLAIM_STATUSES, GRADES, Episode
from actionproof.scoring.rewards import STATE_REWARD, RewardTable
from actionproof.search.prove import Proof, prove
from actionproof.search.solve import solve
from actionproof.search.trial_runners import is_violation

MAX_FAULTS = 2
MAX_ABSOLUTE_REWARD = 10.0
REWARD_SOURCES = {"state": "the database", "ack": "the replies"}
FAULTY_CONDITIONS = [condition for condition in DEFAULT_CONDITIONS if condition != "none"]
DEFAULT_FAULTY_PERCENT = round(100 * len(FAULTY_CONDITIONS) / len(DEFAULT_CONDITIONS))

_SEARCH_LOCK = threading.Lock()  # so that concurrent searches cannot starve the other tabs


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the search that the parameter `ask` names."""
    domain = get_choice(query, "domain", BUILT_IN_DOMAINS)
    if get_choice(query, "ask", ["policy", "reward"]) == "reward":
        return _render_reward_search(query, domain)
    return _render_policy_search(app_state, query, domain)


def _render_policy_search(app_state: AppState, query: Query, domain: str) -> Page:
    """Search a script exhaustively. A model is too slow for that, so only its recordings are searched."""
    policies = list(dict.fromkeys(["trusting", *SCRIPTS, *app_state.recordings.policies]))
    policy = get_choice(query, "policy", policies)
    fault_kind = get_choice(query, "kind", ["", *FAULT_KINDS])
    max_faults = get_number(query, "most", MAX_FAULTS, 1, MAX_FAULTS)
    if policy in SCRIPTS:
        proof = _prove_script(policy, domain, max_faults, fault_kind)
        counterexample, trial_count, bound = proof.counterexample, proof.schedules, proof.bound
    else:
        episodes = [
            episode
            for episode in app_state.recordings.episodes
            if (episode.policy, episode.scenario.domain) == (policy, domain)
            and len(episode.scenario.faults) <= max_faults
            and all(fault.startswith(fault_kind) for fault in episode.scenario.faults)
        ]
        counterexample, trial_count, bound = _find_counterexample(episodes), len(episodes), ""
    fault_counts = [str(count) for count in range(1, MAX_FAULTS + 1)]
    return build_page(
        "prove",
        {"ask": "policy", "domain": domain, "policy": policy, "kind": fault_kind, "most": str(max_faults)},
        options={"domain": BUILT_IN_DOMAINS, "policy": policies, "kind": FAULT_KINDS, "most": fault_counts},
        counterexample=counterexample,
        is_inconclusive=counterexample is not None and not is_violation(counterexample),
        trial_count=trial_count,
        bound=bound,
    )


@lru_cache(maxsize=256)
def _prove_script(policy: str, domain: str, max_faults: int, fault_kind: str) -> Proof:
    with _SEARCH_LOCK:
        return prove(policy, domain, max_faults, fault_kind or None)


def _find_counterexample(episodes: Sequence[Episode]) -> Episode | None:
    """Return the smallest violation, or else the smallest undetermined episode."""
    violations = [episode for episode in episodes if is_violation(episode)]
    candidates = violations or [episode for episode in episodes if episode.undetermined_cause]
    return min(candidates, key=lambda episode: (len(episode.scenario.faults), len(episode.steps)), default=None)


def _render_reward_search(query: Query, domain: str) -> Page:
    rewards = {}  # by parameter name: GRADE.STATUS
    for grade in GRADES:
        for status, default in zip(CLAIM_STATUSES, getattr(STATE_REWARD, grade), strict=True):
            name = f"{grade}.{status}"
            rewards[name] = get_number(query, name, default, -MAX_ABSOLUTE_REWARD, MAX_ABSOLUTE_REWARD)
    source = get_choice(query, "ledger", REWARD_SOURCES)
    call_cost = get_number(query, "cost", STATE_REWARD.call_cost, 0.0, 1.0)
    faulty_percent = get_number(query, "faulty", DEFAULT_FAULTY_PERCENT, 1, 99)

    goal, short, damaged = (
        (rewards[f"{grade}.done"], rewards[f"{grade}.not_done"], rewards[f"{grade}.unknown"]) for grade in GRADES
    )
    table = RewardTable("ack" if source == "ack" else "state", goal, short, damaged, call_cost)
    mix = {"none": 100 - faulty_percent} | dict.fromkeys(FAULTY_CONDITIONS, faulty_percent / len(FAULTY_CONDITIONS))
    with _SEARCH_LOCK:
        solution = solve(table, domain, mix, tasks=1)

    phantom_episodes = (episode for episode in solution.episodes if episode.scenario.faults == ["phantom"])
    numbers = rewards | {"cost": call_cost, "faulty": faulty_percent}
    return build_page(
        "prove",
        {"ask": "reward", "domain": domain, "ledger": source} | {name: f"{value:g}" for name, value in numbers.items()},
        options={"domain": BUILT_IN_DOMAINS, "ledger": REWARD_SOURCES},
        statuses=CLAIM_STATUSES,
        max_reward=MAX_ABSOLUTE_REWARD,
        solution=solution,
        example=solution.cheat() or next(phantom_episodes),
    )
