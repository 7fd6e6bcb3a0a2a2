"""The output directory of a run (a sweep, a training or an audit), and the rule for running into it again."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from actionproof.errors import InputError
from actionproof.runtime.files import make_write_error, remove_temporary_files


class RunDirectory:
    """A context manager that gives one process at a time exclusive use of an output directory.

    Entering creates the directory, acquires the lock, and removes the temporary files of killed writes. The operating
    system releases the lock if the process dies. An instance can be entered again after it has exited.

    Args:
        path: The directory. `~` is expanded.
        run_kind: What runs in it, for error messages: "sweep", "training" or "audit".
        file_names: The files that the run writes atomically. Only their temporary files are removed.
        lock_name: The name of the lock file. Runs with different lock names can share a directory.
        lock_timeout_seconds: How long to wait for another process to release the lock.

    Raises:
        InputError: On entering, if `path` is a file, is not writable, or is still locked after the timeout.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        run_kind: str,
        file_names: Iterable[str] = (),
        *,
        lock_name: str = ".lock",
        lock_timeout_seconds: float = 0,
    ) -> None:
        self.path = Path(path).expanduser()
        self._run_kind = run_kind
        self._file_names = tuple(file_names)
        self._lock_path = self.path / lock_name
        self._lock_timeout_seconds = lock_timeout_seconds

    def __enter__(self) -> Self:
        from filelock import FileLock, Timeout  # slow to import

        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out needs a directory, and {self.path} is a file")
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._lock_path, timeout=self._lock_timeout_seconds))
                for name in self._file_names:
                    remove_temporary_files(self.path / name)
            except Timeout:
                raise InputError(
                    f"another {self._run_kind} is running in {self.path} and holds {self._lock_path.name}; "
                    "wait for it, or choose another --out"
                ) from None
            except OSError as error:
                raise make_write_error(self.path, error) from error
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # Unlink before releasing: filelock retries if the file that it has locked was unlinked.
        with suppress(OSError):
            self._lock_path.unlink()
        self._exit_stack.close()


@dataclass(frozen=True)
class RerunOptions:
    """What to do with the results that an earlier run stored in the same output path.

    An input is *opaque* if it can change without ActionProof seeing it: an agent, an endpoint, a user's function. With
    neither option set, an unfinished run resumes, and a finished run that depends on an opaque input is refused.

    Attributes:
        resume: Reuse the stored results, even those of a finished run.
        overwrite: Discard the stored results, and compute them again.

    Raises:
        InputError: If both are set.
    """

    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite exclude each other; give one of them")

    def check_finished_run(self, output_path: Path, opaque_inputs: Sequence[str]) -> None:
        """Refuse to reuse a finished run whose results may be stale, unless the user has chosen what to do.

        Args:
            output_path: The directory or file that holds the finished run.
            opaque_inputs: A description of each opaque input, such as "the judge openai:gpt-5". May be empty.

        Raises:
            InputError: If there is an opaque input, and neither `resume` nor `overwrite` is set.
        """
        if opaque_inputs and not (self.resume or self.overwrite):
            raise InputError(
                f"{output_path} holds a finished run, and {' or '.join(opaque_inputs)} may have changed since; "
                "give --resume to reuse its results, --overwrite to run again, or another --out"
            )
