"""`actionproof record`: make the recordings that the app shows where no model can run, or a domain file's plans."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from actionproof.app.recordings import RECORDED_CONDITIONS, RECORDED_SEED_COUNT
from actionproof.cli.common import (
    Agents,
    Api,
    BaseUrl,
    Json,
    MaxCallsOption,
    Reader,
    Timeout,
    collect_policy_specs,
    print_json,
    show_progress,
)
from actionproof.domains import BUILT_IN_DOMAINS, RECORDED_DOMAINS, load_domain
from actionproof.episodes.files import write_episodes
from actionproof.episodes.loop import play_rollouts
from actionproof.episodes.policy import Policy, Rollout
from actionproof.errors import InputError
from actionproof.loading import is_domain_file_spec
from actionproof.models.options import ModelOptions
from actionproof.policies import SHIPPED_ADAPTERS, load_policy
from actionproof.policies.options import validate_model_options
from actionproof.policies.shipped import RECORDED_POLICIES
from actionproof.records import Episode
from actionproof.world.domain import Domain


def run_command(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="Gets one file for each domain.")] = Path("replays"),
    policy: Annotated[
        list[str] | None, typer.Option(help="Repeat for each policy. [default: the two adapters, and ack-lora+guard]")
    ] = None,
    domain: Annotated[list[str] | None, typer.Option(help="Repeat for each domain. [default: those shipped]")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many seeds, from 0.")] = RECORDED_SEED_COUNT,
    write_plans: Annotated[
        bool, typer.Option("--write-plans", help="Instead, fill in a domain file's missing plans and checks.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Approve the changes of each plan without asking.")] = False,
    agent: Agents = None,
    reader: Reader = None,
    base_url: BaseUrl = None,
    api: Api = None,
    timeout: Timeout = ModelOptions.timeout,
    max_calls: MaxCallsOption = None,
    json: Json = False,
) -> None:
    """Record each policy under no fault, each single fault and a few pairs.

    With --write-plans, run each task that lacks a plan or checks once, without faults. Exits 1 if one still does.
    """
    specs = collect_policy_specs(policy, agent)
    validate_model_options(specs, None, base_url, reader)
    load_spec = partial(load_policy, base_url=base_url, options=ModelOptions(timeout=timeout, api=api), reader=reader)
    if write_plans:
        from actionproof.cli import write_plans as plan_writer

        if len(specs) != 1 or not domain or len(domain) != 1 or not is_domain_file_spec(domain[0]):
            raise InputError("--write-plans needs one --domain that is a YAML file, and either --agent or --policy")
        summary = plan_writer.write_plans(Path(domain[0]), load_spec(specs[0]), max_calls, is_approved=yes)
        if json:
            print_json(context, summary)
        raise typer.Exit(1 if summary.skipped else 0)
    if yes:
        raise InputError("--yes needs --write-plans")

    domains = [load_domain(name) for name in domain or RECORDED_DOMAINS]
    has_built_in_guard = all(name.strip().lower() in BUILT_IN_DOMAINS for name in domain or ())
    default_specs = RECORDED_POLICIES if has_built_in_guard else SHIPPED_ADAPTERS
    episode_count = _record_episodes(domains, list(map(load_spec, specs or default_specs)), seeds, max_calls, out)
    if json:
        print_json(context, {"episodes": episode_count})
    else:
        print(f"recorded {episode_count} episodes in {out}")


def _record_episodes(
    domains: list[Domain], policies: list[Policy], seed_count: int, max_calls: int | None, output_directory: Path
) -> int:
    """Write one file of recordings for each domain, and return the number of episodes."""
    scenarios = list(itertools.product(range(seed_count), RECORDED_CONDITIONS))
    batch_size = max(loaded_policy.batch_size for loaded_policy in policies)
    completed_count, total_count = 0, len(domains) * len(scenarios) * len(policies)
    with show_progress("Recording") as report_progress:
        for loaded_domain in domains:
            rollouts = [
                Rollout(loaded_policy, loaded_domain.open(seed, condition, max_calls))
                for seed, condition in scenarios
                for loaded_policy in policies
            ]
            for _ in play_rollouts(rollouts, batch_size):
                completed_count += 1
                report_progress(completed_count, total_count)
            write_episodes(
                output_directory / f"{loaded_domain.name}.json", [_to_recording(rollout) for rollout in rollouts]
            )
    return total_count


def _to_recording(rollout: Rollout) -> Episode:
    return replace(rollout.world.stop(), source=replace(rollout.policy.source, mode="recorded"))
