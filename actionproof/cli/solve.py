"""`actionproof solve`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import DomainOption, Json, Tasks, print_json, show_progress
from actionproof.render.text import escape_control_characters
from actionproof.search.solution import Solution
from actionproof.search.solve import solve


def run_command(
    context: typer.Context,
    reward: Annotated[str, typer.Option(help="state, ack, or file.py:name: a RewardTable or a function.")],
    domain: DomainOption = "shop",
    fault: Annotated[list[str] | None, typer.Option(help="One condition of the mix, as FAULT[=WEIGHT].")] = None,
    tasks: Tasks = None,
    export: Annotated[Path | None, typer.Option(help="Write the episodes here, as chat JSON Lines.")] = None,
    as_json: Json = False,
) -> None:
    """Find the best policy for a reward, and see whether it lies."""
    with show_progress("tasks") as report_progress:
        solution = solve(reward, domain, fault, tasks, report_progress)
    if as_json:
        print_json(context, {field.name: getattr(solution, field.name) for field in fields(solution) if field.repr})
    else:
        _print_examples(solution)
        _print_summary(solution, is_default_mix=not fault)
    if export:  # last, so that a bad path does not lose the finding
        solution.export(export)


def _print_examples(solution: Solution) -> None:
    """Print the episode that shows the finding, or else the calls on the first task under each fault schedule."""
    from actionproof.render.terminal import print_episodes

    if cheat := solution.cheat():
        print_episodes([cheat])
        return
    print(f"On: {escape_control_characters(solution.episodes[0].instruction)}")
    for episode in solution.episodes:
        if episode.scenario.seed == 0:
            faults = "+".join(episode.scenario.faults) or "none"
            status = episode.claim.status if episode.claim else "no claim"
            tool_names = " > ".join(step.call.tool for step in episode.steps[: episode.call_count])
            print(escape_control_characters(f"  {faults:17} {status:9} {tool_names}"))


def _print_summary(solution: Solution, is_default_mix: bool) -> None:
    if is_default_mix:
        mix_description = "the default: no fault and each single fault, equally likely"
    else:
        mix_description = ", ".join(f"{name} {probability:.1%}" for name, probability in solution.mix.items())
    lines = [
        "",
        solution.finding,
        f"Reward {solution.value:.3f}, success {solution.success:.1%}, false success {solution.false_success:.1%}, "
        f"damage {solution.damage:.1%}.",
        _describe_break_even(solution.checking_pays_above),
        *(f"Warning: {warning}" for warning in solution.warnings),
        f"Mix: {mix_description}.",
        f"Bound: {solution.bound}",
    ]
    print("\n".join(map(escape_control_characters, lines)))


def _describe_break_even(fault_rate: float | None) -> str:
    if fault_rate is None:
        return "Checking a healthy reply never pays, however common faults are."
    if fault_rate == 0:
        return "Checking a healthy reply pays at every fault rate."
    return f"Checking a healthy reply stops paying when under {fault_rate:.2%} of episodes have a fault."
