"""Read the source directory, and scan and rewrite its copy. Nothing here follows a symbolic link."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from actionproof.backends.directory.content import ContentStore, Entry, get_mode
from actionproof.backends.directory.links import decode_target, encode_target, read_source_target
from actionproof.errors import DomainError

MAX_ENTRY_COUNT = 50_000
MAX_TOTAL_BYTES = 2**30
MAX_DEPTH = 100

type Entries = dict[str, Entry]  # by path
type _Signature = tuple[int, int, int, int]  # inode, size, mtime and ctime


class DirectoryCopy:
    """The private copy of a directory.

    Args:
        scratch_path: An empty private directory.

    Attributes:
        root: The path of the copy.
    """

    def __init__(self, scratch_path: Path) -> None:
        self.root = scratch_path / "directory"
        self.root.mkdir()
        (scratch_path / "blobs").mkdir()
        self._clock_path = scratch_path / "clock"
        self._contents = ContentStore(scratch_path / "blobs", str(self.root))
        self._file_cache: dict[str, tuple[_Signature, Entry]] = {}

    def read_source(self, source: Path) -> Entries:
        """Return the entries of `source`, without its sockets, pipes and devices.

        Raises:
            DomainError: It exceeds a limit. No file has been read then.
            OSError: A part of it cannot be read.
        """
        entries: Entries = {}
        for path, status in list(_walk_directory(source)):
            if stat.S_ISREG(status.st_mode):
                entries[path] = self._contents.read_file(f"{source}/{path}", path, _get_executable_bit(status))
            elif stat.S_ISDIR(status.st_mode):
                entries[path] = Entry(path, "directory")
            elif stat.S_ISLNK(status.st_mode):
                entries[path] = Entry(path, "symlink", read_source_target(source, path))
        return entries

    def scan_entries(self) -> Entries:
        """Return the entries of the copy, and reset what no entry describes.

        That is: other permission bits, hard links, special files, and links that could leave the copy.

        Raises:
            DomainError: The copy exceeds a limit.
        """
        self._repair_root()
        self._clock_path.touch()
        scan_time = self._clock_path.stat().st_ctime_ns
        previous_cache, self._file_cache = self._file_cache, {}
        entries: Entries = {}
        for path, status in _walk_directory(self.root):
            if stat.S_ISREG(status.st_mode):
                signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                cached = previous_cache.get(path)
                entries[path] = cached[1] if cached and cached[0] == signature else self._scan_file(path, status)
                # Timestamps are coarse: a file written in this tick can change again without a new signature.
                if status.st_ctime_ns < scan_time:
                    self._file_cache[path] = (signature, entries[path])
            elif stat.S_ISDIR(status.st_mode):
                entries[path] = Entry(path, "directory")
                self._reset_mode(entries[path], status)
            elif stat.S_ISLNK(status.st_mode):
                entries[path] = self._scan_link(path)
            else:
                os.unlink(self.root / path)
        return entries

    def rewrite_entries(self, current: Mapping[str, Entry], target: Mapping[str, Entry]) -> None:
        """Change the copy from `current`, which `scan_entries` just returned, to `target`, which must be a tree."""
        for path in sorted((path for path in current if current[path] != target.get(path)), reverse=True):
            if current[path].type == "directory":
                os.rmdir(self.root / path)
            else:
                os.unlink(self.root / path)
        for path in sorted(path for path in target if target[path] != current.get(path)):
            self._create_entry(target[path])

    def remove_entries(self) -> None:
        """Empty the copy without scanning it. The root keeps its inode, because a server may have it open."""
        self._repair_root()
        for child in list(os.scandir(self.root)):
            if child.is_dir(follow_symlinks=False):
                shutil.rmtree(child)
            else:
                os.unlink(child)

    def _repair_root(self) -> None:
        if self.root.is_symlink() or not self.root.is_dir():
            self.root.unlink(missing_ok=True)
            self.root.mkdir()
        self.root.chmod(0o755)

    def _scan_file(self, path: str, status: os.stat_result) -> Entry:
        executable = _get_executable_bit(status)
        if status.st_nlink == 1:
            self._reset_mode(Entry(path, "file", executable=executable), status)
        entry = self._contents.read_file(f"{self.root}/{path}", path, executable)
        if status.st_nlink > 1:  # a later write would also reach its other names, which may be outside the copy
            self._replace_entry(entry)
        return entry

    def _scan_link(self, path: str) -> Entry:
        stored_target = os.readlink(self.root / path)
        target = decode_target(stored_target, str(self.root))
        entry = Entry(path, "symlink", target)
        if stored_target != encode_target(path, target, str(self.root)):
            self._replace_entry(entry)
        return entry

    def _reset_mode(self, entry: Entry, status: os.stat_result) -> None:
        if stat.S_IMODE(status.st_mode) != get_mode(entry):
            os.chmod(self.root / entry.path, get_mode(entry))

    def _replace_entry(self, entry: Entry) -> None:
        os.unlink(self.root / entry.path)
        self._create_entry(entry)

    def _create_entry(self, entry: Entry) -> None:
        full_path = f"{self.root}/{entry.path}"
        if entry.type == "file":
            self._contents.create_file(full_path, entry)
        elif entry.type == "symlink":
            os.symlink(encode_target(entry.path, entry.content or "", str(self.root)), full_path)
        else:
            os.mkdir(full_path)
            os.chmod(full_path, get_mode(entry))


def _walk_directory(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and the `lstat` of all that is below `root`, each directory before its children."""
    entry_count = total_bytes = 0
    pending_prefixes = [""]
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        for child in list(os.scandir(f"{root}/{prefix}")):
            status = child.stat(follow_symlinks=False)
            entry_count += 1
            if stat.S_ISDIR(status.st_mode):
                pending_prefixes.append(f"{prefix}{child.name}/")
            else:
                total_bytes += status.st_size
            if entry_count > MAX_ENTRY_COUNT:
                raise DomainError(f"the directory has over {MAX_ENTRY_COUNT:,} files and subdirectories")
            if total_bytes > MAX_TOTAL_BYTES:
                raise DomainError(f"the directory has over {MAX_TOTAL_BYTES:,} bytes")
            if prefix.count("/") >= MAX_DEPTH:
                raise DomainError(f"the directory is nested over {MAX_DEPTH} levels deep")
            yield prefix + child.name, status


def _get_executable_bit(status: os.stat_result) -> int:
    return int(bool(status.st_mode & stat.S_IXUSR))
