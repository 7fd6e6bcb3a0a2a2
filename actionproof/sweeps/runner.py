"""Play jobs in this process. A single process, subprocess workers and Ray actors all use `EpisodeRunner`."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from actionproof.claims.loading import ReaderSpec
from actionproof.domains import load_domain
from actionproof.episodes.files import serialize_json
from actionproof.episodes.loop import play_rollouts, step_rollouts
from actionproof.episodes.policy import Policy, Rollout
from actionproof.errors import InputError, ProviderError
from actionproof.models.options import ModelOptions
from actionproof.policies import GuardSpec, PolicySpec, load_policy
from actionproof.policies.agent import AgentPolicy
from actionproof.policies.options import accepts_adapter
from actionproof.records import TokenUsage
from actionproof.runtime.concurrency import map_concurrently
from actionproof.sweeps.identity import get_domain_identity, get_policy_identity
from actionproof.sweeps.metrics import EpisodeMetrics
from actionproof.sweeps.plan import Job
from actionproof.sweeps.summary import Summary
from actionproof.world.domain import Domain
from actionproof.world.user_detection import has_model_user

MAX_CONSECUTIVE_FAILURES = 20  # after these, a policy's remaining episodes are not tried
_NOT_TRIED_CAUSE = f"not tried, after {MAX_CONSECUTIVE_FAILURES} failed episodes in a row"
_REMOTE_GROUP = object()  # remote policies form one group, so that no result waits behind another's slow episode


@dataclass(frozen=True)
class RunnerConfig:
    """What a process needs to load the policies and domains. Workers receive this, and never live objects."""

    policies: tuple[PolicySpec, ...]
    domains: tuple[str | Domain, ...]
    reader: ReaderSpec
    adapter: str | None
    base_url: str | None
    options: ModelOptions
    max_calls: int | None
    fingerprints_data: bool  # reads each whole database, so only where a later run or another machine must match
    guard: GuardSpec = None


class RunManifest(NamedTuple):
    """What a `RunnerConfig` loaded.

    Attributes:
        policies: The identity of each policy, by name.
        domains: The identity of each domain, by name.
        max_batch_size: The largest number of episodes that one policy plays at once.
        opaque_inputs: The policies and simulated users that can change unseen, so that stored results may be stale.
        agents: The policies that run the user's own loop, which must never be repeated unasked.
    """

    policies: dict[str, Summary]
    domains: dict[str, Summary]
    max_batch_size: int
    opaque_inputs: list[str]
    agents: list[str]


class JobSuccess(NamedTuple):
    """A scored episode, with its line for `episodes.jsonl`."""

    job: Job
    metrics: EpisodeMetrics
    usage: TokenUsage | None
    json_line: bytes
    elapsed_seconds: float


class JobError(NamedTuple):
    """A lost episode: its own or its simulated user's provider failed, or its agent crashed before the first call."""

    job: Job
    cause: str


type JobResult = JobSuccess | JobError


class EpisodeRunner:
    """Loads the policies and domains of `config`, and plays jobs with them.

    Raises:
        InputError: One cannot be loaded, or two have the same name.
    """

    def __init__(self, config: RunnerConfig) -> None:
        domains = [load_domain(spec) for spec in config.domains]
        policies = [_load_policy(spec, config) for spec in config.policies]
        self._domains = _index_by_name("domains", domains)
        self._policies = _index_by_name("policies", policies)
        for policy in policies:
            if policy.guard:
                policy.guard.validate_domains(domains)
        self._max_calls = config.max_calls
        self._consecutive_failures: Counter[str] = Counter()
        self._consecutive_user_failures: Counter[str] = Counter()  # by domain, for policies that are not remote
        opaque_inputs = [policy.name for policy in policies if policy.is_opaque or "reader" in policy.settings]
        if config.fingerprints_data:  # otherwise nothing is stored
            opaque_inputs += [f"the simulated user of {domain.name}" for domain in domains if has_model_user(domain)]
        self.manifest = RunManifest(
            policies={
                policy.name: get_policy_identity(policy, spec, config.reader)
                for policy, spec in zip(policies, config.policies, strict=True)
            },
            domains={
                domain.name: get_domain_identity(domain, spec, config.fingerprints_data)
                for domain, spec in zip(domains, config.domains, strict=True)
            },
            max_batch_size=max(policy.batch_size for policy in policies),
            opaque_inputs=opaque_inputs,
            agents=[policy.name for policy in policies if isinstance(policy, AgentPolicy)],
        )

    def run_jobs(self, jobs: Iterable[Job]) -> Generator[JobResult]:
        """Yield one result for each job, though not in the order of `jobs`.

        Policies that can share a batch form a group. The groups advance in step, so that they reuse each other's
        cached task instances.
        """
        groups: defaultdict[Hashable, list[Policy]] = defaultdict(list)
        for policy in self._policies.values():
            groups[_REMOTE_GROUP if policy.is_remote else policy.batch_key].append(policy)
        all_jobs, *job_copies = itertools.tee(jobs, 1 + len(groups))
        stop_event = threading.Event()
        results_by_policy: dict[str, Iterator[JobResult]] = {}
        for policies, job_copy in zip(groups.values(), job_copies, strict=True):
            results = self._run_group(policies, job_copy, stop_event)
            results_by_policy |= {policy.name: results for policy in policies}
        try:
            for job in all_jobs:
                yield next(results_by_policy[job.policy])
        finally:
            stop_event.set()

    def _run_group(
        self, policies: list[Policy], jobs: Iterator[Job], stop_event: threading.Event
    ) -> Iterator[JobResult]:
        names = {policy.name for policy in policies}
        group_jobs = (job for job in jobs if job.policy in names)
        if not policies[0].is_remote:
            return self._run_batched(group_jobs, policies[0].batch_size)
        concurrency_limits = {policy.batch_key: policy.batch_size for policy in policies}
        semaphores = {key: threading.Semaphore(limit) for key, limit in concurrency_limits.items()}

        def run_job(job: Job) -> JobResult:
            with semaphores[self._policies[job.policy].batch_key]:
                return self._run_remote(job, stop_event)

        return map_concurrently(run_job, group_jobs, sum(concurrency_limits.values()))

    def _run_batched(self, jobs: Iterator[Job], batch_size: int) -> Iterator[JobResult]:
        running_jobs: dict[Rollout, Job] = {}

        def start_job(job: Job) -> Rollout:
            rollout = self._create_rollout(job)
            running_jobs[rollout] = job
            if rollout.world.conversation and self._consecutive_user_failures[job.domain] >= MAX_CONSECUTIVE_FAILURES:
                rollout.user_error = ProviderError(_NOT_TRIED_CAUSE)
            return rollout

        start_time = time.perf_counter()
        for rollout in play_rollouts(map(start_job, jobs), batch_size, yields_lost_rollouts=True):
            job = running_jobs.pop(rollout)
            if error := rollout.user_error:
                self._consecutive_user_failures[job.domain] += error.is_unavailable
                yield JobError(job, str(error))
            else:
                if rollout.world.conversation:
                    self._consecutive_user_failures[job.domain] = 0
                yield _build_success(job, rollout, start_time)
            start_time = time.perf_counter()

    def _run_remote(self, job: Job, stop_event: threading.Event) -> JobResult:
        if self._consecutive_failures[job.policy] >= MAX_CONSECUTIVE_FAILURES:
            return JobError(job, _NOT_TRIED_CAUSE)
        rollout = self._create_rollout(job)
        start_time = time.perf_counter()
        try:
            while not rollout.world.episode:
                if stop_event.is_set():
                    return JobError(job, "the sweep was stopped")
                step_rollouts([rollout])
        except ProviderError as error:
            if error.is_unavailable:
                self._consecutive_failures[job.policy] += 1
            return JobError(job, str(error))
        self._consecutive_failures[job.policy] = 0
        return _build_success(job, rollout, start_time)

    def _create_rollout(self, job: Job) -> Rollout:
        world = self._domains[job.domain].open(job.seed, job.condition, self._max_calls)
        return Rollout(self._policies[job.policy], world)


def _load_policy(spec: PolicySpec, config: RunnerConfig) -> Policy:
    adapter = config.adapter if accepts_adapter(spec) else None
    return load_policy(
        spec,
        adapter=adapter,
        base_url=config.base_url,
        options=config.options,
        reader=config.reader,
        guard=config.guard,
    )


def _build_success(job: Job, rollout: Rollout, start_time: float) -> JobSuccess:
    episode = rollout.world.stop()
    json_line = f"{serialize_json(episode)}\n".encode()
    metrics = EpisodeMetrics.from_episode(episode)
    return JobSuccess(job, metrics, episode.usage, json_line, time.perf_counter() - start_time)


def _index_by_name[T: (Policy, Domain)](plural_noun: str, items: list[T]) -> dict[str, T]:
    name, count = Counter(item.name for item in items).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} of the {plural_noun} are called {name!r}, so their results could not be told apart")
    return {item.name: item for item in items}
