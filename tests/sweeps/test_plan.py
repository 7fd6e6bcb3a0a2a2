from collections import Counter, defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from actionproof.faults.mix import DEFAULT_CONDITIONS, parse_mix
from actionproof.sweeps.plan import SweepPlan

quick = settings(derandomize=True, max_examples=150, deadline=None)
kinds = st.lists(st.integers(1, 19), min_size=1, max_size=5).map(lambda ns: {f"d{i}": n for i, n in enumerate(ns)})


@quick
@given(kinds, st.integers(1, 19), st.integers(1, 700), st.integers(0, 50))
def test_plan_balances_conditions_in_each_domain_and_task(kinds, conditions, size, first):
    plan = SweepPlan(kinds, parse_mix(DEFAULT_CONDITIONS[:conditions]), size, first)
    groups = defaultdict(Counter)
    for domain, seed, condition in map(plan.__getitem__, range(size)):
        for group in ("all", domain, (domain, seed % kinds[domain])):
            groups[group][condition] += 1
    for dealt in groups.values():
        counts = [dealt[condition] for condition in plan.conditions]
        assert max(counts) - min(counts) <= 1


@quick
@given(kinds, st.integers(1, 200), st.integers(0, 50))
def test_plan_maps_consecutive_seeds_to_scenario_indexes(kinds, size, first):
    plan, seeds = SweepPlan(kinds, parse_mix(), size, first), {domain: [] for domain in kinds}
    for number in range(size):
        domain, seed, _ = plan[number]
        seeds[domain].append(seed)
        assert plan.find_scenario_index(domain, seed) == number
    for domain, used in seeds.items():
        assert used == list(range(first, first + len(used)))
        assert len(used) - size // len(kinds) in (0, 1)
        assert (
            plan.find_scenario_index(domain, first - 1) is plan.find_scenario_index(domain, first + len(used)) is None
        )


def test_plan_keeps_weights_in_each_task():
    plan = SweepPlan({"a": 2, "b": 5}, parse_mix(["none=9", "phantom"]), 200, 0)
    faulty = Counter((d, seed % {"a": 2, "b": 5}[d]) for d, seed, c in map(plan.__getitem__, range(200)) if c != "none")
    assert faulty == {("a", 0): 5, ("a", 1): 5, **{("b", kind): 2 for kind in range(5)}}
