"""The data that all tabs share. Nothing here belongs to one visitor: the query string holds all view state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from actionproof.app.recordings import Recordings, ScenarioSelection
from actionproof.app.uploads import UploadStore
from actionproof.loading import get_data_path
from actionproof.render.episode import EpisodeSnapshot

type Runner = Callable[[ScenarioSelection], Iterator[list[EpisodeSnapshot]]]


@dataclass
class AppState:
    """The app's data, and its means of running the shipped model.

    Attributes:
        recordings: The recorded episodes.
        runner: Plays a selection live, or None if the model is unavailable.
        offline_reason: Why `runner` is None.
        assets: The directory of the shipped results, adapters and audit reports.
        uploads: The files that visitors uploaded.
    """

    recordings: Recordings
    runner: Runner | None = None
    offline_reason: str = ""
    assets: Path = field(default_factory=lambda: get_data_path("assets"))
    uploads: UploadStore = field(default_factory=UploadStore)
