"""`actionproof compare`: one scenario, several policies, side by side."""

import sys
from typing import Annotated

import typer

from actionproof.cli.common import (
    Adapter,
    Agents,
    Api,
    BaseUrl,
    DomainOption,
    GuardOption,
    Json,
    Reader,
    Seed,
    Timeout,
    collect_policy_specs,
    print_json,
)
from actionproof.domains import RECORDED_DOMAINS, load_domain
from actionproof.episodes.loop import play_rollouts
from actionproof.episodes.policy import Rollout
from actionproof.errors import MissingExtraError
from actionproof.faults.specification import format_faults
from actionproof.models.options import ModelOptions
from actionproof.policies import SHIPPED_ADAPTERS, load_policy
from actionproof.policies.options import validate_model_options
from actionproof.policies.scripts import SCRIPTS
from actionproof.policies.shipped import RECORDED_POLICIES
from actionproof.records import Episode, Scenario


def run_command(
    context: typer.Context,
    policy: Annotated[
        list[str] | None, typer.Option(help="Repeat for each policy. [default: the two adapters]")
    ] = None,
    agent: Agents = None,
    reader: Reader = None,
    guard: GuardOption = None,
    domain: DomainOption = "shop",
    fault: Annotated[list[str] | None, typer.Option(help="Repeat to join faults, or none. [default: phantom]")] = None,
    seed: Seed = 0,
    adapter: Adapter = None,
    base_url: BaseUrl = None,
    api: Api = None,
    timeout: Timeout = ModelOptions.timeout,
    json: Json = False,
) -> None:
    """Run one scenario with several policies, and show them side by side."""
    from actionproof.render.terminal import print_episodes

    specs = collect_policy_specs(policy, agent) or SHIPPED_ADAPTERS
    loaded_domain = load_domain(domain)
    options = ModelOptions(timeout=timeout, api=api)
    validate_model_options(specs, adapter, base_url, reader)
    worlds = [loaded_domain.open(seed, fault or ["phantom"]) for _ in specs]
    rollouts: dict[int, Rollout] = {}
    recorded: dict[int, Episode] = {}
    for index, (name, world) in enumerate(zip(specs, worlds, strict=True)):
        try:
            loaded_policy = load_policy(
                name, adapter=adapter, base_url=base_url, options=options, reader=reader, guard=guard
            )
            if loaded_policy.guard:
                loaded_policy.guard.validate_domains([loaded_domain])
            rollouts[index] = Rollout(loaded_policy, world)
        except MissingExtraError as error:
            is_recorded_policy = not guard and str(name).strip().lower() in RECORDED_POLICIES
            if not is_recorded_policy or domain.strip().lower() not in RECORDED_DOMAINS:
                raise
            recorded[index] = _find_recording(str(name).strip().lower(), world.scenario, error)
            if len(recorded) == 1:
                print(f"note: showing recordings, because {error}", file=sys.stderr)
    list(play_rollouts(rollouts.values(), batch_size=len(specs)))
    episodes = [recorded.get(index) or world.stop() for index, world in enumerate(worlds)]
    if json:
        print_json(context, {"episodes": episodes})
    else:
        print_episodes(episodes)


def _find_recording(name: str, scenario: Scenario, error: MissingExtraError) -> Episode:
    """Return the recording of exactly this scenario, for an adapter that cannot run here."""
    from actionproof.app.recordings import Recordings, ScenarioSelection

    recordings, selection = Recordings(), ScenarioSelection.from_scenario(scenario, [name])
    if episodes := recordings.find_episodes(selection):
        return episodes[0]
    alternative = f"--policy {' or '.join(SCRIPTS)}"
    if nearest := recordings.find_nearest(selection):
        options = f"--domain {nearest.domain} --fault {format_faults(nearest.faults)} --seed {nearest.seed}"
        alternative = f"the nearest recording, {options}"
    raise MissingExtraError(f"this scenario was not recorded, and {error}; or try {alternative}")
