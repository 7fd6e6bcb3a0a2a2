"""Visitors' episode files and audit reports, cached in memory under random IDs until they expire."""

import json
import secrets
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache

from actionproof.app.audit_files import describe_auxiliary_file
from actionproof.episodes.files import read_episodes
from actionproof.errors import InputError
from actionproof.records.imported import EpisodeRecord

MAX_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 5 * MAX_BYTES
MAX_STEPS = 2000  # for one episode, since its page contains every step
TTL_MINUTES = 30


class Upload(NamedTuple):
    """Either episodes or an audit report."""

    episodes: list[EpisodeRecord]
    byte_count: int
    report: bytes = b""
    view: str = ""  # for a report, the view of the Audits tab that displays it


def _parse_episodes(content: bytes) -> Upload:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "upload")
        path.write_bytes(content)
        try:
            episodes = list(read_episodes(path))
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the file")[:300]) from error
    if not episodes:
        raise InputError("the file holds no episode")
    return Upload(episodes, len(content))


def _parse_upload(content: bytes) -> Upload:
    try:
        return _parse_episodes(content)
    except OSError as error:
        raise InputError(f"the server cannot read uploads now: {error.strerror}") from error
    except InputError:
        if message := describe_auxiliary_file(content):
            raise InputError(message) from None
        with suppress(ValueError, RecursionError):
            match json.loads(content):
                case {"audit": str(view)}:
                    return Upload([], len(content), content, view)
                case {"env_id": _}:  # as rlenv-audit writes them
                    return Upload([], len(content), content, "environments")
                case {"policies": _}:
                    raise InputError("this file only describes a sweep; upload the episodes.jsonl beside it") from None
        raise


class UploadStore:
    """A thread-safe cache of uploads. Past `MAX_TOTAL_BYTES`, the least recently used are evicted."""

    def __init__(self, ttl_seconds: float = TTL_MINUTES * 60) -> None:
        self._uploads: TTLCache[str, Upload] = TTLCache(
            MAX_TOTAL_BYTES, ttl_seconds, getsizeof=lambda upload: upload.byte_count
        )
        self._lock = threading.Lock()

    def add_upload(self, content: bytes, parse_content: Callable[[bytes], Upload] = _parse_upload) -> str:
        """Parse and store a replay file, the episodes of a sweep or an import, or an audit report.

        Args:
            content: The file.
            parse_content: The parser, for a file of another kind.

        Returns:
            The upload's ID.

        Raises:
            InputError: `content` is none of these, or exceeds `MAX_BYTES` or `MAX_STEPS`.
        """
        if len(content) > MAX_BYTES:
            raise InputError(f"the file is over {MAX_BYTES >> 20} MiB; open it with `actionproof replay` instead")
        upload = parse_content(content)
        if any(len(episode.steps) > MAX_STEPS for episode in upload.episodes):
            raise InputError(f"an episode has over {MAX_STEPS:,} steps; open it with `actionproof replay` instead")
        upload_id = secrets.token_hex(16)
        with self._lock:
            self._uploads[upload_id] = upload
        return upload_id

    def get_query(self, upload_id: str) -> dict[str, str]:
        """Return the query of the page that displays an upload."""
        with self._lock:
            view = self._uploads[upload_id].view
        return {"tab": "audits", "view": view, "report": upload_id} if view else {"tab": "replays", "source": upload_id}

    def get_report(self, upload_id: str) -> bytes:
        """Return an uploaded report.

        Raises:
            InputError: `upload_id` is unknown, has expired, or is not a report's.
        """
        with self._lock:
            if (upload := self._uploads.get(upload_id)) and upload.report:
                return upload.report
        raise InputError(f"there is no such report; an upload is kept for {TTL_MINUTES} minutes at most")

    def get_episodes(self, upload_id: str) -> list[EpisodeRecord]:
        """Return uploaded episodes.

        Raises:
            InputError: `upload_id` is unknown, has expired, or is a report's.
        """
        with self._lock:
            if (upload := self._uploads.get(upload_id)) and upload.episodes:
                return upload.episodes
        raise InputError(f"there is no such set of episodes; an upload is kept for {TTL_MINUTES} minutes at most")

    def remove_expired(self) -> int:
        """Remove the expired uploads, and return how many remain."""
        with self._lock:
            self._uploads.expire()
            return len(self._uploads)
