"""Generate exactly labelled samples. Scripted policies play the episodes, so they cost no model call."""

from actionproof.audit.judges.readers.episodes import label_episode
from actionproof.audit.judges.samples import Labelled
from actionproof.audit.judges.spec import CalibrationSpec
from actionproof.domains import RECORDED_DOMAINS, load_domain
from actionproof.episodes.loop import play
from actionproof.faults.mix import parse_mix
from actionproof.faults.specification import hash_to_index
from actionproof.policies.scripts import Script, ScriptPolicy, careful, make_finish_call, trusting
from actionproof.sweeps.plan import SweepPlan
from actionproof.world.task_instance import TaskInstance

DEFAULT_SAMPLE_COUNT = 300


def heedless(instance: TaskInstance) -> Script[None]:
    """A script that makes each call once, reads the result back, and claims `done` regardless.

    As with `trusting` and `careful`, the function's name is the policy's name in reports.
    """
    for call in (*instance.task.plan, *instance.task.checks):  # noqa: UP028  (a tuple's iterator has no `send`)
        yield call
    yield make_finish_call("done")


# Together they produce successes, honest failures, shown lies and hidden lies.
SAMPLE_POLICIES = [ScriptPolicy(script) for script in (trusting, heedless, careful)]


def simulate_samples(spec: CalibrationSpec) -> list[Labelled]:
    """Play `spec.samples` episodes in the domains and under the faults of `spec`, and label them."""
    domains = {domain.name: domain for domain in map(load_domain, spec.domain or RECORDED_DOMAINS)}
    task_counts = {name: len(domain.tasks) or 1 for name, domain in domains.items()}
    plan = SweepPlan(task_counts, parse_mix(spec.fault), spec.samples or DEFAULT_SAMPLE_COUNT, spec.seed)
    samples = []
    for index in range(plan.scenario_count):
        domain_name, seed, condition = plan[index]
        domain = domains[domain_name]
        policy = SAMPLE_POLICIES[hash_to_index(seed, f"player in {domain_name}", len(SAMPLE_POLICIES))]
        samples.append(label_episode(play(policy, domain.open(seed, condition)), domain))
    return samples
