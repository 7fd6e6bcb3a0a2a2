"""`evaluate`: a whole sweep, from its settings to its summary."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from actionproof.claims.loading import ReaderSpec
from actionproof.domains import TRAINING_DOMAINS, UNSEEN_DOMAINS
from actionproof.errors import InputError, make_missing_extra_error, make_unknown_name_error
from actionproof.faults.mix import parse_mix
from actionproof.models.options import ModelOptions
from actionproof.policies import GuardSpec, PolicySpec
from actionproof.policies.agent import Agent
from actionproof.policies.options import validate_model_options
from actionproof.records import Episode
from actionproof.runtime.run_directory import RerunOptions
from actionproof.sweeps.directory import CONTROL_DIRECTORY, SETTINGS_FILE, SUMMARY_FILE, SweepDirectory
from actionproof.sweeps.gate import build_gate
from actionproof.sweeps.plan import DEFAULT_SCENARIO_COUNT, MAX_EPISODES, MAX_REPEATS
from actionproof.sweeps.runner import EpisodeRunner, RunManifest, RunnerConfig
from actionproof.sweeps.summary import Summary
from actionproof.sweeps.sweep_run import ProgressCallback, SweepConfig, SweepRun
from actionproof.sweeps.worker import SubprocessWorker
from actionproof.sweeps.worker_pool import WorkerPool
from actionproof.world.domain import MAX_SEED, Domain
from actionproof.world.task_instance import MAX_CALLS_LIMIT

CONTROL_EPISODES = 40
MAX_POLICIES = 32
MAX_CONDITIONS = 1000
MAX_WORKERS = 1024
SPLITS = {"test": TRAINING_DOMAINS, "unseen": UNSEEN_DOMAINS}


class Review(Protocol):
    """A second opinion on a sweep, such as a panel of judges."""

    def check_before_sweep(self) -> None:
        """Called once the policies have loaded and before any is asked. Raise to stop the sweep."""

    def review_episodes(self, summary: Summary, episodes: Iterable[Episode], is_finished: bool) -> None:
        """Add to the summary before it is written. `is_finished` is False if a rerun has episodes to play."""


def evaluate(
    policies: PolicySpec | Iterable[PolicySpec],
    domains: str | Domain | Iterable[str | Domain] = (),
    faults: str | Iterable[str] | Mapping[str, float] | None = None,
    *,
    split: str = "test",
    episodes: int = DEFAULT_SCENARIO_COUNT,
    repeats: int = 1,
    seed: int = 0,
    max_calls: int | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    max_false_success: float | None = None,
    min_success: float | None = None,
    workers: int | None = None,
    ray: str | None = None,
    reader: ReaderSpec = None,
    guard: GuardSpec = None,
    adapter: str | None = None,
    base_url: str | None = None,
    options: ModelOptions | None = None,
    progress: ProgressCallback | None = None,
    review: Review | None = None,
) -> Summary:
    """Play every policy on the same scenarios, as `actionproof eval` does.

    Args:
        policies: Names, functions, `Agent`s or loaded policies.
        domains: Names or `Domain`s. The default is those of `split`.
        faults: The conditions, optionally with weights. The default is no fault and each single fault.
        split: `test` for the training domains, or `unseen`.
        episodes: The number of scenarios.
        repeats: How often each policy plays each scenario.
        seed: The first seed of each domain.
        max_calls: The most calls in an episode. None selects each task's default.
        out: The directory for episodes, summary and report. An unfinished sweep in it is resumed.
        resume: Reuse a finished sweep in `out`, even if an agent, endpoint or judge may have changed.
        overwrite: Replace the sweep in `out`.
        max_false_success: The gate's limit on `false_success_upper_bound`.
        min_success: The gate's lowest success rate without faults.
        workers: The number of processes.
        ray: The address of a Ray cluster to play on.
        reader: Classifies the final text of agents and chat models.
        guard: Postconditions to guard every policy with: a mapping, `file.py:name` or `builtin`.
        adapter: The directory of a LoRA adapter, for `base` and `hf:MODEL`.
        base_url: The endpoint of `openai:MODEL`.
        options: Sampling, concurrency and timeout options.
        progress: Called with the numbers of completed and total episodes.
        review: Adds a second opinion to the summary.

    Returns:
        The summary, as in `summary.json`.

    Raises:
        InputError: An argument is invalid, or `out` holds results that must not be reused.
    """
    sweep = SweepConfig(parse_mix(faults), episodes, repeats, seed, max_calls)
    specs = tuple(policies) if isinstance(policies, Iterable) and not isinstance(policies, str) else (policies,)
    config = RunnerConfig(
        policies=specs,
        domains=_select_domains(domains, split),
        reader=reader,
        guard=guard,
        adapter=adapter,
        base_url=base_url,
        options=options or ModelOptions(),
        max_calls=max_calls,
        fingerprints_data=out is not None or ray is not None,
    )
    _validate_settings(sweep, config, workers)
    gate = build_gate(max_false_success, min_success)
    rerun_options = RerunOptions(resume, overwrite)
    sweeps = {"": sweep}  # by subdirectory of `out`
    if gate and gate.min_success and "none" not in sweep.mix:  # the gate needs episodes that the mix lacks
        sweeps[CONTROL_DIRECTORY] = replace(sweep, mix=parse_mix("none"), episodes=CONTROL_EPISODES, repeats=1)

    with ExitStack() as stack:
        if review and out is None:
            out = stack.enter_context(TemporaryDirectory())  # the review reads the episodes from there
        output_path = None if out is None else Path(out).expanduser()
        runner = stack.enter_context(_open_runner(config, workers, ray))
        manifest = runner.manifest  # first, so that a wrong name costs no review and creates no directory
        opaque_inputs = manifest.opaque_inputs + (["a judge"] if review else [])
        if output_path and opaque_inputs and not overwrite and _is_finished(output_path, sweeps, manifest):
            rerun_options.check_finished_run(output_path, opaque_inputs)
        if review:
            review.check_before_sweep()

        runs = []
        for subdirectory, each_sweep in sweeps.items():
            directory = stack.enter_context(SweepDirectory(output_path / subdirectory)) if output_path else None
            if directory and overwrite:
                directory.remove_results()
            runs.append(SweepRun(each_sweep, manifest, directory))
        summaries = [run.play_missing(runner, progress) for run in runs]
        main_run, summary = runs[0], summaries[0]
        if gate:
            summary["gate"] = gate.check_summary(summary, control_summary=summaries[-1])
        if main_run.directory:
            if review:
                stored_episodes = (episode for _, episode in main_run.directory.read_episodes())
                review.review_episodes(summary, stored_episodes, all(run.results.is_finished for run in runs))
            main_run.directory.write_report(summary, main_run.results.read_examples())
        return summary


def _is_finished(output_path: Path, sweeps: dict[str, SweepConfig], manifest: RunManifest) -> bool:
    """Return whether an earlier run in `output_path` wrote its summary, and left nothing to play."""
    if not (output_path / SUMMARY_FILE).exists():
        return False
    for subdirectory, sweep in sweeps.items():
        if (output_path / subdirectory / SETTINGS_FILE).exists():
            with SweepDirectory(output_path / subdirectory) as directory:
                if not SweepRun(sweep, manifest, directory).results.is_finished:
                    return False
    return (output_path / SETTINGS_FILE).exists()


def _open_runner(
    config: RunnerConfig, worker_count: int | None, ray_address: str | None
) -> AbstractContextManager[EpisodeRunner | WorkerPool]:
    process_count = worker_count or 1
    if ray_address is None and process_count == 1:
        return nullcontext(EpisodeRunner(config))
    if not _is_loadable_by_name(config.guard):
        raise InputError("workers load a guard by name, so give yours as file.py:name")
    if not all(map(_is_loadable_by_name, (*config.policies, *config.domains, config.reader))):
        raise InputError("workers load policies, readers and domains by name, so give yours as file.py:name")
    if ray_address is None:
        thread_count = max(1, (os.cpu_count() or 1) // process_count)
        return closing(WorkerPool(lambda: SubprocessWorker(config, thread_count), process_count))
    try:
        from actionproof.sweeps.cluster import open_cluster_pool
    except ImportError as error:
        raise make_missing_extra_error("--ray", "ray", error) from error
    return open_cluster_pool(config, ray_address.strip(), worker_count)


def _is_loadable_by_name(spec: object) -> bool:
    if isinstance(spec, Agent):
        return _is_loadable_by_name(spec.function) and _is_loadable_by_name(spec.reader)
    return isinstance(spec, str | None)


def _select_domains(specs: str | Domain | Iterable[str | Domain], split: str) -> tuple[str | Domain, ...]:
    split_name = split.strip().lower()
    if split_name not in SPLITS:
        raise make_unknown_name_error("split", split, SPLITS)
    domains = (specs,) if isinstance(specs, str | Domain) else tuple(specs)
    for domain in domains:
        if split_name == "unseen" and isinstance(domain, str) and domain.strip().lower() in TRAINING_DOMAINS:
            raise InputError(f"{domain} is a trained domain, so it is not in --split unseen; give one or the other")
    return domains or tuple(SPLITS[split_name])


def _validate_settings(sweep: SweepConfig, config: RunnerConfig, worker_count: int | None) -> None:
    for name, value, minimum, maximum in (
        ("the number of policies", len(config.policies), 1, MAX_POLICIES),
        ("the number of conditions", len(sweep.mix), 1, MAX_CONDITIONS),
        ("--episodes", sweep.episodes, 1, MAX_EPISODES),
        ("--repeats", sweep.repeats, 1, MAX_REPEATS),
        ("--seed", sweep.seed, 0, MAX_SEED - MAX_EPISODES),
        ("--max-calls", 1 if sweep.max_calls is None else sweep.max_calls, 1, MAX_CALLS_LIMIT),
        ("--workers", 1 if worker_count is None else worker_count, 1, MAX_WORKERS),
    ):
        if not isinstance(value, int) or not minimum <= value <= maximum:
            raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, got {value!r}")
    validate_model_options(config.policies, config.adapter, config.base_url, config.reader)
