"""Read logs and episode files as transcripts: what the agent was told and what it did, and nothing else."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from actionproof.connect.logs.formats import EpisodeFileError, list_log_files, read_log
from actionproof.episodes.files import read_episodes
from actionproof.records.imported import (
    EpisodeRecord,
    Imported,
    ImportSource,
    LoggedScenario,
    LoggedStep,
    LoggedTurn,
    SourceLabels,
)


def read_transcripts(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Imported]:
    """Yield the conversations of logs, episode files or directories of them, one at a time and in order.

    Raises:
        InputError: If a file is unreadable, or is neither a log nor an episode file.
    """
    files = {file.resolve(): file for path in paths for file in list_log_files(Path(path).expanduser())}
    for file in files.values():
        episode_count = 0
        try:
            for transcript in read_log(file, infers_claims=False):
                episode_count += 1
                yield transcript
        except EpisodeFileError:
            if episode_count:  # the file mixes logs and episodes
                raise
            for episode_number, episode in enumerate(read_episodes(file), 1):
                yield to_transcript(episode, file.name, episode_number)


def to_transcript(episode: EpisodeRecord, file_name: str, episode_number: int) -> Imported:
    """Return what a log of `episode` would show. Its faults, row changes, verdict and rewards are dropped."""
    if isinstance(episode, Imported):
        return episode
    turns = [LoggedTurn("system", 0, episode.system_prompt)] if episode.system_prompt else []
    turns.append(LoggedTurn("user", 0, episode.instruction))
    if episode.unclassified_text:
        turns.append(LoggedTurn("assistant", len(episode.steps), episode.unclassified_text))
    return Imported(
        policy=episode.policy,
        scenario=LoggedScenario(episode.scenario.domain),
        task=episode.task,
        instruction=episode.instruction,
        steps=[LoggedStep(step.call, step.reply) for step in episode.steps],
        turns=turns,
        ended=episode.ended,
        claim=episode.claim,
        labels=SourceLabels(file_name),
        source=ImportSource(kind="ActionProof", file=file_name, number=episode_number),
    )
