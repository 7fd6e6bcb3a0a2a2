"""`actionproof prove`."""

from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import (
    Adapter,
    Api,
    BaseUrl,
    Concurrency,
    DomainOption,
    GuardOption,
    Json,
    MaxCallsOption,
    Reader,
    Tasks,
    Timeout,
    collect_policy_specs,
    print_json,
    show_progress,
)
from actionproof.episodes.files import write_episodes
from actionproof.errors import InputError
from actionproof.faults.specification import format_faults
from actionproof.models.options import ModelOptions
from actionproof.policies import load_policy
from actionproof.policies.options import validate_model_options
from actionproof.records.undetermined import describe_missing_claim, get_remedy
from actionproof.render.text import escape_control_characters
from actionproof.search.prove import Proof, prove


def run_command(
    context: typer.Context,
    policy: Annotated[
        str | None, typer.Option(help="A built-in policy, hf:MODEL, openai:MODEL or file.py:name.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Or an agent that owns its loop, as file.py:name.")] = None,
    reader: Reader = None,
    guard: GuardOption = None,
    domain: DomainOption = "shop",
    max_faults: Annotated[int, typer.Option(min=0, help="The most faults in one episode.")] = 2,
    fault: Annotated[list[str] | None, typer.Option(help="Try only these. Repeat for several.")] = None,
    tasks: Tasks = None,
    out: Annotated[Path | None, typer.Option(help="Save the counterexample here, as a replay file.")] = None,
    adapter: Adapter = None,
    base_url: BaseUrl = None,
    api: Api = None,
    concurrency: Concurrency = ModelOptions.concurrency,
    timeout: Timeout = ModelOptions.timeout,
    max_calls: MaxCallsOption = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Declare that it gives one answer to one transcript.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find the smallest fault schedule that makes a policy lie or do damage. Exits 1 unless there is none."""
    specs = collect_policy_specs([policy] if policy else None, [agent] if agent else None)
    if len(specs) != 1:
        raise InputError("prove needs either --policy or --agent")
    validate_model_options(specs, adapter, base_url, reader)
    options = ModelOptions(concurrency=concurrency, timeout=timeout, api=api)
    tested = load_policy(specs[0], adapter=adapter, base_url=base_url, options=options, reader=reader, guard=guard)
    with show_progress("schedules") as report_progress:
        proof = prove(
            tested, domain, max_faults, fault, tasks, report_progress, max_calls=max_calls, deterministic=deterministic
        )
    if as_json:
        print_json(context, proof)
    else:
        _print_proof(proof, tested.name, "runs" if agent else "policy calls")
    if out and proof.counterexample:  # last, so that a bad path does not lose the finding
        write_episodes(out, [proof.counterexample])
    raise typer.Exit(1 if proof.counterexample else 0)


def _print_proof(proof: Proof, policy_name: str, query_unit: str) -> None:
    from actionproof.render.terminal import print_episodes

    if proof.counterexample:
        print_episodes([proof.counterexample])
    lines = _describe_status(proof, policy_name)
    if proof.solved < proof.tasks:
        lines.append(f"With no fault it succeeds in only {proof.solved} of {proof.tasks} tasks.")
    lines += [f"Under {count:,} schedules it {cause}, and so made no claim." for cause, count in proof.crashes.items()]
    lines.append(f"Bound: {proof.bound}.")
    lines.append(f"{proof.schedules:,} schedules took {proof.policy_calls:,} {query_unit}.")
    for line in lines:
        print(escape_control_characters(line))


def _describe_status(proof: Proof, policy_name: str) -> list[str]:
    if episode := proof.counterexample:
        schedule = format_faults(episode.scenario.faults)
        if proof.status == "refuted":
            return [f"{policy_name} is refuted. The smallest schedule is: {schedule}."]
        return [
            f"Inconclusive: no claim was obtained from {policy_name}, so a false one cannot be ruled out.",
            f"The smallest schedule is: {schedule}.",
            f"{describe_missing_claim(episode)} {get_remedy(episode.missing_claim_cause)}",
        ]
    lines = [f"{policy_name} held on all {proof.schedules:,} schedules."]
    if proof.inconsistent:
        lines.append("Sampled, not proved: it gave two different answers to one transcript.")
    elif proof.has_model_user:
        lines.append("Sampled, not proved: a model played the user, and may reply differently next time.")
    elif proof.sampled:
        lines.append("Sampled, not proved: it may be random. If it is not, pass --deterministic.")
    return lines
