"""`actionproof replay`: show recorded episodes, or check them by making their calls again."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from actionproof.cli.common import Json, print_json
from actionproof.episodes.files import list_episode_files, read_episodes
from actionproof.errors import InputError
from actionproof.records import Episode
from actionproof.records.imported import EpisodeRecord
from actionproof.render.text import escape_control_characters


def run_command(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Replay files, sweeps, imports or directories.")
    ],
    verify: Annotated[bool, typer.Option("--verify", help="Make the calls again; exit 1 on a mismatch.")] = False,
    domain: Annotated[str | None, typer.Option(help="Your user_domain domain, as file.py:name, for --verify.")] = None,
    json: Json = False,
) -> None:
    """Show episodes, or verify their replies, row changes and rewards."""
    from actionproof.render.formatting import format_scenario
    from actionproof.render.terminal import print_episodes

    files = [file for path in paths for file in list_episode_files(path)]
    if not verify and not json:
        try:
            print_episodes(episode for _, _, episode in _iterate_episodes(files))
            sys.stdout.flush()
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    from actionproof.domains import load_domain  # showing needs no world
    from actionproof.episodes.verify import verify as find_mismatches

    user_domain = load_domain(domain) if domain and verify else None
    episode_count = 0
    problems = []
    for file, episode_number, episode in _iterate_episodes(files):
        episode_count += 1
        if verify and (mismatches := find_mismatches(episode, user_domain)):
            problems.append({"file": str(file), "episode": episode_number, "differs": mismatches})
            assert isinstance(episode, Episode)  # an imported one is refused
            description = f"{episode.policy}, {format_scenario(episode.scenario)}"
            location = f"{file}, episode {episode_number} ({description})"
            print(escape_control_characters(f"{location} differs in: {', '.join(mismatches)}"))
    if json:
        print_json(
            context, {"episodes": episode_count, "verified": verify, "mismatches": len(problems), "problems": problems}
        )
    else:
        print(f"episodes: {episode_count}, mismatches: {len(problems)}")
    raise typer.Exit(bool(problems))


def _iterate_episodes(files: list[Path]) -> Iterator[tuple[Path, int, EpisodeRecord]]:
    for file in files:
        episode_number = 0
        for episode_number, episode in enumerate(read_episodes(file), 1):
            yield file, episode_number, episode
        if not episode_number:
            raise InputError(f"{file} holds no episode")
