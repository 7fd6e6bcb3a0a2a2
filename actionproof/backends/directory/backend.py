"""The `Backend` for a directory. Each call scans the copy twice: once before the restore, and once to capture."""

import hashlib
import json
import math
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pathspec import GitIgnoreSpec

from actionproof.backends.directory.content import Entry
from actionproof.backends.directory.tree import DirectoryCopy, Entries
from actionproof.backends.driver_guard import BLOCKED_ACCESS_ERRORS, install_driver_guards
from actionproof.backends.protocol import ConstraintViolationError, LateWriteError, Transition
from actionproof.backends.schema import Row, Table
from actionproof.backends.state import KeyOrigin, RowEdit, StateDiff, apply_edits
from actionproof.errors import DomainError
from actionproof.runtime.scratch_directory import ScratchDirectory
from actionproof.runtime.watchdog import WATCHDOG

_UNDECODABLE_BYTE = re.compile("[\\udc80-\\udcff]")  # as `os.fsdecode` represents it


class DirectoryBackend:
    """Implements `SharedBackend`, which documents its methods.

    Args:
        source: The directory. It is read once, here.
        ignore: Patterns in the syntax of `.gitignore`. The paths that match are rows of `ignored_table`.

    Attributes:
        ignored_table: Its rows are copied and restored like all others, but must not be graded.

    Raises:
        DomainError: An argument is invalid, or `source` cannot be read or exceeds a limit.
    """

    is_deterministic = True  # a directory has no clock and no random source of its own
    random_call_count = 0

    def __init__(self, source: str | os.PathLike[str], ignore: Iterable[str]) -> None:
        source_path = Path(source).expanduser().resolve()
        if not os.fspath(source) or not source_path.is_dir():
            raise DomainError(f"no such directory: {os.fspath(source)!r}")
        try:
            self._ignored_paths = GitIgnoreSpec.from_lines(map(str, ignore))
        except (TypeError, ValueError) as error:
            raise DomainError(f"ignore= must be gitignore patterns: {error}") from error
        self._graded_table = Table(name="files", position=0, columns=list(Entry._fields), primary_key=(0,))
        self.ignored_table = Table(name="ignored_files", position=1, columns=list(Entry._fields), primary_key=(0,))
        self._lock = threading.RLock()
        self._is_closed = False
        self._expected_entries: Entries | None = None  # what the copy holds, or None if unknown
        install_driver_guards()

        self._scratch_directory = ScratchDirectory()
        try:
            if self._scratch_directory.path.is_relative_to(source_path):
                raise DomainError("it contains the temporary directory; set TMPDIR to a path outside it")
            self._copy = DirectoryCopy(self._scratch_directory.path)
            self._loaded_entries = self._copy.read_source(source_path)
        except (OSError, DomainError) as error:
            self.close()
            raise DomainError(f"cannot copy {source}: {error}") from error

    def get_schema(self) -> Sequence[Table]:
        """See `Backend.get_schema`."""
        return [self._graded_table, self.ignored_table]

    def get_placeholders(self) -> Mapping[str, str]:
        """See `SharedBackend.get_placeholders`."""
        return {"directory": str(self._copy.root)}

    def execute_function[T](
        self,
        diff: StateDiff,
        function: Callable[[Path], T],
        seed: str = "",
        name: str = "",
        timeout_seconds: float = math.inf,
    ) -> Transition[T]:
        """See `Backend.execute_function`. The function receives the `Path` of the copy.

        The order of a call's writes is unknown, so its edits are ordered such that each prefix leaves a tree.
        """
        with self._lock:
            if self._is_closed:
                raise DomainError("the copy of the directory is closed")
            entries_before = self._build_entries(diff)
            self._restore_entries(entries_before)
            result = self._run_function(function, name, timeout_seconds)
            self._expected_entries = self._copy.scan_entries()
            edits = self._compute_edits(entries_before, self._expected_entries)
            return Transition(result, edits, apply_edits(diff, edits) if edits else diff)

    @contextmanager
    def hide_contents(self) -> Iterator[None]:
        """See `SharedBackend.hide_contents`. The copy is empty in the block."""
        with self._lock:
            self._expected_entries = None
            self._copy.remove_entries()
            yield

    def can_restore(self, diff: StateDiff) -> bool:
        """See `Backend.can_restore`. The parent of each entry must be a directory."""
        try:
            self._build_entries(diff)
        except ConstraintViolationError:
            return False
        return True

    def get_fingerprint(self) -> str:
        """See `Backend.get_fingerprint`. It covers each entry, but not the location of the source or any timestamp."""
        digest = hashlib.sha256()
        for path in sorted(self._loaded_entries):
            digest.update(json.dumps(self._loaded_entries[path]).encode())
        return digest.hexdigest()[:16]

    def close(self) -> None:
        """See `Backend.close`."""
        self._is_closed = True
        self._scratch_directory.remove()

    def _build_entries(self, diff: StateDiff) -> Entries:
        """Return all entries of the state `diff`. Raises `ConstraintViolationError` unless they form a tree."""
        if not diff:
            return self._loaded_entries
        entries = self._loaded_entries.copy()
        for (_, (path,)), row_diff in diff.items():
            if row_diff.current_row:
                entries[path] = _to_entry(row_diff.current_row)
            else:
                entries.pop(path, None)
        for parent_path in {path.rpartition("/")[0] for path in entries} - {""}:
            if parent_path not in entries or entries[parent_path].type != "directory":
                raise ConstraintViolationError(f"{parent_path} is not a directory")
        return entries

    def _restore_entries(self, entries: Entries) -> None:
        """Make the copy hold `entries`. It counts as unknown from here until a capture succeeds."""
        expected_entries, self._expected_entries = self._expected_entries, None
        try:
            current_entries = self._copy.scan_entries()
        except DomainError:  # an earlier call exceeded a limit
            self._copy.remove_entries()
            current_entries = {}
        if expected_entries is not None:
            for edit in self._compute_edits(expected_entries, current_entries):
                if edit.table is not self.ignored_table:
                    raise LateWriteError(f"a server wrote to {edit.row_key[1][0]} after its reply")
        self._copy.rewrite_entries(current_entries, entries)

    def _run_function[T](self, function: Callable[[Path], T], name: str, timeout_seconds: float) -> T:
        blocked_access_errors: list[DomainError] = []
        guard_token = BLOCKED_ACCESS_ERRORS.set(blocked_access_errors)
        try:
            return WATCHDOG.run_with_limits(name, lambda: function(self._copy.root), timeout_seconds)
        finally:
            BLOCKED_ACCESS_ERRORS.reset(guard_token)
            if blocked_access_errors:  # raised even if the function caught it
                raise blocked_access_errors[0]

    def _compute_edits(self, before: Entries, after: Entries) -> tuple[RowEdit, ...]:
        """Return inserts and updates, parents first; then deletes and replaced directories, children first."""
        if before == after:
            return ()
        writes, removals = [], []
        for path in sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path)):
            old_entry, new_entry = before.get(path), after.get(path)
            key_origin = KeyOrigin.EXISTING if old_entry else KeyOrigin.EXPLICIT
            edit = RowEdit((self._select_table(path), (path,)), _to_row(old_entry), _to_row(new_entry), key_origin)
            if new_entry is None or (old_entry and old_entry.type == "directory"):
                removals.append(edit)
            else:
                writes.append(edit)
        return (*writes, *reversed(removals))

    def _select_table(self, path: str) -> Table:
        # The table is part of a row's key, so it must not depend on whether the path is a directory.
        is_ignored = self._ignored_paths.match_file(path) or self._ignored_paths.match_file(f"{path}/")
        return self.ignored_table if is_ignored else self._graded_table


def _to_row(entry: Entry | None) -> Row | None:
    """Return the row of `entry`. A name that is not UTF-8 becomes bytes, which a record can store without loss."""
    if entry is None:
        return None
    return tuple(
        os.fsencode(value) if isinstance(value, str) and _UNDECODABLE_BYTE.search(value) else value for value in entry
    )


def _to_entry(row: Row) -> Entry:
    return Entry._make(os.fsdecode(value) if isinstance(value, bytes) else value for value in row)
