"""`audit_env`: resolve the inputs, run the checks, and save the report."""

import datetime
import importlib.util
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from actionproof.audit.cache_files import CacheFiles
from actionproof.audit.environments import report_directory
from actionproof.audit.environments.access import MissingCredentialError, WithheldVariableError
from actionproof.audit.environments.config import CORE_COUNT, AuditConfig, AuditLimits
from actionproof.audit.environments.corpus import read_corpus
from actionproof.audit.environments.domains import run_domain_checks
from actionproof.audit.environments.endpoint import find_endpoint
from actionproof.audit.environments.install import install_target
from actionproof.audit.environments.redaction import redact_document, register_argument_secrets
from actionproof.audit.environments.repair import validate_repair_directory, write_repair
from actionproof.audit.environments.report import EnvironmentReport, Repair, build_report
from actionproof.audit.environments.results import CheckResults, make_crash_results, skip_remaining_checks
from actionproof.audit.environments.rollout_cache import RolloutCache
from actionproof.audit.environments.sandbox import Sandbox, create_sandbox
from actionproof.audit.environments.target_process import TargetCrashError, TargetProcess
from actionproof.audit.environments.targets import Target, resolve_target
from actionproof.audit.environments.verifiers_checks import run_verifiers_checks
from actionproof.audit.fingerprint import compute_function_fingerprint
from actionproof.domains import BUILT_IN_DOMAINS, load_domain
from actionproof.errors import InputError, make_missing_extra_error
from actionproof.faults.mix import parse_mix
from actionproof.loading import is_domain_file_spec, is_file_spec
from actionproof.runtime.redaction import mask_secret_fields
from actionproof.runtime.run_directory import RerunOptions
from actionproof.scoring.rewards import RewardFunction, RewardTable, load_reward
from actionproof.sweeps.source_hash import compute_source_hash
from actionproof.world.domain import Domain

type StrPath = str | os.PathLike[str]
type Faults = str | Iterable[str] | Mapping[str, float] | None


def audit_env(
    target: StrPath | Domain,
    problem: str,
    *,
    endpoint: str | None = None,
    model: str | None = None,
    against: StrPath | Iterable[StrPath] = (),
    python: StrPath | None = None,
    env_args: Mapping[str, object] | None = None,
    reward: str | RewardFunction | None = None,
    faults: Faults = None,
    tasks: int = AuditLimits.task_count,
    rollouts: int = AuditLimits.group_size,
    timeout: float = AuditLimits.timeout_seconds,
    memory: float = AuditLimits.memory_gib,
    pass_env: str | Iterable[str] = (),
    allow_read: StrPath | Iterable[StrPath] = (),
    unsandboxed: bool = False,
    no_credentials: bool = False,
    repair: StrPath | None = None,
    out: StrPath | None = None,
    save: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
) -> EnvironmentReport:
    """Audit a verifiers environment, or an ActionProof domain with a reward.

    Args:
        target: A Hub id, a directory, an installed module, or a domain.
        problem: What the environment is meant to teach.
        endpoint: An OpenAI-compatible URL, "dummy" or "none". None tries vLLM's default URL.
        model: The model at `endpoint`. None selects the first that it lists.
        against: The files or Hugging Face data sets for the contamination check.
        python: An interpreter in which to run a verifiers environment, with nothing installed.
        env_args: The arguments of a verifiers environment.
        reward: For a domain: "state", "ack", "file.py:name" or a reward function.
        faults: For a domain: the fault conditions, with optional weights.
        tasks: The number of tasks in the batch of rollouts.
        rollouts: The number of rollouts per task.
        timeout: The maximum seconds between two messages of the target process.
        memory: The memory limit of the target process, in GiB.
        pass_env: The names of the environment variables that a verifiers environment receives.
        allow_read: The files and directories that it can read from inside the sandbox.
        unsandboxed: Run it without a sandbox, with access to the user's files.
        no_credentials: If a credential is missing, report all checks as N/A and do not raise.
        repair: A directory for a patched copy, which is audited too.
        out: The output directory. The default is under `rlenv_audit_reports/`.
        save: Whether to write the report.
        resume: Reuse the rollouts of a finished audit.
        overwrite: Discard stored rollouts.
        progress: Called with the completed and total counts as rollouts end.

    Returns:
        The report. A defect of the environment is a finding, not an exception.

    Raises:
        InputError: If an argument is invalid, set-up fails, a credential is missing, or the report cannot be saved.
    """
    if os.name != "posix":
        raise InputError("audit env runs on Linux and macOS; on Windows, use WSL")
    if not problem.strip():
        raise InputError('--problem must say what the environment is to teach, such as "grade-school math"')
    rerun = RerunOptions(resume, overwrite)
    limits = AuditLimits(tasks, rollouts, timeout, memory)
    resolved_target = _resolve_domain_or_target(target, bool(reward))
    sandbox = create_sandbox(not unsandboxed, _list_values(pass_env), map(Path, _list_values(allow_read)))
    _validate_options(
        resolved_target,
        {"--reward": reward, "--fault": faults},
        {
            "--python": python,
            "--env-args": env_args,
            "--repair": repair,
            "--pass-env": sandbox.variable_names,
            "--allow-read": sandbox.readable_paths,
        },
    )
    env_id = resolved_target.name if isinstance(resolved_target, Domain) else resolved_target.id
    output_directory = report_directory.resolve_output_directory(out, env_id) if save else None
    if repair and isinstance(resolved_target, Target):
        validate_repair_directory(Path(repair), resolved_target)
    for name in ("huggingface_hub", "openai", "pyarrow", "tokenizers", "tract", "uv"):
        if not importlib.util.find_spec(name):
            raise make_missing_extra_error("audit env", "audit-env", ImportError(name=name))

    inputs = {"problem": problem.strip()}
    repair_result = None
    cache_files = None
    withheld_error = None
    try:
        model_endpoint, inputs["endpoint"] = find_endpoint(endpoint, model)
        corpora: dict[str, list[str]] = {}
        for name, texts in (read_corpus(source) for source in _list_values(against)):
            corpora.setdefault(name, []).extend(texts)
            inputs["against"] = ", ".join(corpora)
        if (
            output_directory and model_endpoint
        ):  # only a model's rollouts are stored; every other check always runs again
            cache_files = CacheFiles(
                output_directory / report_directory.UNFINISHED_FILE, output_directory / report_directory.FINISHED_FILE
            )
            opaque_inputs = ["the endpoint's model"] + (
                [] if isinstance(resolved_target, Domain) else ["the environment"]
            )
            cache_files.begin_run(rerun, output_directory / report_directory.JSON_FILE, opaque_inputs)
        rollout_cache = RolloutCache.open(cache_files.unfinished_path if cache_files else None).with_key_prefix(
            model_endpoint, rollouts
        )
        config = AuditConfig(
            problem=problem,
            endpoint=model_endpoint,
            endpoint_status=inputs["endpoint"],
            corpora=corpora,
            limits=limits,
            on_progress=progress,
            load_per_core=os.getloadavg()[0] / CORE_COUNT,
            rollout_cache=rollout_cache,
        )
        if isinstance(resolved_target, Domain):
            assert reward
            results = _audit_domain(resolved_target, reward, faults, config, inputs)
        else:
            with register_argument_secrets(arguments := env_args or {}, sandbox.variable_names):
                results, repair_result = _audit_verifiers_target(
                    resolved_target, python, arguments, sandbox, config, inputs, repair
                )
    except WithheldVariableError as error:
        withheld_error = error
        results = skip_remaining_checks(f"Not run: {error}.")
    except MissingCredentialError as error:
        if not no_credentials:
            raise
        results = skip_remaining_checks(f"Not run: {error.credential} is missing or was refused.")
    with register_argument_secrets(env_args or {}, sandbox.variable_names):
        report = _build_redacted_report(env_id, results, inputs)
    report.repair = repair_result
    if output_directory:
        report_directory.save_report(report, results.rollout_groups, output_directory)
        has_lost_rollouts = any(
            rollout.error and not rollout.replies for group in results.rollout_groups for rollout in group
        )
        if cache_files and results.rollout_groups and not has_lost_rollouts:
            cache_files.finish_run()
    if withheld_error and not no_credentials:
        raise withheld_error
    return report


def _list_values(values: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(values)] if isinstance(values, str | os.PathLike) else [os.fspath(value) for value in values]


def _resolve_domain_or_target(target: StrPath | Domain, has_reward: bool) -> Target | Domain:
    if isinstance(target, Domain):
        return target
    spec = os.fspath(target).strip()
    if is_domain_file_spec(spec):
        return load_domain(spec)
    is_domain = is_file_spec(spec) or (spec.lower() in BUILT_IN_DOMAINS and (has_reward or not os.path.isdir(spec)))
    if is_domain and not has_reward and spec.lower().endswith(".py"):
        raise InputError(
            f"{spec} is a file; name the environment's directory, or a domain as file.py:name with --reward"
        )
    return load_domain(spec) if is_domain else resolve_target(spec)


def _validate_options(
    resolved_target: Target | Domain, domain_options: dict[str, object], verifiers_options: dict[str, object]
) -> None:
    is_domain = isinstance(resolved_target, Domain)
    if is_domain and not domain_options["--reward"]:
        raise InputError(f"the domain {resolved_target.name} needs --reward: state, ack or file.py:name")
    for flag, value in (verifiers_options if is_domain else domain_options).items():
        if value:
            raise InputError(
                f"{flag} is only for {'a verifiers environment' if is_domain else 'an ActionProof domain'}"
            )


def _audit_domain(
    domain: Domain, reward: str | RewardFunction, faults: Faults, config: AuditConfig, inputs: dict[str, str]
) -> CheckResults:
    reward_function = load_reward(reward)
    mix = parse_mix(faults)
    inputs["reward"] = PurePath(reward).name if isinstance(reward, str) else getattr(reward, "__name__", "a table")
    inputs["faults"] = (
        ", ".join(f"{name} {probability:.0%}" for name, probability in mix.items()) if faults else "the default mix"
    )
    reward_fingerprint = (
        repr(reward_function) if isinstance(reward_function, RewardTable) else compute_function_fingerprint(reward)
    )
    rollout_cache = (
        config.rollout_cache.with_key_prefix(inputs["reward"], reward_fingerprint)
        if reward_fingerprint
        else RolloutCache.open(None)
    )
    return run_domain_checks(domain, reward_function, mix, replace(config, rollout_cache=rollout_cache))


def _audit_verifiers_target(
    target: Target,
    python: StrPath | None,
    arguments: Mapping[str, object],
    sandbox: Sandbox,
    config: AuditConfig,
    inputs: dict[str, str],
    repair: StrPath | None = None,
) -> tuple[CheckResults, Repair | None]:
    """Install, load and check `target`, and add its versions and API to `inputs`."""
    if arguments:
        inputs["arguments"] = json.dumps(mask_secret_fields(arguments))
    inputs["sandbox"] = "bubblewrap" if sandbox.is_enabled else "none"
    with tempfile.TemporaryDirectory(prefix="actionproof-audit-", ignore_cleanup_errors=True) as name:
        scratch_directory = Path(name)
        installation = install_target(target, os.fspath(python) if python else None, scratch_directory, sandbox)
        with TargetProcess(
            installation, scratch_directory, config.limits.timeout_seconds, config.limits.memory_gib
        ) as process:
            inputs |= process.get_versions()
            try:
                environment = process.load_environment(installation.module_name, installation.import_paths, arguments)
            except TargetCrashError as error:
                if sandbox.is_enabled and re.search("FileNotFoundError|Read-only file system", str(error)):
                    hint = " If the file exists outside the sandbox, permit it with --allow-read."
                    return make_crash_results(f"It crashes on load: {error}.{hint}"), None
                return make_crash_results(f"It crashes on load: {error}"), None
            inputs["API"] = environment.api
            source_hash = compute_source_hash([Path(environment.module_file or "")])
            rows = [(row.prompt, row.fields) for row in environment.rows]
            rollout_cache = config.rollout_cache.with_key_prefix(source_hash, arguments, rows)
            results = run_verifiers_checks(process, environment, replace(config, rollout_cache=rollout_cache))
        kinds = {finding.kind for check in results.checks for finding in check.findings}
        diff = write_repair(target, installation, environment, kinds, Path(repair)) if repair else ""
    if not (repair and diff):
        return results, None
    # An installed module may need anything in the Python that it came from.
    python = python or (str(installation.python) if target.is_installed else None)
    try:
        repaired_results = _audit_verifiers_target(
            resolve_target(os.path.abspath(repair)), python, arguments, sandbox, config, dict(inputs)
        )[0]
    except InputError as error:  # the results of the first audit remain valid
        repaired_results = skip_remaining_checks(f"Not run: {error}")
    return results, Repair(diff=diff, report=_build_redacted_report(target.id, repaired_results, inputs))


def _build_redacted_report(env_id: str, results: CheckResults, inputs: dict[str, str]) -> EnvironmentReport:
    report = build_report(env_id, results.checks, f"{datetime.datetime.now(datetime.UTC):%F}", inputs)
    return EnvironmentReport.model_validate(redact_document(report.model_dump()))
